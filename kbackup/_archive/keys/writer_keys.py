"""A writer key: what a cluster needs to encrypt and sign its backups, and cannot read them with."""

import base64
import json
from dataclasses import dataclass

import msgspec

from kbackup._archive.encryption import SECRET_PREFIX, public_keys
from kbackup._archive.keys.allowed_signers import AllowedSigner, parse_allowed_signers
from kbackup._archive.keys.files import KeySource, read_source
from kbackup._archive.keys.signers import Claim, Signer
from kbackup._base.errors import EncryptionError
from kbackup._base.text import decode_text


class _Fields(msgspec.Struct):
    cluster: str
    serial: int
    recipients: list[str]
    signing_key: bytes
    trust: list[str]


@dataclass(frozen=True)
class WriterKey:
    """The contents of a writer key's file, which is TOML."""

    signer: Signer
    recipients: tuple[str, ...]
    trust: tuple[AllowedSigner, ...]
    """This key, the earlier ones of its cluster, and its identity's own."""

    @property
    def cluster(self) -> str:
        return self.signer.claim.cluster

    @classmethod
    def read(cls, source: KeySource) -> "WriterKey":
        content, where = read_source(source, "writer key")
        text = decode_text(content, where, EncryptionError)
        try:
            fields = msgspec.toml.decode(text, type=_Fields)
        except msgspec.DecodeError:  # Its message could quote the key.
            fields = None
        if not (fields and fields.cluster and fields.recipients and len(fields.signing_key) == 32):
            what = "an identity, not a writer key" if SECRET_PREFIX in text else "no writer key"
            raise EncryptionError(
                f"There is {what} in {where}. "
                "`kbackup keygen FILE --writer-for CLUSTER --identity KEY_FILE` issues one."
            )
        signer = Signer(Claim("writer", fields.cluster, fields.serial), fields.signing_key)
        trust = parse_allowed_signers("\n".join(fields.trust), f"The trust in {where}")
        if AllowedSigner(fields.cluster, signer.public_key) not in trust:
            raise EncryptionError(
                f"The key or the cluster's name in {where} was changed, so nobody would trust what "
                "it signs. Issue the writer key again."
            )
        return cls(signer, tuple(public_keys(fields.recipients)), tuple(trust))

    def text(self) -> str:
        trust = "".join(f"    '{each}',\n" for each in self.trust)
        return (
            "# A kbackup writer key. It encrypts and signs backups, and cannot read them.\n"
            f"cluster = '{self.cluster}'\n"
            f"serial = {self.signer.claim.serial}\n"
            f"recipients = {json.dumps(self.recipients)}\n"
            f"signing_key = '{base64.b64encode(self.signer.seed).decode()}'\n"
            f"trust = [\n{trust}]\n"
        )
