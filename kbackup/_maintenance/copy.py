"""Copying a backup. Unless it gets new keys, its bytes stay as they are, and so need no key."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kbackup._archive.blobs import (
    MAX_CHUNK_BYTES,
    PARALLEL_TRANSFERS,
    create_key,
    fetch_blob,
    read_key,
)
from kbackup._archive.encryption import Recipients
from kbackup._archive.log.format import mark_name, record_name
from kbackup._archive.log.reader import Timeline
from kbackup._archive.objects import read_objects
from kbackup._archive.overview import refresh_hints
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Contents, Details, Record
from kbackup._archive.series import Lineage
from kbackup._archive.writer import BackupWriter
from kbackup._backups.listing import info_of
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import DamagedError
from kbackup._base.text import some_of
from kbackup._base.threads import run_each
from kbackup._maintenance.copy_keys import recipients_of_copy
from kbackup._maintenance.volume_data import StoredVolumes, lock_files
from kbackup._model.progress import Meter
from kbackup._volumes.repositories import Passwords
from kbackup.stores import KeyArchivedError, KeyMissingError, Store

log = logging.getLogger("kbackup")


def copy_backup(
    opened: OpenedBackup,
    to: Store,
    name: str,
    keys: Sequence[str],
    passphrase: str | None,
    no_encryption: bool,
    volumes: StoredVolumes,
    meter: Meter,
) -> tuple[OpenedBackup, str]:
    """Store a copy, and return it with the end of a sentence if anything is wrong with it."""
    reader = opened.reader
    recipients = recipients_of_copy(reader, to, keys, passphrase, no_encryption)
    record, problem = _write_copy(reader, to, name, volumes, meter, recipients)
    refresh_hints(to)
    if warning := getattr(to, "write_warning", ""):
        log.warning("%s", warning)
    if opened.info.volume_data == "snapshots" and to.url != reader.store.url:
        log.warning(
            "The snapshots are not copied. They stay on the storage system, and go when %r is "
            "deleted from %s.",
            opened.info.name,
            reader.store.url,
        )
    identities = replace(reader.identities, passphrase=passphrase or reader.identities.passphrase)
    written = BackupReader(to, record, identities)
    copied = OpenedBackup(info_of(written), written)
    if problem:
        copied.info = copied.info.model_copy(update={"complete": False})
    return copied, problem


def _write_copy(
    reader: BackupReader,
    to: Store,
    name: str,
    volumes: StoredVolumes,
    meter: Meter,
    new_recipients: Recipients | None,
) -> tuple[Record, str]:
    record = reader.record
    contents, problems = record.contents, []
    with BackupWriter(to, name, new_recipients or reader.recipients) as writer:
        if contents and new_recipients:
            contents = _encrypt(reader, contents, writer, meter)
        else:
            problems = _copy_files(reader, writer, meter)
        volumes.learn_passwords(reader)
        places = volumes.copy(record, writer, meter)
        unlocked = lock_files(to, places)
        # No losses: its predecessor in the other store may be another backup.
        copied = writer.commit(
            contents,
            **Lineage.of(record)._asdict(),
            labels=record.labels,
            created=record.created,
            duration=record.duration,
            expires=record.expires,
            safety=record.safety,
            rescued=record.rescued,
            volumes=places,
        )
    if problems:
        return copied, (
            f"the copy has the original's damage: {some_of((p.rstrip('.') for p in problems), 3)}. "
            "The moments that do not need these files can be restored from it."
        )
    return copied, f"its volumes' files are not locked: {some_of(unlocked, 3)}." if unlocked else ""


def _copy_files(reader: BackupReader, writer: BackupWriter, meter: Meter) -> list[str]:
    contents = reader.record.contents
    blobs, problems = (list(contents.blobs), []) if contents else _begin_log(reader, writer)
    meter.total = len(blobs)

    def copy(blob: Blob) -> None:
        try:
            data = reader.fetch(blob)
        except DamagedError as error:
            if contents:
                raise
            problems.append(str(error))
        else:
            create_key(writer.store, writer.prefix + blob.name, data)
            _read_back(writer, blob)
        meter.advance()

    run_each(copy, blobs, PARALLEL_TRANSFERS)
    return problems


def _encrypt(
    reader: BackupReader, contents: Contents, writer: BackupWriter, meter: Meter
) -> Contents:
    """Write the objects anew, because the index names its chunks and the record hides more."""
    objects = read_objects(reader, contents)
    meter.total = contents.objects
    for type in objects.types:
        entries = objects.entries(type)
        writer.contents.add_all(objects.read(entries))
        meter.advance(len(entries))
    details = _with_passwords(objects.details)
    written = writer.contents.finish(details, objects.catalog, contents.point_in_time)
    run_each(partial(_read_back, writer), written.blobs, PARALLEL_TRANSFERS)
    # The password from which these digests came may not be at hand.
    sizes = contents.volume_sizes or written.volume_sizes
    return written.model_copy(update={"volume_sizes": sizes})


def _with_passwords(details: Details) -> Details:
    """Add the repositories' passwords to the details, so that the backup's key opens all of it."""
    passwords = Passwords(details.volumes or ())
    volumes = tuple(
        each.model_copy(update={"password": passwords.of(each)}) if each.repository else each
        for each in details.volumes or ()
    )
    return details.model_copy(update={"volumes": volumes or None})


def _read_back(writer: BackupWriter, blob: Blob) -> None:
    with contextlib.suppress(KeyArchivedError):
        fetch_blob(writer.store, writer.prefix, blob)


def _begin_log(reader: BackupReader, writer: BackupWriter) -> tuple[list[Blob], list[str]]:
    """Copy the files that have no checksum, and return the other files and the damage found."""
    timeline = Timeline(reader)
    segments, problems = timeline.sound_segments()
    if not segments:
        raise DamagedError(problems[0])
    create_key(writer.store, writer.prefix + mark_name(timeline.first, timeline.first_base), b"")
    # A damaged last record shows that the log went on, and its changes may yet be salvaged.
    for number in set(range(timeline.first, timeline.last + 1)) - {s.number for s in segments}:
        for name in (record_name(number), *timeline.changes_files.get(number, ())):
            with contextlib.suppress(KeyMissingError, DamagedError):
                data = read_key(reader.store, reader.record.prefix + name, MAX_CHUNK_BYTES)
                create_key(writer.store, writer.prefix + name, data)
    blobs = [blob for each in segments for blob in (timeline.record_blob(each.number), *each.blobs)]
    return blobs, problems
