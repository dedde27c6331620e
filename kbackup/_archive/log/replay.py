"""A continuous backup's objects at one moment: a base, with the later changes laid over it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from kbackup._archive.index import Index
from kbackup._archive.log.format import Segment
from kbackup._archive.log.reader import EARLIEST, LATEST, Timeline
from kbackup._archive.objects import Overlay, StoredObjects, read_index, read_objects
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Details
from kbackup._base.errors import DamagedError, NotFoundError, UsageError
from kbackup._base.text import some_of
from kbackup._base.times import timestamp
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.results import Gap


class Damage:
    """The damaged files that an answer needed, each as a gap."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._by_problem: dict[str, Gap] = {}

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return tuple(self._by_problem.values())

    def add(self, what: str, problem: object) -> None:
        cause = str(problem).removesuffix(self._timeline.reader.where_whole).rstrip(".")
        reason = f"{what}, because of damage: {cause}"
        self._by_problem.setdefault(str(problem), gap_in_time(reason))

    def add_changes(self, number: int, error: DamagedError) -> None:
        self.add(f"the changes {span_text(*self._timeline.time_of(number))}", error)

    def add_base(self, number: int, problem: object) -> None:
        self.add(f"the base that was stored {span_text(*self._timeline.time_of(number))}", problem)

    def update(self, other: "Damage") -> None:
        self._by_problem |= other._by_problem

    def refuse(self) -> None:
        """Raise DamagedError if any needed file is damaged."""
        if gaps := self.gaps:
            raise DamagedError(
                f"The backup {self._timeline.reader.record.name!r} lacks "
                f"{some_of((gap.reason for gap in gaps), 2)}. Moments that do not need this can "
                "still be read with --at, and --salvage restores what is left."
                f"{self._timeline.reader.where_whole}"
            )


def gap_in_time(reason: str) -> Gap:
    return Gap(group="*", resource="*", reason=reason)


def span_text(start: datetime, end: datetime) -> str:
    first = "the start" if start == EARLIEST else timestamp(start, precise=True)
    return f"from {first} to {'the end' if end == LATEST else timestamp(end, precise=True)}"


@dataclass(frozen=True)
class _ReadBase:
    """A base whose index could be read. The default is empty, so that changes can be salvaged."""

    replay_from: int
    index: Index = field(default_factory=lambda: Index(Details(), Catalog([NAMESPACES]), []))
    chunks: tuple[Blob, ...] = ()
    warnings: tuple[str, ...] = ()


class State(StoredObjects):
    """The objects of a log at one moment. They are correct only if there is no `damage`."""

    def __init__(
        self,
        timeline: Timeline,
        moment: datetime | None,
        base: _ReadBase,
        overlay: Overlay,
        damage: Damage,
    ) -> None:
        super().__init__(timeline.reader, base.index, base.chunks, overlay)
        self.timeline, self.damage = timeline, damage
        self.stand_ins = base.warnings
        """A warning for each damaged base that an earlier one stands in for."""
        self.moment = moment
        """The moment of this state, or None for the latest state."""
        self._base, self._overlay = base, overlay

    def with_versions(self, versions: Iterable[tuple[Entry, Blob]]) -> "State":
        """Return a copy that has these versions of some objects."""
        overlay = Overlay(versions, over=self._overlay)
        return State(self.timeline, self.moment, self._base, overlay, self.damage)


def _state_at(timeline: Timeline, moment: datetime | None = None) -> State:
    """Return the state at a covered moment, or with no moment the latest durable state."""
    if moment is None or timeline.covers(moment):
        return last_known(timeline, moment)
    tail = timeline.tail
    ranges = (
        f"{timestamp(start, precise=True)} to {timestamp(end, precise=True)}"
        for start, end in reversed(timeline.coverage)
    )
    hint = ""
    if moment > tail.end and tail.number < timeline.last:
        hint = f" Its last record is damaged: {timeline.known_damage()[-1]}"
    elif tail.covered and moment > tail.covered[-1][1] and not tail.stopped:
        hint = " A running watcher confirms a moment within 90 s."
    raise NotFoundError(
        f"The backup {timeline.reader.record.name!r} does not cover "
        f"{timestamp(moment, precise=True)}. "
        f"It covers: {some_of(ranges, 10) or 'only its latest state'}.{hint}"
        f"{timeline.reader.where_whole}"
    )


def last_known(timeline: Timeline, moment: datetime | None) -> State:
    """Return the state recorded by that moment, whether or not the moment is covered."""
    until = timeline.tail.end if moment is None else max(moment, timeline.start)
    last = timeline.sound_from(timeline.number_at(until)) or timeline.tail
    damage = Damage(timeline)
    base = _newest_base(timeline, last, until, damage)
    return _replayed(timeline, base, last, moment, damage)


def state_with(timeline: Timeline, segment: Segment) -> State:
    """Return the state when this segment's base was stored. Raises if that base is damaged."""
    base = _read_base(timeline, segment.number)
    return _replayed(timeline, base, segment, segment.end, Damage(timeline))


def _replayed(
    timeline: Timeline, base: _ReadBase, last: Segment, moment: datetime | None, damage: Damage
) -> State:
    recorded = timeline.changes(range(base.replay_from, last.number + 1), damage.add_changes)
    overlay = Overlay(
        (change.entry, None if change.removes else blob)
        for change, blob in recorded
        if moment is None or change.time <= moment
    )
    return State(timeline, moment, base, overlay, damage)


def _read_base(timeline: Timeline, number: int) -> _ReadBase:
    base = timeline.base(number)
    return _ReadBase(
        base.replay_from, read_index(timeline.reader, base.contents), base.contents.chunks
    )


def _newest_base(timeline: Timeline, last: Segment, moment: datetime, damage: Damage) -> _ReadBase:
    """Read the newest sound base up to the moment, and add what that leaves unknown to `damage`.

    An older one serves as well as a damaged one if the watches ran on without a break.
    """
    passed_over = []

    def pass_over(number: int, problem: object) -> None:
        start, end = timeline.time_of(number)
        if timeline.covers(start, min(end, moment)):
            passed_over.append(str(problem))
        else:
            damage.add_base(number, problem)

    for number in _possible_bases(timeline, last):
        try:
            if timeline.segment(number).end > moment:
                continue
            base = _read_base(timeline, number)
        except DamagedError as error:
            if timeline.time_of(number)[0] < moment:
                pass_over(number, error)
            continue
        stand_in = "An earlier base and the changes since stand in for it."
        return replace(base, warnings=tuple(f"{problem} {stand_in}" for problem in passed_over))
    if not damage.gaps:
        damage.add("a base", next(iter(passed_over), "No record names one."))
    return _ReadBase(timeline.first)


def _possible_bases(timeline: Timeline, last: Segment) -> Iterator[int]:
    """Yield the bases up to this segment, newest first, and damaged records that may be bases."""
    for number in timeline.base_numbers(last.number):
        yield number
        # Only a later record shows that a damaged one held a base, and the record just before a
        # base has no such successor.
        before = timeline.sound_until(number - 1)
        unknown = range(max(before.number + 1 if before else 0, timeline.first_base), number)
        yield from reversed(unknown)


def objects_at(reader: BackupReader, moment: datetime | None = None) -> StoredObjects:
    """Read any backup's objects. Only a continuous one has moments to choose from."""
    if reader.record.contents is None:
        reader.unlock()  # A passphrase that is asked for also checks the log's signatures.
        return _state_at(Timeline(reader), moment)
    if moment:
        raise not_continuous(reader)
    return read_objects(reader, reader.record.contents)


def not_continuous(reader: BackupReader) -> UsageError:
    return UsageError(
        f"The backup {reader.record.name!r} holds one moment, {timestamp(reader.record.created)}. "
        "Other moments need a continuous backup, which `watch` makes."
    )
