"""Removing backups, and only what is certainly theirs."""

import contextlib
import logging
from collections.abc import Iterable, Iterator

from kbackup._archive import layout
from kbackup._archive.blobs import PARALLEL_TRANSFERS, has_key
from kbackup._archive.commits import all_commits, read_record
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._archive.restores import keys_by_restore
from kbackup._archive.signatures import must_be_signed
from kbackup._backups.named import refuse_other_cluster
from kbackup._base.errors import DamagedError, PartialError, StoreError
from kbackup._base.text import counted, some_of
from kbackup._base.threads import map_each, run_each
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup.stores import KeyArchivedError, KeyLockedError, LockingStore, Store

log = logging.getLogger("kbackup")


def delete_by_name(store: Store, name: str, keyring: Keyring, volumes: StoredVolumes) -> None:
    """Delete a backup with its volume data, and say what remains of it; or a restore's record."""
    if not has_key(store, layout.commit_key(name)) and (keys := keys_by_restore(store).get(name)):
        delete_record(store, [each.key for each in keys])
        return
    record, problem = None, ""
    with contextlib.suppress(DamagedError, KeyArchivedError):
        record = read_record(store, name)
        refuse_other_cluster(record, keyring.cluster)
        reader = BackupReader(store, record, keyring)
        volumes.learn_passwords(reader)
        if record.volumes and not keyring.allow_unsigned and must_be_signed(store, keyring):
            problem = reader.verdict.problem
    prefix = delete_backup(store, name)
    if record and problem:  # A planted record can name any snapshot in the cluster.
        contents = some_of(filter(None, (each.content for each in record.volumes or ())), 20)
        raise PartialError(
            f"{name!r} is deleted, but not the volume data that it names, because {problem}. "
            + (f"Look at {contents} yourself." if contents else "The next prune removes that.")
        )
    if record and record.volumes and (left := list(remove_volume_data(store, [record], volumes))):
        raise PartialError(f"{name!r} is deleted, but not all of its volume data. {' '.join(left)}")
    if prefix is None:
        log.warning(
            "The record of %r could not be read, so its data remains. `prune` removes that data "
            "once it is two days old.",
            name,
        )
    if kept := prefix and hidden_versions(store, prefix):
        log.warning(
            "%s keeps versions: %s of %r remain, hidden, until a lifecycle rule removes them.",
            store.url,
            counted(kept, "file"),
            name,
        )


def remove_volume_data(store: Store, gone: list[Record], volumes: StoredVolumes) -> Iterator[str]:
    """Remove the data of deleted backups, unless a copy here needs it. Yields what stays."""
    commits, unreadable = all_commits(store)
    if unreadable:
        contents = [each.content for record in gone for each in record.volumes or ()]
        named = f" ({some_of(filter(None, contents), 20)})" if any(contents) else ""
        yield f"It remains{named}, because the unreadable {unreadable[0].name!r} may need it."
    else:
        yield from volumes.remove(gone, [each.record for each in commits])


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
    store.delete(commit)  # Delete the record first, so that a crash leaves no backup with holes.
    delete_keys(store, keys)
    return record.prefix


def delete_record(store: Store, keys: list[str]) -> None:
    refuse_locked(store, keys[0], keys)
    # Delete the start first, so that a crash leaves no record with holes.
    delete_keys(store, (key for key in keys if key.endswith("/started.json")))
    delete_keys(store, keys)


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
