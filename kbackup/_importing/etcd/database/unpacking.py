"""Finding a database and its logs in a folder, or unpacking them from an archive."""

import gzip
import itertools
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from kbackup._base.errors import DamagedError, UsageError
from kbackup._base.text import some_of
from kbackup._importing.etcd.database import recognising
from kbackup._importing.etcd.database.bolt import HEAD_BYTES
from kbackup._importing.etcd.database.recognising import (
    databases_in,
    first_bytes,
    is_database,
    is_tar,
)
from kbackup._model.progress import Meter

# A database packs about tenfold. The allowance is for etcd's logs, which end in zeros.
_MAX_EXPANSION = 200
_EXPANSION_ALLOWANCE = 1 << 30
_PART_BYTES = 1 << 20
_MOST_FILES = 1000
_LOG = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.wal")
_ARCHIVE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    OverflowError,
    RecursionError,
    UnicodeError,
)


class DatabaseFiles(NamedTuple):
    """A database, and its write-ahead logs in order."""

    database: Path
    logs: list[Path]


def find_files(source: Path | IO[bytes], folder: Path, where: str, meter: Meter) -> DatabaseFiles:
    """Return the files to read. Whatever must be unpacked goes into `folder`."""
    if not isinstance(source, Path):
        with (folder / "stream").open("wb") as copy:
            shutil.copyfileobj(source, copy, _PART_BYTES)
        source = folder / "stream"
    if source.is_dir():
        source = _only(databases_in(source), where)
    elif not is_database(first_bytes(source)):
        return _Unpacker(source, folder, where, meter).files()
    source = source.resolve()
    neighbours = [source.with_name(f"{source.name}-wal"), *source.parent.parent.glob("wal/*")]
    return DatabaseFiles(source, _logs_of(source, [path for path in neighbours if path.is_file()]))


def _logs_of(database: PurePosixPath | Path, paths: list[Any]) -> list[Any]:
    if database.parts[-2:] == ("snap", "db"):
        folder = database.parent.parent / "wal"
        return sorted(path for path in paths if path.parent == folder and _LOG.fullmatch(path.name))
    return [path for path in paths if str(path) == f"{database}-wal"]


def _only(databases: list[Any], where: str) -> Any:
    if not databases:
        raise UsageError(f"{where} is an archive, but holds no database of etcd or k3s.")
    if len(databases) > 1:
        raise UsageError(f"{where} holds several databases: {some_of(databases)}. Import one.")
    return databases[0]


class _Unpacker:
    """Copies the databases and logs out of an archive. Their own names never become paths."""

    def __init__(self, archive: Path, folder: Path, where: str, meter: Meter) -> None:
        self._archive, self._folder, self._where, self._meter = archive, folder, where, meter
        self._limit = archive.stat().st_size * _MAX_EXPANSION + _EXPANSION_ALLOWANCE
        self._written = 0
        self._numbers = itertools.count()

    def files(self) -> DatabaseFiles:
        unpacked: dict[PurePosixPath, Path] = {}
        databases = []
        try:
            for name, stream in self._members():
                path, head = PurePosixPath(name), stream.read(HEAD_BYTES)
                if is_database(head):
                    databases.append(path)
                elif not name.endswith((".wal", "-wal")):
                    continue
                unpacked[path] = self._copy(head, stream)
        except _ARCHIVE_ERRORS as error:
            raise self._damaged(error) from None
        # A member may keep databases that it was sent beside its own.
        own = [path for path in databases if path.parts[-2:] == ("snap", "db")]
        database = _only(own or databases, self._where)
        logs = _logs_of(database, list(unpacked))
        return DatabaseFiles(unpacked[database], [unpacked[path] for path in logs])

    def _damaged(self, cause: object) -> DamagedError:
        return DamagedError(f"{self._where} is damaged or cut short: {cause}.")

    def _members(self) -> Iterator[tuple[str, IO[bytes]]]:
        head = first_bytes(self._archive)
        if head.startswith(recognising.ZIP):
            yield from self._zipped()
            return
        opener: Any = gzip.open if head.startswith(recognising.GZIP) else open
        with opener(self._archive, "rb") as stream:
            holds_tar = is_tar(stream.read(512))
            stream.seek(0)
            yield from self._tarred(stream) if holds_tar else [("database", stream)]
            while stream.read(_PART_BYTES):  # gzip's checksum comes at the very end.
                self._check_size(stream.tell())

    def _zipped(self) -> Iterator[tuple[str, IO[bytes]]]:
        with zipfile.ZipFile(self._archive) as archive:
            for member in archive.infolist():
                is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if member.flag_bits & 1 or not is_plain:
                    raise UsageError(
                        f"{self._where} has a password or an unusual compression. Unpack it first."
                    )
                if member.header_offset < 0:
                    raise self._damaged("a file begins before the archive")
                with archive.open(member) as stream:
                    yield member.filename, stream

    def _tarred(self, stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
        guarded: Any = _SmallReads(stream)
        with tarfile.open(fileobj=guarded, mode="r:") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if member.size < 0:
                    raise self._damaged("a file has a negative size")
                self._check_size(member.offset_data + member.size)
                if member.isfile() and (content := archive.extractfile(member)):
                    yield member.name, content
            # tarfile takes a cut or damaged header for the end, and would leave the logs behind.
            if guarded.last != bytes(tarfile.BLOCKSIZE):
                raise self._damaged("it lacks the end of a tar archive")

    def _copy(self, head: bytes, stream: IO[bytes]) -> Path:
        number = next(self._numbers)
        if number >= _MOST_FILES:
            raise DamagedError(f"{self._where} is refused: it has over {_MOST_FILES:,} databases.")
        path, part = self._folder / f"unpacked-{number}", head
        with path.open("wb") as file:
            while part:
                self._written += file.write(part)
                self._check_size(self._written)
                self._meter.advance(0, f"unpacking, {self._written >> 20:,} MiB")
                part = stream.read(_PART_BYTES)
        return path

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise DamagedError(
                f"{self._where} is refused: it expands far beyond what a database does. "
                "If it is sound, unpack it first."
            )


class _SmallReads:
    """Refuses a large read, because tarfile reads a header whole, whatever size that claims."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self.last = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= 2 * _PART_BYTES:
            raise tarfile.HeaderError("a header is too large")
        self.last = self._stream.read(size)
        return self.last

    def seekable(self) -> bool:
        return True
