"""Copying a backup to another store."""

from kbackup._api.saved import Backup, described, files_of
from kbackup._archive.copying import copy_backup
from kbackup._archive.files import Files
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.events import Meter
from kbackup.stores import StoreLike, open_store


def copy(
    backup: Backup, to: StoreLike, name: str | None = None, *, progress: ProgressOption = None
) -> Backup:
    """Copy a backup, checking each file on both sides. It needs no key, and decrypts nothing."""
    files, store = files_of(backup), open_store(to)
    with reporting(progress) as callback, Meter(callback, "copy") as meter:
        record = copy_backup(files, store, backup.name if name is None else name, meter)
    return described(Files(store, record, files.keys), unlock=False)
