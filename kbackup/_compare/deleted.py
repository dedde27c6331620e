"""Finding what was deleted in a span of time, and how it was just before."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from kbackup._archive.caveats import Caveats
from kbackup._archive.log.coverage import about_span, covered_until
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import Losses, State, last_known, span_text
from kbackup._archive.objects import StoredObjects
from kbackup._archive.records import Blob
from kbackup._base.errors import DamagedError
from kbackup._kube.identity import NAMESPACE, NAMESPACES, Entry, Key, split_api_version
from kbackup._kube.manifests import controller_of, dig
from kbackup._model.objects import ObjectSet, checked_manifest

# What controllers make and clear away in the ordinary course of things.
SHORT_LIVED_KINDS = (
    "Pod",
    "ReplicaSet.apps",
    "ControllerRevision.apps",
    "ReplicationController",
    "Job.batch",
    "EndpointSlice.discovery.k8s.io",
)
# deletionTimestamp is by the server's clock, and in whole seconds.
_CLOCK_MARGIN = timedelta(seconds=10)

_Order = tuple[float, float]
"""How often etcd had been restored, and the revision."""

_NEVER: _Order = float("inf"), float("inf")


@dataclass(slots=True)
class _Event:
    """A recorded change, or what a base showed after changes were missed."""

    time: datetime
    order: _Order
    version: tuple[Entry, Blob] | None
    """None if the object is no longer in the backup."""
    deleted: bool = False
    terminating: bool = False


@dataclass
class DeletedObject:
    """The last version of an object before its deletion."""

    entry: Entry
    blob: Blob
    began: _Order
    """When its deletion began."""


def with_deleted(
    timeline: Timeline, since: datetime, salvage: bool
) -> tuple[StoredObjects, set[Key], Caveats]:
    """Return the latest state with the deleted objects put back, their keys, and the caveats."""
    latest = last_known(timeline, None)
    search = _Search(timeline, since, latest)
    found = search.deleted_objects()
    if not salvage:
        search.losses.refuse()
    latest = latest.with_versions((each.entry, each.blob) for each in found.values())
    caveats = about_span(timeline, since) + Caveats(search.losses.gaps, latest.warnings)
    start, end = max(since, timeline.start), covered_until(timeline)
    if not found and start < end:
        warning = f"No deletion is recorded {span_text(start, end)}."
        caveats = Caveats(warnings=(warning,)) + caveats
    return latest, set(found), caveats


def keys_of(objects: ObjectSet) -> Iterator[Key]:
    return (entry.key for entry in objects.all_entries())


class _Search:
    """Goes through a log's changes and bases for what was deleted since a moment."""

    def __init__(self, timeline: Timeline, since: datetime, latest: State) -> None:
        self._timeline, self._since, self._latest = timeline, since, latest
        self.losses = Losses(timeline)
        self._start = last_known(timeline, since)
        self._emptying = self._terminating_namespaces()
        start = min([since, *(time - _CLOCK_MARGIN for time in self._emptying.values())])
        if self._emptying:  # Half deleted by then, so look back to before that began.
            self._start = last_known(timeline, start)
        self.losses.update(self._start.losses)
        self.losses.update(latest.losses)
        self._events: dict[Key, list[_Event]] = defaultdict(list)
        self._rewinds: list[datetime] = []
        self._read_log(start)
        self._deletion_of = cache(self._find_deletion)

    def _terminating_namespaces(self) -> dict[str, datetime]:
        found = {}
        for pair in self._start.read(self._start.entries(NAMESPACES), self._lose_objects):
            metadata = checked_manifest(*pair)["metadata"]
            if "deletionTimestamp" in metadata:
                found[metadata["name"]] = datetime.fromisoformat(metadata["deletionTimestamp"])
        return found

    def _lose_objects(self, entries: list[Entry], error: DamagedError) -> None:
        self.losses.add("objects that it needs to tell what was deleted", error)

    def _read_log(self, start: datetime) -> None:
        """Collect each object's events. What vanished unseen counts as deleted at the next base."""
        timeline = self._timeline
        numbers = range(timeline.number_at(start), timeline.tail.number + 1)
        changes = list(timeline.changes(numbers, self.losses.add_changes))
        self._rewinds = [s.end for s in map(timeline.sound, numbers) if s and s.rewound]
        bases = self._bases_after_breaks(start)
        present, waiting = set(keys_of(self._start)), bases[::-1]
        for change, blob in changes:
            if change.time <= start:
                continue
            while waiting and waiting[-1] < change.time:
                present = self._note_vanished(present, waiting.pop())
            key, order = change.entry.key, self._order(change.time, change.revision)
            version = None if change.removes else (change.entry, blob)
            deleted = change.operation == "deleted"
            self._events[key].append(
                _Event(change.time, order, version, deleted, change.terminating)
            )
            if change.removes:
                present.discard(key)
            else:
                present.add(key)
        while waiting:
            present = self._note_vanished(present, waiting.pop())
        for key in present.difference(keys_of(self._latest)):
            self._events[key].append(_Event(timeline.tail.end, _NEVER, None, deleted=True))
        for time in bases:
            self._note_versions(time)

    def _bases_after_breaks(self, start: datetime) -> list[datetime]:
        """When the bases were stored that may show what no change does, oldest first."""
        timeline, found = self._timeline, []
        for number in timeline.base_numbers(timeline.last):
            before, end = timeline.time_of(number)
            if end <= start:
                break
            if number > timeline.first_base and not timeline.covers(before, end):
                found.append(end)
        return found[::-1]

    def _note_vanished(self, present: set[Key], time: datetime) -> set[Key]:
        state = last_known(self._timeline, time)
        self.losses.update(state.losses)
        if state.losses.gaps:
            return present
        remaining = set(keys_of(state))
        for key in present - remaining:
            self._events[key].append(_Event(time, _NEVER, None, deleted=True))
        return remaining

    def _note_versions(self, time: datetime) -> None:
        """Add this base's version of each object that is ever deleted, in case no change has it."""
        state = last_known(self._timeline, time)
        if state.losses.gaps:
            return
        ending = (k for k, events in self._events.items() if any(map(_is_ending, events)))
        entries = filter(None, map(state.find, ending))
        for entry, body in state.read(entries, self._lose_objects):
            metadata = checked_manifest(entry, body)["metadata"]
            order = self._order(time, metadata.get("resourceVersion", ""))
            events = self._events[entry.key]
            if all(event.order != order for event in events):
                version = entry, state.blob_of(entry)
                event = _Event(time, order, version, terminating="deletionTimestamp" in metadata)
                bisect.insort(events, event, key=lambda each: each.time)

    def _order(self, time: datetime, revision: str) -> _Order:
        if not revision.isdecimal():
            return _NEVER
        return bisect.bisect_left(self._rewinds, time), int(revision)

    def deleted_objects(self) -> dict[Key, DeletedObject]:
        found = {}
        for key in list(self._events):
            if self._was_deleted(key) and (deleted := self._just_before(key)):
                found[key] = deleted
        in_chunk_order = sorted(found, key=lambda key: found[key].entry.chunk)
        return {key: found[key] for key in in_chunk_order if not self._is_routine(key, found)}

    def _was_deleted(self, key: Key) -> bool:
        events = self._events[key]
        recent = (e for e in events if e.time > self._since or key.namespace in self._emptying)
        if any(event.deleted for event in recent):
            return True
        return events[-1].terminating and events[-1].version is not None

    def _find_deletion(self, key: Key) -> tuple[int, _Order]:
        """Where among its events its last deletion begins, and when."""
        events = self._events.get(key, [])
        endings = [at for at, event in enumerate(events) if _is_ending(event)]
        if not endings:
            return len(events), _NEVER
        at = endings[-1]
        while at and events[at - 1].terminating and events[at - 1].version:
            at -= 1
        return at, events[at].order

    def _just_before(self, key: Key) -> DeletedObject | None:
        position, began = self._deletion_of(key)
        # A namespace's deletion sets controllers going, and what they did then is not wanted.
        cutoff = self._namespace_deletion(key, began)
        for event in reversed(self._events[key][:position]):
            if event.version and (event.order < cutoff or cutoff == _NEVER):
                return DeletedObject(*event.version, began)
        if entry := self._start.find(key):
            return DeletedObject(entry, self._start.blob_of(entry), began)
        return None

    def _namespace_deletion(self, key: Key, began: _Order) -> _Order:
        """When the deletion of its namespace began, if the object went down with that."""
        namespace = Key.of(NAMESPACE, key.namespace)
        position, order = self._deletion_of(namespace)
        later = self._events.get(namespace, [])[position:]
        was_back = any(e.version and not e.terminating and e.order <= began for e in later)
        return order if order <= began and not was_back else _NEVER

    def _is_routine(self, key: Key, found: dict[Key, DeletedObject]) -> bool:
        """Whether controllers cleared it away, and not because its namespace or owner went."""
        deleted = found[key]
        if self._namespace_deletion(key, deleted.began) != _NEVER:
            return False
        labels = deleted.entry.labels
        if key.qualified_kind == "Secret":
            return (labels.get("owner"), labels.get("status")) == ("helm", "superseded")
        if key.qualified_kind not in SHORT_LIVED_KINDS:
            return False
        try:
            manifest = self._start.manifest_in(deleted.blob, deleted.entry)
        except DamagedError:  # The plan reports it, if it is selected.
            return False
        controller = controller_of(manifest)
        if controller is None:
            return dig(manifest, "spec", "ttlSecondsAfterFinished") is not None
        group, _ = split_api_version(controller["apiVersion"])
        owner = Key(group, controller["kind"], key.namespace, controller["name"])
        if owner not in found or found[owner].began > deleted.began:
            return True
        return owner.qualified_kind != key.qualified_kind and self._is_routine(owner, found)


def _is_ending(event: _Event) -> bool:
    return event.deleted or event.terminating
