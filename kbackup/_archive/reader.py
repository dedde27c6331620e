"""Reading one committed backup's files."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property, partial

from kbackup._archive.blobs import fetch_blob, unpack
from kbackup._archive.encryption import Recipients
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.keys.trust import SignatureCheck
from kbackup._archive.records import Blob, Record
from kbackup._archive.signatures import judge_backup, where_whole
from kbackup._base.errors import DamagedError
from kbackup.stores import Store

# A restore reads each chunk to plan and again to apply; most backups then download only once.
_KEPT_BYTES = 32 << 20
# A larger backup is downloaded again anyway, so only prefetched chunks are kept.
PREFETCH_BYTES = 12 << 20


class BlobReader:
    """Reads the checked files below one prefix of a store."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self._prefix = store, prefix
        self._decrypt: Callable[[bytes], bytes] | None = None
        self._kept: OrderedDict[str, bytes] = OrderedDict()
        self._kept_bytes, self._most_bytes = 0, _KEPT_BYTES
        self._lock = threading.Lock()

    def fetch(self, blob: Blob) -> bytes:
        """Return a file as it is stored."""
        return fetch_blob(self.store, self._prefix, blob)

    def read(self, blob: Blob) -> bytes:
        """Return a file decrypted and decompressed."""
        return unpack(blob, self.fetch_cached(blob), self._decrypt)

    def read_once(self, blob: Blob) -> bytes:
        """Do the same for a file that is not worth remembering."""
        return unpack(blob, self.fetch(blob), self._decrypt)

    def fetch_cached(self, blob: Blob) -> bytes:
        """Fetch a file, and remember the latest few."""
        if (data := self._kept.get(blob.name)) is not None:
            return data
        data = self.fetch(blob)
        with self._lock:
            if blob.name not in self._kept:
                self._kept[blob.name] = data
                self._kept_bytes += len(data)
            while self._kept_bytes > self._most_bytes:
                self._most_bytes = min(_KEPT_BYTES, PREFETCH_BYTES)
                self._kept_bytes -= len(self._kept.popitem(last=False)[1])
        return data

    def forget_prefetched(self) -> None:
        """Free what is kept of a backup that is too large to be kept whole."""
        if self._most_bytes < _KEPT_BYTES:
            self.forget()

    def forget(self) -> None:
        """Make the next reads go to the store again."""
        with self._lock:
            self._kept.clear()
            self._kept_bytes = 0


class BackupReader(BlobReader):
    """Reads one committed backup's files, and decrypts them with the caller's keys."""

    def __init__(self, store: Store, record: Record, keyring: Keyring) -> None:
        super().__init__(store, record.prefix)
        self.record, self.keyring = record, keyring

    @property
    def recipients(self) -> Recipients:
        """The recipients who can read this backup."""
        wrapped = self.record.wrapped_key
        return Recipients(self.record.recipients, self.fetch(wrapped) if wrapped else None)

    @property
    def verdict(self) -> SignatureCheck:
        """What the caller's keys say of the backup's signature."""
        return judge_backup(self.store, self.keyring, self.record)

    @cached_property
    def where_whole(self) -> str:
        """A sentence with a leading space, if only the bucket's older versions have it whole."""
        return where_whole(self.store, self.keyring, self.record.name)

    def fetch(self, blob: Blob) -> bytes:
        try:
            return super().fetch(blob)
        except DamagedError as error:
            raise DamagedError(f"{error}{self.where_whole}") from None

    @property
    def is_readable(self) -> bool:
        return not self.record.recipients or self._decrypt is not None or self.keyring.offered

    def unlock(self) -> None:
        """Find the identity that decrypts this backup, or raise EncryptionError."""
        record = self.record
        with self._lock:
            if record.recipients and self._decrypt is None:
                wrapped = partial(self.fetch, record.wrapped_key) if record.wrapped_key else None
                self._decrypt = self.keyring.unlock(record.name, record.recipients, wrapped)

    def read(self, blob: Blob) -> bytes:
        self.unlock()
        return super().read(blob)
