"""Giving restic's files the Object Lock that the store gives its own.

Backups share a repository's files, so each locks them all. restic cannot prune without removing
some, so a repository is pruned only once its locks have ended. They end when it has been *closed*,
and the backups go to a new one.
"""

import contextlib
import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

import msgspec

from kbackup._archive import layout
from kbackup._archive.blobs import (
    MAX_CHUNK_BYTES,
    PARALLEL_TRANSFERS,
    compressed,
    create_key,
    has_key,
    read_key,
    unpack,
)
from kbackup._archive.envelope import digest
from kbackup._archive.records import Blob
from kbackup._archive.writer import GIVE_UP_SECONDS
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.threads import map_each, run_each
from kbackup._base.times import now, timestamp
from kbackup.stores import KeyLockedError, KeyMissingError, Store, StoredKey
from kbackup.stores._protocol import RetainingStore, Retention

_ID = "[0-9a-f]{64}"
_PRUNED = re.compile(rf"index/{_ID}|data/[0-9a-f]{{2}}/{_ID}")
_SHARED = re.compile(rf"config|init\.json|keys/{_ID}|{_PRUNED.pattern}")
_SNAPSHOT = re.compile(rf"snapshots/({_ID})")
_NOTES = "retained/"
_NOTE = re.compile(rf"{layout.ATTEMPT}\.json\.zst")

# A file is locked for this fraction longer than needed, so that the next backups can skip it.
_SPARE = 0.25
# Extra time for the commit record, whose lock begins later.
_TIME_TO_COMMIT = timedelta(hours=1)
_LISTINGS = 3

# A new repository costs an upload of all the used data, so it must free at least as much.
_MOST_UNUSED = 0.5
# restic leaves this much unused in any case. An old repository with more is closed.
_MOST_UNUSED_WHEN_OLD = 0.05
_OLD = timedelta(days=180)


class _Note(msgspec.Struct):
    """Until when each file is locked, in Unix time. Without it, each is locked again."""

    mode: str
    until: dict[str, int]


def lock_repository(store: Store, repository: str, snapshots: Collection[str] = ()) -> str:
    """Lock a repository for as long as a new backup. Returns why that failed, or "".

    Of its snapshots, only the given ones are locked, and those that a running backup may have.
    """
    try:
        if isinstance(store, RetainingStore) and (retention := store.retention()):
            _lock(store, repository, snapshots, retention)
    except StoreError as error:
        return str(error).rstrip(".")
    return ""


def _lock(
    store: RetainingStore, repository: str, snapshots: Collection[str], retention: Retention
) -> None:
    spare = retention.period * _SPARE
    end = now() + retention.period
    needed = (end + min(spare / 2, _TIME_TO_COMMIT)).timestamp()
    notes = _notes(store, repository)
    note = _read_note(store, notes)
    known = note.until if note.mode == retention.mode else {}

    def extend(file: StoredKey) -> None:
        with contextlib.suppress(KeyMissingError):
            until = store.retain(file.key, end + spare, retention.mode)
            known[_version_of(file)] = max(int(until.timestamp()), int(needed) + 1)

    files: list[StoredKey] = []
    try:
        for _ in range(_LISTINGS):  # If a file goes meanwhile, its contents may be in a new one.
            files = _needed_files(store, repository, snapshots)
            due = [each for each in files if known.get(_version_of(each), 0) < needed]
            run_each(extend, due, PARALLEL_TRANSFERS)
            if all(known.get(_version_of(each), 0) >= needed for each in due):
                return
        raise StoreError(f"The files of {_folder(repository)} kept changing. Is it being pruned?")
    finally:
        until = {each: known[each] for each in map(_version_of, files) if each in known}
        _write_note(store, repository, _Note(retention.mode, until), notes)


def _needed_files(store: Store, repository: str, snapshots: Collection[str]) -> list[StoredKey]:
    folder = _folder(repository)
    files = list(store.list(folder))
    newest = max((each.modified for each in files), default=now())

    def is_needed(file: StoredKey) -> bool:
        name = file.key.removeprefix(folder)
        if snapshot := _SNAPSHOT.fullmatch(name):
            is_new = (newest - file.modified).total_seconds() <= GIVE_UP_SECONDS
            return is_new or snapshot[1] in snapshots
        return bool(_SHARED.fullmatch(name))

    return list(filter(is_needed, files))


def _version_of(file: StoredKey) -> str:
    """Return an id for this version of a file. A rewritten key is a new, unlocked version."""
    return digest(f"{file.key} {file.size} {file.modified.timestamp()}".encode())[:16]


def _notes(store: Store, repository: str) -> list[StoredKey]:
    """Return a repository's notes of locks, oldest first.

    They are kept outside the repository, where no mover can write.
    """
    folder = f"{_NOTES}{repository}/"
    found = (e for e in store.list(folder) if _NOTE.fullmatch(e.key.removeprefix(folder)))
    return sorted(found, key=lambda each: (each.modified, each.key))


def _read_note(store: Store, notes: list[StoredKey]) -> _Note:
    with contextlib.suppress(IndexError, StoreError, DamagedError, msgspec.DecodeError):
        blob = Blob.model_construct(name=notes[-1].key, size=0, sha256="")
        text = unpack(blob, read_key(store, blob.name, MAX_CHUNK_BYTES), None)
        return msgspec.json.decode(text, type=_Note)
    return _Note("", {})


def _unseen_lock(store: RetainingStore, repository: str) -> str:
    """Describe a repository's lock from its note, if the caller may not see locks, or ""."""
    notes = _notes(store, repository)
    if not notes or store.shows_lock_of(f"{_folder(repository)}config"):
        return ""
    until = datetime.fromtimestamp(max(_read_note(store, notes).until.values(), default=0), UTC)
    return f"locked until {timestamp(until)}" if until > now() else ""


def _write_note(store: Store, repository: str, note: _Note, earlier: list[StoredKey]) -> None:
    """Store a new note of locks, and delete the earlier ones.

    If the store refuses, later backups are only slower.
    """
    with contextlib.suppress(StoreError):
        if note.until:
            key = f"{_NOTES}{repository}/{layout.new_attempt()}.json.zst"
            create_key(store, key, compressed(msgspec.json.encode(note)))
            _delete_notes(store, earlier)


def _delete_notes(store: Store, oldest_first: list[StoredKey]) -> None:
    with contextlib.suppress(StoreError):  # If one is still locked, so are the rest.
        for each in oldest_first:
            store.delete(each.key)


def clear_notes(store: Store, repository: str) -> None:
    """Remove what was noted of locks that have ended."""
    if isinstance(store, RetainingStore) and store.may_lock():
        _delete_notes(store, _notes(store, repository))


def unlocked_snapshots(store: Store, repository: str, snapshots: list[str]) -> list[str]:
    if not (isinstance(store, RetainingStore) and store.may_lock()):
        return snapshots
    if _unseen_lock(store, repository):
        return []
    keys = (f"{_folder(repository)}snapshots/{each}" for each in snapshots)
    found = map_each(store.lock_on, keys, PARALLEL_TRANSFERS)
    return [each for each, lock in zip(snapshots, found, strict=True) if not lock]


def refuse_pruning(store: Store, repository: str, snapshots: Iterable[str]) -> None:
    """Raise KeyLockedError if removing these snapshots and their data could hide a locked file."""
    if not (isinstance(store, RetainingStore) and store.may_lock()):
        return

    def refuse(key: str) -> None:
        if lock := store.lock_on(key):
            raise KeyLockedError(f"{key} is {lock}.")

    folder = _folder(repository)
    if lock := _unseen_lock(store, repository):
        raise KeyLockedError(f"{folder} is {lock}.")
    files = (each for each in store.list(folder) if _PRUNED.fullmatch(each.key[len(folder) :]))
    keys = [each.key for each in sorted(files, key=lambda each: each.modified, reverse=True)]
    keys += (f"{folder}snapshots/{each}" for each in snapshots)
    run_each(refuse, keys[:1], 1)  # The newest file usually shows a lock, if there is one.
    run_each(refuse, keys[1:], PARALLEL_TRANSFERS)
    # A running backup locks the files only when it ends, but its announcement at once.
    announcements = (each.key for each in store.list(layout.DATA))
    ending = f"/{layout.WRITES_TO}{repository}"
    run_each(refuse, [key for key in announcements if key.endswith(ending)], PARALLEL_TRANSFERS)


def is_closed(store: Store, repository: str) -> bool:
    """Return whether new backups must avoid this repository, so that its locks can end."""
    return has_key(store, f"{_folder(repository)}closed")


def close(store: Store, repository: str) -> None:
    create_key(store, f"{_folder(repository)}closed", b"")


def is_worth_closing(store: Store, repository: str, used_bytes: int) -> bool:
    packs = list(store.list(f"{_folder(repository)}data/"))
    size = sum(each.size for each in packs)
    is_old = any(now() - each.modified > _OLD for each in packs)
    return size - used_bytes > size * (_MOST_UNUSED_WHEN_OLD if is_old else _MOST_UNUSED)


def _folder(repository: str) -> str:
    return f"{layout.VOLUMES}{repository}/"
