"""The keys that a caller has given, as arguments or in the environment."""

import copy
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from kbackup._archive.encryption import PASSPHRASE_VARIABLE, decrypter, public_half, unwrap_key
from kbackup._archive.keys.allowed_signers import AllowedSigner, parse_allowed_signers
from kbackup._archive.keys.files import KeySource, read_source
from kbackup._archive.keys.identities import IdentityFile
from kbackup._archive.keys.signers import Signer
from kbackup._archive.keys.trust import Trust
from kbackup._archive.keys.writer_keys import WriterKey
from kbackup._base.errors import EncryptionError, UsageError
from kbackup._base.text import decode_text
from kbackup._model.cluster_names import cluster_name_from

IDENTITY_VARIABLE = "KBACKUP_IDENTITY"
TRUST_VARIABLE = "KBACKUP_TRUST"
WRITER_KEY_VARIABLE = "KBACKUP_WRITER_KEY"

Identity = KeySource | Iterable[KeySource]
Passphrase = str | Callable[[], str]


@dataclass
class Keyring:
    """A caller's keys. Each file is read once, on first use, since it may be a pipe."""

    identity: Identity | None = field(default=None, repr=False)
    passphrase: Passphrase | None = field(default=None, repr=False)
    trust: KeySource | None = None
    writer_key: KeySource | None = field(default=None, repr=False)
    allow_unsigned: bool = False
    cluster_name: str | None = None
    signed_stores: set[str] = field(default_factory=set)
    """The URLs of the stores in which a signature with one of these keys has been seen."""

    def __post_init__(self) -> None:
        self._check_flag()
        one_or_many = self.identity or ()
        sources = [one_or_many] if isinstance(one_or_many, str | os.PathLike) else one_or_many
        self.given_identities: list[KeySource] = list(filter(None, sources))
        self.identity = self.given_identities

    def _check_flag(self) -> None:
        # The text "false" is true.
        if not isinstance(self.allow_unsigned, bool | None):
            given = type(self.allow_unsigned).__name__
            raise UsageError(f"Invalid allow_unsigned: expected bool, not this {given}.")

    def with_keys(
        self,
        writer_key: KeySource | None = None,
        passphrase: str | None = None,
        allow_unsigned: bool = False,
    ) -> "Keyring":
        """Return a keyring with these keys in place of its own. It reads no other file again."""
        other = copy.copy(self)
        other.passphrase = passphrase or self.passphrase
        other.allow_unsigned = allow_unsigned or self.allow_unsigned
        other._check_flag()
        if writer_key is not None and writer_key != self.writer_key:
            other.writer_key, other.writer = writer_key, WriterKey.read(writer_key)
        return other

    @property
    def identity_sources(self) -> list[KeySource]:
        return self.given_identities or list(filter(None, [os.environ.get(IDENTITY_VARIABLE)]))

    @cached_property
    def identities(self) -> list[IdentityFile]:
        return [IdentityFile.read(each) for each in self.identity_sources]

    @property
    def secrets(self) -> list[str]:
        return [secret for each in self.identities for secret in each.secrets]

    @cached_property
    def writer(self) -> WriterKey | None:
        source = _or_variable(self.writer_key, WRITER_KEY_VARIABLE)
        return None if source is None else WriterKey.read(source)

    @cached_property
    def _allowed(self) -> list[AllowedSigner]:
        if (source := _or_variable(self.trust, TRUST_VARIABLE)) is None:
            return []
        content, where = read_source(source, "trust file")
        return parse_allowed_signers(decode_text(content, where, EncryptionError), where)

    @property
    def known_passphrase(self) -> str | None:
        """The passphrase, unless it would have to be asked for."""
        given = self.passphrase if isinstance(self.passphrase, str) else None
        return given or os.environ.get(PASSPHRASE_VARIABLE) or None

    @property
    def trusted_keys(self) -> Trust:
        of_writer = self.writer.trust if self.writer else ()
        return Trust(self.identities, self._allowed, of_writer, self.known_passphrase)

    @property
    def cluster(self) -> str:
        """The name of the cluster that the caller means, or "". A writer key has one too."""
        name = cluster_name_from(self.cluster_name)
        return name or (self.writer.cluster if self.writer and self.cluster_name is None else "")

    @property
    def for_checking(self) -> "Keyring | None":
        """This keyring, or None if the caller accepts what it does not vouch for."""
        return None if self.allow_unsigned else self

    @property
    def offered(self) -> bool:
        """Whether there is anything to decrypt with."""
        return bool(self.identity_sources or self.known_passphrase)

    @property
    def own_signer(self) -> Signer | None:
        """The key of the first identity, or else the writer key, or else the passphrase's."""
        if self.identities:
            return Signer.of_identity(self.secrets[0])
        if self.writer:
            return self.writer.signer
        return Signer.of_passphrase(self.known_passphrase) if self.known_passphrase else None

    def unlock(
        self, name: str, recipients: tuple[str, ...], wrapped_key: Callable[[], bytes] | None
    ) -> Callable[[bytes], bytes]:
        """Return a function that decrypts this backup's files."""
        fitting = [secret for secret in self.secrets if public_half(secret) in recipients]
        if not fitting and wrapped_key:
            fitting = [self.unwrap(name, wrapped_key())]
        if not fitting:
            problem = "the given identity is not among them"
            raise EncryptionError(
                f"The backup {name!r} is encrypted to {', '.join(recipients)}, and "
                f"{problem if self.identities else 'no identity was given'}. "
                f"Pass --identity FILE, or set {IDENTITY_VARIABLE}."
            )
        return decrypter(fitting)

    def unwrap(self, name: str, wrapped: bytes) -> str:
        """Return the private key that the passphrase protects, and ask for that if need be."""
        if not self.known_passphrase and callable(self.passphrase):
            self.passphrase = self.passphrase()
        if not (passphrase := self.known_passphrase):
            raise EncryptionError(
                f"The backup {name!r} is encrypted with a passphrase. Set {PASSPHRASE_VARIABLE}."
            )
        return IdentityFile.parse(unwrap_key(name, wrapped, passphrase), "key.age").secrets[0]


def _or_variable(given: KeySource | None, variable: str) -> KeySource | None:
    return (os.environ.get(variable) or None) if given is None else given
