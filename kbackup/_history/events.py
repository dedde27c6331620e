"""What happened to each object in a span of a continuous backup's log."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import Losses, State, last_known
from kbackup._archive.log.span import StoredVersion, bases_after_breaks
from kbackup._base.errors import DamagedError
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest
from kbackup._kube.releases import status_of
from kbackup._model.objects import ObjectSet, checked_manifest

Order = tuple[float, float]
"""How often etcd had been restored, and the revision."""

NEVER: Order = float("inf"), float("inf")


@dataclass(slots=True)
class Event:
    """A recorded change, or what a base showed after changes were missed."""

    time: datetime
    order: Order
    version: StoredVersion | None
    """None if the object is no longer in the backup."""
    deleted: bool = False
    terminating: bool = False
    """It is being deleted, or is Helm's record of a release that is being uninstalled."""


def keys_of(objects: ObjectSet) -> Iterator[Key]:
    return (entry.key for entry in objects.all_entries())


class Events:
    """Each object's events from `start` on, for a question about the time after `since`."""

    def __init__(self, timeline: Timeline, start: datetime, since: datetime, latest: State) -> None:
        self._timeline, self._since, self._latest = timeline, since, latest
        self.start = last_known(timeline, start)
        self.losses = Losses(timeline)
        self.losses.update(self.start.losses)
        self.losses.update(latest.losses)
        self.by_key: dict[Key, list[Event]] = defaultdict(list)
        self._rewinds: list[datetime] = []
        self._read_log(start)
        self.deletion_of = cache(self._find_deletion)

    def of(self, key: Key) -> list[Event]:
        return self.by_key.get(key, [])

    def ending_keys(self) -> list[Key]:
        """The objects whose deletion ever began."""
        return [key for key, events in self.by_key.items() if any(map(_is_ending, events))]

    def _find_deletion(self, key: Key) -> tuple[int, Order]:
        """Where among its events its last deletion begins, and when."""
        events = self.of(key)
        endings = [at for at, event in enumerate(events) if _is_ending(event)]
        if not endings:
            return len(events), NEVER
        at = endings[-1]
        while at and events[at - 1].terminating and events[at - 1].version:
            at -= 1
        return at, events[at].order

    def version_before(self, key: Key, cutoff: Order = NEVER) -> StoredVersion | None:
        """Its last version before both its deletion and the cutoff."""
        position, _ = self.deletion_of(key)
        for event in reversed(self.of(key)[:position]):
            if event.version and (event.order < cutoff or cutoff == NEVER):
                return event.version
        return self.first_version(key)

    def first_version(self, key: Key) -> StoredVersion | None:
        entry = self.start.find(key)
        return StoredVersion(entry, self.start.blob_of(entry)) if entry else None

    def manifest(self, version: StoredVersion) -> Manifest:
        """Read a version. A damaged one is empty; the plan reports it, if it is selected."""
        try:
            return self.start.manifest_in(version.blob, version.entry)
        except DamagedError:
            return {}

    def _is_uninstall(self, entry: Entry, time: datetime) -> bool:
        """With `--keep-history` no deletion follows, so an earlier uninstall is over and done."""
        status = status_of(entry)
        return status == "uninstalling" or (status == "uninstalled" and time > self._since)

    def lose_objects(self, entries: list[Entry], error: DamagedError) -> None:
        self.losses.add("objects that it needs to tell what was deleted", error)

    def _read_log(self, start: datetime) -> None:
        """Collect each object's events. What vanished unseen counts as deleted at the next base."""
        timeline = self._timeline
        numbers = range(timeline.number_at(start), timeline.tail.number + 1)
        changes = list(timeline.changes(numbers, self.losses.add_changes))
        self._rewinds = [s.end for s in map(timeline.sound, numbers) if s and s.rewound]
        bases = bases_after_breaks(timeline, start)
        present, waiting = set(keys_of(self.start)), bases[::-1]
        for change, blob in changes:
            if change.time <= start:
                continue
            while waiting and waiting[-1] < change.time:
                present = self._note_vanished(present, waiting.pop())
            key, order = change.entry.key, self._order(change.time, change.revision)
            version = None if change.removes else StoredVersion(change.entry, blob)
            deleted = change.operation == "deleted"
            terminating = change.terminating or self._is_uninstall(change.entry, change.time)
            self.by_key[key].append(Event(change.time, order, version, deleted, terminating))
            if change.removes:
                present.discard(key)
            else:
                present.add(key)
        while waiting:
            present = self._note_vanished(present, waiting.pop())
        for key in present.difference(keys_of(self._latest)):
            self.by_key[key].append(Event(timeline.tail.end, NEVER, None, deleted=True))
        for time in bases:
            self._note_versions(time)

    def _note_vanished(self, present: set[Key], time: datetime) -> set[Key]:
        state = last_known(self._timeline, time)
        self.losses.update(state.losses)
        if state.losses.gaps:
            return present
        remaining = set(keys_of(state))
        for key in present - remaining:
            self.by_key[key].append(Event(time, NEVER, None, deleted=True))
        return remaining

    def _note_versions(self, time: datetime) -> None:
        """Add this base's version of each object that is ever deleted, in case no change has it."""
        state = last_known(self._timeline, time)
        if state.losses.gaps:
            return
        entries = filter(None, map(state.find, self.ending_keys()))
        for entry, body in state.read(entries, self.lose_objects):
            metadata = checked_manifest(entry, body)["metadata"]
            order = self._order(time, metadata.get("resourceVersion", ""))
            events = self.by_key[entry.key]
            if all(event.order != order for event in events):
                version = StoredVersion(entry, state.blob_of(entry))
                terminating = "deletionTimestamp" in metadata or self._is_uninstall(entry, time)
                event = Event(time, order, version, terminating=terminating)
                bisect.insort(events, event, key=lambda each: each.time)

    def _order(self, time: datetime, revision: str) -> Order:
        if not revision.isdecimal():
            return NEVER
        return bisect.bisect_left(self._rewinds, time), int(revision)


def _is_ending(event: Event) -> bool:
    return event.deleted or event.terminating
