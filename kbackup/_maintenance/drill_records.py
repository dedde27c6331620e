"""Thinning out the records of old drills, and keeping the others locked."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial

from kbackup._archive.drills import DrillKey
from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._backups.drills import DrillReader, prefixes_of
from kbackup._base.errors import StoreError
from kbackup._base.text import counted
from kbackup._base.threads import map_each
from kbackup._maintenance.debris import ABANDONED_AFTER
from kbackup._maintenance.lock_extension import ToKeepLocked
from kbackup._results.pruning import Pruned
from kbackup.stores import LockingStore, Store, StoredKey

# A yearly audit needs the whole year, and some weeks to look at it.
KEEP_ALL = timedelta(days=400)
KEEP_MONTHLY = timedelta(days=7 * 366)
_AT_ONCE = 8
# What the file store leaves behind when it is killed in the middle of a write.
_HALF_WRITTEN = re.compile(r"(.*)\.[0-9a-f]{8}\.tmp")


class DrillRecords:
    """The records of the drills of these backups' series, as prune sees them."""

    def __init__(
        self, store: Store, keyring: Keyring, backups: Iterable[Brief], present: datetime
    ) -> None:
        self._store, self._present = store, present
        self._prefixes = sorted(prefixes_of(backups))
        self._reader = DrillReader(store, keyring, present, is_signed=False)
        self._kept: list[DrillKey] = []

    def to_prune(self) -> Iterator[tuple[Pruned, list[str]]]:
        """Yield the rows of each series that has records to delete, with their keys."""
        present = self._present
        listings = map_each(lambda each: list(self._store.list(each)), self._prefixes, _AT_ONCE)
        for prefix, listed in zip(self._prefixes, listings, strict=True):
            keys = sorted(filter(None, map(DrillKey.of, listed)), key=lambda e: e.when(present))
            unwanted = {each.key for each in _unwanted(self._reader, keys[::-1], present)}
            self._kept += (each for each in keys if each.key not in unwanted)
            for going in filter(None, self._free_and_locked(sorted(unwanted))):
                reason = f"{counted(len(going), 'record')} of drills over {KEEP_ALL.days} days old"
                yield Pruned(name=prefix, action="delete", reason=reason), going
            for each in listed:
                if _is_half_written(each) and present - each.modified > ABANDONED_AFTER:
                    reason = "the record of a drill that was never written in full"
                    yield Pruned(name=each.key, action="delete", reason=reason), [each.key]

    def to_keep_locked(self) -> Iterator[ToKeepLocked]:
        """Yield the records that `to_prune` has left."""
        for each in self._kept:
            yield ToKeepLocked(each.key, each.key, partial(self._other_files, each))

    def _other_files(self, listed: DrillKey) -> list[str] | None:
        """Return no keys, since a record is one file, or None if it is damaged or forged."""
        return [] if self._reader.read(listed)[1] else None

    def _free_and_locked(self, keys: list[str]) -> tuple[list[str], list[str]]:
        """Split the keys, so that those which were kept and locked until lately hold up none."""
        answers = dict(zip(keys, map_each(self._is_locked, keys, _AT_ONCE), strict=True))
        return [key for key in keys if not answers[key]], [key for key in keys if answers[key]]

    def _is_locked(self, key: str) -> bool:
        try:
            return isinstance(self._store, LockingStore) and bool(self._store.lock_on(key))
        except StoreError:
            return False  # Deleting it reports the error.


def _is_half_written(stored: StoredKey) -> bool:
    found = _HALF_WRITTEN.fullmatch(stored.key)
    return bool(found and DrillKey.of(stored._replace(key=found[1])))


def _unwanted(
    reader: DrillReader, newest_first: list[DrillKey], present: datetime
) -> Iterator[DrillKey]:
    """Yield the old records, but not a month's last pass of each kind, nor any failure."""
    months = defaultdict(list)
    for each in newest_first:
        # By the store's clock too, because nothing checks that of the machine which drilled.
        age = present - max(each.when(present), each.stored)
        if age > KEEP_MONTHLY:
            yield each
        elif age > KEEP_ALL and each.passed:
            months[each.date.year, each.date.month, each.live].append(each)
    for members in months.values():
        if len(members) > 1:
            whole_first = sorted(members, key=lambda each: each.scope != "whole")
            # A forged or damaged record must not displace a real one.
            kept = next((e for e in whole_first if not reader.read(e)[0].doubt), None)
            yield from (each for each in members if kept and each != kept)
