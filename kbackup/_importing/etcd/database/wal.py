"""Applying the writes that are in an etcd member's log, but not yet in its database.

etcd answers a write once it is in the log, and commits the database up to 100 ms later. A folder
that was copied from a running member can be much further behind.
"""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from kbackup._base.errors import missing_extra
from kbackup._base.text import counted
from kbackup._importing.etcd.database.bolt import MAX_VALUE_BYTES
from kbackup._importing.etcd.database.keys import Counters, Keys
from kbackup._importing.etcd.database.protobuf import MalformedError, Message

_FRAME = struct.Struct("<Q")
_SECTOR_BYTES = 512
_ENTRY, _STATE, _SNAPSHOT = 2, 3, 5
_V2_STORE, _PUT, _DELETE, _TRANSACTION, _REVOKE = 2, 4, 5, 6, 9
# For each of a key's Counters, the field in which a comparison has the expected number.
_COMPARED_FIELD = {0: 4, 1: 5, 2: 6}
_MOST_ENTRIES = 500_000


class _LogPosition(NamedTuple):
    file: Path
    offset: int


def replay(files: Sequence[Path], applied: int, is_alone: bool, keys: Keys) -> list[str]:
    """Apply the entries after the index `applied`, and return warnings. `files` are in order."""
    before = keys.revision
    try:
        places, committed = _entries_after(files, applied)
        # A lone member commits whatever it has logged, even if it did not live to note that.
        certain = len(places) if is_alone else min(len(places), max(0, committed - applied))
        for place in places[:certain]:
            _apply(_request_at(place), keys)
    except MalformedError as error:
        raise MalformedError(
            f"its log cannot be applied, because {error}. To do without its last writes, copy "
            "member/snap/db elsewhere and import that"
        ) from None
    warnings = []
    if committed < applied and not places:
        warnings.append("etcd's log ends before its database, so later writes may be missing.")
    if taken := keys.revision - before:
        warnings.append(f"Taken from etcd's log, as its database lacked them: {taken:,} writes.")
    if doubtful := len(places) - certain:
        warnings.append(
            f"Left out: the last {counted(doubtful, 'entry', 'entries')} of etcd's log, which "
            "this member did not know to be committed."
        )
    return warnings


def _entries_after(files: Sequence[Path], applied: int) -> tuple[list[_LogPosition], int]:
    """Find the entries that follow an index, and the last index that is known to be committed."""
    places: list[_LogPosition] = []
    committed = 0
    for place, record, checksum in _records(files):
        kind = record.number(1)
        if kind == _STATE:
            committed = max(committed, Message(record.data(3)).number(3))
        elif kind == _SNAPSHOT:
            committed = max(committed, Message(record.data(3)).number(1))
        elif kind == _ENTRY:
            index = Message(record.data(3)).number(3)
            position, committed = index - applied - 1, max(committed, min(index, applied))
            # A new leader overwrites the entries that its predecessor did not commit.
            del places[max(0, position) :]
            if position < 0:
                continue
            if position > len(places):
                raise MalformedError("it does not continue from the database")
            if position >= _MOST_ENTRIES:
                raise MalformedError(f"it is over {_MOST_ENTRIES:,} entries ahead of the database")
            if _checksum_after(checksum, record.data(3)) != record.number(2):
                raise MalformedError("an entry does not match its checksum")
            places.append(place)
    if committed > applied + len(places):
        raise MalformedError("it lacks entries that were committed")
    return places, committed


def _records(files: Sequence[Path]) -> Iterator[tuple[_LogPosition, Message, int]]:
    """Yield each record, with the checksum of the one before, from which its own continues."""
    checksum = 0
    for path in files:
        with path.open("rb") as file:
            while True:
                place = _LogPosition(path, file.tell())
                data = _frame(file)
                if data is None or (path == files[-1] and _is_torn(data, place, checksum)):
                    break
                record = Message(data)
                yield place, record, checksum
                checksum = record.number(2) & 0xFFFFFFFF


def _frame(file: IO[bytes]) -> bytes | None:
    """Read one record. A file ends with zeros, or in the middle of a write."""
    (length,) = _FRAME.unpack(file.read(_FRAME.size).ljust(_FRAME.size, b"\0"))
    size, padding = length & (1 << 56) - 1, length >> 56 & 7
    if size > MAX_VALUE_BYTES:
        raise MalformedError("a record has an invalid length")
    data = file.read(size + padding)
    return data[:size] if size and len(data) >= size else None


def _is_torn(data: bytes, place: _LogPosition, checksum: int) -> bool:
    """Return whether a crash kept a sector of the record from the disk.

    Such a write was never acknowledged.
    """
    first = -(place.offset + _FRAME.size) % _SECTOR_BYTES
    starts = range(first, len(data), _SECTOR_BYTES)
    sectors = [data[:first], *(data[at : at + _SECTOR_BYTES] for at in starts)]
    if not any(sector and not sector.strip(b"\0") for sector in sectors):
        return False
    try:
        record = Message(data)
        return bool(record.data(3)) and _checksum_after(checksum, record.data(3)) != record.number(
            2
        )
    except MalformedError:
        return True


def _request_at(place: _LogPosition) -> Message:
    with place.file.open("rb") as file:
        file.seek(place.offset)
        entry = Message(_frame(file) or b"").child(3)
    is_about_members = entry.number(1) != 0
    return Message(b"" if is_about_members else entry.data(4))


def _apply(request: Message, keys: Keys) -> None:
    revision = keys.revision + 1
    if _V2_STORE in request:  # Its other fields may have other meanings.
        return
    changed = False
    if _PUT in request:
        changed = _put(request.child(_PUT), revision, keys)
    elif _DELETE in request:
        changed = _delete(request.child(_DELETE), keys)
    elif _TRANSACTION in request:
        changed = _transact(request.child(_TRANSACTION), revision, keys)
    elif _REVOKE in request and (lease := request.child(_REVOKE).number(1)):
        changed = keys.delete_leased(lease)
    if changed:
        keys.revision = revision


def _put(request: Message, revision: int, keys: Keys) -> bool:
    if request.number(5) or request.number(6):
        raise MalformedError("it has a kind of write that Kubernetes does not make")
    version, created, _ = keys.counters(request.data(1))
    counters = Counters(version % (1 << 62) + 1, created or revision, revision)
    keys.put(request.data(1), counters, request.data(2), request.number(3))
    return True


def _delete(request: Message, keys: Keys) -> bool:
    key, end = request.data(1), request.data(2)
    if not end:
        return keys.delete(key)
    return keys.delete_range(key, b"\xff" if end == b"\0" else end)


def _transact(request: Message, revision: int, keys: Keys) -> bool:
    holds = all(_holds(Message(comparison), keys) for comparison in request.repeated(1))
    changed = False
    for step in map(Message, request.repeated(2 if holds else 3)):
        if 2 in step:
            changed |= _put(step.child(2), revision, keys)
        elif 3 in step:
            changed |= _delete(step.child(3), keys)
        elif 4 in step:
            raise MalformedError("it has a nested transaction, which Kubernetes does not make")
    return changed


def _holds(comparison: Message, keys: Keys) -> bool:
    target = comparison.number(2)
    if comparison.number(1) != 0 or target not in _COMPARED_FIELD:
        raise MalformedError("it has a comparison that Kubernetes does not make")
    return keys.counters(comparison.data(3))[target] == comparison.number(_COMPARED_FIELD[target])


def _checksum_after(previous: int, data: bytes) -> int:
    try:
        import google_crc32c
    except ImportError:
        raise missing_extra("Importing an etcd data folder", "sandbox") from None
    return int(google_crc32c.extend(previous, data))
