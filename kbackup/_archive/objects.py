"""The objects of a backup at one moment."""

import contextlib
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache, partial

from kbackup._archive.blobs import PARALLEL_TRANSFERS
from kbackup._archive.contents import ContentsWriter
from kbackup._archive.dumps import stored_dumps
from kbackup._archive.encryption import Recipients
from kbackup._archive.index import Index, Run, decode_index
from kbackup._archive.reader import PREFETCH_BYTES, BackupReader, BlobReader
from kbackup._archive.records import Blob, Contents
from kbackup._base.errors import DamagedError
from kbackup._base.threads import run_each
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import Manifest
from kbackup._model.objects import ObjectSet, OnDamage, checked_manifest
from kbackup._model.results import Gap
from kbackup._model.selection import NamespaceLabels
from kbackup.stores import MemoryStore

_OPEN_CHUNKS = 12
# A read of more chunks than this makes one pass over the backup, and keeps none open.
_FEW_CHUNKS = 2


class Overlay:
    """Later versions of objects, and deletions, to lay over an index.

    A change is an entry with the file that has its body, or with None for its deletion.
    """

    def __init__(
        self, changes: Iterable[tuple[Entry, Blob | None]] = (), over: "Overlay | None" = None
    ) -> None:
        self.entries: dict[str, dict[tuple[str, str], Entry | None]] = {}
        """The changes by type, and then by namespace and name."""
        self.types: dict[str, ResourceType] = {}
        self.blobs: dict[str, Blob] = {}
        if over:
            self.entries = {id: dict(entries) for id, entries in over.entries.items()}
            self.types, self.blobs = dict(over.types), dict(over.blobs)
        for entry, blob in changes:
            self.types.setdefault(entry.type.id, entry.type)
            of_type = self.entries.setdefault(entry.type.id, {})
            of_type[entry.namespace, entry.name] = entry if blob else None
            if blob:
                self.blobs[blob.name] = blob


class IndexedObjects(ObjectSet):
    """Objects in compressed chunks, found through an index."""

    def __init__(
        self, name: str, reader: BlobReader, index: Index, chunks: Iterable[Blob], overlay: Overlay
    ) -> None:
        self.name, self._reader = name, reader
        self.details, self.catalog = index.details, index.catalog
        self.gaps, self.filters = self.details.gaps, self.details.filters
        self.exhaustive, self.imported = self.details.exhaustive, self.details.imported
        if new_types := [t for t in overlay.types.values() if not self.catalog.by_id(t.id)]:
            self.catalog = self.catalog.joined(new_types)
        self._blobs = {blob.name: blob for blob in chunks} | overlay.blobs
        self._runs: dict[str, list[Run]] = defaultdict(list)
        for run in index.runs:
            self._runs[run.type].append(run)
        self._changed = overlay.entries
        # Through a proxy, so that dropping the last reference frees the index at once.
        own, cls = weakref.proxy(self), IndexedObjects
        self._lines = lru_cache(_OPEN_CHUNKS)(partial(cls._read_lines, own))
        self._by_name = lru_cache(256)(partial(cls._index_by_name, own))
        self._run_entries = lru_cache(32)(partial(cls._decode_run, own))

    @property
    def types(self) -> list[ResourceType]:
        found = (self.catalog.by_id(id) for id in sorted({*self._runs, *self._changed}))
        return [type for type in found if type]

    def entries(self, type: ResourceType, namespace: str | None = None) -> list[Entry]:
        runs = self._runs.get(type.id, ())
        if namespace is None:
            found = [entry for run in runs for entry in run.entries(type)]
        else:
            holding = (at for at, run in enumerate(runs) if namespace in run.namespaces)
            nearby = (entry for at in holding for entry in self._run_entries(type, at))
            found = [entry for entry in nearby if entry.namespace == namespace]
        if changed := self._changed.get(type.id):
            found = [entry for entry in found if (entry.namespace, entry.name) not in changed]
            found += [e for e in changed.values() if e and namespace in (None, e.namespace)]
            found.sort(key=lambda entry: (entry.namespace, entry.name))
        return found

    def find(self, key: Key) -> Entry | None:
        type = self.catalog.by_kind(key.group, key.kind)
        if type is None:
            return None
        return self._by_name(type, key.namespace if type.namespaced else "").get(key.name)

    @cached_property
    def namespaces(self) -> NamespaceLabels:
        names = {name for runs in self._runs.values() for run in runs for name in run.namespaces}
        names |= {name for changed in self._changed.values() for name, _ in changed}
        type = self.catalog.by_id("namespaces")
        stored = {entry.name: entry.labels for entry in self.entries(type)} if type else {}
        return {name: {} for name in names if name} | stored

    def blob_of(self, entry: Entry) -> Blob:
        if entry.chunk not in self._blobs:
            raise DamagedError(
                f"The index names {entry.chunk!r}, which is no chunk of this backup."
            )
        return self._blobs[entry.chunk]

    def body(self, entry: Entry) -> bytes:
        return _line_of(entry, self._lines(self.blob_of(entry)))

    def manifest_in(self, blob: Blob, entry: Entry) -> Manifest:
        """Read a version of an object from any file of the same backup."""
        return checked_manifest(entry, _line_of(entry, self._lines(blob)))

    def read(
        self, entries: Iterable[Entry], on_damage: OnDamage | None = None
    ) -> Iterator[tuple[Entry, bytes]]:
        """Read the bodies a chunk at a time, in the order in which the entries name the chunks."""
        by_chunk: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_chunk[entry.chunk].append(entry)
        names = list(by_chunk)
        fetched_until = 0
        lines_of = self._lines if len(names) <= _FEW_CHUNKS else self._read_lines
        for position, name in enumerate(names):
            if position >= fetched_until:
                fetched_until = position + self._prefetch(names[position:][:PARALLEL_TRANSFERS])
            try:
                bodies = self._bodies(by_chunk[name], lines_of)
            except DamagedError as error:
                if on_damage is None:
                    raise
                on_damage(by_chunk[name], error)
            else:
                yield from zip(by_chunk[name], bodies, strict=True)

    def _bodies(
        self, of_one_chunk: list[Entry], lines_of: Callable[[Blob], list[bytes]]
    ) -> list[bytes]:
        lines = lines_of(self.blob_of(of_one_chunk[0]))
        return [_line_of(entry, lines) for entry in of_one_chunk]

    def _prefetch(self, names: list[str]) -> int:
        blobs = [self._blobs[name] for name in names if name in self._blobs]
        totals = itertools.accumulate(blob.size for blob in blobs)
        blobs = blobs[: sum(total <= PREFETCH_BYTES for total in totals)]

        def fetch(blob: Blob) -> None:
            # The error is raised later, when this chunk is read.
            with contextlib.suppress(DamagedError):
                self._reader.fetch_cached(blob)

        if len(blobs) > 1:
            run_each(fetch, blobs, PARALLEL_TRANSFERS)
        return len(blobs)

    def _read_lines(self, blob: Blob) -> list[bytes]:
        return self._reader.read(blob).split(b"\n")[:-1]

    def _decode_run(self, type: ResourceType, position: int) -> list[Entry]:
        return self._runs[type.id][position].entries(type)

    def _index_by_name(self, type: ResourceType, namespace: str) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.entries(type, namespace)}

    def close_chunks(self) -> None:
        self._lines.cache_clear()
        self._reader.forget_prefetched()

    def forget(self) -> None:
        """Make the next reads go to the store again."""
        self.close_chunks()
        self._reader.forget()


def _line_of(entry: Entry, lines: list[bytes]) -> bytes:
    if not 0 <= entry.line < len(lines):
        raise DamagedError(f"The index places {entry.key} outside {entry.chunk}.")
    return lines[entry.line]


class StoredObjects(IndexedObjects):
    """The objects of a committed backup, with any later changes laid over them."""

    def __init__(
        self, reader: BackupReader, index: Index, chunks: Iterable[Blob], overlay: Overlay
    ) -> None:
        super().__init__(reader.record.name, reader, index, chunks, overlay)
        self.reader = reader
        self.volumes, contents = reader.record.saved_volumes(self.details), reader.record.contents
        self.dumps = stored_dumps(self.details, contents and contents.dumps, reader.read_once)

    @property
    def gaps_in_time(self) -> list[Gap]:
        """The gaps that come from damage to a log, or from time that the log did not cover."""
        return [gap for gap in self.gaps if gap not in self.details.gaps]


def read_index(reader: BlobReader, contents: Contents) -> Index:
    return decode_index(reader.read(contents.index))


def read_objects(reader: BackupReader, contents: Contents) -> StoredObjects:
    return StoredObjects(reader, read_index(reader, contents), contents.chunks, Overlay())


def spool(name: str, write: Callable[[ContentsWriter], Contents]) -> IndexedObjects:
    """Hold what `write` writes in memory, compressed. Nothing is committed."""
    store = MemoryStore()
    contents, reader = write(ContentsWriter(store, "", Recipients())), BlobReader(store, "")
    return IndexedObjects(name, reader, read_index(reader, contents), contents.chunks, Overlay())
