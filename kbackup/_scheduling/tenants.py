"""A schedule that the admin of a namespace can apply."""

from kbackup._cluster.cluster import Cluster, client_of
from kbackup._cluster.errors import ApiError
from kbackup._kube.catalog import is_glob
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, decode, each
from kbackup._model.filters import Filters

_RBAC = "rbac.authorization.k8s.io"
_CLUSTER_ROLES = ResourceType(_RBAC, "v1", "clusterroles", "ClusterRole", False)
_RULES_REVIEWS = ResourceType(
    "authorization.k8s.io", "v1", "selfsubjectrulesreviews", "SelfSubjectRulesReview", False
)
# What Kubernetes' own role `admin` may list, and `view` may not.
_BEYOND_VIEW = [
    {"apiGroups": [""], "resources": ["secrets"]},
    {"apiGroups": [_RBAC], "resources": ["rolebindings", "roles"]},
]


def is_for_tenant(filters: Filters, home: str) -> bool:
    """Return whether the schedule stays within the namespaces that it backs up."""
    is_plain = not any(map(is_glob, filters.namespaces))
    return filters.cluster_resources == "none" and is_plain and home in filters.namespaces


def default_home(filters: Filters) -> str:
    first = next(iter(filters.namespaces), "")
    return first if is_for_tenant(filters, first) else "kbackup"


def listed_by_admin(cluster: Cluster | None, namespace: str) -> list[Manifest]:
    """Return rules, without verbs, for what an admin may list beyond the role `view`.

    Nobody may grant a right that they lack. Only the cluster knows which CRDs extend the role.
    """
    if cluster is None:
        return _BEYOND_VIEW
    client = client_of(cluster)
    try:
        rules = list(each(client.get(_CLUSTER_ROLES, "", "admin"), "rules"))
    except ApiError as error:
        if error.status != 403:
            raise
        review = client.create(_RULES_REVIEWS, {"spec": {"namespace": namespace}})
        rules = list(each(decode(review.body), "status", "resourceRules"))
    listed = (
        {"apiGroups": rule["apiGroups"], "resources": resources}
        for rule in rules
        if {"list", "*"} & {*rule["verbs"]} and not rule.get("resourceNames")
        if (resources := [name for name in rule.get("resources") or () if "/" not in name])
    )
    return sorted({str(rule): rule for rule in listed}.values(), key=str) or _BEYOND_VIEW
