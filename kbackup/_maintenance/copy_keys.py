"""Choosing whom a copy is encrypted to."""

from collections.abc import Sequence

from kbackup._archive.encryption import (
    HOW_TO_DECLINE,
    EncryptionChoiceError,
    Recipients,
    may_select_secrets,
    refusal_of_secrets,
)
from kbackup._archive.log.replay import objects_at
from kbackup._archive.objects import read_index
from kbackup._archive.reader import BackupReader
from kbackup._base.errors import DamagedError
from kbackup.stores import Store


def recipients_of_copy(
    reader: BackupReader,
    to: Store,
    keys: Sequence[str],
    passphrase: str | None,
    no_encryption: bool,
) -> Recipients | None:
    """Return the new recipients, or None if the bytes stay. Refuse readable Secrets unasked."""
    recipients = _new_recipients(reader, keys, passphrase, no_encryption)
    if not (recipients or reader.record.recipients):
        _require_choice(reader, to, no_encryption)
    return recipients


def _new_recipients(
    reader: BackupReader, keys: Sequence[str], passphrase: str | None, no_encryption: bool
) -> Recipients | None:
    """Return the recipients to encrypt the copy to, or None if its bytes stay as they are."""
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
