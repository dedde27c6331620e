"""Reading everything that a scope selects, and what that needs, at one moment."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from kbackup._base.threads import map_each
from kbackup._capture.listing import FORBIDDEN, Listed, Objects, Sink, fetch_by_name, list_type
from kbackup._capture.related import ROUNDS, Needs
from kbackup._capture.releases import SavedReleases, read_claims, split_warnings
from kbackup._capture.revision import choose_pin
from kbackup._capture.scope import Scope
from kbackup._cluster.discovery import discover
from kbackup._cluster.lists import MOST_PARALLEL_LISTS
from kbackup._kube.identity import NAMESPACE, Entry, Key, ResourceType
from kbackup._kube.references import GRANT_KINDS
from kbackup._kube.releases import STATEFUL_SETS, ReleaseClaims
from kbackup._model.progress import Meter
from kbackup._model.results import Gap

# Up to this many needed objects are fetched by name. Beyond it, one list is cheaper.
_FEW_OBJECTS = 8


@dataclass
class Captured:
    lists: list[Listed]
    gaps: list[Gap]
    opted_out: int
    related: list[Listed]
    needs: Needs | None
    warnings: list[str]

    @property
    def unpinned(self) -> list[str]:
        return sorted({each.type.id for each in self.lists + self.related if not each.pinned})

    @property
    def types(self) -> list[ResourceType]:
        """In the versions in which they were read."""
        return [each.type for each in self.related + self.lists]


def capture(
    scope: Scope, new_batch: Callable[[], Sink], meter: Meter, skip_forbidden: bool = False
) -> Captured:
    captured = _Capture(scope, new_batch, meter).run()
    if skip_forbidden:
        captured.gaps = accepting_forbidden(captured.gaps)
    return captured


def accepting_forbidden(gaps: list[Gap]) -> list[Gap]:
    return [gap.model_copy(update={"accepted": gap.reason == FORBIDDEN}) for gap in gaps]


def related_rounds(scope: Scope) -> list[list[ResourceType]]:
    """The types from which objects may have to come along."""
    selection = scope.selection
    return [
        [
            type
            for type in filter(None, map(scope.catalog.named, kinds))
            if selection.may_add(type) and not selection.takes_all_of(type)
        ]
        for kinds in ROUNDS
    ]


class _Capture:
    def __init__(self, scope: Scope, new_batch: Callable[[], Sink], meter: Meter) -> None:
        self.scope, self.new_batch, self.meter = scope, new_batch, meter
        self.rounds = related_rounds(scope)
        self.needs = Needs() if any(self.rounds) else None
        self.taken: dict[str, set[str]] = defaultdict(set)
        """Names of the cluster-scoped objects that are in the backup already, by type."""
        self.opted_out: set[Key] = set()
        self.workers = min(scope.client.concurrency, MOST_PARALLEL_LISTS)
        everything = {type.id: type for type in itertools.chain(scope.types, *self.rounds)}
        self.pin = choose_pin(scope, list(everything.values()))
        self.claims = ReleaseClaims()
        self.releases = SavedReleases()

    def run(self) -> Captured:
        selection = self.scope.selection
        claim_gaps: list[Gap] = []
        if selection.filters.helm_releases:
            self.claims, claim_gaps = read_claims(self.scope, self.pin.of(STATEFUL_SETS))
        lists = map_each(self._selected, self.scope.types, self.workers)
        # Before what is needed comes along: a CRD or class of some release does not split it.
        warnings = split_warnings(self.scope, self.pin, self.releases)
        related: list[Listed] = []
        if self.needs:
            if selection.takes_whole_namespaces:
                self.needs.names[NAMESPACE].update(self.scope.wanted_namespaces)
            for types in self.rounds:
                needed = [type for type in types if self.needs.any_of(type.qualified_kind)]
                related += map_each(self._related, needed, self.workers)
        self._excuse_deleted_types(lists)
        gaps = [gap for each in lists + related for gap in each.gaps] + claim_gaps
        all_gaps = [*self.scope.discovery_gaps, *dict.fromkeys(gaps)]
        return Captured(lists, all_gaps, len(self.opted_out), related, self.needs, warnings)

    def _excuse_deleted_types(self, lists: list[Listed]) -> None:
        """A CRD that was deleted since discovery took its objects with it: nothing lacks."""
        if missing := [each for each in lists if each.not_found]:
            served = discover(self.scope.client.transport)
            for each in missing:
                if not (served.by_id(each.type.id) or each.type.group in served.unavailable):
                    each.gaps = []

    def _selected(self, type: ResourceType) -> Listed:
        selection = self.scope.selection.with_claims(self.claims)
        by_release = bool(selection.filters.helm_releases)

        def wanted(entry: Entry, _: bytes) -> bool:
            if by_release and not entry.release:
                # The index records a claim's release, because its set may not be in the backup.
                entry.release = self.claims.release_of(entry)
            return selection.wants_object(entry)

        return list_type(
            self.scope,
            type,
            self.pin.of(type),
            lambda: _FilteredBatch(self, type, wanted),
            {"labelSelector": self.scope.selection.filters.selector},
        )

    def _related(self, type: ResourceType) -> Listed:
        needs, taken = self.needs, self.taken[type.id]
        assert needs

        def new_sink() -> Sink:
            return _FilteredBatch(
                self,
                type,
                lambda entry, body: entry.name not in taken and needs.includes(entry, body),
            )

        names = sorted(needs.names[type.qualified_kind] - taken)

        def fetch() -> Listed:
            return fetch_by_name(self.scope, type, names, new_sink(), self.pin.revision)

        by_name = type.qualified_kind not in GRANT_KINDS
        if by_name and len(names) <= _FEW_OBJECTS:
            return fetch()
        listed = list_type(self.scope, type, self.pin.of(type), new_sink)
        # A tenant may get its own Namespace, but not list them.
        return fetch() if by_name and listed.gaps else listed


class _FilteredBatch:
    def __init__(
        self, capture: _Capture, type: ResourceType, wanted: Callable[[Entry, bytes], bool]
    ) -> None:
        self._capture, self._type, self._wanted = capture, type, wanted
        self._batch = capture.new_batch()
        self._count = 0
        self._names: set[str] = set()
        self._releases = SavedReleases()

    def add(self, objects: Objects) -> None:
        capture, kept = self._capture, []
        for entry, body in objects:
            if not self._wanted(entry, body):
                continue
            if capture.scope.opts_out(entry):
                capture.opted_out.add(entry.key)
                continue
            kept.append((entry, body))
            if entry.release:
                self._releases.note(entry)
            if capture.needs:
                capture.needs.note(entry, body)
                if not entry.namespace:
                    self._names.add(entry.name)
        self._batch.add(kept)
        self._count += len(kept)
        capture.meter.advance(len(kept), self._type.id)

    def keep(self) -> None:
        self._batch.keep()
        self._capture.taken[self._type.id] |= self._names
        self._capture.releases.update(self._releases)

    def discard(self) -> None:
        self._batch.discard()
        self._capture.meter.advance(-self._count)
