"""An age key file, and the comments in which it notes the writer keys that it has issued."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from kbackup._archive.encryption import SECRET_PREFIX, canonical_identity, new_identity, public_half
from kbackup._archive.keys.files import KeySource, create_private_file, read_source
from kbackup._base.errors import EncryptionError, UsageError
from kbackup._base.text import decode_text
from kbackup._base.times import now, parse_moment, timestamp

# age allows any bytes in a comment, so a comment must not keep a key from being read.
_COMMENT = re.compile(rb"^#(?! writer key [0-9])[^\r\n\0]*(?=[\r\n]|\Z)", re.MULTILINE)
_ISSUED = re.compile(
    r"# writer key ([0-9]{1,18}) for (\S+)(?: retires the earlier ones at ([0-9]{4}-\S+))?"
)


class Issued(NamedTuple):
    """A writer key that an identity has issued."""

    cluster: str
    serial: int
    retires: datetime | None = None
    """For a successor, the time after which nothing that an earlier key stores is trusted."""

    def __str__(self) -> str:
        end = f" retires the earlier ones at {timestamp(self.retires)}" if self.retires else ""
        return f"# writer key {self.serial} for {self.cluster}{end}"


@dataclass(frozen=True)
class IdentityFile:
    """The private keys in a file, and the writer keys that it has issued."""

    secrets: tuple[str, ...] = field(repr=False)
    issued: tuple[Issued, ...] = ()

    @classmethod
    def read(cls, source: KeySource) -> "IdentityFile":
        return cls.parse(*read_source(source, "identity"))

    @classmethod
    def parse(cls, content: bytes, where: str) -> "IdentityFile":
        text = decode_text(_COMMENT.sub(b"", content), where, EncryptionError)
        lines = [line.strip() for line in text.splitlines()]
        secrets = [canonical_identity(line) for line in lines if line and line[0] != "#"]
        if not (secrets and all(secrets)):
            is_writer_key = "signing_key" in text
            hint = " This is a writer key, which cannot read backups." if is_writer_key else ""
            raise EncryptionError(
                f"Expected an age private key ({SECRET_PREFIX}...) in {where}.{hint}"
            )
        notes = (line for line in lines if re.match("# writer key [0-9]", line))
        return cls(tuple(secrets), tuple(_issued(line, where) for line in notes))

    def retired_at(self, cluster: str, serial: int) -> datetime | None:
        """Return when a successor retired this writer key, if one has."""
        later = (each for each in self.issued if each.cluster == cluster and each.serial > serial)
        return min((each.retires for each in later if each.retires), default=None)


def _issued(line: str, where: str) -> Issued:
    try:
        if parts := _ISSUED.fullmatch(" ".join(line.split())):
            return Issued(parts[2], int(parts[1]), parse_moment(parts[3]) if parts[3] else None)
    except UsageError:
        pass
    # To skip the line could be to trust a leaked key again.
    raise EncryptionError(f"A `# writer key` line in {where} is malformed. Correct it.")


def write_identity_file(path: Path) -> str:
    """Make a new identity, and return its public key."""
    secret = new_identity()
    public = public_half(secret)
    create_private_file(path, f"# created: {timestamp(now())}\n# public key: {public}\n{secret}\n")
    return public
