"""What identifies a type and an object."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import msgspec

from kbackup._kube.builtin_kinds import BUILTIN_KINDS


def qualified(name: str, group: str) -> str:
    """Return a kind or resource with its group, as in `Secret`, `Job.batch` or `jobs.batch`."""
    return f"{name}.{group}" if group else name


class Key(NamedTuple):
    """An object's identity, whatever its API version. Cluster-scoped objects have namespace ""."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, qualified_kind: str, name: str, namespace: str = "") -> "Key":
        """Make a Key from a kind written as `Secret` or `Deployment.apps`."""
        kind, _, group = qualified_kind.partition(".")
        return cls(group, kind, namespace, name)

    @property
    def qualified_kind(self) -> str:
        return qualified(self.kind, self.group)

    def __str__(self) -> str:
        place = f"{self.namespace}/" if self.namespace else ""
        return f"{kind_name(self.group, self.kind)} {place}{self.name}"


class ResourceType(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """One resource from API discovery, in the version that is used for it."""

    group: str
    version: str
    resource: str
    kind: str
    namespaced: bool
    verbs: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    has_status: bool = False

    @cached_property
    def id(self) -> str:
        return qualified(self.resource, self.group)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @cached_property
    def qualified_kind(self) -> str:
        return qualified(self.kind, self.group)

    def at(self, version: str) -> "ResourceType":
        return self if version == self.version else msgspec.structs.replace(self, version=version)


class Entry(msgspec.Struct, gc=False):
    """What filters need to know of an object, and where a backup keeps its body."""

    type: ResourceType
    namespace: str
    name: str
    labels: Mapping[str, str]
    release: str = ""  # The Helm release that it belongs to, as "namespace/name".
    chunk: str = ""
    line: int = 0

    @property
    def key(self) -> Key:
        return Key(self.type.group, self.type.kind, self.namespace, self.name)


def split_api_version(api_version: str) -> tuple[str, str]:
    group, _, version = api_version.rpartition("/")
    return group, version


def kind_name(group: str, kind: str) -> str:
    """Return a kind's name for display, with its group only if a built-in kind has that name."""
    return qualified(kind, group) if kind in BUILTIN_KINDS and not is_builtin_group(group) else kind


KindNames = Mapping[tuple[str, str], str]
"""The names of kinds for display, by group and kind."""


def kind_names(kinds: Iterable[tuple[str, str]]) -> KindNames:
    """Name kinds that are shown together. Those that would read alike get their groups too."""
    names = {pair: kind_name(*pair) for pair in set(kinds)}
    uses = Counter(names.values())
    return {
        (group, kind): qualified(kind, group) if uses[name] > 1 else name
        for (group, kind), name in names.items()
    }


def is_builtin_group(group: str) -> bool:
    """Return whether the group is Kubernetes' own. A custom resource's group must have a dot."""
    return "." not in group or group in _DOTTED_BUILTIN_GROUPS


_DOTTED_BUILTIN_GROUPS = frozenset(
    f"{name}.k8s.io"
    for name in (
        "admissionregistration apiextensions apiregistration authentication authorization "
        "certificates coordination discovery events flowcontrol.apiserver internal.apiserver "
        "networking node rbac.authorization resource scheduling storage storagemigration"
    ).split()
)

NAMESPACE = "Namespace"
CRD = "CustomResourceDefinition.apiextensions.k8s.io"
CLUSTER_ROLE = "ClusterRole.rbac.authorization.k8s.io"
CLUSTER_ROLE_BINDING = "ClusterRoleBinding.rbac.authorization.k8s.io"
ROLE = "Role.rbac.authorization.k8s.io"
ROLE_BINDING = "RoleBinding.rbac.authorization.k8s.io"
STORAGE_CLASS = "StorageClass.storage.k8s.io"
API_SERVICE = "APIService.apiregistration.k8s.io"
