"""Encryption with age. Nothing else imports pyrage."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from kbackup._base.errors import DamagedError, EncryptionError, UsageError
from kbackup._base.schema import OneOrMany, listed
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.filters import Filters
from kbackup._model.selection import Selection
from kbackup.stores import Store

PASSPHRASE_VARIABLE = "KBACKUP_PASSPHRASE"
NO_ENCRYPTION_VARIABLE = "KBACKUP_NO_ENCRYPTION"
HOW_TO_DECLINE = f"To store them readable, pass --no-encryption or set {NO_ENCRYPTION_VARIABLE}=1."

_YES, _NO = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")

SECRET_PREFIX = "AGE-SECRET-KEY-"


class EncryptionChoiceError(UsageError):
    """Secrets would be stored readable, and nobody has asked for that."""


def _age() -> Any:
    import pyrage  # Only when needed, so that commands start sooner.

    return pyrage


def _passphrases() -> Any:
    from kbackup._archive import passphrases

    return passphrases


def new_identity() -> str:
    return str(_age().x25519.Identity.generate())


def canonical_identity(text: str) -> str:
    """Return a private key as age writes it, or "" if the text is none."""
    age = _age()
    try:
        return str(age.x25519.Identity.from_str(text))
    except age.IdentityError:
        return ""


def public_half(identity: str) -> str:
    return str(_age().x25519.Identity.from_str(identity).to_public())


def decrypter(identities: Iterable[str]) -> Callable[[bytes], bytes]:
    """Return a function that decrypts a file, or raises ValueError."""
    age = _age()
    keys = [age.x25519.Identity.from_str(each) for each in identities]

    def decrypt(data: bytes) -> bytes:
        try:
            return bytes(age.decrypt(data, keys))
        except (age.DecryptError, OSError) as error:
            raise ValueError(f"it cannot be decrypted ({error})") from None

    return decrypt


def unwrap_key(name: str, wrapped: bytes, passphrase: str) -> bytes:
    """Decrypt the key.age of the backup with this name."""
    passphrases = _passphrases()
    try:
        return bytes(passphrases.decrypt(wrapped, passphrase))
    except passphrases.WrongPassphraseError:
        raise EncryptionError(f"The passphrase does not open the backup {name!r}.") from None
    except ValueError as error:
        raise DamagedError(f"key.age of the backup {name!r} is refused: {error}.") from None


@dataclass(frozen=True)
class Recipients:
    """The keys that a backup is encrypted to.

    A passphrase wraps one more key, made for this backup.
    """

    public_keys: tuple[str, ...] = ()
    wrapped_key: bytes | None = None

    @classmethod
    def make(
        cls, recipients: Iterable[str], passphrase: str | None, no_encryption: bool | None = False
    ) -> "Recipients":
        """Build the recipients from the arguments, or else from the environment.

        $KBACKUP_PASSPHRASE takes precedence over $KBACKUP_NO_ENCRYPTION.
        """
        public = public_keys(recipients)
        check_one_choice(bool(public) or passphrase is not None, no_encryption)
        if no_encryption:
            return cls()
        if passphrase is None and not public:
            # If the variable is set, an encrypted backup is safer than a plain one.
            passphrase = os.environ.get(PASSPHRASE_VARIABLE) or None
        if passphrase is None:
            return cls(tuple(public))
        if not passphrase:
            raise UsageError("The passphrase is empty.")
        # A passphrase costs a second or two to apply, too much for each chunk.
        identity = new_identity()
        wrapped = _passphrases().encrypt(f"{identity}\n".encode(), passphrase)
        return cls((*public, public_half(identity)), wrapped)

    def encrypt(self, data: bytes) -> bytes:
        if not self.public_keys:
            return data
        return bytes(_age().encrypt(data, [_recipient(text) for text in self.public_keys]))


def check_one_choice(has_key: bool, no_encryption: bool | None) -> None:
    """Refuse arguments that ask both for encryption and for none."""
    # The text "false" is true, and would store Secrets readable.
    if not isinstance(no_encryption, bool | None):
        raise UsageError(
            f"Invalid no_encryption: expected bool, not this {type(no_encryption).__name__}."
        )
    if has_key and no_encryption:
        raise UsageError("Give either a key or a passphrase, or --no-encryption, but not both.")


def declines_encryption(no_encryption: bool | None) -> bool:
    """Return whether the argument, or else $KBACKUP_NO_ENCRYPTION, allows readable Secrets."""
    check_one_choice(False, no_encryption)
    if no_encryption:
        return True
    value = os.environ.get(NO_ENCRYPTION_VARIABLE, "").strip().lower()
    if value not in (*_YES, *_NO):
        raise EncryptionChoiceError(
            f"{NO_ENCRYPTION_VARIABLE} is neither yes nor no, so nothing was stored. "
            "Set it to 1 to store Secrets readable, or unset it."
        )
    return value in _YES


def is_local(store: Store) -> bool:
    """Return whether the store is a folder or memory.

    It checks the URL, which also works for a wrapped store.
    """
    return os.path.isabs(store.url) or store.url.lower().startswith(("file:", "memory:"))


def may_select_secrets(filters: Filters) -> bool:
    """Return whether the filters select any Secret. A Secret is never added as a dependency."""
    catalog = builtin_catalog()
    selection = Selection(filters, catalog, {}, lenient=True)
    return selection.wants_type(catalog.resolve_one("secrets"))


def refusal_of_secrets(
    store: Store,
    recipients: Recipients,
    no_encryption: bool | None,
    what: str = "backup",
    secrets: str = "Secrets",
) -> EncryptionChoiceError | None:
    """Return the error for a Secret on its way to this store, or None if Secrets may go there."""
    if recipients.public_keys or is_local(store) or declines_encryption(no_encryption):
        return None
    return EncryptionChoiceError(
        f"The {what} would put {secrets} into {store.url} unencrypted, so nothing was stored. "
        "To encrypt them, pass --writer-key FILE or --encrypt-to KEY (`kbackup keygen` makes "
        f"both), or set {PASSPHRASE_VARIABLE}. {HOW_TO_DECLINE}"
    )


def require_encryption_choice(
    store: Store, recipients: Recipients, no_encryption: bool | None, what: str = "backup"
) -> None:
    """Refuse to write unencrypted Secrets to a remote store unless the caller chose that.

    Call it before any write.
    """
    if refusal := refusal_of_secrets(store, recipients, no_encryption, what):
        raise refusal


def refuse_readable_dumps(
    store: Store, recipients: Recipients, no_encryption: bool | None, what: str = "backup"
) -> None:
    """Do the same for dumps, which are as secret as Secrets."""
    if refusal := refusal_of_secrets(store, recipients, no_encryption, what, "dumps"):
        raise refusal


def given_keys(encrypt_to: OneOrMany | None) -> list[str]:
    """Return the keys in `encrypt_to`.

    An empty list is refused, as a failed key lookup gives one.
    """
    keys = list(listed(encrypt_to))
    if encrypt_to is not None and not keys:
        raise UsageError("encrypt_to is empty. Give an age public key, or leave it out.")
    return keys


def public_keys(recipients: Iterable[str]) -> list[str]:
    return [str(_recipient(text)) for text in recipients]


def _recipient(text: str) -> Any:
    if text.strip().upper().startswith(SECRET_PREFIX):
        raise UsageError(
            "That is a private key. Encrypt to the public one, which starts with age1."
        )
    age = _age()
    try:
        return age.x25519.Recipient.from_str(text.strip())
    except (age.RecipientError, UnicodeError):
        raise UsageError(
            "The recipient is not an age public key, which starts with age1. "
            "`kbackup keygen FILE` makes one."
        ) from None
