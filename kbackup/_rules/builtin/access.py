"""Accounts, tokens and roles."""

from kbackup._base.text import some_of
from kbackup._kube.grants import aggregation_selectors, needed_feeders
from kbackup._kube.identity import CLUSTER_ROLE, NAMESPACE
from kbackup._kube.selectors import Selector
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
    for name, labels in saved.items():
        restored_as = restore.name(CLUSTER_ROLE, name)
        restore.needs(CLUSTER_ROLE, restored_as)
        fed = _widened_by_clone(restored_as, labels, restore)
        if fed and not restore.selected(CLUSTER_ROLE, name, for_itself=True):
            restore.warn(f"the role {name} that feeds it is not restored, because {_gain(fed)}")
    is_unfed = role.get("rules") and not (saved or restore.comparing)
    if is_unfed and not _feeding(
        selectors, restore.all_live(CLUSTER_ROLE), role["metadata"]["name"]
    ):
        restore.warn("it grants nothing, because the backup lacks the roles that fed it")


@rule(CLUSTER_ROLE, stage="rewrite")
def keep_clones_from_feeding_live_roles(role: Manifest, restore: RestoreContext) -> None:
    """Skip a feeding role that came along with a clone, if the original would gain its rights."""
    labels = role["metadata"].get("labels") or {}
    if restore.is_asked_for or not labels:
        return
    if fed := _widened_by_clone(role["metadata"]["name"], labels, restore):
        selectors = (s for saved in restore.all_saved(CLUSTER_ROLE) for s in needed_feeders(saved))
        if any(selector.matches(labels) for selector in selectors):
            restore.skip(f"it only came along with a clone, and {_gain(fed)}")


def _gain(roles: list[str]) -> str:
    return f"everyone who is bound to {some_of(roles, 3)} would gain its rights"


def _feeding(selectors: list[Selector], roles: list[Manifest], own: str) -> dict[str, Manifest]:
    """Return the labels of the other roles that any of the selectors matches, by their names."""
    labels = {role["metadata"]["name"]: role["metadata"].get("labels") or {} for role in roles}
    labels.pop(own, None)
    return {name: its for name, its in labels.items() if any(s.matches(its) for s in selectors)}


def _widened_by_clone(name: str, labels: Manifest, restore: RestoreContext) -> list[str]:
    """Name the live roles that would gain rules if a clone beside its original made a role."""
    options = restore.options
    homes = (old for old, new in options.namespace_map.items() if old != new)
    is_beside = options.rename or any(
        restore.live(NAMESPACE, home) or not restore.may_read(NAMESPACE, home) for home in homes
    )
    if not is_beside or restore.live(CLUSTER_ROLE, name):
        return []
    return [
        live["metadata"]["name"]
        for live in restore.all_live(CLUSTER_ROLE)
        if any(selector.matches(labels) for selector in aggregation_selectors(live))
    ]


@rule(CLUSTER_ROLE)
def aggregate_anew(role: Manifest, restore: RestoreContext) -> None:
    """Drop the rules of an aggregated ClusterRole.

    Saved rules would stay in force for as long as no role matches.
    """
    if role.get("aggregationRule"):
        drop(role, "rules")
        restore.note("its rules are aggregated anew")
