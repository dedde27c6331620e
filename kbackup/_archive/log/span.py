"""Walking a span of a log as pairs of consecutive versions of its objects."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from kbackup._archive.log.format import Operation, Range
from kbackup._archive.log.reader import Recorded, Timeline
from kbackup._archive.log.replay import Damage, State, last_known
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
    revision: str = ""
    terminating: bool = False
    is_certain: bool = True
    """False where the side that is None may only be unknown, through damage or a gap."""

    @property
    def entry(self) -> Entry:
        """The object's newest entry."""
        side = self.after or self.before
        assert side
        return side.entry


class Span:
    """The changes after `since`, up to `until`. It keeps where versions are, and no bodies."""

    def __init__(self, timeline: Timeline, since: datetime, until: datetime) -> None:
        self._timeline, self._until = timeline, min(until, timeline.tail.end)
        self._since = min(max(since, timeline.start), timeline.tail.end)
        self.damage = Damage(timeline)
        self.first = self._state = self.state_at(self._since)
        self._known_damage = 0
        """The number of gaps that a later base has made up for."""
        self._changed: dict[Key, StoredVersion | None] = {}
        """The objects that have changed since `_state`."""
        self._removed: dict[Key, StoredVersion] = {}

    @cached_property
    def last(self) -> State:
        return last_known(self._timeline, self._until)

    @cached_property
    def breaks(self) -> list[datetime]:
        """When the bases were stored that follow a time without watches, oldest first."""
        return [end for start, end in self._bases if not self._timeline.covers(start, end)]

    @cached_property
    def rewinds(self) -> list[datetime]:
        """When etcd was found to have been restored, oldest first."""
        segments = map(self._timeline.sound, self._numbers)
        return [segment.end for segment in segments if segment and segment.rewound]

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
        if not (self.damage.gaps or self.first.gaps or self.last.gaps):
            selection.check_namespaces(namespaces, f"the backup {self.first.name!r} at that time")
        return selection.with_claims(saved_release_claims(self.first, self.last, salvage=True))

    def transitions(self) -> Iterator[Transition]:
        """Yield the span's transitions, oldest first. Call this method only once."""
        bases = [end for _, end in reversed(self._bases)]
        for change, blob in self._recorded():
            while bases and bases[-1] < change.time:
                yield from self._move_to_base(bases.pop())
            key = change.entry.key
            before, version = self._current(key), StoredVersion(change.entry, blob)
            self._changed[key] = after = None if change.removes else version
            if change.removes:
                # The event has the last version, also of an object that was not known.
                self._removed[key] = before = before or version
            yield Transition(
                change.time,
                change.operation,
                key,
                before,
                after,
                change.revision,
                change.terminating,
            )
        while bases:
            yield from self._move_to_base(bases.pop())

    def keys(self) -> set[Key]:
        """Return the keys of the objects that exist at the current point of the walk."""
        found = {entry.key for entry in self._state.all_entries()} - self._changed.keys()
        return found | {key for key, version in self._changed.items() if version}

    def last_seen(self, key: Key) -> StoredVersion | None:
        """Return an object's newest version so far in the walk, even if the object is deleted."""
        return self._current(key) or self._removed.get(key)

    @cached_property
    def _numbers(self) -> range:
        timeline = self._timeline
        last = min(timeline.number_at(self._until), timeline.tail.number)
        return range(timeline.number_at(self._since), last + 1)

    @cached_property
    def _bases(self) -> list[Range]:
        """The time of each segment in the span that holds a base, oldest first."""
        timeline, found = self._timeline, []
        for number in timeline.base_numbers(timeline.last):
            start, end = timeline.time_of(number)
            if end <= self._since:
                break
            if number > timeline.first_base and end <= self._until:
                found.append((start, end))
        return found[::-1]

    def _recorded(self) -> Iterator[Recorded]:
        for change, blob in self._timeline.changes(self._numbers, self.damage.add_changes):
            if self._since < change.time <= self._until:
                yield change, blob

    def state_at(self, time: datetime) -> State:
        state = last_known(self._timeline, time)
        self.damage.update(state.damage)
        return state

    def _current(self, key: Key) -> StoredVersion | None:
        if key in self._changed:
            return self._changed[key]
        entry = self._state.find(key)
        return StoredVersion(entry, self._state.blob_of(entry)) if entry else None

    def _move_to_base(self, time: datetime) -> Iterator[Transition]:
        """Continue from a base, and yield what it may show that the changes so far do not."""
        if time not in self.breaks and len(self.damage.gaps) == self._known_damage:
            return
        state = last_known(self._timeline, time)
        if state.damage.gaps:
            if time in self.breaks:
                self.damage.update(state.damage)
            return
        yield from self._differences(state, time)
        self._state, self._changed, self._known_damage = state, {}, len(self.damage.gaps)

    def _differences(self, state: State, time: datetime) -> Iterator[Transition]:
        gone, was_whole = self.keys(), not self._state.damage.gaps
        for entry in state.all_entries():
            gone.discard(entry.key)
            before, after = self._current(entry.key), StoredVersion(entry, state.blob_of(entry))
            is_certain = was_whole and bool(before or not _lies_in_gap(entry, self._state))
            yield Transition(time, "base", entry.key, before, after, is_certain=is_certain)
        for key in sorted(gone):
            if before := self._current(key):
                is_certain = not _lies_in_gap(before.entry, state)
                yield Transition(time, "base", key, before, None, is_certain=is_certain)


def _lies_in_gap(entry: Entry, state: State) -> bool:
    return any(hides(gap, entry.type, entry.namespace) for gap in state.gaps)
