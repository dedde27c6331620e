"""Telling whether `latest` has lost over half of what a restore selects."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from kbackup._archive.commits import read_record
from kbackup._archive.envelope import NewerFormatError
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State, objects_at
from kbackup._archive.objects import StoredObjects
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._archive.series import Earlier
from kbackup._archive.volume_sizes import (
    ALL_DATA,
    claim_name,
    data_counts,
    dump_name,
    is_data,
    sizes_of,
)
from kbackup._backups.shrinkage.log import is_lasting, lenient_selection, matcher, why_log_shrank
from kbackup._backups.shrinkage.thresholds import OVER_HALF, has_lost_data, has_shrunk
from kbackup._base.errors import DamagedError, EncryptionError, NotFoundError
from kbackup._base.text import size_text, some_of
from kbackup._kube.identity import Entry
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet
from kbackup.stores import KeyArchivedError

_LOG_ENDED_WITHIN = timedelta(days=30)
_UNREADABLE = (DamagedError, EncryptionError, KeyArchivedError, NewerFormatError)


class _Count(NamedTuple):
    all: int
    lasting: int
    """The number of objects, without Pods, Jobs and the like."""


def why_too_small(
    latest: StoredObjects, moment: datetime, earlier: Sequence[Earlier], filters: Sequence[Filters]
) -> str:
    """Return a reason if `latest` has lost over half of its objects, or of the selected ones."""
    if isinstance(latest, State) and (reason := why_log_shrank(latest.timeline, filters)):
        return reason
    comparison = _EarlierBackups(latest, moment, earlier, filters)
    return comparison.of_totals() or (comparison.of_selection() if filters else "")


def why_too_little_data(
    latest: StoredObjects, moment: datetime, earlier: Sequence[Earlier], filters: Sequence[Filters]
) -> str:
    """Return a reason if `latest` has lost most of the data of a selected claim or dump."""
    if isinstance(latest, State):
        return ""
    return _EarlierBackups(latest, moment, earlier, filters).of_data()


class _EarlierBackups:
    """Compares a backup with earlier ones, which come newest first."""

    def __init__(
        self,
        latest: StoredObjects,
        moment: datetime,
        earlier: Sequence[Earlier],
        filters: Sequence[Filters],
    ) -> None:
        self._latest, self._moment, self._earlier = latest, moment, earlier
        self._filters = filters

    def of_totals(self) -> str:
        contents = self._latest.reader.record.contents
        left = contents.objects if contents else sum(1 for _ in self._latest.all_entries())
        for each in self._earlier:
            if each.objects is None or has_shrunk(each.objects, left, OVER_HALF):  # Only a hint.
                found = self._open(each)
                if found and has_shrunk(found[1], left, OVER_HALF):
                    return self._refusal(each, "objects", f"{found[1]:,} down to {left:,}")
        return ""

    def of_selection(self) -> str:
        """Return a reason if the selection has shrunk, naming the newest good backup.

        Reading indexes is slow, so it samples the backups and then bisects.
        """
        left = self._count(self._latest)
        reason_at = cache(lambda at: self._compared_with(self._earlier[at], left))
        start = 0
        for at in self._samples():
            if reason_at(at):
                between = range(start, at)
                newest = bisect.bisect_left(between, True, key=lambda at: bool(reason_at(at)))
                return reason_at(start + newest)
            start = at + 1
        return ""

    def of_data(self) -> str:
        sampled = (self._earlier[at] for at in self._samples())
        has_data = self._latest.reader.record.has_data
        # A backup with no data is compared only with those just before it or a loss.
        compared = (each for each in sampled if has_data or each.is_just_before)
        return next(filter(None, map(self._data_compared_with, compared)), "")

    def _data_compared_with(self, earlier: Earlier) -> str:
        if not (found := self._open(earlier)) or not found[0].record.has_data:
            return ""
        lost = _lost_by_records(found[0].record, self._latest.reader.record)
        if lost is False:
            return ""
        try:
            detail = some_of(self._lost_claims(objects_at(found[0])))
        except _UNREADABLE:
            detail = "that backup cannot be read to tell of which claim or dump" if lost else ""
        return detail and (
            f"'latest' is refused: {self._latest.name!r} has lost most of the data that "
            f"{earlier.name!r} has ({detail}). Name the backup that you mean."
        )

    def _lost_claims(self, before: StoredObjects) -> Iterator[str]:
        had, has = sizes_of(before.details), sizes_of(self._latest.details)
        holders = {claim_name(each): each.key for each in before.volumes}
        holders |= {dump_name(each.saved): each.saved.key for each in before.dumps}
        selected = {entry.key for entry in self._selected(before)} if self._filters else None
        for name, key in holders.items():
            if (selected is None or key in selected) and has_lost_data(had[name], has.get(name, 0)):
                left = size_text(has[name]) if name in has else "nothing"
                yield f"{size_text(had[name])} down to {left} in {name}"

    def _samples(self) -> Iterator[int]:
        """Yield the positions of the backups to compare with.

        Those are the 1st, 2nd, 4th and so on, the last, each log, and each just before a loss.
        """
        is_slow = bool(self._latest.reader.record.wrapped_key)  # A passphrase takes seconds.
        for at, each in enumerate(self._earlier):
            is_due = each.is_just_before or each.objects is None or at == len(self._earlier) - 1
            if is_due or ((at + 1).bit_count() == 1 and not is_slow):
                yield at

    def _compared_with(self, earlier: Earlier, left: _Count) -> str:
        if not (found := self._open(earlier)):
            return ""
        try:
            before = self._count(objects_at(found[0]))
        except _UNREADABLE:
            losses = self._latest.reader.record.losses or ()
            own = (loss for loss in losses if loss.created == found[0].record.created)
            if all(loss.counts and all(map(is_data, loss.counts)) for loss in own):
                return ""
            why = "that backup cannot be read to tell whether the filters select those"
            return self._refusal(earlier, "objects of a namespace", why)
        pairs = [(before.all, left.all)] if earlier.is_just_before else []
        # Over many days, the number of Pods and Jobs may well halve.
        for had, has in [*pairs, (before.lasting, left.lasting)]:
            if has_shrunk(had, has, OVER_HALF):
                return self._refusal(earlier, "selected objects", f"{had:,} down to {has:,}")
        return ""

    def _open(self, earlier: Earlier) -> tuple[BackupReader, int] | None:
        """Return an earlier backup's reader and object count, or None if it cannot be used.

        That is so if it is gone, unreadable, or a log that ended too long ago.
        """
        store, keys = self._latest.reader.store, self._latest.reader.keyring
        if callable(keys.passphrase):  # Nobody should be asked about a backup they did not choose.
            keys = replace(keys, passphrase=None)
        try:
            reader = BackupReader(store, read_record(store, earlier.name), keys)
            if reader.record.contents:
                return reader, reader.record.contents.objects
            tail = Timeline(reader).tail
        except (NotFoundError, *_UNREADABLE):
            return None
        return (reader, tail.objects) if self._moment - tail.end <= _LOG_ENDED_WITHIN else None

    def _selected(self, objects: ObjectSet) -> Iterator[Entry]:
        first, *rest = self._filters
        return filter(matcher(objects, rest), objects.select(lenient_selection(objects, first)))

    def _count(self, objects: ObjectSet) -> _Count:
        lasting = [is_lasting(entry.type) for entry in self._selected(objects)]
        return _Count(len(lasting), sum(lasting))

    def _refusal(self, earlier: Earlier, what: str, detail: str) -> str:
        name = self._latest.name
        return (
            f"'latest' is refused: {name!r} has lost most of the {what} that {earlier.name!r} has "
            f"({detail}). Name the backup that you mean. `kbackup diff {earlier.name} {name}` "
            "shows the difference."
        )


def _lost_by_records(earlier: Record, later: Record) -> bool | None:
    """Return whether any claim has lost most of its data, or None if only the indexes can tell."""
    assert earlier.contents
    assert later.contents
    before, after = data_counts(earlier.contents, earlier), data_counts(later.contents, later)
    if before is None or after is None:
        return None
    if bool(earlier.recipients) != bool(later.recipients):  # Encryption changes the claims' names.
        return has_lost_data(before[ALL_DATA], after.get(ALL_DATA, 0)) or None
    return any(has_lost_data(size, after.get(place, 0)) for place, size in before.items())
