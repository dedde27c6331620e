"""Copying a backup to another store."""

from kbackup._api.stored_backup import Backup, as_backup, opened_of
from kbackup._archive.encryption import (
    given_keys,
)
from kbackup._base.arguments import checked
from kbackup._base.errors import PartialError
from kbackup._base.schema import OneOrMany
from kbackup._cluster.cluster import client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._maintenance.copy import copy_backup
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.progress import Meter
from kbackup.stores import StoreLike, open_store


@checked
def copy(
    backup: Backup,
    to: StoreLike,
    name: str | None = None,
    *,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    progress: ProgressOption = None,
) -> Backup:
    """Copy a backup, checking each file on both sides. Only volumes' files need a key for that.

    `encrypt_to` or a `passphrase` encrypts the copy. Otherwise an encrypted backup keeps its keys,
    and the Secrets of a plain one go to a remote store only with `no_encryption`.
    """
    opened, store, keys = opened_of(backup), open_store(to), given_keys(encrypt_to)
    volumes = StoredVolumes(opened.reader.store, lambda: client_of(None))
    name = backup.name if name is None else name
    with reporting(progress) as callback, Meter(callback, "copy") as meter:
        copied, problem = copy_backup(
            opened, store, name, keys, passphrase, no_encryption, volumes, meter
        )
    result = as_backup(copied)
    if problem:
        raise PartialError(f"{name!r} was copied to {store.url}, but {problem}", result)
    return result
