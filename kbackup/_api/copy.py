"""Copying a backup to another store."""

import logging

from kbackup._api.stored_backup import Backup, as_backup, reader_of
from kbackup._archive.overview import refresh_hints
from kbackup._archive.reader import BackupReader
from kbackup._base.arguments import checked
from kbackup._base.errors import PartialError
from kbackup._base.text import some_of
from kbackup._cluster.cluster import client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._maintenance.copy import copy_backup
from kbackup._maintenance.listing import info_of
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.progress import Meter
from kbackup.stores import StoreLike, open_store

log = logging.getLogger("kbackup")


@checked
def copy(
    backup: Backup, to: StoreLike, name: str | None = None, *, progress: ProgressOption = None
) -> Backup:
    """Copy a backup, checking each file on both sides. Only volumes' files need a key for that."""
    reader, store = reader_of(backup), open_store(to)
    volumes = StoredVolumes(reader.store, lambda: client_of(None))
    name = backup.name if name is None else name
    with reporting(progress) as callback, Meter(callback, "copy") as meter:
        record, damage = copy_backup(reader, store, name, volumes, meter)
    refresh_hints(store)
    if warning := getattr(store, "write_warning", ""):
        log.warning("%s", warning)
    if backup.volume_data == "snapshots" and store.url != reader.store.url:
        log.warning(
            "The snapshots are not copied. They stay on the storage system, and go when %r is "
            "deleted from %s.",
            backup.name,
            reader.store.url,
        )
    written = BackupReader(store, record, reader.identities)
    copied = as_backup(info_of(written), written)
    if damage:
        listed = some_of((problem.rstrip(".") for problem in damage), 3)
        raise PartialError(
            f"{copied.name!r} was copied to {store.url}, but the copy has the original's damage: "
            f"{listed}. The moments that do not need these files can be restored from it.",
            copied,
        )
    return copied
