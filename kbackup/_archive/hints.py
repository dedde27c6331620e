"""A file that sums up a store's commit records, so that few of them need to be read.

It is only a hint. A row counts only while the store lists its record with the same size and time.
"""

import contextlib
from collections.abc import Iterable
from datetime import datetime

import msgspec

from kbackup._archive import layout
from kbackup._archive.blobs import MAX_CHUNK_BYTES, compressed, create_key, read_key, unpack
from kbackup._archive.commits import Commit
from kbackup._archive.owners import cluster_id
from kbackup._archive.records import Blob
from kbackup._archive.series import series_key
from kbackup._base.errors import DamagedError, StoreError
from kbackup._model.results import Source
from kbackup.stores import Store, StoredKey

SHORT_ID = 8
_IMPORTED = ("imported", "etcd snapshot")


def is_start_of_id(start: str, *ids: str) -> bool:
    """Return whether a value of --cluster-name stands for one of these ids.

    A writer chooses its cluster's id, so an id that could be another cluster's name is none.
    """
    is_an_id = len(start) >= SHORT_ID and not start.strip("0123456789abcdef-")
    return is_an_id and any(id.startswith(start) for id in ids)


class Brief(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The fields of a commit record that are needed to choose among backups."""

    name: str
    record_size: int
    stored: datetime
    created: datetime
    series: str
    named_series: str | None
    cluster_name: str | None
    source_id: str
    source_name: str
    watch: str | None
    labels: dict[str, str]
    safety: bool
    """True for a safety backup or a rescued one."""
    rescued: bool
    imported: bool
    continuous: bool
    complete: bool
    objects: int
    """The number of objects, or 0 for a continuous backup, whose record has no count."""
    source_server: str
    source_fingerprint: str
    source_root_ca: str
    cluster_id: str
    signed_since: datetime | None
    """When its series began to be signed, or None if it has no signature."""
    by_writer_key: bool
    """True if its signature speaks only for its cluster's name, and not for its id or series."""

    @classmethod
    def of(cls, commit: Commit, record_size: int) -> "Brief":
        record = commit.record
        return cls(
            name=record.name,
            record_size=record_size,
            stored=commit.stored,
            created=record.created,
            series=series_key(record),
            named_series=record.named_series,
            cluster_name=record.cluster_name,
            source_id=record.source.id,
            source_name=record.source.name,
            watch=record.watch,
            labels=record.labels,
            safety=record.safety,
            rescued=bool(record.rescued),
            # Only its source's name tells that a stored record is an import's.
            imported=not record.source.server and record.source.name in _IMPORTED,
            continuous=record.contents is None,
            complete=record.contents is not None and record.contents.complete,
            objects=record.contents.objects if record.contents else 0,
            source_server=record.source.server,
            source_fingerprint=record.source.fingerprint,
            source_root_ca=record.source.root_ca,
            cluster_id=cluster_id(record.source),
            signed_since=(record.signed_since or record.created) if record.signature else None,
            by_writer_key=bool(record.signer_cluster),
        )

    @property
    def source(self) -> Source:
        """The fields of the source that tell one cluster from another."""
        return Source(
            id=self.source_id, fingerprint=self.source_fingerprint, root_ca=self.source_root_ca
        )

    def has_id(self, start: str) -> bool:
        return is_start_of_id(start, self.source_id, self.cluster_id)

    def describes(self, key: StoredKey | None) -> bool:
        return key is not None and key.size == self.record_size and key.modified == self.stored


_decode_rows = msgspec.json.Decoder(Brief).decode_lines


def read_hints(store: Store) -> tuple[list[Brief], list[str]]:
    """Return the rows of the newest file, if it can be read, and the keys of all files."""
    files: list[StoredKey] = []
    with contextlib.suppress(StoreError, DamagedError, msgspec.DecodeError):
        files = [each for each in store.list(layout.HINTS) if layout.HINT_KEY.fullmatch(each.key)]
        if whole := [each for each in files if each.key.endswith(".zst")]:
            key = max(whole, key=lambda each: each.modified).key
            # zstd's own checksum finds damage.
            blob = Blob.model_construct(name=key, size=0, sha256="")
            lines = unpack(blob, read_key(store, key, MAX_CHUNK_BYTES), None)
            return _decode_rows(lines), [each.key for each in files]
    return [], [each.key for each in files]


def write_hints(store: Store, briefs: Iterable[Brief], replacing: list[str]) -> None:
    """Write a new hints file and delete the old ones.

    Store errors are ignored, because hints only save time.
    """
    with contextlib.suppress(StoreError):
        if lines := msgspec.json.Encoder().encode_lines(briefs):
            create_key(store, f"{layout.HINTS}{layout.new_attempt()}.jsonl.zst", compressed(lines))
        for key in replacing:
            with contextlib.suppress(StoreError):
                store.delete(key)
