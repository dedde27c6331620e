"""What becomes of each key of a snapshot."""

import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kbackup._importing.etcd.database.keys import scratch_database
from kbackup._importing.etcd.paths import Place

Fate = Literal["waiting", "imported", "left out", "gap"]

_PAGE_ROWS = 1000


class LedgerRow(NamedTuple):
    """One key. An imported one has a reason if it lost something, and is then a gap too."""

    key: bytes
    revision: int
    place: Place
    fate: Fate
    reason: str = ""
    api_version: str = ""
    is_protobuf: bool = False


class Tally(NamedTuple):
    """How many keys of one type and namespace share a fate. The name is one of theirs."""

    place: Place
    fate: Fate
    reason: str
    keys: int


class Ledger:
    """A table on disk with a row for each key. It is safe to share between threads."""

    def __init__(self, folder: Path) -> None:
        self._lock = threading.Lock()
        self._database = scratch_database(folder / "ledger")
        self._database.executescript(
            "CREATE TABLE rows (key BLOB PRIMARY KEY, revision, api_group, resource, namespace, "
            "name, fate, reason, api_version, is_protobuf, type);"
            "CREATE INDEX objects ON rows (type, namespace, name)"
        )

    def close(self) -> None:
        self._database.close()

    def add(self, row: LedgerRow) -> None:
        values = (*row[:2], *row.place, *row[3:], row.place.type_id)
        self._run(f"INSERT INTO rows VALUES ({', '.join('?' * len(values))})", *values)

    def settle(self, keys: Iterable[bytes], fate: Fate, reason: str | None = None) -> None:
        for key in keys:
            query = "UPDATE rows SET fate = ?, reason = coalesce(?, reason) WHERE key = ?"
            self._run(query, fate, reason, key)

    def find(self, type_id: str, namespace: str, name: str) -> LedgerRow | None:
        """Return the row of an object that was handed to the API server."""
        query = (
            "SELECT * FROM rows WHERE type = ? AND namespace = ? AND name = ? "
            "AND fate IN ('waiting', 'imported')"
        )
        return next(map(_row, self._run(query, type_id, namespace, name)), None)

    def waiting(self, type_id: str | None = None) -> Iterator[LedgerRow]:
        """Yield the rows that have no fate yet, in the order of their keys. They may be settled."""
        return self._rows("waiting", type_id)

    def gaps(self) -> Iterator[LedgerRow]:
        return self._rows("gap", None)

    def _rows(self, fate: Fate, type_id: str | None) -> Iterator[LedgerRow]:
        query = "SELECT * FROM rows WHERE key > ? AND fate = ? AND type = coalesce(?, type)"
        after = b""
        while page := self._run(f"{query} ORDER BY key LIMIT {_PAGE_ROWS}", after, fate, type_id):
            yield from map(_row, page)
            after = page[-1][0]

    def versions(self, type_id: str) -> dict[str, int]:
        """Return how many waiting objects of a type are stored in each API version."""
        query = "SELECT api_version, count(*) FROM rows WHERE type = ? AND fate = 'waiting'"
        return dict(self._run(f"{query} GROUP BY 1", type_id))

    def types(self) -> list[tuple[str, str, bool]]:
        """Return each type and API version of waiting objects, and whether they are in protobuf."""
        query = "SELECT DISTINCT type, api_version, is_protobuf FROM rows WHERE fate = 'waiting'"
        return self._run(query)

    def has(self, type_id: str) -> bool:
        return bool(self._run("SELECT 1 FROM rows WHERE type = ? LIMIT 1", type_id))

    def tallies(self) -> list[Tally]:
        query = (
            "SELECT api_group, resource, namespace, min(name), fate, reason, count(*) FROM rows "
            "WHERE fate = 'gap' OR (fate = 'imported' AND reason != '') GROUP BY 1, 2, 3, 5, 6"
        )
        return [Tally(Place(*found[:4]), *found[4:]) for found in self._run(query)]

    def totals(self) -> dict[tuple[Fate, str], int]:
        """Return how many keys have each fate. Only those left out are counted by their reason."""
        reason = "CASE fate WHEN 'left out' THEN reason ELSE '' END"
        query = f"SELECT fate, {reason}, count(*) FROM rows GROUP BY 1, 2 ORDER BY 3 DESC"
        return {(fate, reason): count for fate, reason, count in self._run(query)}

    def _run(self, query: str, *parameters: Any) -> list[Any]:
        with self._lock:
            return self._database.execute(query, parameters).fetchall()


def _row(found: Any) -> LedgerRow:
    return LedgerRow(found[0], found[1], Place(*found[2:6]), *found[6:10])
