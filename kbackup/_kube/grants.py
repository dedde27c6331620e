"""Who gets rights from a binding, and which roles feed an aggregated one."""

import contextlib
from collections.abc import Iterator

from kbackup._base.errors import UsageError
from kbackup._kube.identity import CLUSTER_ROLE_BINDING, NAMESPACE, Key
from kbackup._kube.manifests import Manifest, each
from kbackup._kube.selectors import Selector

GRANT_KINDS = (CLUSTER_ROLE_BINDING, "SecurityContextConstraints.security.openshift.io")
"""Cluster-scoped kinds that give rights to the accounts that they name."""

# Every tenant is bound to one of these, and what feeds them is the cluster's own policy.
_ROLES_OF_THE_CLUSTER = ("admin", "edit", "view")


def grantees(grant: Manifest) -> Iterator[Key]:
    """Yield the ServiceAccounts that a grant names, and the Namespaces whose accounts it names."""
    users, groups = list(grant.get("users") or ()), list(grant.get("groups") or ())
    for subject in each(grant, "subjects"):
        kind, name = subject.get("kind"), subject.get("name", "")
        if kind == "ServiceAccount":
            yield Key.of(kind, name, subject.get("namespace", ""))
        elif kind in ("User", "Group"):
            (users if kind == "User" else groups).append(name)
    for user in users:
        match str(user).split(":"):
            case ["system", "serviceaccount", namespace, name]:
                yield Key.of("ServiceAccount", name, namespace)
    for group in groups:
        match str(group).split(":"):
            case ["system", "serviceaccounts", namespace]:
                yield Key.of(NAMESPACE, namespace)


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
    return [] if role["metadata"]["name"] in _ROLES_OF_THE_CLUSTER else aggregation_selectors(role)
