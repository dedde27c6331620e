"""The three kinds of signing key, how each is derived, and the signatures that they make."""

import threading
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Literal

import msgspec

from kbackup._archive.keys import sshsig

_PURPOSE = "kbackup signing key"
_deriving = threading.Lock()


class Claim(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which key a signature says it is made with. A reader derives that key, and compares."""

    kind: Literal["writer", "identity", "passphrase"]
    cluster: str = ""
    """The only cluster that the record speaks for: that of a writer key, or of the original."""
    serial: int = 0
    """0 for a cluster's first writer key, and for a successor the Unix time of its issue."""
    salt: str = ""
    """For a passphrase, the cluster's id. It keeps one dictionary from serving every attack."""

    def __str__(self) -> str:
        if self.kind == "writer":
            return self.cluster
        return f"({self.kind}) for {self.cluster}" if self.cluster else f"({self.kind})"


@dataclass(eq=False)
class Signature:
    """The signature of a stored record. It says nothing until a reader's trust has judged it."""

    claim: Claim
    text: str
    message: bytes = field(repr=False)
    signed_key: str
    """The store key for which the record was signed."""
    key: str
    """The store key from which the record was read."""
    stored: datetime | None = None
    """When the record was stored by the store's clock, once a listing has told."""

    @cached_property
    def public_key(self) -> str:
        return sshsig.signer_of(self.text)

    @cached_property
    def is_valid(self) -> bool:
        return sshsig.is_valid(self.text, self.message)


@dataclass(frozen=True)
class Signer:
    """A private key, or the passphrase from which one is derived."""

    claim: Claim
    secret: bytes | str = field(repr=False)

    @classmethod
    def of_identity(cls, identity: str, claim: Claim | None = None) -> "Signer":
        """Derive an age identity's own key, or the writer key that the claim names."""
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        claim = claim or Claim("identity")
        which = f"{claim.serial}/{claim.cluster}" if claim.kind == "writer" else "0/"
        info = f"{_PURPOSE}/{claim.kind}/{which}".encode()
        return cls(claim, HKDF(SHA256(), 32, None, info).derive(identity.encode()))

    @classmethod
    def of_passphrase(cls, passphrase: str) -> "Signer":
        return cls(Claim("passphrase"), passphrase)

    def in_cluster(self, id: str) -> "Signer":
        """Return the key for the records of this cluster. Only a passphrase's depends on it."""
        is_salted = self.claim.kind == "passphrase"
        return (
            replace(self, claim=msgspec.structs.replace(self.claim, salt=id)) if is_salted else self
        )

    def only_for(self, cluster: str) -> "Signer":
        """Return this key, with signatures that count for no more than that cluster's own."""
        own = self.claim.cluster
        return replace(self, claim=msgspec.structs.replace(self.claim, cluster=own or cluster))

    @property
    def seed(self) -> bytes:
        if isinstance(self.secret, bytes):
            return self.secret
        with _deriving:  # Threads that need the same key wait for the first.
            return _stretched(self.secret, self.claim.salt)

    @property
    def public_key(self) -> str:
        return sshsig.public_key_of(self.seed)


@lru_cache(256)
def _stretched(passphrase: str, salt: str) -> bytes:
    from kbackup._archive import passphrases

    return passphrases.stretch(passphrase, f"{_PURPOSE}/{salt}".encode())
