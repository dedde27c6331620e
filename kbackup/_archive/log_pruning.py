"""Dropping the oldest stretches of a continuous backup."""

import re
from dataclasses import dataclass
from datetime import datetime

from kbackup._archive.blobs import create_key
from kbackup._archive.deletion import delete_keys, own_keys, refuse_locked
from kbackup._archive.retention import Candidate, Policy, judge
from kbackup._archive.segments import mark_name
from kbackup._archive.timeline import Timeline

_NUMBERED = re.compile(r"(?:log|changes|bases|pruned)/([0-9]{12})")


@dataclass
class Cut:
    timeline: Timeline
    first: int
    first_base: int
    keys: list[str]

    @property
    def before(self) -> datetime:
        return self.timeline.segment(self.first_base).end

    def make(self) -> None:
        store, record = self.timeline.files.store, self.timeline.files.record
        refuse_locked(store, record.name, self.keys)
        # The mark goes first, so that after a crash what is half gone is not missed.
        create_key(store, record.prefix + mark_name(self.first, self.first_base), b"")
        delete_keys(store, self.keys)


def choose_cut(timeline: Timeline, policy: Policy, now: datetime) -> Cut | None:
    """Each base counts as one backup. Only what lies before the oldest kept base goes."""
    bases = list(timeline.bases())
    candidates = [
        Candidate(each.end, timeline.base(each.number).contents.complete) for each in bases
    ]
    by_count = policy.model_copy(update={"keep_within": None})
    if by_count.is_empty and policy.keep_within is not None:
        by_count = Policy(keep_last=1)
    kept = [
        base
        for base, (keep, _) in zip(bases, judge(candidates, by_count, now), strict=True)
        if keep
    ]
    if policy.keep_within is not None:
        # The earliest moment of that span needs the last base before it.
        start = min(timeline.tail.end, now) - policy.keep_within
        kept.append(next((base for base in bases if base.end <= start), bases[-1]))
    first_base = min(base.number for base in kept)
    first = timeline.base(first_base).replay_from
    prefix = timeline.files.record.prefix
    numbered = (
        (key, _NUMBERED.match(key, len(prefix))) for key in own_keys(timeline.files.store, prefix)
    )
    keys = [key for key, found in numbered if found and int(found[1]) < first]
    return Cut(timeline, first, first_base, keys) if keys else None
