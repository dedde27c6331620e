"""Storing a dump in parts, and reading it back. Memory holds only a few parts at a time."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from kbackup._archive import layout
from kbackup._archive.blobs import compressed, fetch_blob, put_blob
from kbackup._archive.encryption import Recipients
from kbackup._archive.records import Blob, Details
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.threads import in_background, map_each, run_each
from kbackup._model.dumps import SavedDump, StoredDump
from kbackup.stores import Store

# With this size, the parts of 1.5 TB fit into a record.
PART_BYTES = 8 << 20
_UPLOADS_AT_ONCE = 3


class WrittenDump(NamedTuple):
    """The fields of a SavedDump that are known once it is stored."""

    number: int
    size: int
    stored_size: int


class DumpWriter:
    """Writes the dumps of one backup, from any thread."""

    def __init__(self, store: Store, prefix: str, recipients: Recipients) -> None:
        self._store, self._prefix, self._recipients = store, prefix, recipients
        self._numbers, self._lock = itertools.count(1), threading.Lock()
        self._parts: dict[int, list[Blob]] = {}

    def write(self, pieces: Iterable[bytes]) -> WrittenDump:
        """Store the bytes. If their source fails, remove what was stored of them."""
        with self._lock:
            number = next(self._numbers)
        sizes, ending = list[int](), ".age" if self._recipients.public_keys else ""

        def put(numbered: tuple[int, bytes]) -> Blob:
            position, part = numbered
            sizes.append(len(part))
            name = f"{_stem(number)}{position:06}.zst{ending}"
            packed = self._recipients.encrypt(compressed(part))
            return put_blob(self._store, self._prefix, name, packed)

        try:
            parts = map_each(put, enumerate(_in_parts(pieces), 1), _UPLOADS_AT_ONCE)
        except Exception:
            self._discard(number)
            raise
        self._parts[number] = parts
        return WrittenDump(number, sum(sizes), sum(each.size for each in parts))

    def parts_of(self, dumps: Iterable[SavedDump]) -> tuple[Blob, ...]:
        return tuple(part for each in dumps for part in self._parts[each.number])

    def read_back(self, dumps: Iterable[SavedDump]) -> None:
        """Raise DamagedError unless the store gives back what was written."""
        fetch = partial(fetch_blob, self._store, self._prefix)
        run_each(fetch, self.parts_of(dumps), _UPLOADS_AT_ONCE)

    def _discard(self, number: int) -> None:
        # A write-once bucket keeps them. No record names them, so they do no harm.
        with contextlib.suppress(StoreError):
            for stored in list(self._store.list(self._prefix + layout.DUMPS)):
                if stored.key.startswith(self._prefix + _stem(number)):
                    self._store.delete(stored.key)


def _stem(number: int) -> str:
    return f"{layout.DUMPS}{number:04}-"


def _in_parts(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held, size = list[bytes](), 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= PART_BYTES:
            part, held, size = b"".join(held), [], 0
            yield part
    if size:
        yield b"".join(held)


def stored_dumps(
    details: Details, parts: Iterable[Blob] | None, read: Callable[[Blob], bytes]
) -> tuple[StoredDump, ...]:
    """Join the dumps that an index describes to their parts. `read` returns a part's contents."""
    known = tuple(parts or ())
    return tuple(StoredDump(d, partial(_read, d, known, read)) for d in details.dumps or ())


def _read(dump: SavedDump, parts: Iterable[Blob], read: Callable[[Blob], bytes]) -> Iterator[bytes]:
    """Yield a dump's parts, and fetch each while the one before it is used."""
    own = (each for each in parts if each.name.startswith(_stem(dump.number)))
    fetches = (in_background(partial(read, each)) for each in own)
    size, fetch = 0, next(fetches, None)
    while fetch:
        part, fetch = fetch(), next(fetches, None)
        size += len(part)
        if size > dump.size or (fetch is None and size < dump.size):
            break
        yield part
    if size != dump.size:
        raise DamagedError(f"The dump of {dump.name} does not have its {dump.size:,} bytes.")
