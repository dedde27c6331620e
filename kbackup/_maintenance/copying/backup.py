"""Copying one backup. Unless it gets new keys or filters, its bytes stay, and so need no key."""

import logging
from dataclasses import dataclass
from functools import cached_property

from kbackup._archive.blobs import PARALLEL_TRANSFERS
from kbackup._archive.encryption import (
    Recipients,
    may_select_secrets,
    refusal_of_secrets,
    refuse_readable_dumps,
)
from kbackup._archive.envelope import digest
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import objects_at
from kbackup._archive.objects import StoredObjects
from kbackup._archive.overview import refresh_hints
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Contents, Record, VolumeData
from kbackup._archive.series import Lineage, series_of
from kbackup._archive.writer import BackupWriter
from kbackup._backups.listing import info_of
from kbackup._backups.opened import OpenedBackup
from kbackup._backups.part import Excerpt, part_of
from kbackup._base.errors import DamagedError, UsageError
from kbackup._base.text import some_of
from kbackup._base.threads import run_each
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._maintenance.copying.files import copy_blob, read_back, write_anew
from kbackup._maintenance.copying.keys import ChosenKeys, CopyKeys, Original
from kbackup._maintenance.copying.log import LogCopier
from kbackup._maintenance.copying.volumes import VolumeCopier, lock_files
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.redaction import is_secret
from kbackup.stores import Store

log = logging.getLogger("kbackup")


@dataclass
class CopyJob:
    """What all the backups of one call have in common."""

    to: Store
    keys: CopyKeys
    filters: Filters
    volumes: StoredVolumes
    meter: Meter

    @cached_property
    def volume_copier(self) -> VolumeCopier:
        return VolumeCopier(self.volumes, self.to)

    @property
    def is_filtered(self) -> bool:
        return self.filters != Filters()

    def finish(self) -> None:
        refresh_hints(self.to)
        if warning := getattr(self.to, "write_warning", ""):
            log.warning("%s", warning)


def copy_backup(record: Record, name: str, job: CopyJob) -> tuple[OpenedBackup, str]:
    """Store a copy, and return it with the end of a sentence if anything is wrong with it."""
    copy = BackupCopy(record, name, job)
    copy.refuse_readable_secrets()
    written, problem = copy.write()
    job.finish()
    keyring = job.keys.keyring.with_keys(passphrase=job.keys.passphrase)
    reader = BackupReader(job.to, written, keyring)
    copied = OpenedBackup(info_of(reader), reader)
    if problem:
        copied.info = copied.info.model_copy(update={"complete": False})
    return copied, problem


class BackupCopy:
    """The copy of one backup. Making one chooses its keys, and writes nothing."""

    def __init__(self, record: Record, name: str, job: CopyJob, may_vouch: bool = True) -> None:
        self.name, self._job = name, job
        self.reader = reader = BackupReader(job.keys.store, record, job.keys.keyring)
        if job.is_filtered and not record.contents:
            raise UsageError(f"{record.name!r} is a continuous backup, which is copied only whole.")
        has_new_keys = job.keys.public_keys or job.keys.passphrase or job.keys.has_writer_key
        if record.wrapped_key and (has_new_keys or job.is_filtered):
            reader.unlock()  # A passphrase that is asked for also checks the signature.
        original = Original(
            record.name, record.cluster_name, record.recipients, record.signature, reader.verdict
        )
        is_changed = name != record.name or job.is_filtered
        choice = job.keys.choose(original, is_changed, may_vouch)
        signer = choice.signer and choice.signer.in_cluster(record.source.id)
        self.choice: ChosenKeys = choice._replace(signer=signer)

    @property
    def lineage(self) -> Lineage:
        """The copy's lineage. A part of a backup is of a series of its own."""
        own, filters = Lineage.of(self.reader.record), self._job.filters
        if not self._job.is_filtered:
            return own
        of_part = series_of("", filters, builtin_catalog())
        series, named = (
            s and digest(f"{s}/{of_part}".encode())[:16] for s in (own.series, own.named_series)
        )
        return own._replace(series=str(series), named_series=named)

    @cached_property
    def _objects(self) -> StoredObjects:
        return objects_at(self.reader)

    @cached_property
    def part(self) -> Excerpt:
        return part_of(self._objects, self._job.filters)

    def refuse_readable_secrets(self) -> None:
        """Refuse a plain copy with Secrets or dumps for a remote store, unless that was chosen."""
        job = self._job
        if self.choice.recipients or self.reader.record.recipients:
            return
        refusal = refusal_of_secrets(job.to, Recipients(), job.keys.no_encryption, "copy")
        if refusal and self._may_hold_secrets():
            raise refusal
        if refusal and self.reader.record.dump_count and self.part.details.dumps:
            refuse_readable_dumps(job.to, Recipients(), job.keys.no_encryption, "copy")

    def _may_hold_secrets(self) -> bool:
        if self.reader.record.contents:
            return any(is_secret(entry.key) for entry in self.part.entries)
        try:
            return may_select_secrets(self._objects.filters)
        except DamagedError:
            return True

    def write(self) -> tuple[Record, str]:
        """Store the copy, and return its record with the end of a sentence on any problem."""
        job, reader, choice = self._job, self.reader, self.choice
        record, problems = reader.record, []
        if choice.recipients:
            reader.unlock()
        job.volumes.learn_passwords(reader)
        recipients = choice.recipients or reader.recipients
        contents, places = record.contents, record.volumes or ()
        with BackupWriter(job.to, self.name, recipients, signer=choice.signer) as writer:
            if contents is None:
                problems = self.log_copier(writer.prefix, writer.prefix, choice.recipients).copy()
            elif choice.recipients or job.is_filtered:
                contents, places = self._write_anew(contents, writer)
            else:
                self._copy_files(contents, writer)
                places = job.volume_copier.copy(places, writer, job.meter)
            unlocked = lock_files(job.to, places)
            copied = self._commit(writer, contents, places)
        self._warn(copied)
        if problems:
            return copied, about_damage(problems)
        if unlocked:
            return copied, f"its volumes' files are not locked: {some_of(unlocked, 3)}."
        return copied, ""

    def log_copier(
        self, prefix: str, signed_prefix: str, recipients: Recipients | None
    ) -> LogCopier:
        choice, job = self.choice, self._job
        # A record that keeps a signature for another name would not be trusted.
        loses_signature = bool(self.reader.record.signature) and not choice.keeps_signature
        is_rewritten = bool(recipients or choice.signer) or loses_signature
        return LogCopier(
            Timeline(self.reader),
            job.to,
            prefix,
            job.meter,
            is_rewritten,
            recipients,
            choice.signer,
            signed_prefix,
        )

    def _copy_files(self, contents: Contents, writer: BackupWriter) -> None:
        meter = self._job.meter
        meter.total = (meter.total or 0) + len(contents.blobs)

        def copy(blob: Blob) -> None:
            copy_blob(self.reader, writer.store, writer.prefix, blob)
            meter.advance()

        run_each(copy, contents.blobs, PARALLEL_TRANSFERS)

    def _write_anew(
        self, contents: Contents, writer: BackupWriter
    ) -> tuple[Contents, tuple[VolumeData, ...]]:
        job, record, (entries, details) = self._job, self.reader.record, self.part
        job.meter.total = (job.meter.total or 0) + len(entries)
        # Only an encrypted backup carries passwords, which its old key would still give away.
        cluster_id = record.source.id if self.choice.recipients and record.recipients else None
        saved = job.volume_copier.copy_saved(details.volumes or (), cluster_id, writer, job.meter)
        part = Excerpt(entries, details.model_copy(update={"volumes": saved or None}))
        written = write_anew(
            self._objects, part, writer.contents, contents.point_in_time, job.meter
        )
        read_back(writer.store, writer.prefix, written.blobs)
        if contents.volume_sizes and not job.is_filtered:
            # The password from which these digests came may not be at hand.
            written = written.model_copy(update={"volume_sizes": contents.volume_sizes})
        return written, tuple(map(VolumeData.of, saved))

    def _commit(
        self, writer: BackupWriter, contents: Contents | None, places: tuple[VolumeData, ...]
    ) -> Record:
        record = self.reader.record
        if record.signature and self.choice.keeps_signature:
            return writer.commit_copy(record.signature, places)
        # No losses: its predecessor in the other store may be another backup.
        return writer.commit(
            contents,
            **self.lineage._asdict(),
            labels=record.labels,
            created=record.created,
            duration=record.duration,
            expires=record.expires,
            safety=record.safety,
            rescued=record.rescued,
            signed_since=record.signed_since,
            volumes=places,
        )

    def _warn(self, copied: Record) -> None:
        store, name = self.reader.store, self.reader.record.name
        if (
            any(e.method == "snapshots" for e in copied.volumes or ())
            and store.url != self._job.to.url
        ):
            log.warning(
                "The snapshots are not copied. They stay on the storage system, and go when %r is "
                "deleted from %s.",
                name,
                store.url,
            )
        if self.choice.signer and self.reader.verdict.problem:
            problem = self.reader.verdict.problem
            log.warning("The copy of %r is signed, and vouches for it although %s.", name, problem)


def about_damage(problems: list[str]) -> str:
    return (
        f"the copy has the original's damage: {some_of((p.rstrip('.') for p in problems), 3)}. "
        "The moments that do not need these files can be restored from it."
    )
