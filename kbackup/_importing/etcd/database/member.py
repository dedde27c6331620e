"""Reading etcd's own database: a snapshot, or a member's file with its write-ahead log."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from kbackup._base.errors import UsageError
from kbackup._importing.etcd.database import wal
from kbackup._importing.etcd.database.bolt import BoltFile
from kbackup._importing.etcd.database.keys import Counters, Keys
from kbackup._importing.etcd.database.protobuf import MalformedError, Message
from kbackup._model.progress import Meter

_DIGEST_BYTES = 32
_PART_BYTES = 1 << 20
# Eight bytes of revision, "_", and eight that count within it. A deletion has a "t" after them.
_REVISION_BYTES = 17
_KEY, _CREATED, _REVISION, _VERSION, _VALUE, _LEASE = range(1, 7)
_REVISIONS_PER_REPORT = 1000


def read_etcd(file: int, logs: Sequence[Path], keys: Keys, where: str, meter: Meter) -> list[str]:
    """Fill `keys`, and return warnings."""
    bolt = BoltFile(file)
    if not (b"key" in bolt and b"meta" in bolt):
        raise UsageError(f"{where} is a bbolt database, but not etcd's: it has no key bucket.")
    is_snapshot = _check_digest(file, bolt, meter)
    keys.file = file
    _read_revisions(bolt, keys, meter)
    wanted = (b"consistent_index", b"finishedCompactRev")
    meta = {item.key: bolt.value(item) for item in bolt.items(b"meta") if item.key in wanted}
    applied, compacted = (int.from_bytes(meta.get(name, b"")[:8]) for name in wanted)
    if compacted >> 62:
        raise MalformedError("its compacted revision is out of range")
    keys.revision = max(keys.revision, compacted)
    if is_snapshot:
        return []
    warnings = ["The database has no checksum, unlike a snapshot, so a changed byte may not show."]
    if bolt.lost_a_meta_page:
        warnings.append("One of its two meta pages is damaged, so it may lack its last write.")
    if not logs:
        return [
            *warnings,
            "etcd's last writes may be only in its log. Import the whole data folder to have them.",
        ]
    is_alone = sum(1 for _ in bolt.items(b"members")) == 1
    return warnings + wal.replay(logs, applied, is_alone, keys)


def _check_digest(file: int, bolt: BoltFile, meter: Meter) -> bool:
    """Check the SHA-256 that ends a snapshot. Returns whether there is one."""
    size = os.fstat(file).st_size
    if size % bolt.page_size == 0:
        return False
    if size % bolt.page_size != _DIGEST_BYTES:
        raise MalformedError("it is cut short, or has something appended")
    digest, end = hashlib.sha256(), size - _DIGEST_BYTES
    for offset in range(0, end, _PART_BYTES):
        digest.update(os.pread(file, min(_PART_BYTES, end - offset), offset))
        meter.advance(0, f"checking the snapshot, {100 * offset // end}%")
    if digest.digest() != os.pread(file, _DIGEST_BYTES, end):
        raise MalformedError("it does not match its own checksum")
    return True


def _read_revisions(bolt: BoltFile, keys: Keys, meter: Meter) -> None:
    for count, item in enumerate(bolt.items(b"key")):
        if count % _REVISIONS_PER_REPORT == 0:
            meter.advance(0, f"reading the snapshot, {count:,} revisions")
        revision, mark = int.from_bytes(item.key[:8]), item.key[_REVISION_BYTES:]
        is_revision = len(item.key) >= _REVISION_BYTES and item.key[8:9] == b"_"
        if not is_revision or mark not in (b"", b"t") or revision >> 62:
            raise MalformedError("its key bucket holds something other than revisions")
        record = Message(bolt.value(item))
        key, _ = record.data(_KEY), record.data(_VALUE)
        if not key or not (mark or record.number(_REVISION) == revision):
            raise MalformedError(f"the record of revision {revision} is invalid")
        if mark:
            keys.delete(key)
            keys.revision = revision
            continue
        counters = Counters(record.number(_VERSION), record.number(_CREATED), revision)
        keys.put(key, counters, range(item.offset, item.offset + item.size), record.number(_LEASE))
