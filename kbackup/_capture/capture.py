"""Reading everything that a scope selects, and what that needs, at one moment."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from kbackup._base.text import counted
from kbackup._base.threads import map_each
from kbackup._capture.listing import Listed, fetch_by_name, fetch_past_by_name, list_type
from kbackup._capture.owned import OwnedObjects
from kbackup._capture.related import Needs, related_rounds
from kbackup._capture.releases import SavedReleases, about_split_releases, read_claims
from kbackup._capture.revision import Pin
from kbackup._capture.scope import Scope, is_left_out_with_secrets
from kbackup._capture.sinks import FilteredSink, ListSink, OnObject, Sink
from kbackup._cluster.discovery import discover
from kbackup._cluster.lists import FEW, name_selector
from kbackup._kube.catalog import Catalog
from kbackup._kube.controllers import REVISION
from kbackup._kube.grants import GRANT_KINDS
from kbackup._kube.identity import NAMESPACE, Entry, Key, ResourceType
from kbackup._kube.references import RARELY_SHARED_KINDS
from kbackup._kube.releases import ReleaseClaims
from kbackup._kube.types.constants import STATEFUL_SETS
from kbackup._model.ownership import Ownership
from kbackup._model.progress import Meter
from kbackup._model.results import FORBIDDEN, Gap
from kbackup._model.volumes import MOVER_LABEL


@dataclass(frozen=True)
class Captured:
    """The outcome of a capture. The objects themselves have gone to the sinks."""

    lists: list[Listed]
    catalog: Catalog
    """The catalog, with each type in the version in which it was read."""
    gaps: list[Gap]
    unpinned: list[str]
    opted_out: int
    needs: Needs | None
    ownership: Ownership
    warnings: list[str]


def capture(
    scope: Scope,
    pin: Pin,
    new_sink: Callable[[], Sink],
    meter: Meter,
    skip_forbidden: bool,
    on_object: OnObject | None = None,
    needs: Needs | None = None,
) -> Captured:
    """Stream the selected objects into sinks, and then those that they own or need.

    `needs` are those of objects that were read in another way.
    """
    captured = _Capture(scope, pin, new_sink, meter, on_object, needs).run()
    if skip_forbidden:
        return replace(captured, gaps=accepting_forbidden(captured.gaps))
    return captured


def accepting_forbidden(gaps: list[Gap]) -> list[Gap]:
    return [gap.model_copy(update={"accepted": gap.reason == FORBIDDEN}) for gap in gaps]


@dataclass
class _Capture:
    """Lists types in parallel, and notes what their objects need."""

    scope: Scope
    pin: Pin
    new_sink: Callable[[], Sink]
    meter: Meter
    on_object: OnObject | None
    needs: Needs | None

    def __post_init__(self) -> None:
        self.rounds = related_rounds(self.scope)
        self.needs = (self.needs or Needs()) if any(self.rounds) else None
        self.taken: dict[str, set[str]] = defaultdict(set)
        """Names of the cluster-scoped objects that are in the backup already, by type."""
        self.revisions: set[Key] = set()
        """The ControllerRevisions that are in the backup already."""
        self.owned = OwnedObjects(self.scope.selection)
        self.opted_out: set[Key] = set()
        self.claims = ReleaseClaims()
        self.releases = SavedReleases()

    def run(self) -> Captured:
        selection = self.scope.selection
        claim_gaps: list[Gap] = []
        if selection.filters.helm_releases:
            self.claims, claim_gaps = read_claims(self.scope, self.pin.of(STATEFUL_SETS))
        lists = map_each(self._selected, self.scope.types, self.scope.lists_at_once)
        # Check before dependencies are added: a needed CRD or class does not split its release.
        warnings = about_split_releases(self.scope, self.pin, self.releases)
        for objects in self.owned.owned():
            self._add(objects)
        records = {key for key in self.opted_out if is_left_out_with_secrets(key, selection)}
        if records:
            warnings.append(
                f"Left out with the Secrets: {counted(len(records), 'ConfigMap')} in which Helm "
                "keeps a release's history, because that holds the chart's Secrets and values."
            )
        related: list[Listed] = []
        if self.needs:
            if selection.takes_whole_namespaces:
                self.needs.names[NAMESPACE].update(self.scope.wanted_namespaces)
            related += self._held_revisions(self.needs)
            for types in self.rounds:
                needed = [type for type in types if self.needs.any_of(type.qualified_kind)]
                related += chain(*map_each(self._related, needed, self.scope.lists_at_once))
        if not self.scope.past:
            self._excuse_deleted_types(lists)
        gaps = [gap for each in lists + related for gap in each.gaps] + claim_gaps
        return Captured(
            lists=lists,
            catalog=Catalog([*self.scope.catalog, *(each.type for each in related + lists)]),
            gaps=[*self.scope.discovery_gaps, *dict.fromkeys(gaps)],
            unpinned=sorted({each.type.id for each in lists + related if not each.pinned}),
            opted_out=len(self.opted_out - records),
            needs=self.needs,
            ownership=self.owned.ownership,
            warnings=warnings,
        )

    def _excuse_deleted_types(self, lists: list[Listed]) -> None:
        """Drop the gaps of types that were deleted since discovery: their objects went too."""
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

        revision = self.pin.of(type)
        if self.owned.ownership.may_add_type(type):  # The server's selector would hide dependents.
            return list_type(
                self.scope,
                type,
                revision,
                lambda: self.owned.holding(self._sink(type, wanted), wanted),
            )
        query = {"labelSelector": selection.filters.selector}
        return list_type(self.scope, type, revision, lambda: self._sink(type, wanted), query)

    def _add(self, objects: list[tuple[Entry, bytes]], owns: bool = True) -> None:
        """Add objects of one type that have been read already."""
        if objects:
            sink = self._sink(objects[0][0].type, lambda *_: True, owns)
            sink.add(objects)
            sink.keep()

    def _held_revisions(self, needs: Needs) -> list[Listed]:
        """Read the ControllerRevisions that partitions need, unless the backup has them."""
        type = self.scope.catalog.named(REVISION)
        if type is None or not self.scope.selection.may_add(type):
            return []

        def read(key: Key) -> Listed:
            scope = self.scope.only_in(key.namespace)
            query = {"fieldSelector": name_selector(key.name)}
            sink = partial(self._sink, type, needs.includes, False)
            return list_type(scope, type, self.pin.of(STATEFUL_SETS), sink, query)

        return map_each(read, sorted(needs.revisions - self.revisions), self.scope.lists_at_once)

    def _related(self, type: ResourceType) -> list[Listed]:
        needs, kind, taken = self.needs, type.qualified_kind, self.taken[type.id]
        assert needs

        def new_sink() -> Sink:
            return self._sink(
                type,
                lambda entry, body: entry.name not in taken and needs.includes(entry, body),
                owns=False,
            )

        def fetch() -> Listed:
            names = sorted(needs.names[kind] - taken)
            if self.scope.past:
                return fetch_past_by_name(self.scope, type, names, new_sink)
            return fetch_by_name(self.scope, type, names, new_sink(), self.pin.revision)

        if kind in GRANT_KINDS:
            return [list_type(self.scope, type, self.pin.of(type), new_sink)]
        if kind in RARELY_SHARED_KINDS or len(needs.names[kind] - taken) <= FEW:
            lists = [fetch()]
        else:
            listed = list_type(self.scope, type, self.pin.of(type), new_sink)
            # A tenant may get its own Namespace, but not list them.
            lists = [fetch() if listed.gaps else listed]
        return [*lists, self._feeders(type, needs)] if needs.searches(kind) else lists

    def _feeders(self, type: ResourceType, needs: Needs) -> Listed:
        """Add the ClusterRoles that feed aggregated ones. One list serves every depth."""
        roles: list[tuple[Entry, bytes]] = []
        listed = list_type(self.scope, type, self.pin.of(type), lambda: ListSink(roles))
        others = (pair for pair in roles if pair[0].name not in self.taken[type.id])
        self._add(needs.take_from(others), owns=False)
        return listed

    def _sink(
        self, type: ResourceType, selects: Callable[[Entry, bytes], bool], owns: bool = True
    ) -> Sink:
        """Make the sink for one try. Its names and releases count only if the try is kept.

        With `owns`, the dependents of its objects come along.
        """
        names: set[str] = set()
        revisions: set[Key] = set()
        releases, excludes = SavedReleases(), self.scope.selection.filters.exclude_names

        def wanted(entry: Entry, body: bytes) -> bool:
            if MOVER_LABEL in entry.labels or not selects(entry, body):
                return False
            if excludes and self.scope.selection.excludes(entry.key):
                return False
            if self.scope.opts_out(entry):
                self.opted_out.add(entry.key)
                return False
            if self.on_object:
                self.on_object(entry, body)
            if entry.release:
                releases.note(entry)
            if self.needs:
                self.needs.note(entry, body)
                if not entry.namespace:
                    names.add(entry.name)
                elif type.qualified_kind == REVISION:
                    revisions.add(entry.key)
            if owns:
                self.owned.note_taken(body)
            return True

        def on_keep() -> None:
            self.taken[type.id] |= names
            self.revisions |= revisions
            self.releases.update(releases)

        return FilteredSink(self.new_sink(), wanted, self.meter, type.id, on_keep)
