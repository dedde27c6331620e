"""Checking every stored byte of a backup."""

from collections.abc import Iterable

from kbackup._archive.blobs import PARALLEL_TRANSFERS
from kbackup._archive.log.format import decode_changes
from kbackup._archive.objects import StoredObjects
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Contents
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.threads import map_each, run_each
from kbackup._model.objects import checked_manifest
from kbackup._model.progress import Meter


def first_problem(reader: BackupReader, blobs: Iterable[Blob]) -> str:
    """Why these files cannot be relied on, if they cannot. This needs no key."""
    try:
        run_each(reader.fetch, blobs, PARALLEL_TRANSFERS)
    except DamagedError as error:
        return f"it is damaged: {error}"
    except StoreError as error:
        return f"it cannot be verified: {error}"
    return ""


def check_digests(reader: BackupReader, blobs: list[Blob], meter: Meter) -> list[str]:
    """What is wrong with each of these files. This needs no key."""

    def problem(blob: Blob) -> str:
        try:
            reader.fetch(blob)
        except DamagedError as error:
            return str(error)
        finally:
            meter.advance(1, reader.record.name)
        return ""

    return list(filter(None, map_each(problem, blobs, PARALLEL_TRANSFERS)))


def check_changes(reader: BackupReader, blob: Blob) -> list[str]:
    try:
        data = reader.read(blob)
        lines = data.split(b"\n")
        for change in decode_changes(data, blob):
            checked_manifest(change.entry, lines[min(change.entry.line, len(lines) - 1)])
    except DamagedError as error:
        return [str(error)]
    return []


def check_objects(reader: BackupReader, contents: Contents) -> list[str]:
    """That the index leads to every object, and that each can be decoded."""
    try:
        objects = StoredObjects(reader, contents)
        entries = (entry for type in objects.types for entry in objects.entries(type))
        count = sum(1 for pair in objects.read(entries) if checked_manifest(*pair))
    except DamagedError as error:
        return [str(error)]
    return [] if count == contents.objects else [f"It has {count} objects, not {contents.objects}."]
