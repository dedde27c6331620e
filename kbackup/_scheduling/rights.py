"""The narrowest RBAC with which a backup with given filters is complete."""

from collections import defaultdict
from collections.abc import Iterable

from kbackup._kube.catalog import Catalog, is_glob
from kbackup._kube.grants import GRANT_KINDS
from kbackup._kube.identity import (
    API_SERVICE,
    CLUSTER_ROLE,
    CRD,
    ROLE,
    ResourceType,
    is_builtin_group,
)
from kbackup._kube.manifests import Manifest
from kbackup._kube.references import REFERRING_KINDS, SHARED_KINDS, kinds_referred_to
from kbackup._kube.types.constants import REVISIONS, STATEFUL_SETS
from kbackup._model.filters import Filters
from kbackup._model.selection import Selection
from kbackup._scheduling.volume_rights import Rights

_RBAC = "rbac.authorization.k8s.io"
# Roles name these on OpenShift. A schedule is often printed without a cluster to ask.
_CONSTRAINTS = ResourceType(
    "security.openshift.io", "v1", "securitycontextconstraints", "SecurityContextConstraints", False
)


def rbac_for(
    account: str, home: str, filters: Filters, catalog: Catalog, watches: bool, more: Rights
) -> list[Manifest]:
    selection = Selection(filters, catalog, {})
    verbs, chosen = _verbs(watches), _chosen(selection, catalog)
    plain = bool(filters.namespaces) and not any(map(is_glob, filters.namespaces))
    # RBAC cannot say "all but", nor "all namespaced", and CRDs may come later.
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", *verbs[2:]]}]
    inside = _rules((t for t in chosen if t.namespaced), verbs) if filters.kinds else everything
    outside = _rules((t for t in chosen if not t.namespaced), verbs) if filters.kinds else []
    if not filters.kinds and any(not type.namespaced for type in chosen):
        outside = everything
    outside = (
        outside
        + _rules(_related(chosen, selection, catalog), verbs)
        + _namespace_rules(filters, plain, verbs)
    )
    inside, outside = inside + more.inside, outside + more.outside
    if not plain:
        outside = outside + [rule for rule in inside if rule not in outside]
    manifests = _granted("ClusterRole", f"{account}-{home}", None, outside, account, home)
    for namespace in filters.namespaces if plain and inside else ():
        manifests += _granted("Role", account, namespace, inside, account, home)
    return manifests


def tenant_rbac_for(
    account: str,
    home: str,
    selection: Selection,
    watches: bool,
    more: Rights,
    listable: list[Manifest],
) -> list[Manifest]:
    """Return only Roles and RoleBindings. Without a filter of kinds, they allow `listable`."""
    verbs, filters = _verbs(watches), selection.filters
    rules = [rule | {"verbs": verbs[1:]} for rule in listable]
    if filters.kinds:
        rules = _rules((t for t in _chosen(selection, selection.catalog) if t.namespaced), verbs)
    # A Role can allow reading the Namespace that it is in.
    rules += [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}, *more.inside]
    manifests = []
    for namespace in filters.namespaces:
        role, binding = _granted("Role", account, namespace, rules, account, home)
        manifests += [role, binding]
        if not filters.kinds:
            view = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "view"}
            metadata = {"name": f"{account}-view", "namespace": namespace}
            manifests.append(binding | {"metadata": metadata, "roleRef": view})
    return manifests


def _verbs(watches: bool) -> list[str]:
    return ["get", "list", *(["watch"] if watches else [])]


def _chosen(selection: Selection, catalog: Catalog) -> list[ResourceType]:
    chosen = [
        type for type in catalog if selection.wants_type(type) and catalog.original(type) is type
    ]
    if any(type.id == STATEFUL_SETS.id for type in chosen) and selection.may_add(REVISIONS):
        chosen.append(REVISIONS)  # A partition may hold Pods at one of them.
    has_claims = any(type.id == "persistentvolumeclaims" for type in chosen)
    if selection.filters.helm_releases and has_claims:
        chosen.append(STATEFUL_SETS)  # They tell which claims belong to a release.
    return chosen


def _related(
    chosen: list[ResourceType], selection: Selection, catalog: Catalog
) -> list[ResourceType]:
    kinds = {type.qualified_kind for type in chosen}
    needed = set(GRANT_KINDS if "ServiceAccount" in kinds else ())
    if not selection.filters.kinds or any(not is_builtin_group(type.group) for type in chosen):
        needed.add(CRD)
    if not selection.filters.kinds:
        needed.add(API_SERVICE)  # They tell which types need not be asked for their revision.
    for _ in range(2):  # A claim leads to its volume, and that to its class.
        referring = (kinds | needed) & REFERRING_KINDS
        needed |= {target for kind in referring for target in kinds_referred_to(kind)} & set(
            SHARED_KINDS
        )
    types = list(filter(None, map(catalog.named, sorted(needed))))
    if (kinds | needed) & {ROLE, CLUSTER_ROLE}:
        types.append(_CONSTRAINTS)
    return [type for type in types if selection.may_add(type)]


def _namespace_rules(filters: Filters, plain: bool, verbs: list[str]) -> list[Manifest]:
    rule = {"apiGroups": [""], "resources": ["namespaces"], "verbs": verbs}
    if not plain or "watch" in verbs:
        return [rule]
    # The UID of kube-system identifies the cluster.
    return [
        rule | {"verbs": ["get"], "resourceNames": sorted({*filters.namespaces, "kube-system"})}
    ]


def _rules(types: Iterable[ResourceType], verbs: list[str]) -> list[Manifest]:
    by_group = defaultdict(set)
    for type in types:
        by_group[type.group].add(type.resource)
    return [
        {"apiGroups": [group], "resources": sorted(resources), "verbs": verbs}
        for group, resources in sorted(by_group.items())
    ]


def _granted(
    kind: str, name: str, namespace: str | None, rules: list[Manifest], account: str, home: str
) -> list[Manifest]:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": home}],
    }
    return [
        {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": f"{kind}Binding",
            "metadata": dict(metadata),
            **binding,
        },
    ]
