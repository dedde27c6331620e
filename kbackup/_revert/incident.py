"""The changes to revert, whether they come from a log or from two backups."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from kbackup._archive.objects import StoredObjects
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import Manifest, clone, encode, index_items
from kbackup._model.filters import Filters
from kbackup._model.objects import OnDamage, RetypedObjects
from kbackup._model.results import Gap, Problem, identify
from kbackup._model.selection import NamespaceLabels
from kbackup._revert.rebasing import Rebase
from kbackup._rules.context import Rejection
from kbackup._rules.engine import RuleEngine
from kbackup._rules.metadata import without_server_fields

# creationTimestamp is in whole seconds.
_MARGIN = timedelta(seconds=1)
OLDER = "it is older than the change, and had only come into the backup's filters"


@dataclass
class Incident:
    """Each object that the changes touched, as it would be without them."""

    title: str
    before: StoredObjects
    """The objects before the first change."""
    filters: Filters
    gaps: tuple[Gap, ...]
    warnings: tuple[str, ...]
    rebases: dict[Key, Rebase] = field(default_factory=dict)
    entries: dict[Key, Entry] = field(default_factory=dict)
    selected: set[Key] = field(default_factory=set)
    """The objects that were asked for. Any other comes back only if one of these needs it."""
    not_reverted: list[Problem] = field(default_factory=list)

    @cached_property
    def _engine(self) -> RuleEngine:
        return RuleEngine.without_target(self.before)

    def begin(self, entry: Entry, first: Manifest | None) -> Rebase:
        self.entries[entry.key] = entry
        self.rebases[entry.key] = Rebase(entry.key, first, self._cleaned)
        return self.rebases[entry.key]

    def leave(self, key: Key, reason: str) -> None:
        self.not_reverted.append(Problem(**identify(key), reason=reason))

    def _cleaned(self, key: Key, manifest: Manifest) -> Manifest:
        cleaned = self._engine.cleaned(key, manifest, manifest)
        return without_server_fields(clone(manifest)) if isinstance(cleaned, Rejection) else cleaned


def unless_going(manifest: Manifest | None) -> Manifest | None:
    """An object that is being deleted is as good as gone."""
    return None if manifest is None or manifest["metadata"].get("deletionTimestamp") else manifest


def is_older(manifest: Manifest, moment: datetime) -> bool:
    created = manifest["metadata"].get("creationTimestamp")
    return bool(created) and datetime.fromisoformat(created) + _MARGIN < moment


class WantedObjects(RetypedObjects):
    """The objects from before an incident, with those that it touched as they are wanted."""

    def __init__(self, incident: Incident) -> None:
        super().__init__(incident.before)
        self.gaps, self.warnings = incident.gaps, incident.warnings
        self._touched = incident.rebases.keys()
        self._wanted: dict[Key, tuple[Entry, bytes]] = {}
        for key, rebase in incident.rebases.items():
            if rebase.wanted:
                (self._wanted[key],) = index_items(
                    incident.entries[key].type, [encode(rebase.wanted)]
                )
        self._new_types = Catalog(entry.type for entry in incident.entries.values())
        self.catalog = incident.before.catalog.joined(self._new_types)

    @property
    def types(self) -> list[ResourceType]:
        return list(Catalog(self._objects.types).joined(self._new_types))

    @cached_property
    def namespaces(self) -> NamespaceLabels:
        return {key.namespace: {} for key in self._touched if key.namespace} | {
            **self._objects.namespaces
        }

    def entries(self, type: ResourceType, namespace: str | None = None) -> list[Entry]:
        own = (entry for entry, _ in self._wanted.values() if entry.type.id == type.id)
        others = (e for e in self._objects.entries(type, namespace) if e.key not in self._touched)
        return [*others, *(entry for entry in own if namespace in (None, entry.namespace))]

    def find(self, key: Key) -> Entry | None:
        if key in self._wanted:
            return self._wanted[key][0]
        return None if key in self._touched else self._objects.find(key)

    def body(self, entry: Entry) -> bytes:
        return self._wanted[entry.key][1] if entry.key in self._wanted else super().body(entry)

    def read(
        self, entries: Iterable[Entry], on_damage: OnDamage | None = None
    ) -> Iterator[tuple[Entry, bytes]]:
        given = list(entries)
        yield from ((entry, self.body(entry)) for entry in given if entry.key in self._wanted)
        yield from super().read((e for e in given if e.key not in self._wanted), on_damage)
