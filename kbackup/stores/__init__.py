"""Where backups are kept: the Store protocol, and how a URL finds its implementation."""

from kbackup.stores._bucket_url import BucketUrl
from kbackup.stores._file import FileStore
from kbackup.stores._memory import MemoryStore
from kbackup.stores._protocol import (
    KeyArchivedError,
    KeyExistsError,
    KeyLockedError,
    KeyMissingError,
    LockingStore,
    Readable,
    Store,
    StoredKey,
    check_key,
)
from kbackup.stores._registry import StoreLike, open_store

__all__ = [
    "BucketUrl",
    "FileStore",
    "KeyArchivedError",
    "KeyExistsError",
    "KeyLockedError",
    "KeyMissingError",
    "LockingStore",
    "MemoryStore",
    "Readable",
    "Store",
    "StoreLike",
    "StoredKey",
    "check_key",
    "open_store",
]
