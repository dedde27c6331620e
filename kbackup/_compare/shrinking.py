"""Noticing that a continuous backup's latest state lacks much of what it had shortly before."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from kbackup._archive.log.format import Segment
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import state_with
from kbackup._base.errors import DamagedError
from kbackup._base.text import some_of
from kbackup._base.times import timestamp
from kbackup._compare.deleted import SHORT_LIVED_KINDS
from kbackup._compare.events import keys_of
from kbackup._kube.identity import Key

# Both are counted back from the log's end. Before the second, only bases are compared.
_RECENT = timedelta(hours=24)
_IN_DETAIL = timedelta(hours=1)
_LEAST_LOSS = 5
# Deletions with no longer pause between them count as one event.
_PAUSE = timedelta(seconds=60)
_OVERALL = ""


@dataclass
class _Drop:
    """Deletions that followed each other closely."""

    start: datetime
    end: datetime
    size: int = 0


@dataclass
class _Tally:
    """The number of objects in one namespace, or overall, through time."""

    count: int = 0
    peak: int = 0
    drops: list[_Drop] = field(default_factory=list)

    def move(self, by: int, start: datetime, end: datetime) -> None:
        self.count += by
        if self.count >= self.peak:
            self.peak, self.drops = self.count, []
        elif by < 0:
            if not self.drops or start - self.drops[-1].end > _PAUSE:
                self.drops.append(_Drop(start, end))
            self.drops[-1].size -= by
            self.drops[-1].end = end

    @property
    def has_shrunk(self) -> bool:
        lost = self.peak - self.count
        return lost >= _LEAST_LOSS and lost > self.count

    @property
    def began(self) -> datetime:
        return max(self.drops, key=lambda drop: drop.size).start


def shrinking_warnings(timeline: Timeline) -> tuple[str, ...]:
    """A warning if most objects, overall or in a namespace, went in the log's last day."""
    shrunk = {name: each for name, each in _Tallies(timeline).run().items() if each.has_shrunk}
    if not shrunk:
        return ()
    places = (
        f"{tally.peak - tally.count:,} of {tally.peak:,} {f'in {name}' if name else 'overall'}"
        for name, tally in sorted(shrunk.items(), key=lambda item: item[1].count - item[1].peak)
    )
    worst = max(shrunk.values(), key=lambda tally: tally.peak - tally.count)
    before = timestamp(_covered_before(timeline, worst.began), precise=True)
    return (
        f"'latest' is the newest state of the continuous backup {timeline.reader.record.name!r}, "
        f"and many objects were deleted after {before}: {some_of(places)}. That state lacks them. "
        f"To bring them back, use --deleted-since {before}, or --at {before}.",
    )


def _covered_before(timeline: Timeline, moment: datetime) -> datetime:
    # It is printed in whole milliseconds, rounded down.
    moment -= timedelta(milliseconds=1)
    stretches = timeline.stretches(timeline.start)
    return max((min(end, moment) for start, end in stretches if start <= moment), default=moment)


class _Tallies:
    """Counts a log's objects through its last day.

    It passes over damage, because that is reported by whatever needs the damaged file.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        self._present: set[Key] = set()

    def run(self) -> dict[str, _Tally]:
        timeline, tail = self._timeline, self._timeline.tail
        bases = list(self._recent_bases())[::-1]
        known_at = timeline.start
        for base, following in zip(bases, [*bases[1:], tail], strict=False):
            try:
                state = state_with(timeline, base)
            except DamagedError:
                continue
            self._replace(set(filter(_counts, keys_of(state))), known_at, base.end)
            known_at = base.end
            if following.end > tail.end - _IN_DETAIL:
                self._follow(range(base.number + 1, following.number + 1))
                known_at = following.end
        return self._tallies

    def _recent_bases(self) -> Iterator[Segment]:
        for base in self._timeline.bases():
            yield base
            if base.end < self._timeline.tail.end - _RECENT:
                return

    def _replace(self, keys: set[Key], start: datetime, end: datetime) -> None:
        moves = Counter(place for key in keys - self._present for place in _places(key))
        moves.subtract(place for key in self._present - keys for place in _places(key))
        for place, by in moves.items():
            self._tallies[place].move(by, start, end)
        self._present = keys

    def _follow(self, numbers: range) -> None:
        for change, _ in self._timeline.changes(numbers, _pass):
            key = change.entry.key
            if not _counts(key) or (key in self._present) != change.removes:
                continue
            self._present ^= {key}
            for place in _places(key):
                self._tallies[place].move(-1 if change.removes else 1, change.time, change.time)


def _counts(key: Key) -> bool:
    return key.qualified_kind not in SHORT_LIVED_KINDS


def _places(key: Key) -> set[str]:
    return {_OVERALL, key.namespace}


def _pass(number: int, error: DamagedError) -> None:
    pass
