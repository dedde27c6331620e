"""Saying which part of a span of time a continuous backup did not see."""

import itertools
from datetime import datetime, timedelta

from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.log.format import HEARTBEAT_SECONDS, Range
from kbackup._archive.log.reader import EARLIEST, LATEST, Timeline
from kbackup._archive.log.replay import gap_in_time, span_text
from kbackup._base.text import some_of
from kbackup._base.times import now, rough_duration, timestamp

# A live watcher's log ends no earlier than this, with some time for probing and writing.
ORDINARY_LAG = timedelta(seconds=HEARTBEAT_SECONDS + 30)


def covered_until(timeline: Timeline) -> datetime:
    covered = timeline.tail.covered
    return covered[-1][1] if covered else timeline.start


def why_it_ends(timeline: Timeline) -> str:
    """Return why the log does not reach the present, or "" if it only lags as a live one does."""
    tail = timeline.tail
    if tail.number < timeline.last:
        return f"its last record is damaged: {timeline.known_damage()[-1].rstrip('.')}"
    if tail.rewound:
        return "etcd was restored, and the watcher has no new base yet"
    if tail.stopped:
        return "the watcher has stopped"
    if now() - covered_until(timeline) > ORDINARY_LAG:
        return "the watcher is not running, or cannot reach the cluster or the store"
    return ""


def about_latest_state(timeline: Timeline) -> Caveats:
    """Warn that the latest state is not the present one, unless the watcher is alive."""
    reason = why_it_ends(timeline)
    if not reason:
        return NO_CAVEATS
    if timeline.tail.number < timeline.last:
        return Caveats(gaps=(gap_in_time(f"{_until_now(timeline)}, because {reason}"),))
    return Caveats(warnings=(f"The backup does not cover {_until_now(timeline)}: {reason}.",))


def about_span(timeline: Timeline, since: datetime = EARLIEST, until: datetime = LATEST) -> Caveats:
    """Return caveats for the uncovered parts of a span: gaps where changes may be missing."""
    caveats = NO_CAVEATS
    if EARLIEST < since < timeline.start:
        caveats = Caveats(
            warnings=(
                f"The backup begins at {timestamp(timeline.start, precise=True)}, so it knows "
                f"nothing of the time {span_text(since, timeline.start)}.",
            )
        )
    caveats += _about_holes(timeline, since, until)
    return caveats if until <= covered_until(timeline) else caveats + _about_end(timeline, since)


def _about_holes(timeline: Timeline, since: datetime, until: datetime) -> Caveats:
    since = max(since, timeline.start)
    stretches = [(since, since), *timeline.stretches(since)]
    gaps, late = [], []
    for (_, start), (end, _) in itertools.pairwise(stretches):
        if start >= min(end, until):
            continue
        if reason := _why_unknown(timeline, (start, end)):
            gaps.append(gap_in_time(f"the time {span_text(start, end)}, {reason}"))
        elif start > timeline.start:
            late.append(span_text(start, end))
    warning = (
        f"The backup does not cover the time {some_of(late, 10)}. "
        "The changes of that time were received afterwards, and carry that later time."
    )
    return Caveats(tuple(gaps), (warning,) if late else ())


def _why_unknown(timeline: Timeline, hole: Range) -> str:
    """Say why changes of that time may be missing, or "" if the watches caught up by themselves."""
    start, end = hole
    after = timeline.sound_from(timeline.number_at(end)) or timeline.tail
    if after.base_number <= timeline.first_base:
        return ""
    base = timeline.sound(after.base_number)
    if base and base.end <= start:
        return ""
    within = map(timeline.sound, range(timeline.number_at(start), after.number + 1))
    if any(segment and segment.rewound for segment in within):
        return "in which etcd was restored"
    return "in which the watcher was down or had lost track"


def _about_end(timeline: Timeline, since: datetime) -> Caveats:
    reason = why_it_ends(timeline)
    if not reason and since >= covered_until(timeline):
        reason = "the watcher has stored nothing so recent"
    if reason:
        return Caveats(gaps=(gap_in_time(f"{_until_now(timeline)}, because {reason}"),))
    return Caveats(
        warnings=(
            f"The backup does not cover {_until_now(timeline)}. A running watcher stores each "
            "change within its --max-delay, and confirms a quiet time every minute.",
        )
    )


def _until_now(timeline: Timeline) -> str:
    end = covered_until(timeline)
    return f"the time from {timestamp(end, precise=True)} until now ({rough_duration(now() - end)})"
