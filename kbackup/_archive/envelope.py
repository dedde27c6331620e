"""The envelope of a stored record, which holds its format, its checksum and any signature."""

import hashlib
from typing import Self, TypeVar

import msgspec
from pydantic import ValidationError

from kbackup._archive.keys import sshsig
from kbackup._archive.keys.signers import Claim, Signature, Signer
from kbackup._base.errors import DamagedError, Error
from kbackup._base.schema import Frozen

FORMAT = 3
"""The format of signed records, which an older release would copy without their signatures."""
WITH_DUMPS = 4
"""The format of unsigned records with dumps, and the newest."""


class NewerFormatError(Error):
    """The backup is sound, as far as this release can tell, but it cannot read it."""


class Moved(msgspec.Struct, omit_defaults=True):
    """Where a copy has its files. It is not signed, since digests in the record vouch for them."""

    attempt: str
    snapshots: list[str | None] = []
    """The id that restic gave to each volume's snapshot in this store."""


class Sealed(Frozen):
    """A record that is stored in an envelope."""

    _signature: Signature | None = None

    @property
    def signature(self) -> Signature | None:
        return self._signature

    @property
    def unsigned_format(self) -> int:
        return 1

    def moved(self, moved: Moved) -> Self:
        """Return the record of a copy, given the original's."""
        raise ValueError("only a backup can be moved")


SealedType = TypeVar("SealedType", bound=Sealed)


class _FormatNumber(msgspec.Struct):
    format: int


class _Unsigned(msgspec.Struct):
    sha256: str
    record: msgspec.Raw


class _Signed(msgspec.Struct):
    sha256: str
    signature: str
    signed: msgspec.Raw
    moved: Moved | None = None


class _Statement(msgspec.Struct):
    key: str
    signer: Claim
    record: msgspec.Raw


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def seal(record: Sealed, signer: Signer | None = None, key: str = "") -> bytes:
    """Encode a record in its envelope. A signature covers the record and its key in the store."""
    payload = record.model_dump_json(exclude_none=True).encode()
    if signer is None:
        parts = (record.unsigned_format, digest(payload).encode(), payload)
        return b'{"format":%d,"sha256":"%s","record":%s}' % parts
    message = msgspec.json.encode(_Statement(key, signer.claim, msgspec.Raw(payload))) + b"\n"
    return _signed_envelope(message, sshsig.sign(signer.seed, message), None)


def seal_copy(signature: Signature, moved: Moved) -> bytes:
    """Encode the record of a copy, which keeps the original's signature."""
    return _signed_envelope(signature.message, signature.text, moved)


def _signed_envelope(message: bytes, signature: str, moved: Moved | None) -> bytes:
    """Put the message on the second line, where `sed` can find it for `ssh-keygen`."""
    rest = b'"signature":%s' % msgspec.json.encode(signature)
    rest += b',"moved":%s' % msgspec.json.encode(moved) if moved else b""
    checksum = digest(rest + message).encode()
    return b'{"format":%d,"sha256":"%s",%s,"signed":\n%s}' % (FORMAT, checksum, rest, message)


def unseal(data: bytes, model: type[SealedType], key: str) -> SealedType:
    """Decode a record and check its checksum. Its signature is left for the reader to judge."""
    try:
        version = msgspec.json.decode(data, type=_FormatNumber).format
        if version > WITH_DUMPS:
            raise NewerFormatError(
                f"{key} has format version {version}, and this kbackup reads up to "
                f"{WITH_DUMPS}. Upgrade kbackup."
            )
        if version == FORMAT:
            record = _unseal_signed(data, model, key)
        else:
            record = _unseal_unsigned(data, model, version)
    except (msgspec.DecodeError, ValidationError, RecursionError, ValueError):
        raise DamagedError(f"{key} is not a valid record.") from None
    if record is None:
        raise DamagedError(f"{key} does not match its own checksum.")
    return record


def _unseal_unsigned(data: bytes, model: type[SealedType], version: int) -> SealedType | None:
    envelope = msgspec.json.decode(data, type=_Unsigned)
    payload = bytes(envelope.record)
    if digest(payload) != envelope.sha256 or data != data.strip():
        return None
    record = model.model_validate_json(payload)
    return record if version == record.unsigned_format else None


def _unseal_signed(data: bytes, model: type[SealedType], key: str) -> SealedType | None:
    envelope = msgspec.json.decode(data, type=_Signed)
    message = bytes(envelope.signed) + b"\n"
    if data != _signed_envelope(message, envelope.signature, envelope.moved):
        return None
    statement = msgspec.json.decode(message, type=_Statement)
    record = model.model_validate_json(bytes(statement.record))
    record = record.moved(envelope.moved) if envelope.moved else record
    record._signature = Signature(statement.signer, envelope.signature, message, statement.key, key)
    return record
