"""The keys that a snapshot holds at its last revision."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kbackup._importing.etcd.database.protobuf import Message

_VALUE = 5  # The value's field number in etcd's record of a revision.


class Stored(NamedTuple):
    """A key with its value, and the revision of its last change."""

    key: bytes
    revision: int
    value: bytes


class Counters(NamedTuple):
    """What etcd's transactions compare. All are 0 for a key that does not exist."""

    version: int
    created: int
    revision: int


def scratch_database(path: Path) -> sqlite3.Connection:
    """Open a database that is thrown away afterwards. The caller must serialise its threads."""
    database = sqlite3.connect(path, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-16000"
    )
    return database


class Keys:
    """A table of keys on disk. It holds each value, or the place of its record in etcd's file."""

    def __init__(self, folder: Path) -> None:
        self.revision = 0
        self.file: int | None = None
        """The descriptor that places refer to."""
        self._database = scratch_database(folder / "keys")
        self._database.executescript(
            "CREATE TABLE keys (key BLOB PRIMARY KEY, version, created, revision, lease, "
            "offset, size, value)"
        )

    def close(self) -> None:
        self._database.close()

    def put(self, key: bytes, counters: Counters, value: bytes | range, lease: int = 0) -> None:
        place = (value.start, len(value), None) if isinstance(value, range) else (0, 0, value)
        self._database.execute(
            "REPLACE INTO keys VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (key, *counters, lease, *place)
        )
        self.revision = max(self.revision, counters.revision)

    def delete(self, key: bytes) -> bool:
        return bool(self._database.execute("DELETE FROM keys WHERE key = ?", (key,)).rowcount)

    def delete_range(self, first: bytes, end: bytes) -> bool:
        query = "DELETE FROM keys WHERE key >= ? AND key < ?"
        return bool(self._database.execute(query, (first, end)).rowcount)

    def delete_leased(self, lease: int) -> bool:
        self._database.execute("CREATE INDEX IF NOT EXISTS leases ON keys (lease)")
        return bool(self._database.execute("DELETE FROM keys WHERE lease = ?", (lease,)).rowcount)

    def counters(self, key: bytes) -> Counters:
        query = "SELECT version, created, revision FROM keys WHERE key = ?"
        return Counters(*self._database.execute(query, (key,)).fetchone() or (0, 0, 0))

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM keys").fetchone()[0])

    def __iter__(self) -> Iterator[Stored]:
        return self._select("ORDER BY key")

    def get(self, key: bytes) -> Stored | None:
        return next(self._select("WHERE key = ?", key), None)

    def starting_with(self, start: bytes) -> Iterator[Stored]:
        return self._select("WHERE key >= ? AND key < ? ORDER BY key", start, start + b"\xff")

    def ending_with(self, end: bytes) -> Iterator[Stored]:
        return self._select("WHERE substr(key, ?) = ? ORDER BY key", -len(end), end)

    def newest(self, count: int) -> Iterator[Stored]:
        last = "SELECT rowid FROM keys ORDER BY revision DESC LIMIT ?"
        return self._select(f"WHERE rowid IN ({last})", count)

    def _select(self, condition: str, *parameters: Any) -> Iterator[Stored]:
        query = f"SELECT key, revision, offset, size, value FROM keys {condition}"
        for key, revision, offset, size, value in self._database.execute(query, parameters):
            if value is None:
                assert self.file is not None
                value = Message(os.pread(self.file, size, offset)).data(_VALUE)
            yield Stored(key, revision, value)
