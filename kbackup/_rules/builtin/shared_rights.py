"""Rules that keep cluster-wide roles and grants that only come along from serving outsiders."""

from kbackup._base.text import some_of
from kbackup._kube.grants import (
    GRANT_KINDS,
    ROLES_OF_THE_CLUSTER,
    SUBJECT_FIELDS,
    Subject,
    aggregation_selectors,
    bound_cluster_role,
    grantees,
    needed_feeders,
    rights_beyond,
    subjects,
)
from kbackup._kube.identity import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    NAMESPACE,
    ROLE,
    ROLE_BINDING,
    Key,
)
from kbackup._kube.manifests import dig, kind_of
from kbackup.rules import Manifest, RestoreContext, drop, each, rule


@rule(*GRANT_KINDS, stage="rewrite")
def grant_only_to_what_is_restored(grant: Manifest, restore: RestoreContext) -> None:
    """Take the subjects outside the restored namespaces out of a grant that only came along.

    Those that the live grant has stay, so that it is unchanged whether it is whole or not.
    It runs before subjects are mapped.
    """
    if restore.is_asked_for or _has_selected_owner(grant, restore):
        return
    is_binding = kind_of(grant) == CLUSTER_ROLE_BINDING
    if is_binding and not restore.is_copy and (why := _why_not_for_a_clone(grant, restore)):
        restore.skip(why)
    saved, live = subjects(grant), subjects(restore.existing or {})
    own = [subject for subject in saved if _is_restored(subject.home, restore)]
    others = [subject for subject in saved if subject not in own and subject not in live]
    if others and not (own or restore.existing) and grant.get("roleRef"):
        restore.skip("it only came along, and names nobody in the restored namespaces")
    for field in SUBJECT_FIELDS:
        if others and grant.get(field):
            grant[field] = [e for e in grant[field] if Subject.of(field, e) not in others]
    if restore.existing is None:
        if role := bound_cluster_role(grant):
            restore.note(f"it grants the role {role} in the whole cluster")
        if others:
            restore.warn(
                f"it only came along, so it is restored without {_listed(others)}, outside the "
                f"restored namespaces; {_how_to_restore_whole(restore)}"
            )
    elif not restore.options.rename:
        moved = _moved(restore)
        if lacking := [s for s in own if s not in live and s.home not in moved]:
            restore.warn(
                f"it exists without {_listed(lacking)}, and is not changed because it only came "
                f"along; {_how_to_restore_whole(restore)}"
            )


@rule("ServiceAccount", NAMESPACE, stage="rewrite")
def warn_of_withheld_grant(_: Manifest, restore: RestoreContext) -> None:
    if not restore.is_copy:
        return
    for grant in restore.all_saved(CLUSTER_ROLE_BINDING):
        name = grant["metadata"]["name"]
        if (
            restore.source in grantees(grant)
            and restore.selected(CLUSTER_ROLE_BINDING, name)
            and not restore.selected(CLUSTER_ROLE_BINDING, name, for_itself=True)
            and not _has_selected_owner(grant, restore)
            and (why := _why_not_for_a_clone(grant, restore))
        ):
            restore.warn(f"the ClusterRoleBinding {name} is not restored: {why}")


def _why_not_for_a_clone(grant: Manifest, restore: RestoreContext) -> str:
    """Say why a missing ClusterRoleBinding is not created for a clone, or return "" if it is.

    A live one is not extended to a clone either, and its name belongs to the original.
    """
    name = grant["metadata"]["name"]
    if not any(_is_cloned(key, restore) for key in grantees(grant)):
        return ""
    if restore.name(CLUSTER_ROLE_BINDING, name) != name or restore.live(CLUSTER_ROLE_BINDING, name):
        return ""
    return (
        f"it would grant a clone the role {bound_cluster_role(grant)} in the whole cluster; "
        f"--rename clusterrolebinding/{name}:NEW gives the clone a binding of its own"
    )


def _is_cloned(grantee: Key, restore: RestoreContext) -> bool:
    """Return whether an account or Namespace is restored as a copy, beside its live original."""
    kind, name, home = grantee.qualified_kind, grantee.name, grantee.namespace or grantee.name
    if not _is_restored(home, restore):
        return False
    if restore.namespace(home) != home:
        return _may_exist(home, restore)
    is_renamed = kind != NAMESPACE and restore.name(kind, name, home) != name
    return is_renamed and bool(restore.live(kind, name, home))


@rule(ROLE_BINDING, CLUSTER_ROLE_BINDING, stage="rewrite")
def warn_of_wider_role(binding: Manifest, restore: RestoreContext) -> None:
    """Warn if a new binding attaches to a live role that allows more than the saved one did."""
    name = dig(binding, "roleRef", "name")
    if restore.existing or not name:
        return
    kind = CLUSTER_ROLE if bound_cluster_role(binding) else ROLE
    saved = restore.saved(kind, name)
    # The cluster writes the rules of its own roles and of aggregated ones.
    if not saved or "aggregationRule" in saved or "kubernetes.io/bootstrapping" in _labels(saved):
        return
    if restore.updates_existing and restore.selected(kind, name, for_itself=True):
        return
    live = restore.live(kind, restore.name(kind, name))
    if live and (beyond := rights_beyond(live, saved)):
        restore.warn(
            f"it grants more than it did: the target's {live['kind']} {name} also allows "
            f"{some_of(beyond, 5)}; --rename {live['kind'].lower()}/{name}:NEW restores the saved "
            "role beside that one"
        )


@rule(CLUSTER_ROLE, stage="rewrite")
def keep_role_from_widening_others(role: Manifest, restore: RestoreContext) -> None:
    """Keep a role that came along with a clone from serving others. Otherwise, say who gains."""
    if restore.is_asked_for:
        return
    if _is_beside_original(restore):
        if why := why_withheld(restore.source.name, restore):
            restore.skip(f"it only came along with a clone, and {why}")
        _stop_feeding_live_roles(role, restore)
    elif restore.existing is None:
        fed = _fed_at_any_depth(_labels(role), restore)
        holders = _outside_holders({role["metadata"]["name"], *fed}, restore)
        gains = [f"{_listed(holders)} would gain its rights"] if holders else []
        if fed and (holders or not set(fed).isdisjoint(ROLES_OF_THE_CLUSTER)):
            gains.insert(0, f"it adds to {some_of(fed, 3)}")
        if gains:
            restore.warn(f"it reaches beyond the restored namespaces: {', and '.join(gains)}")


@rule(ROLE_BINDING, CLUSTER_ROLE_BINDING, stage="rewrite")
def warn_of_withheld_role(binding: Manifest, restore: RestoreContext) -> None:
    name = bound_cluster_role(binding)
    if name and not restore.comparing and (why := why_withheld(name, restore)):
        restore.warn(
            f"it grants nothing: the role {name} is not restored, because {why}; "
            f"--rename clusterrole/{name}:NEW gives the copy a role of its own"
        )


def why_withheld(name: str, restore: RestoreContext) -> str:
    """Say why a clone does not bring back a saved ClusterRole, or return "" if it may."""
    if not _is_beside_original(restore):
        return ""
    role, restored_as = restore.saved(CLUSTER_ROLE, name), restore.name(CLUSTER_ROLE, name)
    if role is None or restore.live(CLUSTER_ROLE, restored_as):
        return ""
    if restore.selected(CLUSTER_ROLE, name, for_itself=True):
        return ""
    if holders := _outside_holders({restored_as}, restore):
        return f"{_listed(holders)} would gain its rights"
    live = restore.all_live(CLUSTER_ROLE)
    fed = _fed(_labels(role), live)
    if fed and (_only_feeds(role, restore) or _fed(_harmless(_labels(role), live), live)):
        return _gain(fed)
    return ""


def _stop_feeding_live_roles(role: Manifest, restore: RestoreContext) -> None:
    labels, present = _labels(role), _labels(restore.existing or {})
    if labels.keys() <= present.keys():
        return
    live = restore.all_live(CLUSTER_ROLE)
    if not (fed := _fed(labels, live)):
        return
    dropped = sorted(labels.keys() - _harmless(labels, live).keys() - present.keys())
    for label in dropped:
        drop(role, "metadata", "labels", label)
    if not _labels(role):
        drop(role, "metadata", "labels")
    if restore.existing is None:
        restore.warn(
            f"it only came along with a clone, so it is restored without its label "
            f"{some_of(dropped, 3)}, by which {_gain(fed)}; {_how_to_restore_whole(restore)}"
        )


def _only_feeds(role: Manifest, restore: RestoreContext) -> bool:
    """Return whether a role feeds a saved one, and no binding that is restored names it."""
    selectors = (s for saved in restore.all_saved(CLUSTER_ROLE) for s in needed_feeders(saved))
    if not any(selector.matches(_labels(role)) for selector in selectors):
        return False
    bindings = [
        binding
        for binding in restore.all_saved(CLUSTER_ROLE_BINDING)
        if any(_is_restored(subject.home, restore) for subject in subjects(binding))
    ]
    names = {namespace["metadata"]["name"] for namespace in restore.all_saved(NAMESPACE)}
    for home in names | _moved(restore):
        if _is_restored(home, restore):
            bindings += restore.all_saved(ROLE_BINDING, home)
    return role["metadata"]["name"] not in map(bound_cluster_role, bindings)


def _fed(labels: Manifest, roles: list[Manifest]) -> list[str]:
    """Name the roles that aggregate one with these labels."""
    return [
        role["metadata"]["name"]
        for role in roles
        if any(selector.matches(labels) for selector in aggregation_selectors(role))
    ]


def _fed_at_any_depth(labels: Manifest, restore: RestoreContext) -> list[str]:
    live = restore.all_live(CLUSTER_ROLE)
    by_name = {role["metadata"]["name"]: role for role in live}
    fed = _fed(labels, live)
    for name in fed:  # It grows on the way.
        fed += [each for each in _fed(_labels(by_name[name]), live) if each not in fed]
    return fed


def _harmless(labels: Manifest, roles: list[Manifest]) -> Manifest:
    """Return the labels without those that make one of the roles aggregate their bearer."""
    kept: Manifest = {}
    for name in sorted(labels):
        if set(_fed(kept | {name: labels[name]}, roles)) <= set(_fed(kept, roles)):
            kept[name] = labels[name]
    return kept


def _outside_holders(roles: set[str], restore: RestoreContext) -> list[Subject]:
    """Return whom live bindings give these roles, beyond the namespaces that are restored into."""
    holders = [
        subject
        for binding in restore.all_live(CLUSTER_ROLE_BINDING)
        if bound_cluster_role(binding) in roles
        for subject in subjects(binding)
        if not _is_restored_into(subject.home, restore)
    ]
    homes = ["*"] if restore.may_read(ROLE_BINDING, namespace="*") else sorted(_moved(restore))
    for binding in (b for home in homes for b in restore.all_live(ROLE_BINDING, home)):
        home = binding["metadata"]["namespace"]
        if bound_cluster_role(binding) in roles and not _is_restored_into(home, restore):
            holders += subjects(binding)
    return list(dict.fromkeys(holders))


def _has_selected_owner(grant: Manifest, restore: RestoreContext) -> bool:
    return any(
        restore.selected(kind_of(owner), owner.get("name", ""), for_itself=True)
        for owner in each(grant, "metadata", "ownerReferences")
        if kind_of(owner) != NAMESPACE
    )


def _is_restored(namespace: str, restore: RestoreContext) -> bool:
    return bool(namespace) and restore.restores_namespace(namespace)


def _is_restored_into(namespace: str, restore: RestoreContext) -> bool:
    mapped = {namespace: namespace, **restore.options.namespace_map}
    return any(_is_restored(old, restore) for old, new in mapped.items() if new == namespace)


def _moved(restore: RestoreContext) -> set[str]:
    return {old for old, new in restore.options.namespace_map.items() if old != new}


def _is_beside_original(restore: RestoreContext) -> bool:
    return bool(restore.options.rename) or any(_may_exist(h, restore) for h in _moved(restore))


def _may_exist(namespace: str, restore: RestoreContext) -> bool:
    return bool(restore.live(NAMESPACE, namespace)) or not restore.may_read(NAMESPACE, namespace)


def _labels(role: Manifest) -> Manifest:
    return dict(role.get("metadata", {}).get("labels") or {})


def _gain(roles: list[str]) -> str:
    return f"everyone who is bound to {some_of(roles, 3)} would gain its rights"


def _listed(holders: list[Subject]) -> str:
    return some_of([str(holder) for holder in holders], 10)


def _how_to_restore_whole(restore: RestoreContext) -> str:
    kind, name = restore.source.kind.lower(), restore.source.name
    return f"to have it as it was saved, restore only --kind {kind} --name {name} --existing update"
