"""A set of objects, whether it is stored, live or a moment of a log."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from kbackup._base.errors import DamagedError, UsageError
from kbackup._base.text import some_of
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType, split_api_version
from kbackup._kube.manifests import Manifest, decode
from kbackup._kube.moved_kinds import OLD_GROUP, current_group
from kbackup._kube.releases import ReleaseClaims
from kbackup._kube.types.constants import STATEFUL_SETS
from kbackup._model.dumps import StoredDump
from kbackup._model.filters import Filters
from kbackup._model.results import Gap
from kbackup._model.selection import NamespaceLabels, Selection
from kbackup._model.volumes import SavedVolume

OnDamage = Callable[[list[Entry], DamagedError], None]


class ObjectSet(ABC):
    """Objects that can be restored, compared or exported: an index, and bodies read on demand."""

    name: str
    imported: bool
    catalog: Catalog
    gaps: tuple[Gap, ...]
    warnings: tuple[str, ...] = ()
    """The warnings that a reader must be shown, beside the gaps."""
    filters: Filters
    """The filters with which the objects were collected."""
    exhaustive: bool
    """Whether an object that the filters select, and that is not here, did not exist."""
    volumes: tuple[SavedVolume, ...] = ()
    """The claims whose data was saved."""
    dumps: tuple[StoredDump, ...] = ()

    @property
    @abstractmethod
    def types(self) -> list[ResourceType]:
        """The types that have objects here."""

    @property
    @abstractmethod
    def namespaces(self) -> NamespaceLabels:
        """Every namespace that has objects here or is one, with its labels if they are known."""

    @abstractmethod
    def entries(self, type: ResourceType, namespace: str | None = None) -> list[Entry]: ...

    @abstractmethod
    def find(self, key: Key) -> Entry | None: ...

    @abstractmethod
    def body(self, entry: Entry) -> bytes: ...

    @abstractmethod
    def read(
        self, entries: Iterable[Entry], on_damage: OnDamage | None = None
    ) -> Iterator[tuple[Entry, bytes]]:
        """Read many bodies, in whatever order is cheapest. Damage raises, unless it is handled."""

    def close_chunks(self) -> None:  # noqa: B027
        """Free the bodies that were unpacked for `body`, if any are kept."""

    def all_entries(self) -> Iterator[Entry]:
        for type in self.types:
            yield from self.entries(type)

    def named(self, type: ResourceType, name: str, namespace: str | None) -> Entry | None:
        """Find an object by its name. Without a namespace, the name must be unique."""
        old = self.catalog.by_kind(OLD_GROUP, type.kind)
        types = (old, type) if old and self.catalog.original(old).id == type.id else (type,)
        only = namespace if type.namespaced else None
        entries = (entry for each in types for entry in self.entries(each, only))
        found = list({entry.namespace: entry for entry in entries if entry.name == name}.values())
        if len(found) > 1:
            places = some_of(entry.namespace for entry in found)
            raise UsageError(
                f"There is a {type.kind} {name!r} in each of: {places}. Name the namespace."
            )
        return next(iter(found), None)

    def manifest(self, entry: Entry) -> Manifest:
        return checked_manifest(entry, self.body(entry))

    @cached_property
    def own_selection(self) -> Selection:
        """What was asked for when the objects were collected."""
        return Selection(self.filters, self.catalog, self.namespaces, lenient=True)

    def selection(self, filters: Filters, salvage: bool = False) -> Selection:
        """Resolve filters against these objects. An unknown kind or namespace is refused."""
        selection = Selection(filters, self.catalog, self.namespaces)
        with_gaps = (gap.namespace for gap in self.gaps if gap.namespace)
        selection.check_namespaces({*self.namespaces, *with_gaps}, f"the backup {self.name!r}")
        return selection.with_claims(saved_release_claims(self, salvage=salvage))

    def select(self, selection: Selection) -> Iterator[Entry]:
        wanted = [name for name in self.namespaces if selection.wants_namespace(name)]
        for type in filter(selection.wants_type, self.types):
            only = wanted[0] if type.namespaced and len(wanted) == 1 else None
            yield from filter(selection.wants_object, self.entries(type, only))


def saved_release_claims(*sets: ObjectSet, salvage: bool = False) -> ReleaseClaims:
    """Find the claims of Helm releases by the StatefulSets among these objects."""

    def load(namespace: str) -> Iterator[tuple[Entry, Manifest]]:
        for objects in sets:
            entries = (e for e in objects.entries(STATEFUL_SETS, namespace) if e.release)
            for entry, body in objects.read(entries, (lambda *_: None) if salvage else None):
                yield entry, checked_manifest(entry, body)

    return ReleaseClaims(load)


def checked_manifest(entry: Entry, body: bytes) -> Manifest:
    """Decode a body, and refuse one that is not the object which the index says it is."""
    manifest = decode(body)
    metadata = manifest.get("metadata")
    if not (
        isinstance(metadata, dict)
        and isinstance(manifest.get("apiVersion"), str)
        and _is_in_group(manifest["apiVersion"], entry.type)
        and manifest.get("kind") == entry.type.kind
        and metadata.get("name") == entry.name
        and (metadata.get("namespace") or "") == entry.namespace
    ):
        raise DamagedError(f"The object stored as {entry.key} is another one.")
    return manifest


def _is_in_group(api_version: str, type: ResourceType) -> bool:
    group, _ = split_api_version(api_version)
    return type.group in (group, current_group(group, type.kind))


class RetypedObjects(ObjectSet):
    """The bodies of another set, which a subclass lists under other types."""

    def __init__(self, objects: ObjectSet) -> None:
        self._objects = objects
        self.name, self.imported, self.warnings = objects.name, objects.imported, objects.warnings
        self.filters, self.exhaustive = objects.filters, objects.exhaustive
        self.volumes, self.dumps = objects.volumes, objects.dumps

    @property
    def namespaces(self) -> NamespaceLabels:
        return self._objects.namespaces

    def body(self, entry: Entry) -> bytes:
        return self._objects.body(entry)

    def read(
        self, entries: Iterable[Entry], on_damage: OnDamage | None = None
    ) -> Iterator[tuple[Entry, bytes]]:
        return self._objects.read(entries, on_damage)
