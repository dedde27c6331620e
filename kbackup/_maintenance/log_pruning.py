"""Removing the oldest bases and changes of a continuous backup."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

from kbackup._archive.blobs import PARALLEL_TRANSFERS, create_key
from kbackup._archive.clock import is_ahead
from kbackup._archive.log.format import Segment, mark_name, record_name
from kbackup._archive.log.reader import Timeline
from kbackup._backups.shrinkage.series import Summary, losses_of
from kbackup._base.threads import map_each
from kbackup._base.times import timestamp
from kbackup._maintenance.declines import before_declines
from kbackup._maintenance.delete import delete_keys, own_keys, refuse_locked
from kbackup._maintenance.retention import Contender, Ruling, judge, judge_verified
from kbackup._maintenance.verify import first_problem
from kbackup._model.retention_policy import Policy
from kbackup.stores._protocol import RetainingStore

_NUMBERED = re.compile(r"(?:log|changes|bases|pruned)/([0-9]{12})")
_ASKED_AT_ONCE = 64


@dataclass
class Cut:
    """The keys of a log that lie before a base."""

    timeline: Timeline
    first: int
    first_base: int
    keys: list[str]
    is_short: bool = False
    """True if a lock keeps more than the rules do."""

    @property
    def before(self) -> datetime:
        return self.timeline.segment(self.first_base).end

    def make(self) -> None:
        store, record = self.timeline.reader.store, self.timeline.reader.record
        refuse_locked(store, record.name, self.keys)
        # Write the mark first, so that half-deleted segments do not look like damage after a crash.
        create_key(store, record.prefix + mark_name(self.first, self.first_base), b"")
        # In a signed log, the mark counts only once the record before it is gone.
        last = record.prefix + record_name(self.first - 1)
        delete_keys(store, [key for key in self.keys if key == last])
        delete_keys(store, [key for key in self.keys if key != last])


def choose_cut(timeline: Timeline, policy: Policy, now: datetime) -> Cut | str:
    """Return the cut before the oldest base that stays, or else why the first base stays.

    Each base counts as one backup.
    """
    bases = list(timeline.bases())
    if not bases:
        return "no base can be read"
    first_base, reason = _oldest_kept(timeline, bases, policy, now)
    files = _numbered_keys(timeline)
    cut = _cut_before(timeline, first_base, files)
    store = timeline.reader.store
    if cut.keys and isinstance(store, RetainingStore) and store.may_lock():
        cut = _spare_locked(store, cut, bases[bases.index(first_base) :], files)
    return cut if cut.keys else reason


def kept_keys(timeline: Timeline, policy: Policy | None, now: datetime) -> list[str] | None:
    """Return the keys from the oldest base on that the policy keeps, or all without a policy.

    It returns None for a log whose latest state lacks a file.
    """
    bases, record = list(timeline.bases()), timeline.reader.record
    if not bases or timeline.missing_file():
        return None
    oldest = _oldest_kept(timeline, bases, policy, now)[0] if policy else bases[-1]
    first = timeline.base(oldest.number).replay_from
    mark = record.prefix + mark_name(timeline.first, timeline.first_base)
    files = [key for number, key in _numbered_keys(timeline) if number >= first or key == mark]
    return [*(record.prefix + blob.name for blob in record.blobs), *files]


def _numbered_keys(timeline: Timeline) -> list[tuple[int, str]]:
    prefix = timeline.reader.record.prefix
    numbered = (
        (key, _NUMBERED.match(key, len(prefix))) for key in own_keys(timeline.reader.store, prefix)
    )
    return sorted((int(found[1]), key) for key, found in numbered if found)


def _cut_before(timeline: Timeline, base: Segment, files: list[tuple[int, str]]) -> Cut:
    first = timeline.base(base.number).replay_from
    return Cut(timeline, first, base.number, [key for number, key in files if number < first])


def _spare_locked(
    store: RetainingStore, wanted: Cut, bases: list[Segment], files: list[tuple[int, str]]
) -> Cut:
    """Move a cut back to the newest sound base before which nothing is locked, if there is one.

    `bases` go back from that of the cut.
    """
    timeline = wanted.timeline
    marks = f"{timeline.reader.record.prefix}pruned/"
    going = [(number, key) for number, key in files if number < wanted.first]
    # A mark is far newer than the segments of its number. The last one counts, so others can stay.
    going = [(n, key) for n, key in going if not (key.startswith(marks) and store.lock_on(key))]
    locked = _first_locked(store, going)
    if locked is not None:
        for base in bases:
            cut = _cut_before(timeline, base, going)
            if cut.first > locked or all(key.startswith(marks) for key in cut.keys):
                continue
            if not first_problem(timeline.reader, timeline.base(base.number).contents.blobs):
                return replace(cut, is_short=True)
    return replace(wanted, keys=[key for _, key in going])


def _first_locked(store: RetainingStore, files: list[tuple[int, str]]) -> int | None:
    for start in range(0, len(files), _ASKED_AT_ONCE):
        batch = files[start : start + _ASKED_AT_ONCE]
        locks = map_each(store.lock_on, [key for _, key in batch], PARALLEL_TRANSFERS)
        for (number, _), lock in zip(batch, locks, strict=True):
            if lock:
                return number
    return None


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
