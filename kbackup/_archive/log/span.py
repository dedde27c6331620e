"""Walking a span of a continuous backup as pairs of consecutive versions of its objects."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from kbackup._archive.log.format import Operation
from kbackup._archive.log.reader import Recorded, Timeline
from kbackup._archive.log.replay import Losses, State, last_known
from kbackup._archive.records import Blob
from kbackup._kube.identity import Entry, Key
from kbackup._model.filters import Filters
from kbackup._model.objects import saved_release_claims
from kbackup._model.results import hides
from kbackup._model.selection import Selection


class StoredVersion(NamedTuple):
    """Where one version of an object is stored."""

    entry: Entry
    blob: Blob


class Transition(NamedTuple):
    """One object's step from a version to the next. A side is None where there is none."""

    time: datetime
    operation: Operation | Literal["base"]
    """`base` is for what a base shows after a break. The two sides may then be equal."""
    key: Key
    before: StoredVersion | None
    after: StoredVersion | None


class Span:
    """The changes after `since`, up to `until`. It keeps where versions are, and no bodies."""

    def __init__(self, timeline: Timeline, since: datetime, until: datetime) -> None:
        self._timeline, self._until = timeline, min(until, timeline.tail.end)
        self._since = min(max(since, timeline.start), timeline.tail.end)
        self.losses = Losses(timeline)
        self.first = self._state = self._state_at(self._since)
        self.last = last_known(timeline, self._until)
        self._changed: dict[Key, StoredVersion | None] = {}
        """What has changed since `_state`."""
        self._removed: dict[Key, StoredVersion] = {}

    def selection(self, filters: Filters) -> Selection:
        """Resolve filters against every type and namespace that existed within the span."""
        namespaces, types = {**self.first.namespaces, **self.last.namespaces}, {}
        for change, _ in self._recorded():
            entry = change.entry
            types[entry.type.id] = entry.type
            if entry.type.id == "namespaces" and not change.removes:
                namespaces[entry.name] = entry.labels
            elif entry.namespace:
                namespaces.setdefault(entry.namespace, {})
        catalog = self.first.catalog.joined(self.last.catalog).joined(types.values())
        selection = Selection(filters, catalog, namespaces)
        if not (self.losses.gaps or self.first.gaps or self.last.gaps):
            selection.check_namespaces(namespaces, f"the backup {self.first.name!r} at that time")
        return selection.with_claims(saved_release_claims(self.first, self.last, salvage=True))

    def transitions(self) -> Iterator[Transition]:
        """Yield them oldest first, without those of a status alone. Call it once."""
        bases = [t for t in bases_after_breaks(self._timeline, self._since) if t <= self._until]
        for change, blob in self._recorded():
            while bases and bases[0] < change.time:
                yield from self._move_to_base(bases.pop(0))
            key = change.entry.key
            before, after = self._current(key), StoredVersion(change.entry, blob)
            self._changed[key] = None if change.removes else after
            if change.operation == "deleted":
                # The event has the last version, also of an object that was not known.
                self._removed[key] = before = before or after
            if change.operation != "status":
                yield Transition(change.time, change.operation, key, before, self._changed[key])
        for time in bases:
            yield from self._move_to_base(time)

    def last_seen(self, key: Key) -> StoredVersion | None:
        """An object's newest version as far as the walk has come, even if it is deleted."""
        return self._current(key) or self._removed.get(key)

    def _recorded(self) -> Iterator[Recorded]:
        timeline = self._timeline
        last = min(timeline.number_at(self._until), timeline.tail.number)
        numbers = range(timeline.number_at(self._since), last + 1)
        for change, blob in timeline.changes(numbers, self.losses.add_changes):
            if self._since < change.time <= self._until:
                yield change, blob

    def _state_at(self, time: datetime) -> State:
        state = last_known(self._timeline, time)
        self.losses.update(state.losses)
        return state

    def _current(self, key: Key) -> StoredVersion | None:
        if key in self._changed:
            return self._changed[key]
        entry = self._state.find(key)
        return StoredVersion(entry, self._state.blob_of(entry)) if entry else None

    def _move_to_base(self, time: datetime) -> Iterator[Transition]:
        state = self._state_at(time)
        if state.losses.gaps:
            return
        # Against a state that is not whole, everything that it lacks would look new.
        if not self._state.losses.gaps:
            yield from self._differences(state, time)
        self._state, self._changed = state, {}

    def _differences(self, state: State, time: datetime) -> Iterator[Transition]:
        gone = {entry.key for entry in self._state.all_entries()} | self._changed.keys()
        for entry in state.all_entries():
            gone.discard(entry.key)
            before = self._current(entry.key)
            if before or not _lies_in_gap(entry, self._state):
                after = StoredVersion(entry, state.blob_of(entry))
                yield Transition(time, "base", entry.key, before, after)
        for key in sorted(gone):
            before = self._current(key)
            if before and not _lies_in_gap(before.entry, state):
                yield Transition(time, "base", key, before, None)


def _lies_in_gap(entry: Entry, state: State) -> bool:
    return any(hides(gap, entry.type, entry.namespace) for gap in state.gaps)


def bases_after_breaks(timeline: Timeline, start: datetime) -> list[datetime]:
    """When the bases were stored that may show what no change does, oldest first."""
    found = []
    for number in timeline.base_numbers(timeline.last):
        before, end = timeline.time_of(number)
        if end <= start:
            break
        if number > timeline.first_base and not timeline.covers(before, end):
            found.append(end)
    return found[::-1]
