"""Choosing whom a copy is encrypted to, and who signs it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kbackup._archive.encryption import Recipients, check_one_choice, public_half
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.signers import Signature, Signer
from kbackup._archive.keys.trust import SignatureCheck
from kbackup._archive.signatures import how_to_accept, must_be_signed
from kbackup._base.errors import SignatureError, UsageError
from kbackup.stores import Store


class Original(NamedTuple):
    """What matters of a backup, or of the record of a restore, for the keys of its copy."""

    name: str
    cluster_name: str | None
    recipients: tuple[str, ...]
    signature: Signature | None
    verdict: SignatureCheck


class ChosenKeys(NamedTuple):
    """The keys of one copy."""

    recipients: Recipients | None
    """The new recipients, or None if they stay."""
    signer: Signer | None
    keeps_signature: bool = False


@dataclass
class CopyKeys:
    """The caller's keys for the originals, and those that it wants for the copies."""

    store: Store
    keyring: Keyring
    has_writer_key: bool
    """Whether the keyring's writer key is given for the copies, and not only for checking."""
    public_keys: list[str]
    passphrase: str | None
    no_encryption: bool

    def __post_init__(self) -> None:
        self._is_given = bool(self.public_keys) or self.passphrase is not None
        check_one_choice(self._is_given or self.has_writer_key, self.no_encryption)

    @cached_property
    def must_be_signed(self) -> bool:
        return must_be_signed(self.store, self.keyring)

    def choose(self, original: Original, is_changed: bool, may_vouch: bool = True) -> ChosenKeys:
        """Choose the keys, and refuse to sign or to lose a signature unasked.

        `is_changed` says that the copy differs in its name or its objects. Without `may_vouch`,
        an original that is not trusted gets no signature.
        """
        problem, is_allowed = original.verdict.problem, self.keyring.allow_unsigned
        is_doubtful = bool(problem) and self.must_be_signed
        if is_doubtful and not is_allowed:
            raise SignatureError(
                f"{original.name!r} is not trusted: {problem}. "
                f"{how_to_accept(original.signature, 'copy')}"
            )
        recipients = self._new_recipients(original)
        signer = self._signer(original, recipients, is_doubtful)
        signer = signer if may_vouch or not is_doubtful else None
        if original.signature is None:
            return ChosenKeys(recipients, signer)
        # A writer key may have lied about its cluster's id, and a stronger key must not back that.
        signer = signer and signer.only_for(original.signature.claim.cluster)
        why = self._why_sign_again(original, recipients, is_changed)
        if not (why or (signer and is_doubtful)):
            return ChosenKeys(None, None, keeps_signature=True)
        if (problem or not signer) and not is_allowed:
            raise SignatureError(
                f"The copy of {original.name!r} must be signed again, because {why}. That takes "
                "the --identity or passphrase that it is signed with, or its --writer-key. "
                "--allow-unsigned copies it without a check."
            )
        return ChosenKeys(recipients, signer)

    def _why_sign_again(
        self, original: Original, recipients: Recipients | None, is_changed: bool
    ) -> str:
        if recipients:
            return "it gets new keys"
        if is_changed:
            return "it differs from the original"
        if original.verdict.is_retired_key:
            return "its key is retired, and a copy is stored too late for that key"
        return ""

    def _new_recipients(self, original: Original) -> Recipients | None:
        if original.recipients and not (self._is_given or self.has_writer_key):
            return None  # A key in the environment is there to read it, and must not replace keys.
        is_same = set(self._wanted.public_keys) == set(original.recipients)
        return None if is_same else self._wanted

    @cached_property
    def _wanted(self) -> Recipients:
        writer = self.keyring.writer
        is_used = self.has_writer_key or not (self._is_given or self.no_encryption)
        keys = [*(writer.recipients if writer and is_used else ()), *self.public_keys]
        return Recipients.make(dict.fromkeys(keys), self.passphrase, self.no_encryption)

    def _signer(
        self, original: Original, recipients: Recipients | None, is_doubtful: bool
    ) -> Signer | None:
        """Prefer a key that the copy's readers trust, and then one that the original's do."""
        keyring, writer = self.keyring, self.keyring.writer
        readers = recipients.public_keys if recipients else original.recipients
        fits = writer and original.cluster_name in (None, writer.cluster)
        if writer and fits and (self.has_writer_key or set(writer.recipients) <= set(readers)):
            return writer.signer
        is_expected = original.signature is not None or is_doubtful
        if is_expected or (keyring.allow_unsigned and keyring.given_identities):
            for secret in keyring.secrets:
                if public_half(secret) in readers:
                    return Signer.of_identity(secret)
        if writer and self.has_writer_key:
            raise UsageError(
                f"{original.name!r} is of the cluster {original.cluster_name!r}, and the writer "
                f"key signs only as {writer.cluster!r}. Give the new key's --identity too, or "
                "choose one cluster with --cluster-name."
            )
        if recipients and recipients.wrapped_key:
            return Signer.of_passphrase(self.passphrase or keyring.known_passphrase or "")
        signer = keyring.own_signer if is_expected else None
        return signer if signer and (fits or not signer.claim.cluster) else None
