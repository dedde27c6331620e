"""Finding a database and its logs in a folder, or unpacking them from an archive."""

import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from kbackup._base.errors import DamagedError, UsageError
from kbackup._base.text import some_of
from kbackup._importing.etcd.database.bolt import HEAD_BYTES
from kbackup._importing.etcd.database.recognising import (
    LOG_NAME,
    databases_in,
    first_bytes,
    is_database,
)
from kbackup._importing.packing import Expansion, Packed
from kbackup._importing.streams import ByteSource, read_fully
from kbackup._model.progress import Meter

# A database packs about tenfold. The allowance is for etcd's logs, which end in zeros.
_MAX_EXPANSION = 200
_EXPANSION_ALLOWANCE = 1 << 30
_PART_BYTES = 1 << 20
_MOST_FILES = 1000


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
        return sorted(
            path for path in paths if path.parent == folder and LOG_NAME.fullmatch(path.name)
        )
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
        self._written = 0
        self._numbers = itertools.count()

    def files(self) -> DatabaseFiles:
        unpacked: dict[PurePosixPath, Path] = {}
        databases = []
        for name, stream in self._members():
            path, head = PurePosixPath(name), read_fully(stream, HEAD_BYTES)
            if is_database(head):
                databases.append(path)
            elif not name.endswith((".wal", "-wal")):
                continue
            unpacked[path] = self._copy(head, stream)
        # A member may keep databases that it was sent beside its own.
        own = [path for path in databases if path.parts[-2:] == ("snap", "db")]
        database = _only(own or databases, self._where)
        logs = _logs_of(database, list(unpacked))
        return DatabaseFiles(unpacked[database], [unpacked[path] for path in logs])

    def _members(self) -> Iterator[tuple[str, ByteSource]]:
        expansion = Expansion(_MAX_EXPANSION, _EXPANSION_ALLOWANCE, "a database does")
        with self._archive.open("rb") as file:
            packed = Packed(file, self._where, expansion)
            if packed.is_archive:
                yield from ((each.name, each.stream) for each in packed.members() if each.stream)
            else:
                yield "database", packed.content

    def _copy(self, head: bytes, stream: ByteSource) -> Path:
        number = next(self._numbers)
        if number >= _MOST_FILES:
            raise DamagedError(f"{self._where} is refused: it has over {_MOST_FILES:,} databases.")
        path, part = self._folder / f"unpacked-{number}", head
        with path.open("wb") as file:
            while part:
                self._written += file.write(part)
                self._meter.advance(0, f"unpacking, {self._written >> 20:,} MiB")
                part = stream.read(_PART_BYTES)
        return path
