"""Judging a signature by the keys that the reader holds. Nothing in a store can add a key."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from kbackup._archive.keys.allowed_signers import AllowedSigner
from kbackup._archive.keys.identities import IdentityFile
from kbackup._archive.keys.signers import Claim, Signature, Signer
from kbackup._base.times import timestamp


class SignatureCheck(NamedTuple):
    """What a reader makes of a record's signature."""

    problem: str
    """Why the record is not trusted, as a clause that begins with "it". Empty if it is trusted."""
    is_own_key: bool = False
    """Whether the signature names a key that the reader knows, rightly or not."""
    is_retired_key: bool = False
    """Whether its key is valid only until some time, so that a later copy would not be trusted."""


@dataclass(frozen=True)
class Trust:
    """The keys whose signatures a reader accepts."""

    identities: Sequence[IdentityFile] = ()
    trust_file: Sequence[AllowedSigner] = ()
    of_writer_key: Sequence[AllowedSigner] = ()
    passphrase: str | None = field(default=None, repr=False)

    @property
    def has_keys(self) -> bool:
        return bool(self.identities or self.trust_file or self.of_writer_key or self.passphrase)

    @property
    def is_declared(self) -> bool:
        """Whether the reader knows, without a look at any store, that backups are signed."""
        return bool(self.trust_file or self.of_writer_key or any(e.issued for e in self.identities))

    @property
    def clusters(self) -> set[str]:
        """The names of the clusters that are known to have writer keys."""
        listed = (name for each in self.trust_file for name in each.names.split(","))
        return {*listed, *(each.cluster for file in self.identities for each in file.issued)}

    def judge(
        self, signature: Signature | None, cluster: str, stored: Callable[[], datetime]
    ) -> SignatureCheck:
        """Judge a record of this cluster. `stored` is called only for a key that has dates."""
        if signature is None:
            return SignatureCheck("it is not signed")
        sources = list(filter(None, self._entries_for(signature)))
        if not sources:
            return SignatureCheck(self._why_unknown(signature.claim))
        if not signature.is_valid:
            return SignatureCheck("it was changed after it was signed", True)
        fitting = [[each for each in own if each.may_sign_as(cluster)] for own in sources]
        if not any(fitting) or signature.claim.cluster not in ("", cluster):
            return SignatureCheck(
                f"its key may not sign as {cluster or 'a cluster without a name'}", True
            )
        is_replaced = any(each.is_named_for(cluster) for each in self.trust_file) and not any(
            each.public_key == signature.public_key for each in self.trust_file
        )
        if is_replaced and signature.claim.kind == "writer":
            return SignatureCheck(f"the trust file has other keys for {cluster}", True)
        # A record's own date proves nothing, since whoever holds a leaked key can choose it.
        # A line without dates does not undo one with them, as when a new file is added to an old.
        dated = list(filter(None, (list(filter(_has_dates, own)) for own in fitting)))
        for own in dated:
            if not any(each.is_valid_at(stored()) for each in own):
                return SignatureCheck(_why_out_of_date(own[0], stored()), True, True)
        return SignatureCheck("", True, any(each.valid_before for own in dated for each in own))

    def _entries_for(self, signature: Signature) -> Iterator[list[AllowedSigner]]:
        """Yield what each source of trust says of the signature's key. Any can retire it."""
        claim, key = signature.claim, signature.public_key
        for entries in (self.trust_file, self.of_writer_key):
            yield [each for each in entries if each.public_key == key]
        if claim.kind == "passphrase":
            if self.passphrase and key == Signer(claim, self.passphrase).public_key:
                yield [AllowedSigner("*", key)]
            return
        for file in self.identities:
            if any(key == _derived(secret, claim) for secret in file.secrets):
                end = (
                    file.retired_at(claim.cluster, claim.serial) if claim.kind == "writer" else None
                )
                yield [AllowedSigner("*", key, None, end)]

    def _why_unknown(self, claim: Claim) -> str:
        if claim.kind != "passphrase":
            return "it is signed with a key that you do not trust"
        which = "another passphrase" if self.passphrase else "a passphrase, and you gave none"
        return f"it is signed with {which}"


@lru_cache(1024)
def _derived(identity: str, claim: Claim) -> str:
    return Signer.of_identity(identity, claim).public_key


def _has_dates(entry: AllowedSigner) -> bool:
    return bool(entry.valid_after or entry.valid_before)


def _why_out_of_date(entry: AllowedSigner, stored: datetime) -> str:
    when = f"it was stored at {timestamp(stored)}"
    if entry.valid_after and stored < entry.valid_after:
        return f"{when}, and its key is valid only from {timestamp(entry.valid_after)}"
    return f"{when}, after its key was retired at {timestamp(entry.valid_before or stored)}"
