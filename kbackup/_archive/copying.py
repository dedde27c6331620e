"""Copying a backup's bytes as they are, so that encrypted data needs no key and stays encrypted."""

from kbackup._archive.attempt import Attempt
from kbackup._archive.blobs import (
    PARALLEL_TRANSFERS,
    create_key,
    fetch_blob,
)
from kbackup._archive.files import Files
from kbackup._archive.records import Blob, Record
from kbackup._archive.segments import mark_name
from kbackup._archive.timeline import Timeline
from kbackup._model.errors import DamagedError
from kbackup._model.events import Meter
from kbackup._model.parallel import run_each
from kbackup.stores import Store


def copy_backup(files: Files, to: Store, name: str, meter: Meter) -> Record:
    record = files.record
    with Attempt(to, name, files.lock) as attempt:
        blobs = list(record.contents.blobs) if record.contents else _log_blobs(files, attempt)
        meter.total = len(blobs)

        def copy(blob: Blob) -> None:
            create_key(to, attempt.prefix + blob.name, files.fetch(blob))
            fetch_blob(to, attempt.prefix, blob)  # Read back: the copy is checked too.
            meter.advance()

        run_each(copy, blobs, PARALLEL_TRANSFERS)
        return attempt.commit(**dict(record))


def _log_blobs(files: Files, attempt: Attempt) -> list[Blob]:
    timeline = Timeline(files)
    segments, problems = timeline.sound_segments()
    if problems:
        raise DamagedError(problems[0])

    create_key(attempt.store, attempt.prefix + mark_name(timeline.first, timeline.first_base), b"")
    return [blob for each in segments for blob in (timeline.as_blob(each.number), *each.blobs)]
