"""Copying one file or one set of objects, and reading it back."""

import contextlib
import itertools
from collections.abc import Iterable
from functools import partial

from kbackup._archive.blobs import PARALLEL_TRANSFERS, create_key, fetch_blob
from kbackup._archive.contents import ContentsWriter
from kbackup._archive.objects import StoredObjects
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Blob, Contents
from kbackup._backups.part import Excerpt
from kbackup._base.threads import run_each
from kbackup._model.progress import Meter
from kbackup.stores import KeyArchivedError, Store


def copy_blob(reader: BackupReader, to: Store, prefix: str, blob: Blob) -> None:
    create_key(to, prefix + blob.name, reader.fetch(blob))
    _read_back(to, prefix, blob)


def write_anew(
    objects: StoredObjects, part: Excerpt, writer: ContentsWriter, point_in_time: bool, meter: Meter
) -> Contents:
    """Write objects anew, because the index names its chunks and a record hides more or less."""
    for _, of_one_type in itertools.groupby(part.entries, lambda entry: entry.type.id):
        entries = list(of_one_type)
        writer.add_all(objects.read(entries))
        meter.advance(len(entries))
    dumps = tuple(
        saved.model_copy(update=writer.dumps.write(read())._asdict())
        for saved, read in objects.dumps
        if saved in (part.details.dumps or ())
    )
    details = part.details.model_copy(update={"dumps": dumps or None})
    return writer.finish(details, objects.catalog, point_in_time)


def read_back(to: Store, prefix: str, blobs: Iterable[Blob]) -> None:
    run_each(partial(_read_back, to, prefix), blobs, PARALLEL_TRANSFERS)


def _read_back(to: Store, prefix: str, blob: Blob) -> None:
    with contextlib.suppress(KeyArchivedError):
        fetch_blob(to, prefix, blob)
