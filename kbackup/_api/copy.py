"""Copying a backup to another store."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from kbackup._api.stored_backup import Backup, as_backup, reader_of
from kbackup._archive.encryption import (
    HOW_TO_DECLINE,
    EncryptionChoiceError,
    Recipients,
    given_keys,
    may_select_secrets,
    refusal_of_secrets,
)
from kbackup._archive.log.replay import objects_at
from kbackup._archive.objects import read_index
from kbackup._archive.overview import refresh_hints
from kbackup._archive.reader import BackupReader
from kbackup._backups.listing import info_of
from kbackup._base.arguments import checked
from kbackup._base.errors import DamagedError, PartialError
from kbackup._base.schema import OneOrMany
from kbackup._base.text import some_of
from kbackup._cluster.cluster import client_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._maintenance.copy import copy_backup
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.progress import Meter
from kbackup.stores import Store, StoreLike, open_store

log = logging.getLogger("kbackup")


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
    reader, store = reader_of(backup), open_store(to)
    recipients = _new_recipients(reader, given_keys(encrypt_to), passphrase, no_encryption)
    if not (recipients or reader.record.recipients):
        _require_choice(reader, store, no_encryption)
    volumes = StoredVolumes(reader.store, lambda: client_of(None))
    name = backup.name if name is None else name
    with reporting(progress) as callback, Meter(callback, "copy") as meter:
        record, damage, unlocked = copy_backup(reader, store, name, volumes, meter, recipients)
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
    identities = reader.identities
    if passphrase:
        identities = replace(identities, passphrase=passphrase)
    written = BackupReader(store, record, identities)
    copied = as_backup(info_of(written), written)
    if damage:
        problems = some_of((problem.rstrip(".") for problem in damage), 3)
        raise PartialError(
            f"{copied.name!r} was copied to {store.url}, but the copy has the original's damage: "
            f"{problems}. The moments that do not need these files can be restored from it.",
            copied,
        )
    if unlocked:
        raise PartialError(
            f"{copied.name!r} was copied to {store.url}, but its volumes' files are not locked: "
            f"{some_of(unlocked, 3)}.",
            copied,
        )
    return copied


def _new_recipients(
    reader: BackupReader, keys: Sequence[str], passphrase: str | None, no_encryption: bool
) -> Recipients | None:
    """Whom to encrypt the copy to, or None if its bytes stay as they are."""
    record = reader.record
    if record.recipients and not keys and passphrase is None:
        return None  # $KBACKUP_PASSPHRASE is there to read it, and must not replace its keys.
    recipients = Recipients.make(keys, passphrase, no_encryption)
    if set(recipients.public_keys) == set(record.recipients):
        return None
    if not record.contents:
        plain = "" if record.recipients else " To copy it readable, pass --no-encryption."
        raise EncryptionChoiceError(
            f"{record.name!r} is a continuous backup, whose copy cannot be given a new key or "
            f"passphrase, so nothing was stored. Begin a new watch with that key.{plain}"
        )
    reader.unlock()
    return recipients


def _require_choice(reader: BackupReader, store: Store, no_encryption: bool) -> None:
    refusal = refusal_of_secrets(store, Recipients(), no_encryption, "copy")
    if refusal is None:
        return
    if contents := reader.record.contents:
        if any(run.type == "secrets" for run in read_index(reader, contents).runs):
            raise refusal
    elif _log_may_hold_secrets(reader):
        raise EncryptionChoiceError(
            f"The copy would put Secrets into {store.url} unencrypted, so nothing was stored. "
            "A continuous backup cannot be encrypted afterwards: to encrypt them, begin a new "
            f"watch with --encrypt-to KEY. {HOW_TO_DECLINE}"
        )


def _log_may_hold_secrets(reader: BackupReader) -> bool:
    try:
        return may_select_secrets(objects_at(reader).filters)
    except DamagedError:
        return True
