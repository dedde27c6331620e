"""Removing backups, and only what is certainly theirs."""

import contextlib
import logging
from collections.abc import Iterable

from kbackup._archive import layout
from kbackup._archive.blobs import PARALLEL_TRANSFERS
from kbackup._archive.commits import read_record
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.text import counted
from kbackup._base.threads import map_each, run_each
from kbackup.stores import KeyArchivedError, KeyLockedError, LockingStore, Store

log = logging.getLogger("kbackup")


def delete_by_name(store: Store, name: str) -> None:
    """Delete a backup, and warn of what remains of it."""
    prefix = delete_backup(store, name)
    if prefix is None:
        log.warning("The record of %r could not be read, so its data is left for `prune`.", name)
    if kept := prefix and hidden_versions(store, prefix):
        log.warning(
            "%s keeps versions: %s of %r remain, hidden, until a lifecycle rule removes them.",
            store.url,
            counted(kept, "file"),
            name,
        )


def delete_backup(store: Store, name: str, attempt: str | None = None) -> str | None:
    """Delete a backup, and return the prefix of its data. Any other than `attempt` is spared."""
    commit = layout.commit_key(name)
    try:
        record = read_record(store, name)
    except (DamagedError, KeyArchivedError):
        # Without the record its data cannot be told from a running attempt's. Prune clears it.
        refuse_locked(store, name, [commit])
        store.delete(commit)
        return None
    if attempt not in (None, record.attempt):
        return None
    keys = own_keys(store, record.prefix)
    refuse_locked(store, name, [commit, *keys])
    store.delete(commit)  # First, so that a crash leaves no backup with holes.
    delete_keys(store, keys)
    return record.prefix


def own_keys(store: Store, prefix: str) -> list[str]:
    return [each.key for each in store.list(prefix) if layout.DATA_KEY.fullmatch(each.key)]


def refuse_locked(store: Store, name: str, keys: list[str]) -> None:
    if isinstance(store, LockingStore):
        for key, protection in zip(
            keys, map_each(store.lock_on, keys, PARALLEL_TRANSFERS), strict=True
        ):
            if protection:
                raise KeyLockedError(f"Nothing of {name!r} was deleted: {key} is {protection}.")


def delete_keys(store: Store, keys: Iterable[str]) -> None:
    run_each(store.delete, keys, PARALLEL_TRANSFERS)


def hidden_versions(store: Store, prefix: str) -> int:
    if isinstance(store, LockingStore):
        with contextlib.suppress(StoreError):  # Not every caller may list versions.
            return store.hidden_versions(prefix)
    return 0
