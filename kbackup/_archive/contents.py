"""Writing objects as chunks and an index."""

import contextlib
import io
import itertools
import secrets
import threading
from collections import Counter
from collections.abc import Iterable

from kbackup._archive.blobs import (
    MAX_CHUNK_BYTES,
    MAX_INDEX_BYTES,
    PARALLEL_TRANSFERS,
    create_key,
    put_packed,
    read_key,
)
from kbackup._archive.dumps import DumpWriter
from kbackup._archive.encryption import Recipients
from kbackup._archive.envelope import digest
from kbackup._archive.index import Run, encode_index
from kbackup._archive.records import Blob, Contents, Details
from kbackup._archive.volume_sizes import dump_marks_of, marks_of, sizes_of
from kbackup._base.errors import Error, StoreError
from kbackup._base.threads import run_each
from kbackup._kube.identity import Entry, Key, ResourceType
from kbackup._kube.manifests import decode, dig
from kbackup._model.redaction import is_secret
from kbackup._model.results import all_accepted
from kbackup.stores import Store

# Large enough to compress well and keep requests few, small enough to fetch for one object.
CHUNK_BYTES = 4 << 20
# Most types hold little, and share a chunk instead of costing a request each.
_SHARED_BELOW_BYTES = 256 << 10
MAX_OBJECT_BYTES = MAX_CHUNK_BYTES // 2


class ContentsWriter:
    """Writes objects as chunks, and then their index. Each thread uses its own Batch."""

    def __init__(self, store: Store, prefix: str, recipients: Recipients, folder: str = "") -> None:
        self.secrets_refusal: Error | None = None
        """The error to raise when a Secret is added, if Secrets are refused."""
        self._store, self._prefix, self._recipients, self._folder = (
            store,
            prefix,
            recipients,
            folder,
        )
        self.dumps = DumpWriter(store, prefix, recipients)
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._chunks: list[Blob] = []
        self._runs: list[Run] = []
        self._shared: list[tuple[Run, bytes]] = []
        self.counts: Counter[str] = Counter()
        """Objects kept so far, by type."""
        self._in_namespace: Counter[str] = Counter()
        self.namespace_digests: dict[str, str] = {}
        """Under encryption, the digest of each Namespace's UID, stored in place of its name."""
        self._uids: dict[Key, str] = {}
        """Under encryption, the UIDs of the claims and Namespaces."""
        self.claim_digests: dict[str, str] = {}
        """Under encryption, the digest that replaces each claim's or dump's name, once finished."""

    def batch(self) -> "Batch":
        return Batch(self)

    def move_to(self, store: Store) -> None:
        """Move the files written so far to another store, and write there. No batch may be open."""
        held, self._store = self._store, store
        self.dumps = DumpWriter(store, self._prefix, self._recipients)

        def move(key: str) -> None:
            create_key(store, key, read_key(held, key, MAX_INDEX_BYTES))
            held.delete(key)

        run_each(move, [each.key for each in held.list(self._prefix)], PARALLEL_TRANSFERS)

    def add_all(self, objects: Iterable[tuple[Entry, bytes]]) -> None:
        for _, of_one_type in itertools.groupby(objects, lambda pair: pair[0].type.id):
            batch = self.batch()
            batch.add(of_one_type)
            batch.keep()

    def finish(
        self, details: Details, types: Iterable[ResourceType], point_in_time: bool
    ) -> Contents:
        self._flush_shared()
        runs = sorted(self._runs, key=lambda run: run.type)
        index = encode_index(details, types, runs)
        return Contents(
            index=put_packed(
                self._store, self._prefix, f"{self._folder}index", index, self._recipients
            ),
            chunks=tuple(sorted(self._chunks, key=lambda blob: blob.name)),
            objects=self.counts.total(),
            complete=all_accepted(details.gaps),
            point_in_time=point_in_time,
            details=None if self._recipients.public_keys else details,
            namespace_counts=self._namespace_counts(),
            volume_sizes=self._volume_sizes(details),
            dumps=self.dumps.parts_of(details.dumps or ()) or None,
        )

    def _volume_sizes(self, details: Details) -> dict[str, int] | None:
        if not ((sizes := sizes_of(details)) and self._recipients.public_keys):
            return None
        self.claim_digests = marks_of(details.volumes or (), self._uids)
        self.claim_digests |= dump_marks_of(details.dumps or (), self._uids)
        return {self.claim_digests[name]: size for name, size in sizes.items()}

    def _namespace_counts(self) -> dict[str, int]:
        counts = {name: count for name, count in self._in_namespace.items() if name}
        if not self._recipients.public_keys:
            return counts
        # A digest of the name could be matched against guesses.
        return {mark: counts.get(name, 0) for name, mark in self.namespace_digests.items()}

    def _put(self, parts: list[tuple[Run, bytes]]) -> Blob:
        stem = f"{self._folder}{next(self._numbers):06}"
        lines = b"".join(text for _, text in parts)
        blob = put_packed(self._store, self._prefix, stem, lines, self._recipients)
        line = 0
        for run, _ in parts:
            run.chunk, run.line = blob.name, line
            line += run.count
        return blob

    def _keep(
        self, written: list[tuple[Run, Blob]], rest: tuple[Run, bytes] | None, places: Counter[str]
    ) -> None:
        with self._lock:
            self._in_namespace.update(places)
            runs = [run for run, _ in written]
            if rest:
                runs.append(rest[0])
            self._runs += runs
            self._chunks += [blob for _, blob in written]
            for run in runs:
                self.counts[run.type] += run.count
            if rest:
                self._shared.append(rest)
                if sum(len(text) for _, text in self._shared) >= CHUNK_BYTES:
                    self._flush_shared()

    def _flush_shared(self) -> None:
        if self._shared:
            self._chunks.append(self._put(self._shared))
            self._shared = []


class Batch:
    """The objects from one try at reading one type. They count only once the batch is kept."""

    def __init__(self, writer: ContentsWriter) -> None:
        self._writer = writer
        self._written: list[tuple[Run, Blob]] = []
        self._entries: list[Entry] = []
        self._lines = io.BytesIO()
        self._in_namespace: Counter[str] = Counter()

    def add(self, objects: Iterable[tuple[Entry, bytes]]) -> None:
        is_encrypted = bool(self._writer._recipients.public_keys)
        refusal = self._writer.secrets_refusal
        for entry, body in objects:
            if refusal and is_secret(entry.key):
                raise refusal
            if len(body) > MAX_OBJECT_BYTES:
                raise Error(f"{entry.key} is over the limit of {MAX_OBJECT_BYTES >> 20} MiB.")
            if is_encrypted and entry.type.id in ("namespaces", "persistentvolumeclaims"):
                uid = self._writer._uids[entry.key] = _uid(body)
                if not entry.namespace:
                    self._writer.namespace_digests[entry.name] = digest(uid.encode())[:12]
            self._entries.append(entry)
            self._lines.writelines((body, b"\n"))
            if self._lines.tell() >= CHUNK_BYTES:
                self._flush()

    def keep(self) -> None:
        if self._lines.tell() >= _SHARED_BELOW_BYTES:
            self._flush()
        rest = self._take() if self._entries else None
        self._writer._keep(self._written, rest, self._in_namespace)

    def discard(self) -> None:
        for _, blob in self._written:
            # A write-once bucket keeps it. No record names it, so it does no harm.
            with contextlib.suppress(StoreError):
                self._writer._store.delete(self._writer._prefix + blob.name)

    def _flush(self) -> None:
        part = self._take()
        self._written.append((part[0], self._writer._put([part])))

    def _take(self) -> tuple[Run, bytes]:
        self._in_namespace.update(entry.namespace for entry in self._entries)
        part = Run.of(self._entries), self._lines.getvalue()
        self._entries, self._lines = [], io.BytesIO()
        return part


def _uid(body: bytes) -> str:
    return str(dig(decode(body), "metadata", "uid") or secrets.token_hex())
