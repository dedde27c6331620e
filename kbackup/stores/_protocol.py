"""What a store must do. `kbackup.testing.StoreConformance` checks each obligation."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol, runtime_checkable

from kbackup._base.errors import StoreError


class KeyMissingError(StoreError):
    """There is nothing under this key."""


class KeyExistsError(StoreError):
    """There is something under this key already."""


class KeyLockedError(StoreError):
    """A retention period or legal hold protects this key."""


class KeyArchivedError(StoreError):
    """The key is there, but must be retrieved from an archive before it can be read."""


class StoredKey(NamedTuple):
    """One entry of a store's listing."""

    key: str
    size: int
    modified: datetime
    """When the key was written, by the store's own clock, with a time zone."""


class Readable(Protocol):
    """The bytes of one key, read in parts."""

    def read(self, size: int, /) -> bytes:
        """Return up to `size` bytes, and none only at the end. A failure raises StoreError."""

    def close(self) -> None: ...


@runtime_checkable
class Store(Protocol):
    """Bytes under keys such as `a/b/c`, safe to use from many threads.

    Every failure is a `kbackup.StoreError`, and no call waits for ever.
    """

    @property
    def url(self) -> str:
        """The URL that opens the same store again. It is shown to people, so it holds no secret."""

    def put(self, key: str, data: bytes) -> None:
        """Create the key, durably and all at once, or raise KeyExistsError. Never overwrite."""

    def open(self, key: str) -> Readable:
        """Start reading, or raise KeyMissingError or KeyArchivedError."""

    def list(self, prefix: str) -> Iterator[StoredKey]:
        """Yield every key below `prefix`, which is empty or ends in a slash, in any order."""

    def delete(self, key: str) -> None:
        """Remove the key if it is there, or raise KeyLockedError."""


@runtime_checkable
class LockingStore(Store, Protocol):
    """A store on which deleting may be forbidden, or may only hide the data."""

    def lock_on(self, key: str) -> str | None:
        """Describe what protects the key from deletion, or return None if nothing does."""

    def hidden_versions(self, prefix: str) -> int:
        """Return how many deleted or replaced versions the store still keeps below `prefix`."""


class Retention(NamedTuple):
    """How a store locks each key that is written to it."""

    period: timedelta
    mode: str


@runtime_checkable
class RetainingStore(LockingStore, Protocol):
    """A store that can lock keys which another program has written."""

    def may_lock(self) -> bool:
        """Return False if no key in this store can be locked."""

    def shows_lock_of(self, key: str) -> bool:
        """Return False if the caller may not see the key's lock. `lock_on` then finds none."""

    def retention(self) -> Retention | None:
        """Return the lock that `put` gives a key, if any."""

    def retained_until(self, key: str) -> datetime | None:
        """Return when the key's retention ends, if it has one, or raise KeyMissingError."""

    def retain(self, key: str, until: datetime, mode: str) -> datetime:
        """Lock a key at least until then, and return the end. Never shorten or weaken a lock."""


class VersionsRefusedError(StoreError):
    """The caller may not see versions or their locks, or the service has none."""


class KeyVersion(NamedTuple):
    """One write or deletion of a key."""

    key: str
    id: str
    modified: datetime
    size: int
    etag: str
    """Equal tags mean equal bytes. Under server-side encryption, equal bytes can differ in it."""
    is_deletion: bool


@runtime_checkable
class VersionedStore(RetainingStore, Protocol):
    """A store that may still have what was deleted or overwritten."""

    def check_versioned(self) -> None:
        """Raise StoreError if the store has never kept versions."""

    def versions(self, prefix: str) -> Iterator[list[KeyVersion]]:
        """Yield the versions of each key that starts with `prefix`, newest first."""

    def open_version(self, version: KeyVersion, part: range | None = None) -> Readable:
        """Start reading a version, or the bytes at these positions of it."""

    def lock_on_version(self, version: KeyVersion) -> str | None:
        """Describe what protects the version from removal, or return None if nothing does."""

    def copy_version(self, version: KeyVersion, key: str) -> None:
        """Copy a version to a key within the store, and ask for no lock on the copy."""

    def url_as_of(self, moment: datetime) -> str:
        """Return the URL of the store as it was at that moment."""


def check_key(key: str) -> str:
    """Refuse a key that could lead outside the store."""
    if "\\" in key or "\0" in key or any(part in ("", ".", "..") for part in key.split("/")):
        raise StoreError(f"The key {key!r} is not a plain relative path.")
    return key
