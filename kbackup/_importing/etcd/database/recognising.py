"""Telling a cluster's database from the other things that can be imported, by its content."""

import io
import os
import sys
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._importing.etcd.database.bolt import HEAD_BYTES, is_bolt
from kbackup._importing.etcd.database.kine import is_sqlite

GZIP, ZIP = b"\x1f\x8b", b"PK\3\4"

ImportSource = str | os.PathLike[str] | IO[bytes]

_HEAD_BYTES = 1 << 20
_EXPANDED_HEAD_BYTES = 8 << 20
# From etcd's data folder, its member folder, and k3s's server and db folders.
_PLACES = (
    *(f"{folder}snap/db" for folder in ("", "member/", "etcd/member/", "db/etcd/member/")),
    "state.db",
    "db/state.db",
)


class Recognised(NamedTuple):
    """A source that can still be read from its start, and whether it is a cluster's database."""

    source: ImportSource
    is_database: bool


class PrefixedStream(io.RawIOBase):
    """A stream with the bytes put back that were read from it."""

    def __init__(self, stream: Any, where: str) -> None:
        self.where, self._stream, self.head = where, stream, b""
        while (left := _HEAD_BYTES - len(self.head)) and (part := stream.read(left)):
            self.head += part
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._unread.readinto(buffer) or int(self._stream.readinto(buffer))


@contextmanager
def recognised(source: ImportSource) -> Iterator[Recognised]:
    """Look at a source. A pipe is kept open until the block ends."""
    with ExitStack() as stack:
        try:
            found = _look_at(source, stack)
        except OSError as error:
            path = error.filename or name_of(source)
            raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
        yield found


def _look_at(source: ImportSource, stack: ExitStack) -> Recognised:
    if not isinstance(source, str | os.PathLike):
        return _rewound(source, name_of(source))
    if source == "-":
        return _rewound(sys.stdin.buffer, "standard input")
    if "://" in os.fspath(source):
        return Recognised(source, False)
    path = expand_path(source)
    if path.is_dir():
        return Recognised(source, bool(databases_in(path)))
    if path.is_file():
        return Recognised(source, _holds_database(first_bytes(path, _HEAD_BYTES)))
    return _rewound(stack.enter_context(path.open("rb")), str(path))


def _rewound(stream: Any, where: str) -> Recognised:
    rewound: Any = PrefixedStream(stream, where)
    return Recognised(rewound, _holds_database(rewound.head))


def name_of(source: ImportSource) -> str:
    """Return the name that messages use for a source."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return source.where if isinstance(source, PrefixedStream) else "the stream"


def first_bytes(path: Path, size: int = HEAD_BYTES) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def databases_in(folder: Path) -> list[Path]:
    return [folder / place for place in _PLACES if (folder / place).is_file()]


def is_database(head: bytes) -> bool:
    return not is_tar(head) and (is_bolt(head) or is_sqlite(head))


def is_tar(head: bytes) -> bool:
    return head.startswith(b"ustar", 257)


def expanded_head(head: bytes) -> bytes:
    """Return the start of what a gzip file holds, or the head itself if it is no gzip file."""
    if not head.startswith(GZIP):
        return head
    try:
        return zlib.decompressobj(wbits=31).decompress(head, _EXPANDED_HEAD_BYTES)
    except zlib.error:
        return b""


def _holds_database(head: bytes) -> bool:
    inner = expanded_head(head)
    if head.startswith(ZIP) or is_database(inner):
        return True
    if not is_tar(inner):
        return False
    # Velero's tarballs are always gzipped.
    return not head.startswith(GZIP) or _lists_database(inner)


def _lists_database(head: bytes) -> bool:
    with (
        suppress(tarfile.TarError, ValueError, OverflowError, RecursionError),
        tarfile.open(fileobj=io.BytesIO(head), mode="r:") as archive,
    ):
        for member in archive:
            path = PurePosixPath(member.name)
            if path.parts[:1] in (("resources",), ("metadata",)):
                return False
            content = head[member.offset_data :][: min(member.size, HEAD_BYTES)]
            if is_database(content) or path.name.endswith((".wal", ".db-wal")):
                return True
            if "member" in path.parts[-3:]:
                return True
    return False
