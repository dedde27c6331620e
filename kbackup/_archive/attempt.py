"""One try at writing a backup. Data goes first, and the commit record last."""

import contextlib
import itertools
import time
from typing import Any, Self

from kbackup._archive import layout
from kbackup._archive.blobs import create_key, put_blob
from kbackup._archive.contents import ContentsWriter
from kbackup._archive.encryption import Lock
from kbackup._archive.records import Blob, Record, seal
from kbackup._model.errors import ExistsError, StoreError, UsageError
from kbackup._model.times import now
from kbackup.stores import KeyExistsError, KeyMissingError, Store

# Half the age at which prune takes an attempt for abandoned, so that the two never meet.
GIVE_UP_SECONDS = 24 * 3600


class Attempt:
    """As a context manager, it clears its keys away unless it may have committed."""

    def __init__(self, store: Store, name: str, lock: Lock) -> None:
        self.store, self.name, self.lock = store, layout.check_name(name), lock
        self.id = layout.new_attempt()
        self.prefix = layout.attempt_prefix(name, self.id)
        self.started = now()
        self.warnings: list[str] = []
        self.create_only = True
        self._wrapped_key: Blob | None = None
        self._may_be_committed = False

    def __enter__(self) -> Self:
        self._refuse_existing()
        refuse_velero_prefix(self.store)
        try:
            self._probe_store()
            if wrapped := self.lock.wrapped_key:
                self._wrapped_key = put_blob(self.store, self.prefix, "key.age", wrapped)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self._may_be_committed:
            with contextlib.suppress(StoreError):  # What stays is prune's to clear.
                for stored in list(self.store.list(self.prefix)):
                    self.store.delete(stored.key)

    def contents(self) -> ContentsWriter:
        return ContentsWriter(self.store, self.prefix, self.lock)

    def commit(self, **fields: Any) -> Record:
        defaults = {"created": self.started, "duration": (now() - self.started).total_seconds()}
        own = {
            "name": self.name,
            "attempt": self.id,
            "recipients": self.lock.recipients,
            "wrapped_key": self._wrapped_key,
        }
        record = Record(**defaults | fields | own)
        self._check_keys(record)
        if not self.create_only:
            self._refuse_existing()
        # If the answer is lost, the record may be there, and then its data must stay.
        self._may_be_committed = True
        try:
            create_key(self.store, layout.commit_key(self.name), seal(record))
        except KeyExistsError:
            self._may_be_committed = not self._is_anothers()
            raise self._name_taken() from None
        return record

    def _is_anothers(self) -> bool:
        with contextlib.suppress(StoreError):
            key = layout.commit_key(self.name)
            with contextlib.closing(self.store.open(key)) as stream:
                start = stream.read(1024)
            return b'"attempt"' in start and self.id.encode() not in start
        return False

    def _probe_store(self) -> None:
        """Fail early if the store is not writable, and learn whether it would overwrite."""
        self.create_only = refuses_overwriting(self.store, self.prefix)
        if not self.create_only:
            self.warnings.append(
                f"{self.store.url} ignores create-only writes (If-None-Match), so two backups that "
                "are given one name at the same instant could replace each other."
            )

    def _check_keys(self, record: Record) -> None:
        if time.time() - self.started.timestamp() > GIVE_UP_SECONDS:
            raise StoreError("The backup took over 24 hours, so prune may have cleared its start.")
        sizes = {stored.key: stored.size for stored in self.store.list(self.prefix)}
        for blob in record.blobs:
            if sizes.get(self.prefix + blob.name) != blob.size:
                raise StoreError(
                    f"{self.prefix}{blob.name} was removed or changed while the backup ran, so "
                    "the backup was not committed."
                )

    def _refuse_existing(self) -> None:
        try:
            self.store.open(layout.commit_key(self.name)).close()
        except KeyMissingError:
            return
        raise self._name_taken()

    def _name_taken(self) -> ExistsError:
        return ExistsError(
            f"A backup named {self.name!r} exists already in {self.store.url}. "
            "Choose another name, or delete that one first."
        )


def refuses_overwriting(store: Store, prefix: str) -> bool:
    create_key(store, f"{prefix}started", b"")
    try:
        store.put(f"{prefix}started", b"")
    except StoreError:
        return True
    return False


def refuse_velero_prefix(store: Store) -> None:
    # Each of Velero's backups has about ten files, so the first few tell.
    for stored in itertools.islice(store.list("backups/"), 50):
        if stored.key.count("/") == 2 and stored.key.endswith("/velero-backup.json"):
            raise UsageError(
                f"{store.url} holds Velero's backups, and Velero stops working when other folders "
                "appear there. Choose another prefix."
            )
