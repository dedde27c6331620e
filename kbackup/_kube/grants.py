"""Who gets rights from a binding, and which roles feed an aggregated one."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from kbackup._base.errors import UsageError
from kbackup._kube.identity import CLUSTER_ROLE_BINDING, NAMESPACE, Key
from kbackup._kube.manifests import Manifest, each
from kbackup._kube.selectors import Selector

CONSTRAINTS = "SecurityContextConstraints.security.openshift.io"
GRANT_KINDS = (CLUSTER_ROLE_BINDING, CONSTRAINTS)
"""Cluster-scoped kinds that give rights to the accounts that they name."""
SUBJECT_FIELDS = ("subjects", "users", "groups")
"""The lists in which those kinds name them."""

# Every tenant is bound to one of these, and what feeds them is the cluster's own policy.
ROLES_OF_THE_CLUSTER = ("admin", "edit", "view")


class Subject(NamedTuple):
    """An account, user or group that a grant names."""

    kind: str
    name: str
    namespace: str = ""

    @classmethod
    def of(cls, field: str, item: Any) -> "Subject":
        """Read an item of one of the SUBJECT_FIELDS."""
        if not isinstance(item, dict):
            return cls("Group" if field == "groups" else "User", str(item))
        kind = item.get("kind", "")
        namespace = item.get("namespace", "") if kind == "ServiceAccount" else ""
        return cls(kind, str(item.get("name", "")), namespace)

    @property
    def grantee(self) -> Key | None:
        """The ServiceAccount that it stands for, or the Namespace for all of its accounts."""
        match self.kind, self.name.split(":"):
            case "ServiceAccount", _:
                return Key.of(self.kind, self.name, self.namespace)
            case "User", ["system", "serviceaccount", namespace, name]:
                return Key.of("ServiceAccount", name, namespace)
            case "Group", ["system", "serviceaccounts", namespace]:
                return Key.of(NAMESPACE, namespace)
        return None

    @property
    def home(self) -> str:
        """The namespace that it belongs to, or "" if there is none."""
        if (key := self.grantee) is None:
            return ""
        return key.name if key.qualified_kind == NAMESPACE else key.namespace

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


def subjects(grant: Manifest) -> list[Subject]:
    return [Subject.of(field, item) for field in SUBJECT_FIELDS for item in grant.get(field) or ()]


def grantees(grant: Manifest) -> Iterator[Key]:
    """Yield the ServiceAccounts that a grant names, and the Namespaces whose accounts it names."""
    return filter(None, (subject.grantee for subject in subjects(grant)))


def bound_cluster_role(binding: Manifest) -> str:
    """Return the name of the ClusterRole that a binding names, or "" if it names a Role."""
    role = binding.get("roleRef") or {}
    return "" if role.get("kind") == "Role" else str(role.get("name", ""))


def usable_constraints(role: Manifest) -> list[str]:
    """Name the SecurityContextConstraints that a role lets its subjects use."""
    rules = (
        r for r in each(role, "rules") if "securitycontextconstraints" in (r.get("resources") or ())
    )
    return [name for rule in rules for name in rule.get("resourceNames") or ()]


def as_grantee(account: Key) -> set[Key]:
    """Return the keys by which `grantees` can yield a ServiceAccount."""
    return {account, Key.of(NAMESPACE, account.namespace)}


def aggregation_selectors(role: Manifest) -> list[Selector]:
    """Return the selectors of the ClusterRoles from which a role takes its rules."""
    selectors = []
    for selector in each(role, "aggregationRule", "clusterRoleSelectors"):
        with contextlib.suppress(UsageError):  # The controller cannot use it either.
            selectors.append(Selector.from_manifest(selector))
    return selectors


def needed_feeders(role: Manifest) -> list[Selector]:
    """Return the selectors of the ClusterRoles that come along with a role."""
    return [] if role["metadata"]["name"] in ROLES_OF_THE_CLUSTER else aggregation_selectors(role)


def rights_beyond(role: Manifest, other: Manifest) -> list[str]:
    """Name what a role allows and the other role does not, such as "list secrets"."""
    held = set(_rights(other))

    def is_held(right: tuple[str, ...]) -> bool:
        return not held.isdisjoint(itertools.product(*((part, "*") for part in right)))

    beyond = (right for right in _rights(role) if not is_held(right))
    return list(dict.fromkeys(f"{verb} {what}" for verb, _, what, _ in beyond))


def _rights(role: Manifest) -> Iterator[tuple[str, ...]]:
    """Yield each verb, group, resource and name that a role allows. A URL has the group "/"."""
    for rule in each(role, "rules"):
        verbs, names = rule.get("verbs") or (), rule.get("resourceNames") or ("*",)
        groups, resources = rule.get("apiGroups") or (), rule.get("resources") or ()
        yield from itertools.product(verbs, groups, resources, names)
        yield from itertools.product(verbs, ("/",), rule.get("nonResourceURLs") or (), ("*",))
