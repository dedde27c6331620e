"""Choosing how a new backup is encrypted and signed."""

import contextlib
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kbackup._archive.encryption import (
    EncryptionChoiceError,
    Recipients,
    check_one_choice,
    given_keys,
    public_keys,
    refusal_of_secrets,
)
from kbackup._archive.hints import Brief
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring
from kbackup._archive.keys.signers import Signer
from kbackup._archive.overview import Overview
from kbackup._archive.signatures import judge_backup
from kbackup._base.errors import EncryptionError, StoreError, UsageError
from kbackup._base.schema import OneOrMany
from kbackup.stores import Store

log = logging.getLogger("kbackup")


class Protection(NamedTuple):
    """Who can read a new backup, and who signs it."""

    recipients: Recipients
    keyring: Keyring
    is_declined: bool

    @classmethod
    def of(cls, encrypt_to: OneOrMany | None, no_encryption: bool, keys: Keyring) -> "Protection":
        passphrase = keys.passphrase if isinstance(keys.passphrase, str) else None
        public = public_keys_for(encrypt_to, no_encryption, keys)
        recipients = Recipients.make(public, passphrase, no_encryption)
        return cls(recipients, keys, no_encryption)

    def check_name(self, name: str | None) -> None:
        """Refuse the name that `--passphrase VALUE` gives a backup, as that flag takes no value."""
        if name and name == self.keyring.known_passphrase:
            raise UsageError(
                "The backup's name is its passphrase, and names are not secret. `--passphrase` "
                "takes no value: it asks, or reads KBACKUP_PASSPHRASE."
            )

    def signer_in(self, store: Store) -> Signer | None:
        return signer_for(store, self.recipients, self.keyring)

    def refusal(self, store: Store, what: str = "backup") -> EncryptionChoiceError | None:
        """Return the error to raise if a Secret is about to go into this store."""
        return refusal_of_secrets(store, self.recipients, self.is_declined, what)


def writing_keyring(
    identity: Identity | None,
    passphrase: str | None,
    writer_key: KeySource | None,
    cluster_name: str | None,
) -> Keyring:
    """Return a writer's keyring, after checking that its writer key is for the named cluster."""
    keyring = Keyring(identity, passphrase, None, writer_key, cluster_name=cluster_name)
    if keyring.writer and keyring.cluster != keyring.writer.cluster:
        raise UsageError(
            f"The writer key is for the cluster {keyring.writer.cluster!r}, and cannot sign as "
            f"{keyring.cluster!r}. Leave the cluster name out, or use that cluster's writer key."
        )
    try:
        _ = keyring.identities
    except EncryptionError as error:
        if keyring.given_identities:
            raise
        # The variable may be set only for reading, and must not stop a backup.
        log.warning("The identity signs nothing. %s", error)
        keyring.identities = []
    return keyring


def public_keys_for(
    encrypt_to: OneOrMany | None, no_encryption: bool, keyring: Keyring
) -> Sequence[str]:
    """Return the given public keys and the writer key's. An argument goes before its variable."""
    given = public_keys(given_keys(encrypt_to))
    check_one_choice(bool(given) or keyring.writer_key is not None, no_encryption)
    of_writer = keyring.writer.recipients if keyring.writer and not no_encryption else ()
    return tuple(dict.fromkeys([*of_writer, *given]))


def signer_for(store: Store, recipients: Recipients, keyring: Keyring) -> Signer | None:
    """Choose the key that signs a new backup.

    Once a store has one signed backup, its unsigned ones are refused. So an identity that is only
    in the environment signs only if it has issued a writer key, or its keys sign this store.
    """
    if keyring.writer:
        return keyring.writer.signer
    if keyring.given_identities or any(each.issued for each in keyring.identities):
        return keyring.own_signer
    if keyring.identities and _has_own_signature(store, keyring):
        return keyring.own_signer
    if recipients.wrapped_key and keyring.known_passphrase:
        return Signer.of_passphrase(keyring.known_passphrase)
    return None


def _has_own_signature(store: Store, keyring: Keyring) -> bool:
    """Return whether the caller's keys have signed the newest signed backup of some cluster."""
    with contextlib.suppress(StoreError):  # Writing the backup reports that.
        overview = Overview(store)

        def newest() -> Iterable[Brief]:
            signed = (each for each in reversed(overview.briefs()) if each.signed_since)
            return {each.cluster_name: each for each in signed}.values()

        return any(
            judge_backup(store, keyring, e.record).is_own_key for e in overview.commits(newest)
        )
    return False
