"""A continuous backup's objects at one moment: a base, with the later changes laid over it."""

from collections.abc import Iterator
from datetime import datetime
from typing import cast

from kbackup._archive.index import encode_index
from kbackup._archive.log.format import Segment
from kbackup._archive.log.reader import EARLIEST, LATEST, Timeline
from kbackup._archive.objects import StoredObjects
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Contents, Details
from kbackup._base.errors import DamagedError, NotFoundError
from kbackup._base.text import some_of
from kbackup._base.times import timestamp
from kbackup._kube.identity import NAMESPACES
from kbackup._model.results import Gap


class Losses:
    """The damaged files that an answer needed, each as a gap."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._by_problem: dict[str, Gap] = {}

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return tuple(self._by_problem.values())

    def add(self, what: str, problem: object) -> None:
        reason = f"{what}, because of damage: {str(problem).rstrip('.')}"
        self._by_problem.setdefault(str(problem), gap_in_time(reason))

    def add_changes(self, number: int, error: DamagedError) -> None:
        self.add(f"the changes {span_text(*self._timeline.time_of(number))}", error)

    def add_base(self, number: int, problem: object) -> None:
        self.add(f"the base that was stored {span_text(*self._timeline.time_of(number))}", problem)

    def update(self, other: "Losses") -> None:
        self._by_problem |= other._by_problem

    def refuse(self) -> None:
        """Raise DamagedError if there are any."""
        if gaps := self.gaps:
            raise DamagedError(
                f"The backup {self._timeline.reader.record.name!r} lacks "
                f"{some_of((gap.reason for gap in gaps), 2)}. Moments that do not need this can "
                "still be read with --at, and --salvage restores what is left."
            )


def gap_in_time(reason: str) -> Gap:
    return Gap(group="*", resource="*", reason=reason)


def span_text(start: datetime, end: datetime) -> str:
    first = "the start" if start == EARLIEST else timestamp(start, precise=True)
    return f"from {first} to {'the end' if end == LATEST else timestamp(end, precise=True)}"


class State(StoredObjects):
    """What can be known of a moment. It is right only if there are no `losses`."""

    def __init__(self, timeline: Timeline, base: Segment | None, losses: Losses) -> None:
        if base:
            super().__init__(timeline.reader, timeline.base(base.number).contents)
        else:
            super().__init__(cast(BackupReader, _EmptyIndex()), _NO_CONTENTS)
            self.reader = timeline.reader
        self.timeline, self.losses = timeline, losses
        self.replay_from = timeline.base(base.number).replay_from if base else timeline.first
        self.warnings: list[str] = []
        self.moment: datetime | None = None
        """None for the latest state."""


class _EmptyIndex:
    """Stands in for the files of a base when none is left, so that the changes can be salvaged."""

    def read(self, blob: Blob) -> bytes:
        return encode_index(Details(), [NAMESPACES], [])


_NO_CONTENTS = Contents.model_construct(
    index=Blob.model_construct(name="", size=0, sha256=""),
    chunks=(),
    objects=0,
    complete=False,
    point_in_time=False,
)


def state_at(timeline: Timeline, moment: datetime | None = None) -> State:
    """The state at a covered moment. Without one, the latest durable state."""
    if moment is None or timeline.covers(moment):
        return last_known(timeline, moment)
    tail = timeline.tail
    ranges = (
        f"{timestamp(start, precise=True)} to {timestamp(end, precise=True)}"
        for start, end in reversed(timeline.coverage)
    )
    damage = ""
    if moment > tail.end and tail.number < timeline.last:
        damage = f" Its last record is damaged: {timeline.known_damage()[-1]}"
    raise NotFoundError(
        f"The backup {timeline.reader.record.name!r} does not cover "
        f"{timestamp(moment, precise=True)}. "
        f"It covers: {some_of(ranges, 10) or 'only its latest state'}.{damage}"
    )


def last_known(timeline: Timeline, moment: datetime | None) -> State:
    """What had been recorded by then, whether or not the moment is covered."""
    until = timeline.tail.end if moment is None else max(moment, timeline.start)
    last = timeline.sound_from(timeline.number_at(until)) or timeline.tail
    state = _newest_base(timeline, last, until)
    state.moment = moment
    numbers = range(state.replay_from, last.number + 1)
    for change, blob in timeline.changes(numbers, state.losses.add_changes):
        if moment is None or change.time <= moment:
            state.change(change.entry, None if change.removes else blob)
    return state


def _newest_base(timeline: Timeline, last: Segment, moment: datetime) -> State:
    """The newest base up to the moment that can be read.

    An older one serves as well as a damaged one if the watches ran on without a break.
    """
    losses, passed_over = Losses(timeline), []

    def pass_over(number: int, problem: object) -> None:
        start, end = timeline.time_of(number)
        if timeline.covers(start, min(end, moment)):
            passed_over.append(str(problem))
        else:
            losses.add_base(number, problem)

    for number in _possible_bases(timeline, last):
        try:
            segment = timeline.segment(number)
            if segment.end > moment:
                continue
            state = State(timeline, segment, losses)
        except DamagedError as error:
            if timeline.time_of(number)[0] < moment:
                pass_over(number, error)
            continue
        state.warnings = [
            f"{problem} An earlier base and the changes since stand in for it."
            for problem in passed_over
        ]
        return state
    if not losses.gaps:
        losses.add("a base", next(iter(passed_over), "No record names one."))
    return State(timeline, None, losses)


def _possible_bases(timeline: Timeline, last: Segment) -> Iterator[int]:
    """The bases up to this segment, newest first, and damaged records that may have held one."""
    for number in timeline.base_numbers(last.number):
        yield number
        # Only a later record tells of a base, and just before a base there is none to do so.
        before = timeline.sound_until(number - 1)
        unknown = range(max(before.number + 1 if before else 0, timeline.first_base), number)
        yield from reversed(unknown)
