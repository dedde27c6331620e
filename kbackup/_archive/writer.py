"""Writing a backup. Data goes first, and the commit record last."""

import contextlib
import itertools
import logging
import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Self

from kbackup._archive import layout
from kbackup._archive.blobs import (
    MAX_RECORD_BYTES,
    PARALLEL_TRANSFERS,
    create_key,
    has_key,
    put_blob,
    read_key,
)
from kbackup._archive.clock import TOLERANCE
from kbackup._archive.contents import ContentsWriter
from kbackup._archive.encryption import Recipients
from kbackup._archive.envelope import Moved, seal, seal_copy, unseal
from kbackup._archive.keys.signers import Signature, Signer
from kbackup._archive.records import Blob, Contents, Details, Loss, Record, VolumeData
from kbackup._base.errors import Error, ExistsError, StoreError, UsageError
from kbackup._base.text import counted
from kbackup._base.threads import finishes_within, run_each
from kbackup._base.times import now, timestamp
from kbackup._model.results import Source
from kbackup.stores import KeyExistsError, MemoryStore, Store

log = logging.getLogger("kbackup")

# Half the age at which prune treats an attempt as abandoned, so it never deletes a live one.
GIVE_UP_SECONDS = 24 * 3600
# After Ctrl-C or SIGTERM. The store may be the very thing that hangs.
CLEAN_UP_SECONDS = 5


class BackupWriter:
    """Writes one backup: its objects through `contents`, and then its record with `commit`.

    As a context manager, it removes its files unless it may have committed.

    With a `secrets_refusal`, the first Secret raises that error. So that the store is then
    untouched, the contents wait in memory, compressed, until `release` or `commit`.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        recipients: Recipients,
        started: datetime | None = None,
        *,
        signer: Signer | None = None,
        secrets_refusal: Error | None = None,
    ) -> None:
        self.store, self.name, self.recipients = store, layout.check_name(name), recipients
        self.signer = signer
        self.id = layout.new_attempt()
        self.prefix = layout.attempt_prefix(name, self.id)
        self.started = started or now()
        """The start time. It is corrected by the store's clock if this machine's is wrong."""
        self._began = time.time()
        self._is_held = secrets_refusal is not None
        self.contents = ContentsWriter(
            MemoryStore() if self._is_held else store, self.prefix, recipients
        )
        self.contents.secrets_refusal = secrets_refusal
        self.warnings: list[str] = []
        self.create_only = True
        self._wrapped_key: Blob | None = None
        self.may_be_committed = False

    def __enter__(self) -> Self:
        self._refuse_existing()
        refuse_velero_prefix(self.store)
        try:
            if not self._is_held:
                self._begin(late_by=timedelta())
        except BaseException as error:
            self._clean_up(error)
            raise
        return self

    def release(self) -> None:
        """Store the contents that wait in memory. Call it once every object is written."""
        if self._is_held:
            self._is_held = False
            self._begin(late_by=timedelta(seconds=time.time() - self._began))
            self.contents.move_to(self.store)

    def _begin(self, late_by: timedelta) -> None:
        self._probe_store()
        self._check_clock(late_by)
        if wrapped := self.recipients.wrapped_key:
            self._wrapped_key = put_blob(self.store, self.prefix, "key.age", wrapped)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if not (self.may_be_committed or self._is_held):
            self._clean_up(error)

    def _clean_up(self, cause: BaseException | None) -> None:
        if isinstance(cause, MemoryError):  # Not even a thread may start.
            with contextlib.suppress(StoreError):
                for stored in list(self.store.list(self.prefix)):
                    self.store.delete(stored.key)
        elif isinstance(cause, Exception | None):
            self._delete_keys()
        elif not finishes_within(self._delete_keys, CLEAN_UP_SECONDS):
            log.warning(
                "%s did not remove the unfinished backup within %g s. A later prune removes it.",
                self.store.url,
                CLEAN_UP_SECONDS,
            )

    def _delete_keys(self) -> None:
        with contextlib.suppress(StoreError):  # Prune clears whatever is left.
            keys = [stored.key for stored in self.store.list(self.prefix)]
            run_each(self.store.delete, keys, PARALLEL_TRANSFERS)

    def commit(
        self,
        contents: Contents | None,
        *,
        source: Source,
        series: str,
        cluster_name: str | None = None,
        named_series: str | None = None,
        watch: str | None = None,
        labels: Mapping[str, str] | None = None,
        created: datetime | None = None,
        duration: float | None = None,
        expires: datetime | None = None,
        safety: bool = False,
        rescued: bool | None = None,
        losses: tuple[Loss, ...] | None = None,
        signed_since: datetime | None = None,
        volumes: tuple[VolumeData, ...] = (),
    ) -> Record:
        """Write the record that makes this a backup. A continuous one has no `contents`."""
        self.release()
        record = Record(
            name=self.name,
            attempt=self.id,
            created=created or self.started,
            duration=time.time() - self._began if duration is None else duration,
            source=source,
            series=series,
            cluster_name=cluster_name
            or (self.signer.claim.cluster if self.signer else None)
            or None,
            named_series=named_series,
            watch=watch,
            labels=dict(labels or {}),
            expires=expires,
            # Readers from before `rescued` must not take a rescue for `latest`.
            safety=safety or bool(rescued),
            rescued=rescued,
            recipients=self.recipients.public_keys,
            wrapped_key=self._wrapped_key,
            contents=contents,
            losses=losses,
            signed_since=signed_since if self.signer else None,
            volumes=volumes or None,
        )
        signer = self.signer and self.signer.in_cluster(source.id)
        return self._publish(seal(record, signer, layout.commit_key(self.name)))

    def commit_copy(self, signature: Signature, volumes: tuple[VolumeData, ...]) -> Record:
        """Write the record of a copy whose files are unchanged, with the original's signature."""
        return self._publish(seal_copy(signature, Moved(self.id, [e.snapshot for e in volumes])))

    def _publish(self, sealed: bytes) -> Record:
        record = unseal(sealed, Record, layout.commit_key(self.name))
        if len(sealed) > MAX_RECORD_BYTES:
            raise Error("The backup has too much data for one record. Save its dumps in several.")
        self._check_stored(record)
        if not self.create_only:
            self._refuse_existing()
        # If the answer is lost, the record may be there, and then its data must stay.
        self.may_be_committed = True
        try:
            create_key(self.store, layout.commit_key(self.name), sealed)
        except KeyExistsError:
            if not self._holds_own_record(sealed):
                raise self._name_taken() from None
        return record

    def announce_writes_to(self, repository: str) -> None:
        """Record that this attempt writes to a repository, so that prune keeps its snapshots."""
        create_key(self.store, f"{self.prefix}{layout.WRITES_TO}{repository}", b"")

    def log_warnings(self, details: Details, counts: Counter[str]) -> tuple[str, ...]:
        """Log the warnings about what was written, and return them."""
        warnings = [*details.warnings, *self.warnings]
        is_stored = not self.store.url.startswith("memory://")
        if counts["secrets"] and is_stored and not self.recipients.public_keys:
            warnings.append(
                f"{counted(counts['secrets'], 'Secret')} stored unencrypted. "
                "Use --writer-key or --encrypt-to, or --exclude-kind secrets."
            )
        if details.dumps and is_stored and not self.recipients.public_keys:
            warnings.append(
                f"{counted(len(details.dumps), 'dump')} stored unencrypted. "
                "Use --writer-key or --encrypt-to."
            )
        if warning := getattr(self.store, "write_warning", ""):
            warnings.append(warning)
        for warning in warnings:
            log.warning("%s", warning)
        return tuple(warnings)

    def _holds_own_record(self, sealed: bytes) -> bool:
        """Return whether the record that is in the way is this attempt's, from a lost answer."""
        key = layout.commit_key(self.name)
        try:
            content = read_key(self.store, key, MAX_RECORD_BYTES)
        except StoreError as error:
            raise StoreError(
                f"A backup named {self.name!r} is in {self.store.url}, but it is not known "
                f"whether it is this one. {error}"
            ) from error
        self.may_be_committed = content == sealed
        return self.may_be_committed

    def _probe_store(self) -> None:
        """Fail early if the store is not writable, and learn whether it would overwrite."""
        self.create_only = refuses_overwriting(self.store, self.prefix)
        if not self.create_only:
            self.warnings.append(
                f"{self.store.url} ignores create-only writes (If-None-Match), so two backups that "
                "are given one name at the same instant could replace each other."
            )

    def _check_clock(self, late_by: timedelta) -> None:
        """Date the backup by the store's clock, if this machine's is far from it.

        A wrong date would make this backup displace newer ones, or get it pruned at once.
        """
        for probe in self.store.list(self.prefix):
            if abs(now() - probe.modified) > TOLERANCE:
                self.started = probe.modified - late_by
                self.warnings.append(
                    f"This machine's clock says {timestamp(now())}, and the store's "
                    f"{timestamp(probe.modified)}. The backup is dated by the store's."
                )

    def _check_stored(self, record: Record) -> None:
        if time.time() - self._began > GIVE_UP_SECONDS:
            raise StoreError("The backup took over 24 hours, so prune may have cleared its start.")
        sizes = {stored.key: stored.size for stored in self.store.list(self.prefix)}
        for each in record.volumes or ():
            if each.repository and not has_key(self.store, each.key):
                raise StoreError(
                    f"{each.key} was removed while the backup ran, so it was not committed."
                )
        for blob in record.blobs:
            if sizes.get(self.prefix + blob.name) != blob.size:
                raise StoreError(
                    f"{self.prefix}{blob.name} was removed or changed while the backup ran, so "
                    "the backup was not committed."
                )

    def _refuse_existing(self) -> None:
        if has_key(self.store, layout.commit_key(self.name)):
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
