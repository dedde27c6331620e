"""Copying a backup's bytes as they are, so that encrypted data needs no key and stays encrypted."""

import contextlib

from kbackup._archive.blobs import (
    MAX_CHUNK_BYTES,
    PARALLEL_TRANSFERS,
    create_key,
    fetch_blob,
    read_key,
)
from kbackup._archive.log.format import mark_name, record_name
from kbackup._archive.log.reader import Timeline
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Record
from kbackup._archive.series import Lineage
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import DamagedError
from kbackup._base.threads import run_each
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.progress import Meter
from kbackup.stores import KeyArchivedError, KeyMissingError, Store


def copy_backup(
    reader: BackupReader, to: Store, name: str, volumes: StoredVolumes, meter: Meter
) -> tuple[Record, list[str]]:
    """Return the copy's record, and the damage of a log, which is copied for what it still has."""
    record = reader.record
    problems: list[str] = []
    with BackupWriter(to, name, reader.recipients) as writer:
        if record.contents:
            blobs = list(record.contents.blobs)
        else:
            blobs, problems = _begin_log(reader, writer)
        meter.total = len(blobs)

        def copy(blob: Blob) -> None:
            try:
                data = reader.fetch(blob)
            except DamagedError as error:
                if record.contents:
                    raise
                problems.append(str(error))
            else:
                create_key(to, writer.prefix + blob.name, data)
                with contextlib.suppress(KeyArchivedError):
                    fetch_blob(to, writer.prefix, blob)  # Read back: the copy is checked too.
            meter.advance()

        run_each(copy, blobs, PARALLEL_TRANSFERS)
        volumes.learn_passwords(reader)
        places = volumes.copy(record, writer, meter)
        # No losses: its predecessor in the other store may be another backup.
        copied = writer.commit(
            record.contents,
            **Lineage.of(record)._asdict(),
            labels=record.labels,
            created=record.created,
            duration=record.duration,
            expires=record.expires,
            safety=record.safety,
            rescued=record.rescued,
            volumes=places,
        )
    return copied, problems


def _begin_log(reader: BackupReader, writer: BackupWriter) -> tuple[list[Blob], list[str]]:
    """Copy what has no checksum to go by. Returns the other files, and what is damaged."""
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
