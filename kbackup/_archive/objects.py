"""The objects of a backup at one moment."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from kbackup._archive.blobs import PARALLEL_TRANSFERS
from kbackup._archive.index import Run, decode_index
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Contents
from kbackup._base.errors import DamagedError
from kbackup._base.threads import run_each
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._model.objects import ObjectSet, OnDamage
from kbackup._model.selection import NamespaceLabels

_OPEN_CHUNKS = 12
_PREFETCH_BYTES = 12 << 20


class StoredObjects(ObjectSet):
    """The objects of a stored backup, read through its index."""

    def __init__(self, reader: BackupReader, contents: Contents) -> None:
        self.reader = reader
        self.details, self.catalog, runs = decode_index(reader.read(contents.index))
        self.name, self.gaps = reader.record.name, self.details.gaps
        self.filters, self.exhaustive = self.details.filters, self.details.exhaustive
        self._blobs = {blob.name: blob for blob in contents.chunks}
        self._runs: dict[str, list[Run]] = defaultdict(list)
        for run in runs:
            self._runs[run.type].append(run)
        self._changed: dict[str, dict[tuple[str, str], Entry | None]] = defaultdict(dict)
        self._lines = lru_cache(_OPEN_CHUNKS)(self._read_lines)
        self._by_name = lru_cache(256)(self._index_by_name)
        self._run_entries = lru_cache(32)(self._decode_run)

    def blob_of(self, entry: Entry) -> Blob:
        return self._blobs[entry.chunk]

    def change(self, entry: Entry, blob: Blob | None) -> None:
        """Lay a later version of an object over the base, or with no blob, its deletion.

        Changes come before any reading.
        """
        if self.catalog.by_id(entry.type.id) is None:
            self.catalog = self.catalog.joined([entry.type])
        self._changed[entry.type.id][entry.namespace, entry.name] = entry if blob else None
        if blob:
            self.know(blob)

    def know(self, blob: Blob) -> None:
        """Let it read bodies from a file of the log."""
        self._blobs[blob.name] = blob

    @property
    def types(self) -> list[ResourceType]:
        """Those that have objects here."""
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
        """Every namespace that has objects here or is one, with its labels if they are known."""
        names = {name for runs in self._runs.values() for run in runs for name in run.namespaces}
        names |= {name for changed in self._changed.values() for name, _ in changed}
        type = self.catalog.by_id("namespaces")
        stored = {entry.name: entry.labels for entry in self.entries(type)} if type else {}
        return {name: {} for name in names if name} | stored

    def body(self, entry: Entry) -> bytes:
        lines = self._lines(entry.chunk)
        if not 0 <= entry.line < len(lines):
            raise DamagedError(f"The index places {entry.key} outside {entry.chunk}.")
        return lines[entry.line]

    def read(
        self, entries: Iterable[Entry], on_damage: OnDamage | None = None
    ) -> Iterator[tuple[Entry, bytes]]:
        """The bodies, a chunk at a time, in the order in which the entries name the chunks."""
        by_chunk: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_chunk[entry.chunk].append(entry)
        names = list(by_chunk)
        fetched_until = 0
        for position, name in enumerate(names):
            if position >= fetched_until:
                fetched_until = position + self._prefetch(names[position:][:PARALLEL_TRANSFERS])
            try:
                bodies = [self.body(entry) for entry in by_chunk[name]]
            except DamagedError as error:
                if on_damage is None:
                    raise
                on_damage(by_chunk[name], error)
            else:
                yield from zip(by_chunk[name], bodies, strict=True)

    def _prefetch(self, names: list[str]) -> int:
        blobs = [self._blobs[name] for name in names if name in self._blobs]
        totals = itertools.accumulate(blob.size for blob in blobs)
        blobs = blobs[: sum(total <= _PREFETCH_BYTES for total in totals)]

        def fetch(blob: Blob) -> None:
            with contextlib.suppress(DamagedError):  # It is raised when its turn comes.
                self.reader.stored(blob)

        if len(blobs) > 1:
            run_each(fetch, blobs, PARALLEL_TRANSFERS)
        return len(blobs)

    def _read_lines(self, chunk: str) -> list[bytes]:
        if chunk not in self._blobs:
            raise DamagedError(f"The index names {chunk!r}, which is no chunk of this backup.")
        return self.reader.read(self._blobs[chunk]).split(b"\n")[:-1]

    def _decode_run(self, type: ResourceType, position: int) -> list[Entry]:
        return self._runs[type.id][position].entries(type)

    def _index_by_name(self, type: ResourceType, namespace: str) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.entries(type, namespace)}

    def forget(self) -> None:
        self._lines.cache_clear()
        self.reader.forget()
