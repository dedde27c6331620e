"""Which objects differ between two sets of objects, and how."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kbackup._capture.scope import is_left_out_with_secrets
from kbackup._compare.setters import deletion_time, setters_of
from kbackup._kube.applications import application_of
from kbackup._kube.catalog import is_glob
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import Manifest
from kbackup._kube.uids import may_hold_uids
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet, checked_manifest, saved_release_claims
from kbackup._model.ownership import Ownership
from kbackup._model.progress import Meter
from kbackup._model.results import Change, FieldChange, Gap, Problem, hides, identify
from kbackup._model.selection import Selection, opted_out
from kbackup._rules.changes import changes_between
from kbackup._rules.comparison import have_same_bytes
from kbackup._rules.engine import RuleEngine
from kbackup._rules.registry import RuleRegistry
from kbackup._rules.uids import align_uids


@dataclass
class Drift:
    """What differs between two sets of objects, and what could not be compared."""

    asked: Selection
    """The filters, resolved against both sets."""
    changes: list[Change] = field(default_factory=list)
    unknown: list[Problem] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    unshown: list[Key] = field(default_factory=list)
    """Controller-made objects that only one side has. A plan may restore them as old revisions."""
    not_compared: list[Key] = field(default_factory=list)
    """The cluster-scoped objects that only came along with a backup's namespaces."""


class _Side:
    """One of the two sets that are compared."""

    def __init__(self, objects: ObjectSet, registry: RuleRegistry) -> None:
        self.objects = objects
        self.engine = RuleEngine.without_target(objects, registry)

    def entries(self, type: ResourceType) -> dict[Key, Entry]:
        own = self.objects.catalog.by_id(type.id)
        return {entry.key: entry for entry in self.objects.entries(own)} if own else {}

    def gap_over(self, entry: Entry) -> Gap | None:
        gaps = self.objects.gaps
        return next((gap for gap in gaps if hides(gap, entry.type, entry.namespace)), None)


def find_drift(
    first: ObjectSet, second: ObjectSet, filters: Filters, show_secrets: bool, meter: Meter
) -> Drift:
    return _Comparer(first, second, filters, show_secrets, meter).run()


class _Comparer:
    """Compares two sides type by type, within the filters of both."""

    def __init__(
        self,
        first: ObjectSet,
        second: ObjectSet,
        filters: Filters,
        show_secrets: bool,
        meter: Meter,
    ) -> None:
        registry = RuleRegistry.installed()
        self.sides = _Side(first, registry), _Side(second, registry)
        self.show_secrets, self.meter = show_secrets, meter
        self.catalog = first.catalog.joined(second.catalog)
        self.namespaces = {**second.namespaces, **first.namespaces}
        claims = saved_release_claims(first, second)
        self.asked = Selection(filters, self.catalog, self.namespaces).with_claims(claims)
        self.drift = Drift(self.asked)
        named = any(not is_glob(name) for name in filters.namespaces)
        if named and not (first.gaps or second.gaps):
            self.asked.check_namespaces(self.namespaces, "either side")
        own = (
            Selection(side.filters, self.catalog, self.namespaces, lenient=True)
            for side in (first, second)
        )
        self.own = [selection.with_claims(claims) for selection in own]
        self.ownerships = [Ownership(selection) for selection in self.own]

    def run(self) -> Drift:
        first, second = (side.objects for side in self.sides)
        for type in {type.id: type for type in (*second.types, *first.types)}.values():
            if self.asked.wants_type(type):
                self._compare_type(type)
        if self.asked.takes_whole_namespaces and self.asked.filters.cluster_resources == "auto":
            self.drift.not_compared = sorted(set(self._came_along()))
        gaps = dict.fromkeys((*first.gaps, *second.gaps))
        self.drift.gaps = list(filter(self._is_touched, gaps))
        self.drift.changes.sort(
            key=lambda change: (change.namespace or "", change.kind, change.group, change.name)
        )
        return self.drift

    def _is_touched(self, gap: Gap) -> bool:
        """Return whether a gap may hide an object that would be compared."""
        type = self.catalog.by_id(gap.type_id)
        if not self.asked.touches(gap):
            return False
        if type and self.asked.insists_on(type):
            return True
        is_namespace = gap.type_id == "namespaces"
        return all(s.touches(gap) or (is_namespace and s.takes_whole_namespaces) for s in self.own)

    def _came_along(self) -> Iterator[Key]:
        for own, side in zip(self.own, self.sides, strict=True):
            for type in side.objects.types:
                if not type.namespaced and type.id != "namespaces" and self.asked.may_add(type):
                    yield from (e.key for e in side.objects.entries(type) if not own.owns(e))

    def _is_in_scope(self, entry: Entry) -> bool:
        if not self.asked.matches(entry):
            return False
        if self.asked.insists_on(entry.type):
            pairs = zip(self.own, self.sides, strict=True)
            return all(
                own.owns(entry) or side.objects.find(entry.key) or side.gap_over(entry)
                for own, side in pairs
            )
        # In a namespace, what a backup holds beyond its filters came along with its owner.
        return all(
            own.owns(entry)
            or (entry.namespace and side.objects.find(entry.key) and ownership.may_add(entry))
            for own, ownership, side in zip(self.own, self.ownerships, self.sides, strict=True)
        )

    def _compare_type(self, type: ResourceType) -> None:
        old, new = (side.entries(type) for side in self.sides)
        keys = {key for key, entry in old.items() if self._is_in_scope(entry)}
        keys |= {key for key, entry in new.items() if key not in keys and self._is_in_scope(entry)}
        first, second = (side.objects for side in self.sides)
        with_status = self.sides[0].engine.status_is_data(Key(type.group, type.kind, "", ""))
        for entry, body in first.read(e for key, e in old.items() if key in keys):
            key = entry.key
            twin = new.pop(key, None)
            if twin is None or not have_same_bytes(key, body, second.body(twin), with_status):
                after = second.manifest(twin) if twin else None
                self._compare(entry, checked_manifest(entry, body), after)
        for entry, body in second.read(e for key, e in new.items() if key in keys):
            self._compare(entry, None, checked_manifest(entry, body))
        self.meter.advance(len(keys), type.id)

    def _compare(self, entry: Entry, *pair: Manifest | None) -> None:
        key = entry.key
        # An object that is being deleted is as good as gone.
        before, after = (
            m if m and not m["metadata"].get("deletionTimestamp") else None for m in pair
        )
        there = [(side, m) for side, m in zip(self.sides, (before, after), strict=True) if m]
        if all(side.engine.is_left_to_the_cluster(key, manifest) for side, manifest in there):
            if len(there) == 1:
                self.drift.unshown.append(key)
        elif before and after:
            if may_hold_uids(key):
                first, second = (side.engine.inputs.saved for side in self.sides)
                align_uids(before, after, (first, second), self._is_compared)
            if fields := changes_between(
                key, before, after, self.sides[0].engine, self.show_secrets
            ):
                self.drift.changes.append(_change(entry, before, after, fields))
        elif self._is_known_to_be_absent(entry, self.sides[1 if before else 0]):
            change = _change(entry, before, after)
            if before and (began := deletion_time(pair[1])):
                change = change.model_copy(update={"time": began})
            self.drift.changes.append(change)

    def _is_compared(self, key: Key) -> bool:
        entry = self.sides[0].objects.find(key)
        return entry is not None and self._is_in_scope(entry)

    def _is_known_to_be_absent(self, entry: Entry, lacking: _Side) -> bool:
        """Return whether a side would hold the object if it existed. One in a gap is unknown."""
        never_saved = opted_out(entry.labels) or opted_out(self.namespaces.get(entry.namespace, {}))
        never_saved |= any(is_left_out_with_secrets(entry.key, own) for own in self.own)
        if gap := lacking.gap_over(entry):
            self.drift.unknown.append(Problem(**identify(entry.key), reason=str(gap)))
            return False
        return lacking.objects.exhaustive and not never_saved


def _change(
    entry: Entry,
    before: Manifest | None,
    after: Manifest | None,
    fields: tuple[FieldChange, ...] = (),
) -> Change:
    manager, time = setters_of(after, fields or None) if after else (None, None)
    return Change(
        **identify(entry.key),
        change="changed" if fields else "removed" if before else "added",
        fields=fields,
        application=application_of(before or after or {}, entry.release),
        manager=manager,
        time=time,
    )
