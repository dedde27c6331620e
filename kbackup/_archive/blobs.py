"""Moving checked bytes in and out of a store."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

import zstandard

from kbackup._archive.encryption import Recipients
from kbackup._archive.envelope import digest
from kbackup._archive.records import Blob
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.retry import Budget, with_retries
from kbackup._base.stopping import check_interrupted
from kbackup.stores import KeyArchivedError, KeyExistsError, KeyMissingError, Store

# Limits on what is read, each far above what is written: a chunk holds 4 MiB and one more object,
# and an index takes about 60 bytes an object.
MAX_RECORD_BYTES = 32 << 20
MAX_CHUNK_BYTES = 64 << 20
MAX_INDEX_BYTES = 512 << 20

PARALLEL_TRANSFERS = 8

# On manifests, as small as the default of 3 and a third quicker.
_COMPRESSION_LEVEL = 2
# On top of a store's own retries, for a download that breaks off or an answer that is lost.
_RETRIES = Budget(3)


def _budget_for(error: Exception) -> Budget | None:
    permanent = isinstance(error, KeyMissingError | KeyArchivedError | KeyExistsError)
    return _RETRIES if isinstance(error, StoreError) and not permanent else None


def read_key(store: Store, key: str, most_bytes: int) -> bytes:
    check_interrupted()
    return with_retries(lambda: _read_once(store, key, most_bytes), _budget_for)


def _read_once(store: Store, key: str, most_bytes: int) -> bytes:
    parts, size = [], 0
    try:
        with closing(store.open(key)) as stream:
            # A file allocates the whole size for each read, in every thread.
            while part := stream.read(1 << 17):
                parts.append(part)
                size += len(part)
                if size > most_bytes:
                    raise DamagedError(f"{key} is longer than the {most_bytes:,} bytes expected.")
    except OSError as error:
        raise StoreError(f"Cannot read {key} from {store.url}: {error}.") from error
    return b"".join(parts)


def has_key(store: Store, key: str) -> bool:
    try:
        store.open(key).close()
    except KeyMissingError:
        return False
    except KeyArchivedError:
        pass
    return True


def create_key(store: Store, key: str, data: bytes) -> None:
    """Create the key. If it already holds these bytes, an earlier try succeeded, so do not fail."""

    def put() -> None:
        try:
            store.put(key, data)
        except StoreError:
            if not _holds(store, key, data):
                raise

    with_retries(put, _budget_for)


def _holds(store: Store, key: str, data: bytes) -> bool:
    try:
        return read_key(store, key, len(data)) == data
    except (StoreError, DamagedError):
        return False


def put_blob(store: Store, prefix: str, name: str, data: bytes) -> Blob:
    create_key(store, prefix + name, data)
    return Blob(name=name, size=len(data), sha256=digest(data))


def put_packed(store: Store, prefix: str, stem: str, lines: bytes, recipients: Recipients) -> Blob:
    name = f"{stem}.jsonl.zst{'.age' if recipients.public_keys else ''}"
    return put_blob(store, prefix, name, recipients.encrypt(compressed(lines)))


def compressed(lines: bytes) -> bytes:
    return zstandard.ZstdCompressor(level=_COMPRESSION_LEVEL, write_checksum=True).compress(lines)


def _limit(blob: Blob) -> int:
    return MAX_INDEX_BYTES if "index." in blob.name else MAX_CHUNK_BYTES


def fetch_blob(store: Store, prefix: str, blob: Blob) -> bytes:
    key = prefix + blob.name
    if blob.size > _limit(blob):
        raise DamagedError(f"{key} is larger than the limit of {_limit(blob) >> 20} MiB.")
    try:
        data = read_key(store, key, blob.size)
    except KeyMissingError:
        raise DamagedError(f"{key} is missing.") from None
    if len(data) != blob.size or digest(data) != blob.sha256:
        raise DamagedError(f"{key} does not match its checksum.")
    return data


def unpack(blob: Blob, data: bytes, decrypt: Callable[[bytes], bytes] | None) -> bytes:
    limit = _limit(blob)
    try:
        packed = decrypt(data) if decrypt else data
        # The frame states its size, and zstd holds it to that.
        if not 0 <= zstandard.frame_content_size(packed) <= limit:
            raise ValueError(f"it would expand beyond the limit of {limit >> 20} MiB")
        return zstandard.ZstdDecompressor().decompress(packed, allow_extra_data=False)
    except (zstandard.ZstdError, ValueError) as error:
        raise DamagedError(f"{blob.name} is refused: {error}.") from None


def sizes_below(store: Store, prefix: str) -> dict[str, int]:
    """List the size of each key below a prefix, by its name without that prefix."""
    return {each.key.removeprefix(prefix): each.size for each in store.list(prefix)}


def first_missing(prefix: str, blobs: Iterable[Blob], sizes: Mapping[str, int]) -> str:
    """Return the key of a blob that `sizes` lacks or has with another size, or ""."""
    return next((prefix + blob.name for blob in blobs if sizes.get(blob.name) != blob.size), "")
