"""Choosing the store and the keys of a restore's safety backup and record."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from kbackup._archive.encryption import Recipients, check_one_choice, given_keys, public_half
from kbackup._archive.keys.files import KeySource, is_text
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.signers import Signer
from kbackup._archive.signatures import is_known_as_signed, must_be_signed
from kbackup._base.schema import OneOrMany
from kbackup._restore.origin import Origin
from kbackup.stores import Store, StoreLike, open_store


@dataclass(frozen=True)
class Keeping:
    """Where the safety backup and the record go, who can read them, and who signs them."""

    store: Store
    recipients: Recipients
    no_encryption: bool
    keyring: Keyring
    signer: Signer | None = None
    lacks_signature: bool = False
    """True if the caller checks signatures, but holds no key that can make one."""

    def flags_for_undo(self) -> list[str]:
        """Return the flags with which an undo finds the same keys."""
        keyring, is_encrypted = self.keyring, bool(self.recipients.public_keys)
        words = []
        if is_encrypted or self.signer:
            words += _file_flags("--identity", keyring.given_identities)
        if is_encrypted and not (words or self.recipients.wrapped_key or keyring.identity_sources):
            words += ["--identity", "KEY_FILE"]
        for flag, given in (("--trust", keyring.trust), ("--writer-key", keyring.writer_key)):
            words += _file_flags(flag, [given] if given else [])
        words += ["--no-encryption"] * (self.no_encryption and not is_encrypted)
        return words + ["--allow-unsigned"] * self.lacks_signature


def choose_keeping(
    origin: Origin,
    writes: bool,
    safety_store: StoreLike | None = None,
    writer_key: KeySource | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
) -> Keeping:
    """Encrypt as the backup is, unless a key is given. Sign if the caller checks signatures."""
    default = origin.default_safety_store or origin.store
    store = default if safety_store is None else open_store(safety_store)
    keys, keyring = given_keys(encrypt_to), origin.keyring
    check_one_choice(bool(keys) or passphrase is not None, no_encryption)
    if not writes:
        return Keeping(store, Recipients(), no_encryption, keyring)
    is_signed = is_known_as_signed(origin.store, keyring)
    keyring = keyring.with_keys(writer_key)
    if keys or passphrase is not None:
        recipients = Recipients.make(keys, passphrase)
    elif (recipients := origin.recipients()).public_keys:
        recipients = _own_keys(keyring, True) if origin.is_doubtful else recipients
    elif not no_encryption:
        recipients = _own_keys(keyring, origin.is_doubtful)
    if not keyring.known_passphrase:
        keyring = keyring.with_keys(passphrase=passphrase)
    is_signed = is_signed or must_be_signed(store, keyring)
    signer = keyring.own_signer if is_signed else None
    signer = signer and signer.in_cluster(origin.target.id)
    return Keeping(store, recipients, no_encryption, keyring, signer, is_signed and not signer)


def _own_keys(keyring: Keyring, with_identities: bool) -> Recipients:
    """Encrypt to the caller's own keys, since the backup has none, or may name a stranger's."""
    keys = list(keyring.writer.recipients) if keyring.writer else []
    keys += map(public_half, keyring.secrets) if with_identities else ()
    # Whoever has opened a plain backup with a passphrase would not want a plain copy.
    return Recipients.make(dict.fromkeys(keys), None if keys else keyring.known_passphrase)


def _file_flags(flag: str, sources: Iterable[KeySource]) -> list[str]:
    paths = (None if is_text(each) else os.path.expanduser(each) for each in sources)
    named = (
        os.path.abspath(each) if each and os.path.isfile(each) else "KEY_FILE" for each in paths
    )
    return [word for each in named for word in (flag, each)]
