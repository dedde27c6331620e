"""Thinning out the records of old drills."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from kbackup._archive.drills import DrillKey
from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._backups.drills import DrillReader, prefixes_of
from kbackup._base.text import counted
from kbackup._base.threads import map_each
from kbackup._maintenance.debris import ABANDONED_AFTER
from kbackup._results.pruning import Pruned
from kbackup.stores import Store, StoredKey

# A yearly audit needs the whole year, and some weeks to look at it.
KEEP_ALL = timedelta(days=400)
KEEP_MONTHLY = timedelta(days=7 * 366)
_AT_ONCE = 8
# What the file store leaves behind when it is killed in the middle of a write.
_HALF_WRITTEN = re.compile(r"(.*)\.[0-9a-f]{8}\.tmp")


def drills_to_prune(
    store: Store, keyring: Keyring, backups: Iterable[Brief], present: datetime
) -> Iterator[tuple[Pruned, list[str]]]:
    """Yield a row for each of these backups' series that has records to delete, with their keys."""
    prefixes = sorted(prefixes_of(backups))
    reader = DrillReader(store, keyring, present, is_signed=False)
    listings = map_each(lambda prefix: list(store.list(prefix)), prefixes, _AT_ONCE)
    for prefix, listed in zip(prefixes, listings, strict=True):
        keys = sorted(filter(None, map(DrillKey.of, listed)), key=lambda e: e.when(present))
        if going := [each.key for each in _unwanted(reader, keys[::-1], present)]:
            reason = f"{counted(len(going), 'record')} of drills over {KEEP_ALL.days} days old"
            yield Pruned(name=prefix, action="delete", reason=reason), going
        for each in listed:
            if _is_half_written(each) and present - each.modified > ABANDONED_AFTER:
                reason = "the record of a drill that was never written in full"
                yield Pruned(name=each.key, action="delete", reason=reason), [each.key]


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
