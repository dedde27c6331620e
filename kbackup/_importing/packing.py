"""Reading compressed files and archives, within a limit on how far they expand.

Nothing is extracted, so a member's name never becomes a path.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import zstandard

from kbackup._base.errors import DamagedError, UsageError
from kbackup._importing.streams import ByteSource, Rereadable, read_fully

COMPRESSED_ENDINGS = (".gz", ".bz2", ".xz", ".zst")

_HEAD_BYTES = 128 << 10
_PART_BYTES = 1 << 20
# tarfile reads a header whole, whatever size that claims.
_MOST_HEADER_BYTES = 2 << 20
_ZIP = b"PK\3\4"
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError),
    *(EOFError, NotImplementedError, OverflowError, RecursionError, ValueError),
)


@dataclass
class Expansion:
    """How far the input of one import has expanded, and how far it may."""

    # Manifests compress about tenfold, and Velero stores each twice.
    ratio: int = 500
    allowance: int = 64 << 20
    usual: str = "manifests do"
    packed: int = 0
    expanded: int = 0

    def refusal(self, where: str) -> DamagedError:
        return DamagedError(
            f"{where} is refused: it expands far beyond what {self.usual}. "
            "If it is sound, unpack it first."
        )


class Member(NamedTuple):
    """A file in an archive. It can be read until the next one is asked for."""

    name: str
    size: int
    stream: ByteSource | None
    """None for a link or a device."""


class Packed:
    """A stream that may be compressed, an archive, both or neither. Its content tells which."""

    def __init__(
        self, stream: Any, where: str, expansion: Expansion, is_member: bool = False
    ) -> None:
        """A member's bytes are no further input, so they do not raise the limit."""
        self._where, self._expansion = where, expansion
        self._is_seekable = isinstance(stream, io.BufferedReader) and stream.seekable()
        self.content: Any = stream
        """The decompressed bytes, from their start."""
        if self._is_seekable:
            self.head = stream.read(_HEAD_BYTES)
            expansion.packed += stream.seek(0, os.SEEK_END)
            stream.seek(0)
        else:
            self._look_at(stream if is_member else _CountedReads(stream, self._count_input))
        for magic, decompressing in _COMPRESSIONS:
            if re.match(magic, self.head, re.DOTALL) and not is_tar(self.head):
                self._is_seekable = False
                self._look_at(self._guarded(decompressing(self.content), self._count_output))
                break

    @property
    def is_archive(self) -> bool:
        return is_tar(self.head) or self.head.startswith(_ZIP)

    def members(self) -> Iterator[Member]:
        """Yield everything in the archive but its folders."""
        with self._reporting_damage():
            yield from self._tarred() if is_tar(self.head) else self._zipped()

    def _look_at(self, stream: ByteSource) -> None:
        self.content = Rereadable(stream, self._where, io.BytesIO())
        self.head = read_fully(self.content, _HEAD_BYTES)
        self.content.rewind()

    def _tarred(self) -> Iterator[Member]:
        forward: Any = _ForwardOnly(self.content, self._expansion.refusal(self._where))
        with tarfile.open(fileobj=forward, mode="r:") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                forward.header_bytes = None
                if member.size < 0:
                    raise tarfile.HeaderError("a file has a negative size")
                if member.issparse():  # Its holes are not in the stream.
                    self._count_output(member.size)
                if not member.isdir():
                    content = archive.extractfile(member) if member.isfile() else None
                    yield Member(member.name, member.size, content and self._guarded(content))
                forward.skip_to(archive.offset)
                forward.header_bytes = 0
        # tarfile takes a cut or damaged header for the end, and would leave the rest behind.
        if forward.last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.HeaderError("it lacks the end of a tar archive")
        while rest := self.content.read(_PART_BYTES):  # This also reaches a compression's checksum.
            if rest.strip(b"\0"):
                raise tarfile.HeaderError(
                    "data follows the end of the tar archive, so a header was overwritten "
                    "with zeros or several archives were joined"
                )

    def _zipped(self) -> Iterator[Member]:
        with self._as_file() as file, zipfile.ZipFile(file) as archive:
            # zipfile reads only the last of several archives.
            if min((member.header_offset for member in archive.infolist()), default=1) > 0:
                raise zipfile.BadZipFile(
                    "its first file is not in its index, as when several archives were joined"
                )
            for member in archive.infolist():
                # zipfile would expand the other methods without a bound.
                is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if member.flag_bits & 1 or not is_plain:
                    raise UsageError(
                        f"{self._where} has a password or an unusual compression. Unpack it first."
                    )
                if member.header_offset < 0:
                    raise zipfile.BadZipFile("a file begins before the archive")
                name = member.filename.replace("\\", "/")  # As Windows PowerShell writes it.
                if stat.S_ISLNK(member.external_attr >> 16):
                    yield Member(name, 0, None)
                elif not name.endswith("/"):
                    with archive.open(member) as stream:
                        content = self._guarded(stream, self._count_output)
                        yield Member(name, member.file_size, content)

    @contextmanager
    def _as_file(self) -> Iterator[IO[bytes]]:
        """Give the content as a file, since a zip's list of members is at its end."""
        if self._is_seekable:
            yield self.content
            return
        with tempfile.TemporaryFile() as file:
            shutil.copyfileobj(self.content, file, _PART_BYTES)
            yield file

    def _guarded(self, stream: ByteSource, count: Callable[[int], None] | None = None) -> Any:
        return _CountedReads(stream, count, self._reporting_damage)

    def _count_input(self, size: int) -> None:
        self._expansion.packed += size

    def _count_output(self, size: int) -> None:
        expansion = self._expansion
        expansion.expanded += size
        if expansion.expanded > expansion.packed * expansion.ratio + expansion.allowance:
            raise expansion.refusal(self._where)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, OSError) as error:
            # gzip and bz2 report bad data as an OSError, but with no number.
            if isinstance(error, UsageError | DamagedError) or getattr(error, "errno", None):
                raise
            raise DamagedError(f"{self._where} is damaged or cut short: {error}.") from None


def is_tar(head: bytes) -> bool:
    return head.startswith((b"ustar\0", b"ustar  \0"), 257)


class _CountedReads:
    """Counts the bytes that are read, and reads them within a guard."""

    def __init__(
        self, stream: ByteSource, count: Callable[[int], None] | None, guard: Any = nullcontext
    ) -> None:
        self._stream, self._count, self._guard = stream, count, guard

    def read(self, size: int, /) -> bytes:
        with self._guard():
            data = self._stream.read(size)
        if self._count:
            self._count(len(data))
        return data


class _ForwardOnly:
    """Lets tarfile seek in a stream, and limits the headers before each member."""

    def __init__(self, stream: ByteSource, refusal: DamagedError) -> None:
        self._stream, self._refusal, self._position = stream, refusal, 0
        self.header_bytes: int | None = 0
        """The size of the next member's headers so far, or None within a member."""
        self.last = b""

    def read(self, size: int) -> bytes:
        if self.header_bytes is not None:
            self.header_bytes += size
            if size < 0 or self.header_bytes > _MOST_HEADER_BYTES:
                raise self._refusal
        self.last = read_fully(self._stream, size)
        self._position += len(self.last)
        return self.last

    def skip_to(self, position: int) -> None:
        if position < self._position:
            raise tarfile.HeaderError("its files overlap")
        while left := position - self._position:
            if not self.read(min(left, _PART_BYTES)):
                raise EOFError("it ends within a file")

    seek = skip_to

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True


class _Zstandard:
    """Decompresses zstd. The library's own reader takes a cut frame for a whole one."""

    # The output of one step cannot be limited, but four bytes give at most 128 KiB.
    _STEP_BYTES = 256

    def __init__(self, stream: ByteSource) -> None:
        self._stream, self._output = stream, io.BytesIO()
        self._frame = zstandard.ZstdDecompressor().decompressobj()

    def read(self, size: int, /) -> bytes:
        while not (data := self._output.read(size)):
            packed = self._frame.unused_data or self._stream.read(self._STEP_BYTES)
            if not packed and self._frame.eof:
                break
            if not packed:
                raise EOFError("it ends within a zstd frame")
            if self._frame.eof:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            self._output = io.BytesIO(self._frame.decompress(packed))
        return data


class _JoinedStreams:
    """Decompresses bzip2 or xz. Python's own readers take a damaged later stream for the end."""

    def __init__(
        self, stream: ByteSource, start: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]
    ) -> None:
        self._stream, self._start, self._current = stream, start, start()

    def read(self, size: int, /) -> bytes:
        while size:
            packed = b""
            if self._current.eof:
                if not (packed := self._after_padding()):
                    break
                self._current = self._start()
            elif self._current.needs_input and not (packed := self._stream.read(_HEAD_BYTES)):
                raise EOFError("it ends within a compressed stream")
            if data := self._current.decompress(packed, size):
                return data
        return b""

    def _after_padding(self) -> bytes:
        """Return the start of the next stream, or nothing at the end."""
        packed = self._current.unused_data
        while not (start := packed.lstrip(b"\0")):
            if not (packed := self._stream.read(_HEAD_BYTES)):
                break
        return start


_COMPRESSIONS: tuple[tuple[bytes, Callable[[Any], ByteSource]], ...] = (
    (b"\x1f\x8b", lambda stream: gzip.GzipFile(fileobj=stream, mode="rb")),
    (b"BZh[1-9]1AY&SY", lambda stream: _JoinedStreams(stream, bz2.BZ2Decompressor)),
    (
        b"\xfd7zXZ\0",
        lambda stream: _JoinedStreams(stream, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ)),
    ),
    # pzstd begins with a frame that is to be skipped.
    (b"\\(\xb5/\xfd|[P-_]\\*M\x18", _Zstandard),
)
