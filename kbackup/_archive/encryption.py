"""Encryption with age. Nothing else imports pyrage."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kbackup._base.arguments import expand_path
from kbackup._base.errors import DamagedError, EncryptionError, ExistsError, UsageError
from kbackup._base.limited_reading import TooLargeError, read_limited
from kbackup._base.schema import OneOrMany, listed
from kbackup._base.text import decode_text
from kbackup._base.times import now, timestamp
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.filters import Filters
from kbackup._model.selection import Selection
from kbackup.stores import Store

PASSPHRASE_VARIABLE = "KBACKUP_PASSPHRASE"
IDENTITY_VARIABLE = "KBACKUP_IDENTITY"
NO_ENCRYPTION_VARIABLE = "KBACKUP_NO_ENCRYPTION"
HOW_TO_DECLINE = (
    "To store them readable, pass --no-encryption (no_encryption=True in Python) or set "
    f"{NO_ENCRYPTION_VARIABLE}=1."
)

_YES, _NO = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")

_SECRET_PREFIX = "AGE-SECRET-KEY-"
_MAX_KEY_FILE_BYTES = 1 << 20
# age allows any bytes in a comment, so a comment must not keep a key from being read.
_COMMENT = re.compile(rb"^#[^\r\n\0]*(?=[\r\n]|\Z)", re.MULTILINE)

Identity = str | os.PathLike[str]
Passphrase = str | Callable[[], str]


class EncryptionChoiceError(UsageError):
    """Secrets would be stored readable, and nobody has asked for that."""


def _age() -> Any:
    import pyrage  # Only when needed, so that commands start sooner.

    return pyrage


def _passphrases() -> Any:
    from kbackup._archive import passphrases

    return passphrases


def write_key_file(path: Path) -> str:
    identity = _age().x25519.Identity.generate()
    public = str(identity.to_public())
    descriptor = None
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(f"# created: {timestamp(now())}\n# public key: {public}\n{identity}\n")
            file.flush()
            os.fsync(descriptor)
    except FileExistsError:
        raise ExistsError(f"{path} exists already, and backups may depend on it.") from None
    except BaseException as error:
        if descriptor is not None:  # Nobody has its public key yet, and it would block a retry.
            path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise EncryptionError(f"Cannot write {path}: {error.strerror}.") from None
        raise
    return public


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
        identity = _age().x25519.Identity.generate()
        wrapped = _passphrases().encrypt(f"{identity}\n".encode(), passphrase)
        return cls((*public, str(identity.to_public())), wrapped)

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
    store: Store, recipients: Recipients, no_encryption: bool | None, what: str = "backup"
) -> EncryptionChoiceError | None:
    """Return the error for a Secret on its way to this store, or None if Secrets may go there."""
    if recipients.public_keys or is_local(store) or declines_encryption(no_encryption):
        return None
    return EncryptionChoiceError(
        f"The {what} would put Secrets into {store.url} unencrypted, so nothing was stored. "
        "To encrypt them, pass --encrypt-to KEY (`kbackup keygen FILE` makes one) or set "
        f"{PASSPHRASE_VARIABLE}. {HOW_TO_DECLINE}"
    )


def require_encryption_choice(
    store: Store, recipients: Recipients, no_encryption: bool | None, what: str = "backup"
) -> None:
    """Refuse to write unencrypted Secrets to a remote store unless the caller chose that.

    Call it before any write.
    """
    if refusal := refusal_of_secrets(store, recipients, no_encryption, what):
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
    if text.strip().upper().startswith(_SECRET_PREFIX):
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


@dataclass
class Identities:
    """The caller's keys and passphrase for reading backups. They are loaded on first use."""

    identity: Identity | None = field(default=None, repr=False)
    passphrase: Passphrase | None = field(default=None, repr=False)

    @property
    def offered(self) -> bool:
        given = self.identity or isinstance(self.passphrase, str)
        return bool(
            given or os.environ.get(IDENTITY_VARIABLE) or os.environ.get(PASSPHRASE_VARIABLE)
        )

    def unlock(
        self, name: str, recipients: tuple[str, ...], wrapped_key: Callable[[], bytes] | None
    ) -> Callable[[bytes], bytes]:
        """Return a function that decrypts this backup's files."""
        age = _age()
        source = self.identity or os.environ.get(IDENTITY_VARIABLE)
        fitting = (
            [key for key in _load(source) if str(key.to_public()) in recipients] if source else []
        )
        if not fitting and wrapped_key:
            fitting = self._unwrap(name, wrapped_key())
        if not fitting:
            problem = "the given identity is not among them" if source else "no identity was given"
            raise EncryptionError(
                f"The backup {name!r} is encrypted to {', '.join(recipients)}, and {problem}. "
                f"Pass --identity FILE, or set {IDENTITY_VARIABLE}."
            )

        def decrypt(data: bytes) -> bytes:
            try:
                return bytes(age.decrypt(data, fitting))
            except (age.DecryptError, OSError) as error:
                raise ValueError(f"it cannot be decrypted ({error})") from None

        return decrypt

    def _unwrap(self, name: str, wrapped: bytes) -> list[Any]:
        given = self.passphrase if isinstance(self.passphrase, str) else None
        passphrase = given or os.environ.get(PASSPHRASE_VARIABLE)
        if not passphrase and callable(self.passphrase):
            passphrase = self.passphrase = self.passphrase()
        if not passphrase:
            raise EncryptionError(
                f"The backup {name!r} is encrypted with a passphrase. Set {PASSPHRASE_VARIABLE}."
            )
        passphrases = _passphrases()
        try:
            return _parse(passphrases.decrypt(wrapped, passphrase), "the wrapped key")
        except passphrases.WrongPassphraseError:
            raise EncryptionError(f"The passphrase does not open the backup {name!r}.") from None
        except ValueError as error:
            raise DamagedError(f"key.age of the backup {name!r} is refused: {error}.") from None


def _load(source: Identity) -> list[Any]:
    if isinstance(source, str) and _SECRET_PREFIX in source.upper():
        return _parse(source.encode(errors="surrogatepass"), "the identity")
    try:
        with expand_path(source).open("rb") as file:
            return _parse(read_limited(file, _MAX_KEY_FILE_BYTES), str(source))
    except TooLargeError as error:
        raise EncryptionError(f"The identity {source} {error}, so it is no key file.") from None
    except OSError as error:
        raise EncryptionError(f"Cannot read the identity {source}: {error.strerror}.") from None


def _parse(content: bytes, where: str) -> list[Any]:
    age = _age()
    text = decode_text(_COMMENT.sub(b"", content), where, EncryptionError)
    lines = [line.strip() for line in text.splitlines()]
    try:
        keys = [age.x25519.Identity.from_str(line) for line in lines if line and line[0] != "#"]
    except age.IdentityError:
        keys = []
    if not keys:
        raise EncryptionError(f"Expected an age private key ({_SECRET_PREFIX}...) in {where}.")
    return keys


class Encryption(NamedTuple):
    """The caller's encryption settings for a new backup."""

    recipients: Recipients
    passphrase: str | None
    is_declined: bool

    @classmethod
    def of(
        cls, encrypt_to: OneOrMany | None, passphrase: str | None, no_encryption: bool
    ) -> "Encryption":
        recipients = Recipients.make(given_keys(encrypt_to), passphrase, no_encryption)
        return cls(recipients, passphrase, no_encryption)

    def refusal(self, store: Store, what: str = "backup") -> EncryptionChoiceError | None:
        """Return the error to raise if a Secret is about to go into this store."""
        return refusal_of_secrets(store, self.recipients, self.is_declined, what)
