"""Filters resolved against the types and namespaces of one cluster or backup."""

import contextlib
import copy
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase, translate

from kbackup._base.errors import UsageError, suggestion
from kbackup._kube.catalog import MIRRORS, Catalog, is_glob
from kbackup._kube.identity import NAMESPACE, Entry, Key, ResourceType
from kbackup._kube.moved_kinds import OLD_GROUP
from kbackup._kube.object_patterns import ObjectPattern
from kbackup._kube.releases import ReleaseClaims
from kbackup._kube.selectors import Selector
from kbackup._kube.types.constants import STATEFUL_SETS
from kbackup._model.filters import Filters
from kbackup._model.results import Gap
from kbackup._model.volumes import MOVER_LABEL

log = logging.getLogger("kbackup")

NamespaceLabels = Mapping[str, Mapping[str, str]]

EXCLUDE_LABEL = "velero.io/exclude-from-backup"

# Records of the moment, which a restore has no use for.
_ONLY_WHEN_NAMED = {"events", "leases.coordination.k8s.io", "ipaddresses.networking.k8s.io"}
# Views of ImageStreams. Their lists have no revision, so no backup with them is point-in-time.
_ONLY_WHEN_NAMED |= {"imagestreamtags.image.openshift.io", "imagetags.image.openshift.io"}
_VIEW_GROUPS = ("metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io")


def opted_out(labels: Mapping[str, str]) -> bool:
    return labels.get(EXCLUDE_LABEL) == "true" or MOVER_LABEL in labels


def _matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    # A name such as `a[1]` also matches itself.
    choices = [form for each in patterns for form in (translate(each), re.escape(each) + r"\Z")]
    return re.compile("|".join(choices) or "(?!)").match


class Selection:
    """Answers whether the filters want a type, a namespace or an object."""

    def __init__(
        self,
        filters: Filters,
        catalog: Catalog,
        namespaces: NamespaceLabels,
        *,
        lenient: bool = False,
    ) -> None:
        """Resolve the filters. `lenient` is for stored ones, whose kinds may be gone by now."""
        self.filters = filters
        self.catalog = catalog
        self.namespace_labels = namespaces
        self._lenient = lenient
        self._kinds = self._resolve(filters.kinds)
        self._excluded_kinds = self._resolve(filters.exclude_kinds)
        self.kind_spellings = {
            id: each for each in filters.kinds for id in self._resolve([each], only_named=True)
        }
        """For the id of each type that was asked for by name, how the filters spell it."""
        self.named_kinds = set(self.kind_spellings)
        """Ids of the types that were asked for by name, not by a glob or category."""
        self._namespace_included = _matcher(filters.namespaces or ["*"])
        self._namespace_excluded = _matcher(filters.exclude_namespaces)
        self._namespace_selector = _parse(filters.namespace_selector)
        self._name = _matcher(filters.names)
        self._exclusions = dict(self._resolve_exclusions())
        self._release = _matcher(filters.helm_releases)
        self._claims = ReleaseClaims()
        self._selector = _parse(filters.selector)
        self._alternatives = [Selector.parse(text) for text in filters.or_selectors]
        self.names_namespaces = bool(
            filters.namespace_selector or (filters.namespaces and "*" not in filters.namespaces)
        )
        self._narrows_objects = bool(
            filters.names or filters.selector or filters.or_selectors or filters.helm_releases
        )
        self._narrows_namespaces = self.names_namespaces or bool(filters.exclude_namespaces)
        self.takes_whole_namespaces = not (self._narrows_objects or filters.kinds)

    def with_claims(self, claims: ReleaseClaims) -> "Selection":
        """Return a copy in which a Helm release also has the claims of its StatefulSets."""
        selection = copy.copy(self)
        selection._claims = claims
        return selection

    def _resolve(self, spellings: Iterable[str], only_named: bool = False) -> set[str]:
        ids: set[str] = set()
        for spelling in spellings:
            try:
                types = self.catalog.resolve(spelling)
            except UsageError:
                if not self._lenient:
                    raise
                continue
            if not only_named or (len(types) == 1 and not is_glob(spelling)):
                ids.update(type.id for type in types)
        return ids

    def _resolve_exclusions(self) -> Iterator[tuple[str, Callable[[Key], bool]]]:
        for text in self.filters.exclude_names:
            pattern = ObjectPattern.parse(text)
            if self._resolve([pattern.kind] if pattern.kind else ()) == {"namespaces"}:
                raise UsageError(f"To leave out {text}, use --exclude-namespace {pattern.name}.")
            with contextlib.suppress(UsageError):  # A stored filter's kind may be gone by now.
                yield text, pattern.matcher(self.catalog)

    def excludes(self, key: Key) -> bool:
        """Return whether an object is left out by name. It then does not come along either."""
        return key.qualified_kind != NAMESPACE and any(m(key) for m in self._exclusions.values())

    def unused_exclusions(self, keys: Iterable[Key]) -> list[str]:
        """Return the excluded names that none of these objects has."""
        unused = dict(self._exclusions)
        for key in keys if unused else ():
            unused = {text: matches for text, matches in unused.items() if not matches(key)}
        return list(unused)

    def _id_of(self, type: ResourceType) -> str:
        """Return the id that filters know a type by, which for a moved kind is its new one."""
        return (self.catalog.original(type) if type.group == OLD_GROUP else type).id

    def check_namespaces(self, known: Collection[str], where: str) -> None:
        for name in self.filters.namespaces:
            if not is_glob(name) and name not in known:
                raise UsageError(f"No namespace {name!r} in {where}.{suggestion(name, known)}")
        for name in self.filters.exclude_namespaces:
            if not is_glob(name) and name not in known:
                hint = suggestion(name, known)
                log.warning("No namespace %r to exclude in %s.%s", name, where, hint)

    def wants_namespace(self, name: str) -> bool:
        if not self._narrows_namespaces:
            return True
        return bool(
            self._namespace_included(name)
            and not self._namespace_excluded(name)
            and self._namespace_selector.matches(self.namespace_labels.get(name, {}))
        )

    @property
    def _wants_cluster_scope(self) -> bool:
        if self.filters.cluster_resources == "auto":
            return not self.names_namespaces or bool(self.filters.helm_releases)
        return self.filters.cluster_resources == "all"

    def wants_type(self, type: ResourceType) -> bool:
        id = self._id_of(type)
        if id in self._excluded_kinds or (self.filters.kinds and id not in self._kinds):
            return False
        return type.namespaced or self._wants_cluster_scope

    def collects(self, type: ResourceType) -> bool:
        """Return whether a backup of a cluster lists this type."""
        if "list" not in type.verbs or self.catalog.original(type) is not type:
            return False
        worthwhile = "create" in type.verbs and type.id not in _ONLY_WHEN_NAMED
        return self.wants_type(type) and (worthwhile or type.id in self.named_kinds)

    def takes_all_of(self, type: ResourceType) -> bool:
        return self.wants_type(type) and not self._narrows_objects

    def may_add(self, type: ResourceType) -> bool:
        """Return whether an object may come along because a selected one needs it."""
        if self._id_of(type) in self._excluded_kinds:
            return False
        return (
            type.namespaced or type.id == "namespaces" or self.filters.cluster_resources != "none"
        )

    def wants_object(self, entry: Entry) -> bool:
        """Return whether the object passes every filter but those on types."""
        namespace = entry.name if entry.type.id == "namespaces" else entry.namespace
        if namespace and not self.wants_namespace(namespace):
            return False
        if self._exclusions and self.excludes(entry.key):
            return False
        if not self._narrows_objects:
            return True
        labels = entry.labels
        return bool(
            (not self.filters.names or self._name(entry.name))
            and self._selector.matches(labels)
            and (not self._alternatives or any(s.matches(labels) for s in self._alternatives))
            and (not self.filters.helm_releases or self._in_release(entry))
        )

    def release_of(self, entry: Entry) -> str:
        """Return an object's Helm release as "namespace/name", or ""."""
        return entry.release or self._claims.release_of(entry)

    def _in_release(self, entry: Entry) -> bool:
        namespace, _, name = self.release_of(entry).partition("/")
        return bool(name and self._release(name) and self.wants_namespace(namespace))

    def matches(self, entry: Entry) -> bool:
        return self.wants_type(entry.type) and self.wants_object(entry)

    def owns(self, entry: Entry) -> bool:
        """Return whether the object was asked for, rather than shared with other tenants."""
        if entry.type.id == "namespaces" and self.takes_whole_namespaces:
            return self.may_add(entry.type) and self.wants_namespace(entry.name)
        return self.matches(entry)

    def insists_on(self, type: ResourceType) -> bool:
        """Return whether the filters explicitly ask for a type that otherwise only comes along."""
        is_named = self._id_of(type) in self.named_kinds or self.filters.cluster_resources == "all"
        return is_named and not type.namespaced and type.id != "namespaces"

    def may_want_group(self, group: str) -> bool:
        """Return whether the filters could want a group whose discovery failed."""
        probe = f"anything.{group}"
        if group in _VIEW_GROUPS or any(fnmatchcase(probe, g) for g in self.filters.exclude_kinds):
            return False
        globs = [spelling for spelling in self.filters.kinds if is_glob(spelling)]
        return not self.filters.kinds or any(
            fnmatchcase(probe, glob) or glob.endswith(f".{group}") for glob in globs
        )

    def touches(self, gap: Gap) -> bool:
        if gap.namespace and not self.wants_namespace(gap.namespace):
            return False
        if gap.group == "*":
            return True
        if self.filters.helm_releases and gap.type_id == STATEFUL_SETS.id:
            claims = self.catalog.by_id("persistentvolumeclaims")
            if claims and self.wants_type(claims):  # Only the sets tell which claims belong.
                return True
        type = self.catalog.by_id(gap.type_id)
        if type is None and gap.group == OLD_GROUP:
            type = self.catalog.by_id(MIRRORS.get(gap.type_id, ""))
        return self.wants_type(type) if type else self.may_want_group(gap.group)

    def why_empty(self) -> str:
        named = (self.catalog.by_id(id) for id in self.named_kinds)
        if self.names_namespaces and any(type and not type.namespaced for type in named):
            hint = " With a namespace named, cluster-scoped kinds need --cluster-resources all."
        else:
            hint = ""
        return f"No objects match the filters ({self.filters}).{hint}"


def _parse(text: str | None) -> Selector:
    return Selector.parse(text) if text else Selector()
