"""Accounts, tokens and roles."""

from kbackup._kube.identity import CLUSTER_ROLE
from kbackup.rules import Manifest, RestoreContext, dig, drop, rule


@rule("Secret")
def reissue_token(secret: Manifest, restore: RestoreContext) -> None:
    """Drop a service account Secret's token and account UID, so that they are issued anew.

    The cluster deletes a Secret with a stale account UID, and the old token is void anyway.
    """
    if secret.get("type") != "kubernetes.io/service-account-token":
        return
    drop(secret, "metadata", "annotations", "kubernetes.io/service-account.uid")
    for label in ("last-used", "invalid-since"):
        drop(secret, "metadata", "labels", f"kubernetes.io/legacy-token-{label}")
    for name in ("token", "ca.crt", "namespace"):
        drop(secret, "data", name)
    if not secret.get("data"):
        drop(secret, "data")
    account = dig(secret, "metadata", "annotations", "kubernetes.io/service-account.name") or ""
    restore.needs("ServiceAccount", account, required=True)
    if restore.comparing:
        return
    if account != "default" and not (
        restore.saved("ServiceAccount", account) or restore.live("ServiceAccount", account)
    ):
        restore.warn(f"the cluster deletes it unless the account {account} exists")
    restore.warn("its token is issued anew; whoever uses it from outside needs the new one")


@rule("ServiceAccount")
def fill_in_default_account(_: Manifest, restore: RestoreContext) -> None:
    if restore.source.name == "default":
        restore.fill_in()


@rule(CLUSTER_ROLE)
def aggregate_anew(role: Manifest, restore: RestoreContext) -> None:
    """Drop the rules of an aggregated ClusterRole.

    Saved rules would stay in force for as long as no role matches.
    """
    if role.get("aggregationRule"):
        drop(role, "rules")
        restore.note("its rules are aggregated anew")
