"""Reading everything that a scope selects, and what that needs, at one moment."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from kbackup._base.text import counted
from kbackup._base.threads import map_each
from kbackup._capture.listing import Listed, fetch_by_name, fetch_past_by_name, list_type
from kbackup._capture.related import Needs, related_rounds
from kbackup._capture.releases import SavedReleases, about_split_releases, read_claims
from kbackup._capture.revision import Pin
from kbackup._capture.scope import Scope, is_left_out_with_secrets
from kbackup._capture.sinks import FilteredSink, OnObject, Sink
from kbackup._cluster.discovery import discover
from kbackup._cluster.lists import FEW
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import NAMESPACE, Entry, Key, ResourceType
from kbackup._kube.references import GRANT_KINDS
from kbackup._kube.releases import ReleaseClaims
from kbackup._kube.types.constants import STATEFUL_SETS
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
    """Stream the selected objects into sinks, and then the cluster-scoped ones that they need.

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
            for types in self.rounds:
                needed = [type for type in types if self.needs.any_of(type.qualified_kind)]
                related += map_each(self._related, needed, self.scope.lists_at_once)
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

        return list_type(
            self.scope,
            type,
            self.pin.of(type),
            lambda: self._sink(type, wanted),
            {"labelSelector": self.scope.selection.filters.selector},
        )

    def _related(self, type: ResourceType) -> Listed:
        needs, taken = self.needs, self.taken[type.id]
        assert needs

        def new_sink() -> Sink:
            return self._sink(
                type,
                lambda entry, body: entry.name not in taken and needs.includes(entry, body),
            )

        names = sorted(needs.names[type.qualified_kind] - taken)

        def fetch() -> Listed:
            if self.scope.past:
                return fetch_past_by_name(self.scope, type, names, new_sink)
            return fetch_by_name(self.scope, type, names, new_sink(), self.pin.revision)

        by_name = type.qualified_kind not in GRANT_KINDS
        if by_name and len(names) <= FEW:
            return fetch()
        listed = list_type(self.scope, type, self.pin.of(type), new_sink)
        # A tenant may get its own Namespace, but not list them.
        return fetch() if by_name and listed.gaps else listed

    def _sink(self, type: ResourceType, selects: Callable[[Entry, bytes], bool]) -> Sink:
        """Make the sink for one try. Its names and releases count only if the try is kept."""
        names: set[str] = set()
        releases = SavedReleases()

        def wanted(entry: Entry, body: bytes) -> bool:
            if MOVER_LABEL in entry.labels or not selects(entry, body):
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
            return True

        def on_keep() -> None:
            self.taken[type.id] |= names
            self.releases.update(releases)

        return FilteredSink(self.new_sink(), wanted, self.meter, type.id, on_keep)
