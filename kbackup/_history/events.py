"""What happened to each object in a span of a continuous backup's log."""

import bisect
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from kbackup._archive.log.reader import LATEST, Timeline
from kbackup._archive.log.replay import State
from kbackup._archive.log.span import Span, StoredVersion
from kbackup._base.errors import DamagedError
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest
from kbackup._kube.releases import status_of
from kbackup._model.objects import checked_manifest

Order = tuple[float, float]
"""A sort key: how often etcd had been restored, and then the revision."""

NEVER: Order = float("inf"), float("inf")


@dataclass(slots=True)
class ObjectEvent:
    """A recorded change, or what a base showed after changes were missed."""

    time: datetime
    order: Order
    version: StoredVersion | None
    """The object's version, or None if the object is no longer in the backup."""
    deleted: bool = False
    terminating: bool = False
    """True if the object is being deleted, or is the record of a Helm release being uninstalled."""


class Events:
    """Each object's events from `start` on, for a question about the time after `since`."""

    def __init__(self, timeline: Timeline, start: datetime, since: datetime, latest: State) -> None:
        self._since, self._span = since, Span(timeline, start, LATEST)
        self.start, self.damage = self._span.first, self._span.damage
        self.damage.update(latest.damage)
        self.by_key: dict[Key, list[ObjectEvent]] = defaultdict(list)
        self._collect(timeline.tail.end, latest)
        self.deletion_of = cache(self._find_deletion)

    def of(self, key: Key) -> list[ObjectEvent]:
        return self.by_key.get(key, [])

    def ending_keys(self) -> list[Key]:
        """Return the objects whose deletion ever began."""
        return [key for key, events in self.by_key.items() if any(map(_is_ending, events))]

    def _find_deletion(self, key: Key) -> tuple[int, Order]:
        """Return the position and order of the event that begins the object's last deletion."""
        events = self.of(key)
        endings = [at for at, event in enumerate(events) if _is_ending(event)]
        if not endings:
            return len(events), NEVER
        at = endings[-1]
        while at and events[at - 1].terminating and events[at - 1].version:
            at -= 1
        return at, events[at].order

    def version_before(self, key: Key, cutoff: Order = NEVER) -> StoredVersion | None:
        """Return the object's last version before both its deletion and the cutoff."""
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
        """Return whether a Helm record shows an uninstall that is under way or ended after `since`.

        With `--keep-history` no deletion follows, so an earlier uninstall is finished.
        """
        status = status_of(entry)
        return status == "uninstalling" or (status == "uninstalled" and time > self._since)

    def lose_objects(self, entries: list[Entry], error: DamagedError) -> None:
        self.damage.add("objects that it needs to tell what was deleted", error)

    def _collect(self, end: datetime, latest: State) -> None:
        """Collect each object's events. What vanished unseen counts as deleted at the next base."""
        bases: set[datetime] = set()
        for step in self._span.transitions():
            if step.operation != "base":
                terminating = step.terminating or self._is_uninstall(step.entry, step.time)
                order, deleted = self._order(step.time, step.revision), step.operation == "deleted"
                self.by_key[step.key].append(
                    ObjectEvent(step.time, order, step.after, deleted, terminating)
                )
            elif step.after:
                bases.add(step.time)
            elif step.is_certain:
                self.by_key[step.key].append(ObjectEvent(step.time, NEVER, None, deleted=True))
        for key in self._span.keys().difference(entry.key for entry in latest.all_entries()):
            self.by_key[key].append(ObjectEvent(end, NEVER, None, deleted=True))
        for time in sorted(bases):
            self._note_versions(time)

    def _note_versions(self, time: datetime) -> None:
        """Add this base's version of each object that is ever deleted, in case no change has it."""
        state = self._span.state_at(time)
        entries = filter(None, map(state.find, self.ending_keys()))
        for entry, body in state.read(entries, self.lose_objects):
            metadata = checked_manifest(entry, body)["metadata"]
            order = self._order(time, metadata.get("resourceVersion", ""))
            events = self.by_key[entry.key]
            if all(event.order != order for event in events):
                version = StoredVersion(entry, state.blob_of(entry))
                terminating = "deletionTimestamp" in metadata or self._is_uninstall(entry, time)
                event = ObjectEvent(time, order, version, terminating=terminating)
                bisect.insort(events, event, key=lambda each: each.time)

    def _order(self, time: datetime, revision: str) -> Order:
        if not revision.isdecimal():
            return NEVER
        return bisect.bisect_left(self._span.rewinds, time), int(revision)


def _is_ending(event: ObjectEvent) -> bool:
    return event.deleted or event.terminating
