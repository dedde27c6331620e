"""Removing the oldest bases and changes of a continuous backup."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from kbackup._archive.blobs import create_key
from kbackup._archive.clock import is_ahead
from kbackup._archive.log.format import Segment, mark_name
from kbackup._archive.log.reader import Timeline
from kbackup._backups.shrinkage.series import Summary, losses_of
from kbackup._base.times import timestamp
from kbackup._maintenance.declines import before_declines
from kbackup._maintenance.delete import delete_keys, own_keys, refuse_locked
from kbackup._maintenance.retention import Contender, Ruling, judge, judge_verified
from kbackup._maintenance.verify import first_problem
from kbackup._model.retention_policy import Policy

_NUMBERED = re.compile(r"(?:log|changes|bases|pruned)/([0-9]{12})")


@dataclass
class Cut:
    """The keys of a log that lie before a base."""

    timeline: Timeline
    first: int
    first_base: int
    keys: list[str]

    @property
    def before(self) -> datetime:
        return self.timeline.segment(self.first_base).end

    def make(self) -> None:
        store, record = self.timeline.reader.store, self.timeline.reader.record
        refuse_locked(store, record.name, self.keys)
        # Write the mark first, so that half-deleted segments do not look like damage after a crash.
        create_key(store, record.prefix + mark_name(self.first, self.first_base), b"")
        delete_keys(store, self.keys)


def choose_cut(timeline: Timeline, policy: Policy, now: datetime) -> Cut | str:
    """Return the cut before the oldest base that stays, or else why the first base stays.

    Each base counts as one backup.
    """
    bases = list(timeline.bases())
    if not bases:
        return "no base can be read"
    first_base, reason = _oldest_kept(timeline, bases, policy, now)
    first = timeline.base(first_base.number).replay_from
    prefix = timeline.reader.record.prefix
    numbered = (
        (key, _NUMBERED.match(key, len(prefix))) for key in own_keys(timeline.reader.store, prefix)
    )
    keys = [key for key, found in numbered if found and int(found[1]) < first]
    return Cut(timeline, first, first_base.number, keys) if keys else reason


def _oldest_kept(
    timeline: Timeline, bases: list[Segment], policy: Policy, now: datetime
) -> tuple[Segment, str]:
    """Return the oldest base that stays, and why. `bases` are newest first."""
    reader, encrypted = timeline.reader, bool(timeline.reader.record.recipients)
    summaries = [
        Summary(
            timestamp(each.end), each.end, reader, timeline.base(each.number).contents, encrypted
        )
        for each in bases
    ]
    candidates = [
        Contender(each.created, each.contents.complete, problem=_wrong_date(each.created, now))
        for each in summaries
    ]
    by_count = policy.model_copy(update={"keep_within": None})
    needed = 0
    if policy.keep_within is not None:
        by_count = Policy(keep_last=1) if by_count.is_empty else by_count
        # The earliest moment of that span needs the last base before it.
        start = min(timeline.tail.end, now) - policy.keep_within
        needed = min(sum(each.end > start for each in bases), len(bases) - 1)

    def oldest(rulings: list[Ruling]) -> tuple[int, str]:
        at = max(at for at, ruling in enumerate(rulings) if ruling.keep)
        return (at, rulings[at].reason) if at >= needed else (needed, "kept by --keep-within")

    verify = cache(lambda at: first_problem(reader, summaries[at].contents.blobs))
    at, reason = oldest(judge(candidates, by_count, now))
    if at < len(bases) - 1:
        losses = losses_of(summaries, now)
        candidates = [c._replace(losses=x) for c, x in zip(candidates, losses, strict=True)]
        # A base keeps every later change with it, which is too much for a small decline.
        for fullest, why in before_declines(summaries, now, least_share=0.5).items():
            candidates[fullest] = candidates[fullest]._replace(held=why)
        at, reason = oldest(judge_verified(candidates, by_count, now, verify))
    # The log will begin with this base, and nothing earlier can then stand in for it.
    while at < len(bases) - 1 and (problem := verify(at)):
        at, reason = at + 1, f"the next base cannot be relied on, as {problem}"
    return bases[at], reason


def _wrong_date(end: datetime, now: datetime) -> str:
    return f"it is dated {timestamp(end)}, which is in the future" if is_ahead(end, now) else ""
