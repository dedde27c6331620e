"""Accounts, tokens and roles."""

from kbackup._kube.grants import needed_feeders
from kbackup._kube.identity import CLUSTER_ROLE
from kbackup._kube.selectors import Selector
from kbackup._rules.builtin.shared_rights import why_withheld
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


@rule(CLUSTER_ROLE, stage="rewrite")
def bring_feeding_roles(role: Manifest, restore: RestoreContext) -> None:
    """Bring along the ClusterRoles from which an aggregated one takes its rules."""
    if not (selectors := needed_feeders(role)):
        return
    saved = _feeding(selectors, restore.all_saved(CLUSTER_ROLE), restore.source.name)
    for name in saved:
        restore.needs(CLUSTER_ROLE, restore.name(CLUSTER_ROLE, name))
        if why := why_withheld(name, restore):
            restore.warn(f"the role {name} that feeds it is not restored, because {why}")
    is_unfed = role.get("rules") and not (saved or restore.comparing)
    if is_unfed and not _feeding(
        selectors, restore.all_live(CLUSTER_ROLE), role["metadata"]["name"]
    ):
        restore.warn("it grants nothing, because the backup lacks the roles that fed it")


def _feeding(selectors: list[Selector], roles: list[Manifest], own: str) -> list[str]:
    """Name the other roles that any of the selectors matches."""
    labels = {role["metadata"]["name"]: role["metadata"].get("labels") or {} for role in roles}
    labels.pop(own, None)
    return [name for name, its in labels.items() if any(s.matches(its) for s in selectors)]


@rule(CLUSTER_ROLE)
def aggregate_anew(role: Manifest, restore: RestoreContext) -> None:
    """Drop the rules of an aggregated ClusterRole.

    Saved rules would stay in force for as long as no role matches.
    """
    if role.get("aggregationRule"):
        drop(role, "rules")
        restore.note("its rules are aggregated anew")
