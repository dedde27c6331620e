"""Reading the SQLite file in which k3s keeps its keys, through kine."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from kbackup._base.errors import UsageError
from kbackup._importing.etcd.database.bolt import MAX_VALUE_BYTES
from kbackup._importing.etcd.database.keys import Counters, Keys
from kbackup._importing.etcd.database.protobuf import MalformedError
from kbackup._model.progress import Meter

_MAGIC = b"SQLite format 3\0"
_LOG_MAGIC = b"\x37\x7f\x06"
_USES_LOG = b"\2\2"
_ROWS_PER_REPORT = 1000
# Each change adds a row, so the last row of a name is the current one. Its id is the revision.
_ROWS = "SELECT id, CAST(name AS BLOB), deleted, CAST(value AS BLOB) FROM kine ORDER BY id"


def is_sqlite(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def copy_database(file: Path, logs: list[Path], folder: Path) -> Path:
    """Copy a database and its -wal file, because even a reader makes SQLite write to them."""
    for log in logs:
        if _head(log)[:3] not in (b"", _LOG_MAGIC):
            raise MalformedError("its -wal file is not SQLite's")
        shutil.copyfile(log, folder / "kine-wal")
    return Path(shutil.copyfile(file, folder / "kine"))


def read_kine(copy: Path, has_log: bool, keys: Keys, where: str, meter: Meter) -> list[str]:
    """Fill `keys` from a copy, remove the copy, and return warnings."""
    lacks_log = not has_log and _head(copy)[18:20] == _USES_LOG
    with closing(sqlite3.connect(copy)) as database:
        _read_rows(database, keys, where, meter)
    copy.unlink()
    advice = "If k3s was running or had crashed, the last writes are in it. Put it beside the file."
    return [f"The database came without its -wal file. {advice}"] if lacks_log else []


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(20)


def _read_rows(database: sqlite3.Connection, keys: Keys, where: str, meter: Meter) -> None:
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
    for setting in ("trusted_schema=OFF", "cell_size_check=ON"):
        list(_query(database, f"PRAGMA {setting}"))
    # A view, a virtual table or a generated column could compute for ever.
    table = "SELECT 1 FROM sqlite_master WHERE name = 'kine' AND type = 'table' AND rootpage > 0"
    columns = "SELECT name FROM pragma_table_info('kine')"
    needed = {("id",), ("name",), ("deleted",), ("value",)}
    if not (any(_query(database, table)) and needed <= set(_query(database, columns))):
        raise UsageError(f"{where} is a SQLite database, but not k3s's: it has no kine table.")
    if list(_query(database, "PRAGMA quick_check(1)")) != [("ok",)]:
        raise MalformedError("it fails SQLite's own check")
    for revision, name, deleted, value in _query(database, _ROWS):
        if not (isinstance(revision, int) and revision > 0 and name):
            raise MalformedError("a row of its kine table is invalid")
        if revision % _ROWS_PER_REPORT == 0:
            meter.advance(0, f"reading the database, revision {revision:,}")
        if deleted:
            keys.delete(name)
            keys.revision = revision
        else:
            keys.put(name, Counters(0, 0, revision), value or b"")


def _query(database: sqlite3.Connection, query: str) -> Iterator[tuple[Any, ...]]:
    try:
        cursor = database.execute(query)
        while row := cursor.fetchone():
            yield row
    except (sqlite3.Error, UnicodeDecodeError) as error:
        # SQLite's own text may quote the file.
        code = getattr(error, "sqlite_errorname", "invalid text")
        raise MalformedError(f"SQLite cannot read it ({code}), so it may be cut short") from None
