"""The changes of a log, counted by author and period."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kbackup._base.text import counted, some_of
from kbackup._base.times import timestamp
from kbackup._display.findings import GRAVEST_FIRST, UNKNOWN_AUTHOR, Finding, counts_text

_MOST_PERIODS = 48
_MOST_LANES = 10
_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_ROUND_SECONDS = (
    *(n * unit for unit in (1, 60) for n in (1, 2, 5, 10, 15, 30)),
    *(n * 3600 for n in (1, 2, 3, 6, 12)),
)
# A burst has at least so many changes in one period, and so many times those of the average one.
_SMALLEST_BURST = 5
_TIMES_THE_AVERAGE = 3
# It outlasts a short pause, since a namespace's contents go some seconds after its deletion.
_PAUSE_SECONDS = 10


@dataclass
class Lane:
    """One author's changes."""

    author: str
    periods: list[Counter[str]]
    """For each period, how many changes of each sort."""
    summary: str


@dataclass
class AuthorTimeline:
    """Lanes over the same periods, and the burst among them if there is one."""

    start: datetime
    seconds: int
    """How long a period is."""
    lanes: list[Lane]
    highest: int
    """The most changes in one period of one lane."""
    burst: range
    burst_text: str

    @property
    def length(self) -> int:
        return len(self.lanes[0].periods)

    @property
    def title(self) -> str:
        unit = next(name for name, size in _UNITS.items() if self.seconds % size == 0)
        return f"Changes by author ({self.seconds // _UNITS[unit]}{unit} a bar, UTC)"

    def start_of(self, period: int) -> datetime:
        return self.start + timedelta(seconds=period * self.seconds)

    def label_of(self, period: int) -> str:
        form = (
            "%H:%M:%S" if self.seconds < 60 else "%H:%M" if self.seconds < 1800 else "%m-%d %H:%M"
        )
        return self.start_of(period).strftime("%Y-%m-%d" if self.seconds >= 86_400 else form)

    def height_of(self, period: Counter[str], most: int) -> int:
        """Scale a bar by the root of its count, so that a dozen still show beside a thousand."""
        return math.ceil(most * math.sqrt(period.total() / self.highest))


def gravest(period: Counter[str]) -> str:
    return min(period, key=GRAVEST_FIRST.index)


def timeline_of(findings: Sequence[Finding], since: datetime, until: datetime) -> AuthorTimeline:
    """Count some changes, of which there is at least one, in periods of a round length."""
    times = [(finding.time or since).timestamp() for finding in findings]
    first, last = min(since.timestamp(), *times), max(until.timestamp(), *times)
    days = math.ceil((last - first) / (_MOST_PERIODS - 1) / _UNITS["d"])
    seconds = next(
        (size for size in _ROUND_SECONDS if last // size - first // size < _MOST_PERIODS),
        days * _UNITS["d"],
    )
    start = first // seconds * seconds
    length = int((last - start) // seconds) + 1
    placed = [(int((time - start) // seconds), f) for time, f in zip(times, findings, strict=True)]
    burst = _burst(Counter(period for period, _ in placed), length, 1 + _PAUSE_SECONDS // seconds)
    in_burst = Counter(f.author for period, f in placed if period in burst)
    lanes = _lanes(placed, length, in_burst)
    highest = max(period.total() for lane in lanes for period in lane.periods)
    timeline = AuthorTimeline(
        datetime.fromtimestamp(start, UTC), seconds, lanes, highest, burst, ""
    )
    if burst:
        span = (timestamp(timeline.start_of(period)) for period in (burst.start, burst.stop))
        authors = (f"{n:,} by {name or 'an unknown author'}" for name, n in in_burst.most_common())
        timeline.burst_text = (
            f"Busiest from {' to '.join(span)}, with {counted(in_burst.total(), 'change')}: "
            f"{some_of(authors, 3)}."
        )
    return timeline


def _burst(totals: Counter[int], length: int, reach: int) -> range:
    """Find the busiest period and the busy ones in reach, unless changes are evenly spread."""
    ((peak, most),) = totals.most_common(1)
    usual = (totals.total() - most) / max(length - 1, 1)
    if most < max(_SMALLEST_BURST, _TIMES_THE_AVERAGE * usual):
        return range(0)
    busy = max(2, most / 10, 2 * sorted(totals[period] for period in range(length))[length // 2])
    first = last = peak
    for period in sorted(
        (at for at in totals if totals[at] >= busy), key=lambda at: abs(at - peak)
    ):
        if first - reach <= period <= last + reach:
            first, last = min(first, period), max(last, period)
    return range(first, last + 1)


def _lanes(placed: list[tuple[int, Finding]], length: int, in_burst: Counter[str]) -> list[Lane]:
    by_author: dict[str, list[tuple[int, Finding]]] = defaultdict(list)
    for pair in placed:
        by_author[pair[1].author].append(pair)
    authors = sorted(by_author, key=lambda name: (-in_burst[name], -len(by_author[name]), name))
    parts = [(name or UNKNOWN_AUTHOR, by_author[name]) for name in authors]
    if len(parts) > _MOST_LANES:
        parts, rest = parts[: _MOST_LANES - 1], parts[_MOST_LANES - 1 :]
        parts.append((f"({len(rest):,} others)", [pair for _, own in rest for pair in own]))
    lanes = []
    for author, own in parts:
        periods = [Counter[str]() for _ in range(length)]
        for period, finding in own:
            periods[period][finding.word] += 1
        lanes.append(Lane(author, periods, counts_text(finding for _, finding in own)))
    return lanes
