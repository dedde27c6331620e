"""Noticing that a continuous backup's latest state lacks much of what it had shortly before."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from kbackup._archive.log.format import Segment
from kbackup._archive.log.reader import LATEST, Timeline
from kbackup._archive.log.replay import state_with
from kbackup._archive.log.span import Span
from kbackup._backups.shrinkage.thresholds import OF_LOG, OVER_HALF, has_shrunk
from kbackup._base.errors import DamagedError
from kbackup._base.text import some_of
from kbackup._base.times import timestamp
from kbackup._kube.controllers import SHORT_LIVED_KINDS
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet, saved_release_claims
from kbackup._model.selection import Selection

# Both are counted back from the log's end. Before _IN_DETAIL, only bases are compared.
_RECENT = timedelta(hours=24)
_IN_DETAIL = timedelta(hours=1)
# Beyond the last day, the check before a restore reads one base for each of these ages.
_DAYS_AGO = (2, 4, 8, 16, 30)
# Deletions with no longer pause between them count as one event.
_PAUSE = timedelta(seconds=60)
_OVERALL = ""
_SELECTED = "*"


@dataclass
class _Drop:
    """Deletions that followed each other closely."""

    start: datetime
    end: datetime
    size: int = 0


@dataclass
class _Population:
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
    def began(self) -> datetime:
        return max(self.drops, key=lambda drop: drop.size).start


def shrinking_warnings(timeline: Timeline) -> tuple[str, ...]:
    """Return warnings if most objects, overall or in a namespace, went in the log's last day."""
    tallies = _Census(timeline).run().items()
    shrunk = {name: each for name, each in tallies if has_shrunk(each.peak, each.count, OF_LOG)}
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


def why_log_shrank(timeline: Timeline, filters: Sequence[Filters]) -> str:
    """Return a reason if over half of the log's objects, or of the selected ones, have gone."""
    tallies = _Census(timeline, filters).run(_DAYS_AGO)
    for place in (_OVERALL, _SELECTED):
        tally = tallies[place]
        if has_shrunk(tally.peak, tally.count, OVER_HALF):
            before = timestamp(_covered_before(timeline, tally.began), precise=True)
            name, which = timeline.reader.record.name, "selected " if place else ""
            return (
                f"'latest' is refused: it is the newest state of the continuous backup {name!r}, "
                f"which has lost most of the {which}objects since {before} ({tally.peak:,} down to "
                f"{tally.count:,}). To bring them back, use --deleted-since {before}, or "
                f"--at {before}. To restore the newest state anyway, name {name}."
            )
    return ""


def matcher(objects: ObjectSet, filters: Sequence[Filters]) -> Callable[[Entry], bool]:
    """Return a test of whether an object passes all filters.

    The kinds and namespaces that they name may be gone.
    """
    selections = [lenient_selection(objects, each) for each in filters]
    return lambda entry: all(each.matches(entry) for each in selections)


def lenient_selection(objects: ObjectSet, filters: Filters) -> Selection:
    selection = Selection(filters, objects.catalog, objects.namespaces, lenient=True)
    return selection.with_claims(saved_release_claims(objects, salvage=True))


def _covered_before(timeline: Timeline, moment: datetime) -> datetime:
    """Return the last covered moment before this one, or else the first that is covered."""
    # It is printed in whole milliseconds, rounded down.
    millisecond = timedelta(milliseconds=1)
    stretches = timeline.stretches(timeline.start)
    first = max(stretches[0][0], timeline.start) if stretches else timeline.start
    moment = max(moment - millisecond, first + millisecond)
    return max((min(end, moment) for start, end in stretches if start <= moment), default=moment)


class _Census:
    """Counts a log's objects through its last day.

    It passes over damage, because that is reported by whatever needs the damaged file.
    """

    def __init__(self, timeline: Timeline, filters: Sequence[Filters] = ()) -> None:
        self._timeline, self._filters = timeline, filters
        self._tallies: dict[str, _Population] = defaultdict(_Population)
        self._present: set[Key] = set()
        self._selected: set[Key] = set()

    def run(self, days_ago: Sequence[int] = ()) -> dict[str, _Population]:
        timeline, tail = self._timeline, self._timeline.tail
        found = {each.number: each for each in (*self._recent_bases(), *self._bases_at(days_ago))}
        bases = [found[number] for number in sorted(found)]
        known_at = timeline.start
        for base, following in zip(bases, [*bases[1:], tail], strict=False):
            try:
                state = state_with(timeline, base)
            except DamagedError:
                continue
            self._replace(state, self._matcher(state), known_at, base.end)
            known_at = base.end
            if following.end > tail.end - _IN_DETAIL:
                self._follow(Span(timeline, base.end, LATEST))
                break
        return self._tallies

    def _matcher(self, state: ObjectSet) -> Callable[[Entry], bool]:
        return matcher(state, self._filters) if self._filters else lambda _: False

    def _recent_bases(self) -> Iterator[Segment]:
        for base in self._timeline.bases():
            yield base
            if base.end < self._timeline.tail.end - _RECENT:
                return

    def _bases_at(self, days_ago: Sequence[int]) -> Iterator[Segment]:
        timeline = self._timeline
        for days in days_ago:
            moment = timeline.tail.end - timedelta(days)
            then = timeline.sound_from(timeline.number_at(moment)) or timeline.tail
            base = timeline.sound(max(then.base_number, timeline.first_base))
            if base and base.base:
                yield base
            if moment <= timeline.start:
                return

    def _replace(
        self, state: ObjectSet, matches: Callable[[Entry], bool], start: datetime, end: datetime
    ) -> None:
        found = {e.key: matches(e) for e in state.all_entries() if is_lasting(e.type)}
        keys, selected = set(found), {key for key, is_match in found.items() if is_match}
        moves = Counter(place for key in keys - self._present for place in _places(key))
        moves.subtract(place for key in self._present - keys for place in _places(key))
        if self._filters:
            moves[_SELECTED] = len(selected) - len(self._selected)
        for place, by in moves.items():
            self._tallies[place].move(by, start, end)
        self._present, self._selected = keys, selected

    def _follow(self, span: Span) -> None:
        # A kind or a namespace that the filters name may exist at only one end.
        matchers = [self._matcher(span.first), self._matcher(span.last)] if self._filters else []
        for step in span.transitions():
            key, time, exists = step.key, step.time, step.after is not None
            if not is_lasting(step.entry.type):
                continue
            if (key in self._present) != exists:
                self._present ^= {key}
                for place in _places(key):
                    self._tallies[place].move(1 if exists else -1, time, time)
            is_selected = exists and any(matches(step.entry) for matches in matchers)
            if (key in self._selected) != is_selected:
                self._selected ^= {key}
                self._tallies[_SELECTED].move(1 if is_selected else -1, time, time)


def is_lasting(type: ResourceType) -> bool:
    return type.qualified_kind not in SHORT_LIVED_KINDS


def _places(key: Key) -> set[str]:
    return {_OVERALL, key.namespace}
