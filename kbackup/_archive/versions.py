"""Finding the backups that only a bucket's older versions have, and the time at which to look."""

import contextlib
import itertools
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from kbackup._archive import layout
from kbackup._archive.blobs import MAX_RECORD_BYTES, first_missing, has_key, sizes_below
from kbackup._archive.commits import PARALLEL_RECORD_READS
from kbackup._archive.envelope import NewerFormatError, unseal
from kbackup._archive.records import Record
from kbackup._archive.tampering import BucketHistory, History, StoredBackup, Tampering
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.threads import map_each
from kbackup._base.times import timestamp
from kbackup.stores import KeyArchivedError, KeyMissingError, Store, StoredKey
from kbackup.stores._protocol import KeyVersion, VersionedStore, VersionsRefusedError
from kbackup.stores._view import PRESENT, PastStore

Accepts = Callable[[Record, datetime], bool]
"""Tells whether to believe a record, given the time at which it was first stored."""

# restic's own pruning hides many files that are not locked. Of those that changed last, this many
# are asked for their lock.
_RESTIC_LOCKS_ASKED = 8


class Hidden(NamedTuple):
    """A locked backup whose record or files were deleted or overwritten."""

    name: str
    record: Record
    stored: datetime
    what: str
    """What happened, as in "commits/a.json was deleted at 2026-01-31T14:05:00Z"."""
    as_of: datetime
    url: str
    """The store as of that time."""


def as_of_advice(store: Store, name: str, accepts: Accepts) -> str:
    """Return a sentence, with a leading space, that says when this backup was whole, or ""."""
    live, until = _behind(store)
    key = f"{layout.COMMITS}{name}.json"
    if live is None or not layout.COMMIT_KEY.fullmatch(key):
        return ""
    with contextlib.suppress(StoreError):
        past = BucketHistory(live)
        history = next((own for own in live.versions(key) if own[0].key == key), [])
        for backup in _likeliest_first(_backups_in(past, history, accepts), until):
            is_later = backup.stored > until
            change = None if is_later else next(backup.changes(until), None)
            if not (change or is_later):
                if _has_files(store, backup.record):
                    break
                continue
            view = PastStore(live, backup.last_whole(PRESENT if is_later else until))
            if not any(backup.changes(view.as_of)) and _has_files(view, backup.record):
                what = change or f"it was stored only at {timestamp(backup.stored)}"
                return (
                    f" The bucket has {'other' if is_later else 'older'} versions of {name!r}: "
                    f"{what}. The backup is whole in --store {shlex.quote(view.url)}"
                )
    return ""


def first_stored(store: Store, key: str, message: bytes) -> datetime | None:
    """Return when a key first held this signed message, if the store keeps versions."""
    live, _ = _behind(store)
    with contextlib.suppress(StoreError, DamagedError):
        history = next((own for own in live.versions(key) if own[0].key == key), []) if live else []
        for version in _written(history):
            if live and message in BucketHistory(live).read(version, MAX_RECORD_BYTES):
                return version.modified
    return None


def hidden_backups(store: Store, accepts: Accepts, with_files: bool) -> list[Hidden]:
    """Return the locked backups whose record, or `with_files` any file, was taken away.

    They come newest first. On a view, only what had happened by its time counts.
    It raises VersionsRefusedError if the caller may not see versions or locks.
    """
    live, until = _behind(store)
    if live is None or not live.may_lock():
        return []
    search = _HiddenSearch(BucketHistory(live), until, accepts, with_files)
    suspects = list(filter(search.is_suspect, live.versions(layout.COMMITS)))
    found = [e for own in map_each(search.hidden, suspects, PARALLEL_RECORD_READS) for e in own]
    if suspects and not found and not live.shows_lock_of(suspects[0][0].key):
        raise VersionsRefusedError(f"Seeing the locks in {live.url} needs s3:GetObjectRetention.")
    return sorted(found, key=lambda each: each.stored, reverse=True)


def deleted_keys(store: Store, prefix: str) -> list[StoredKey]:
    """Return the keys that a bucket with Object Lock has only as older versions.

    A caller who may not see versions gets none, and so does a view.
    """
    live, until = _behind(store)
    with contextlib.suppress(VersionsRefusedError):
        if live and until == PRESENT and live.may_lock():
            gone = (own for own in live.versions(prefix) if own[0].is_deletion)
            written = (each for own in gone for each in own[1:] if not each.is_deletion)
            return list({e.key: StoredKey(e.key, e.size, e.modified) for e in written}.values())
    return []


class _HiddenSearch:
    """Looks for locked backups that were changed, and asks only about keys with a past."""

    def __init__(
        self, past: BucketHistory, until: datetime, accepts: Accepts, with_files: bool
    ) -> None:
        self._past, self._until, self._accepts, self._with_files = past, until, accepts, with_files
        attempts, repositories = past.list_all() if with_files else ({}, {})
        files = [(prefix.split("/")[1], prefix, own) for prefix, own in attempts.items()]
        self._logs = {n for n, prefix, own in files if _any_below(f"{prefix}log/", own)}
        self._changed = {
            name
            for name, prefix, own in files
            if any(len(each) > 1 for each in own) or _any_below(f"{prefix}pruned/", own)
        }
        # Only its record tells which repositories a backup uses.
        self._reads_all = any(
            self._any_locked(v for each in own for v in each[1:] if not v.is_deletion)
            for own in repositories.values()
        )

    def is_suspect(self, history: History) -> bool:
        found = layout.COMMIT_KEY.fullmatch(history[0].key)
        return bool(found and (len(history) > 1 or self._reads_all or found[1] in self._changed))

    def hidden(self, history: History) -> list[Hidden]:
        name = history[0].key.removeprefix(layout.COMMITS).removesuffix(".json")
        if not (name in self._logs or any(map(self._past.lock_on, _written(history)))):
            return []
        found = []
        for backup in _backups_in(self._past, history, self._accepts):
            change = self._first_change(backup) if backup.stored <= self._until else None
            if change and self._is_locked(backup):
                as_of = backup.last_whole(self._until)
                url = self._past.store.url_as_of(as_of)
                found.append(Hidden(name, backup.record, backup.stored, str(change), as_of, url))
        return found

    def _first_change(self, backup: StoredBackup) -> Tampering | None:
        change = backup.record_change(self._until)
        if change or not self._with_files:
            return change
        return next(itertools.chain(backup.file_changes(self._until), self._volumes(backup)), None)

    def _volumes(self, backup: StoredBackup) -> Iterator[Tampering]:
        for repository in backup.repositories:
            last = itertools.islice(
                backup.volume_changes(repository, self._until), _RESTIC_LOCKS_ASKED
            )
            yield from (each for each in last if self._past.lock_on(each.original))

    def _is_locked(self, backup: StoredBackup) -> bool:
        if any(map(self._past.lock_on, backup.versions)):
            return True
        # A log's record is its oldest key, so that lock is the first to end.
        segment = backup.record.name in self._logs and backup.newest_segment()
        return bool(segment and self._past.lock_on(segment))

    def _any_locked(self, versions: Iterable[KeyVersion]) -> bool:
        return any(map(self._past.lock_on, itertools.islice(versions, _RESTIC_LOCKS_ASKED)))


def _behind(store: Store) -> tuple[VersionedStore | None, datetime]:
    """Return the store that has the versions, and the moment that `store` shows."""
    if isinstance(store, PastStore):
        return store.live, store.as_of
    return store if isinstance(store, VersionedStore) else None, PRESENT


def _written(history: History) -> Iterator[KeyVersion]:
    return (each for each in reversed(history) if not each.is_deletion)


def _any_below(prefix: str, files: list[History]) -> bool:
    return any(own[0].key.startswith(prefix) for own in files)


def _backups_in(past: BucketHistory, history: History, accepts: Accepts) -> list[StoredBackup]:
    """Return each accepted record that a commit key has held, oldest first."""
    same: dict[bytes, list[KeyVersion]] = defaultdict(list)
    for version in _written(history):
        with contextlib.suppress(DamagedError, KeyMissingError, KeyArchivedError):
            same[past.read(version, MAX_RECORD_BYTES)].append(version)
    found = []
    for data, versions in same.items():
        with contextlib.suppress(DamagedError, NewerFormatError):
            key = versions[0].key
            record = unseal(data, Record, key)
            if key == f"{layout.COMMITS}{record.name}.json" and accepts(
                record, versions[0].modified
            ):
                found.append(StoredBackup(past, record, history, versions))
    return found


def _likeliest_first(oldest_first: list[StoredBackup], until: datetime) -> list[StoredBackup]:
    """Put the newest attempt first, and last those that a view cannot have meant.

    Of one attempt's records, the first comes first, because kbackup never writes a second.
    """
    attempts = list(dict.fromkeys(each.record.attempt for each in oldest_first))
    return sorted(
        oldest_first, key=lambda each: (each.stored > until, -attempts.index(each.record.attempt))
    )


def _has_files(store: Store, record: Record) -> bool:
    """Return whether a store lists the record's files. A lifecycle rule removes old versions."""
    sizes = sizes_below(store, record.prefix)
    if first_missing(record.prefix, record.blobs, sizes):
        return False
    if record.contents is None:
        return any(name.startswith("bases/") for name in sizes)
    return all(has_key(store, each.key) for each in record.volumes or () if each.repository)
