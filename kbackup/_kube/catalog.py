"""The types that a cluster serves, and kubectl's ways of spelling them."""

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._kube.identity import ResourceType, is_builtin_group, qualified

# Other names for objects that another resource serves too; the value is the one to keep.
MIRRORS = {
    "events.events.k8s.io": "events",
    "daemonsets.extensions": "daemonsets.apps",
    "deployments.extensions": "deployments.apps",
    "replicasets.extensions": "replicasets.apps",
    "ingresses.extensions": "ingresses.networking.k8s.io",
    "networkpolicies.extensions": "networkpolicies.networking.k8s.io",
    "podsecuritypolicies.extensions": "podsecuritypolicies.policy",
    "projects.project.openshift.io": "namespaces",
    "projectrequests.project.openshift.io": "namespaces",
    **{
        f"{resource}.authorization.openshift.io": f"{resource}.rbac.authorization.k8s.io"
        for resource in ("roles", "rolebindings", "clusterroles", "clusterrolebindings")
    },
}


def is_glob(text: str) -> bool:
    return any(char in text for char in "*?[")


class Catalog:
    """The types of one cluster or backup, found by id, kind or any spelling of kubectl's."""

    def __init__(
        self, types: Iterable[ResourceType], unavailable: Mapping[str, str] | None = None
    ) -> None:
        self._by_id = {type.id: type for type in types}
        self._by_kind = {(type.group, type.kind): type for type in reversed(self._by_id.values())}
        self.unavailable = dict(unavailable or {})
        """Groups whose discovery failed, each with the reason."""

    def __iter__(self) -> Iterator[ResourceType]:
        return iter(self._by_id.values())

    def by_id(self, id: str) -> ResourceType | None:
        return self._by_id.get(id)

    def by_kind(self, group: str, kind: str) -> ResourceType | None:
        return self._by_kind.get((group, kind))

    def named(self, qualified_kind: str) -> ResourceType | None:
        kind, _, group = qualified_kind.partition(".")
        return self.by_kind(group, kind)

    def joined(self, other: Iterable[ResourceType]) -> "Catalog":
        """Return this catalog, and the other's types that it lacks."""
        extra = [type for type in other if type.id not in self._by_id]
        return Catalog([*self, *extra], self.unavailable)

    def original(self, type: ResourceType) -> ResourceType:
        """Return the type itself, or the one that it mirrors."""
        return self._by_id.get(MIRRORS.get(type.id, ""), type)

    def resolve(self, spelling: str) -> list[ResourceType]:
        """Return the types that a kind, category or glob stands for."""
        word = spelling.lower()
        if is_glob(word):
            return [type for type in self if fnmatchcase(type.id, word)]
        named = [type for type in self if word in _spellings(type)]
        if named:
            return [self._preferred(spelling, named)]
        in_category = [type for type in self if word in type.categories]
        if in_category:
            return in_category
        known = {name for type in self for name in _spellings(type)}
        down = f" Not answering: {some_of(self.unavailable)}." if self.unavailable else ""
        raise UsageError(f"Unknown kind {spelling!r}.{suggestion(word, known)}{down}")

    def resolve_one(self, spelling: str) -> ResourceType:
        types = self.resolve(spelling)
        if len(types) != 1:
            raise UsageError(f"{spelling!r} must name exactly one kind.")
        return types[0]

    def resolve_object(self, reference: str) -> tuple[ResourceType, str]:
        """Split `deployment/web` into its type and name."""
        kind, _, name = reference.partition("/")
        if not kind or not name:
            raise UsageError(f"Expected KIND/NAME, such as deployment/web, not {reference!r}.")
        return self.resolve_one(kind), name

    def _preferred(self, spelling: str, named: list[ResourceType]) -> ResourceType:
        """Choose among types of one name.

        Kubernetes' own kind wins, as in kubectl. Among custom ones a guess could lose data.
        """
        distinct = list({(kept := self.original(type)).id: kept for type in named}.values())
        builtin = [type for type in distinct if is_builtin_group(type.group)]
        if builtin or len(distinct) == 1:
            return min(builtin or distinct, key=lambda type: type.group != "")
        choices = some_of(type.id for type in distinct)
        raise UsageError(f"The kind {spelling!r} is ambiguous. Use one of: {choices}.")


def _spellings(type: ResourceType) -> set[str]:
    names = {type.resource, type.kind.lower(), *type.aliases}
    suffixes = ["", *(f".{qualified(version, type.group)}" for version in type.versions)]
    if type.group:
        suffixes.append(f".{type.group}")
    return {name + suffix for name in names for suffix in suffixes}
