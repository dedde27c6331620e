"""Importing an etcd snapshot: the engine reads it, and a sandbox decodes its objects."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from kbackup._archive.envelope import digest
from kbackup._archive.writer import BackupWriter
from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._base.text import some_of
from kbackup._cluster.client import Client
from kbackup._cluster.cluster import client_of
from kbackup._importing.etcd import origin
from kbackup._importing.etcd.database.opening import open_database
from kbackup._importing.etcd.encryption import EncryptionKeys
from kbackup._importing.etcd.importing import Load, import_objects
from kbackup._importing.etcd.ledger import Ledger
from kbackup._importing.etcd.snapshot import Snapshot
from kbackup._importing.imported import ImportedContents
from kbackup._importing.streams import ImportSource, name_of
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.results import Source
from kbackup.sandbox._decoder import Decoder
from kbackup.sandbox._processes import private_folder


def write_snapshot(
    source: ImportSource,
    writer: BackupWriter,
    filters: Filters,
    encryption_config: str | os.PathLike[str] | None,
    key_prefix: str | None,
    meter: Meter,
) -> ImportedContents:
    encryption, where = EncryptionKeys.read(encryption_config), name_of(source)
    opened = expand_path(source) if isinstance(source, str | os.PathLike) else source
    with (
        private_folder() as folder,
        open_database(opened, folder, where, meter) as database,
        closing(Ledger(folder)) as ledger,
    ):
        snapshot = Snapshot(database, ledger, encryption, key_prefix)
        start = partial(_decoding_server, where, meter)
        decoded = import_objects(snapshot, filters, start, writer.contents, meter)
        identity, created = origin.identity_of(snapshot), origin.time_of(snapshot)
    details = decoded.details.model_copy(update={"imported": True})
    if not writer.contents.counts:
        why = f"It lacks {some_of(details.gaps, 2)}." if details.gaps else details.warnings[0]
        raise UsageError(f"Nothing can be imported from {where}. {why}")
    if created is None:
        note = "No object tells the snapshot's time, so the backup has that of the import."
        details = details.model_copy(update={"warnings": (*details.warnings, note)})
    # In its cluster's series, retention would remove it at once for its age.
    series = digest(writer.id.encode())[:16]
    return ImportedContents(
        writer.contents.finish(details, decoded.catalog, point_in_time=True),
        details,
        Source(id=identity or series, name="etcd snapshot", version=decoded.release),
        series,
        created,
    )


@contextmanager
def _decoding_server(where: str, meter: Meter, load: Load) -> Iterator[tuple[Client, int]]:
    meter.advance(0, "starting the sandbox, which is fetched on first use")
    with Decoder(load.release, load.all_apis, load.past, load.present) as sandbox:
        client = client_of(sandbox.cluster)
        client.transport.connection.name = where  # So that errors name the source.
        yield client, sandbox.revision
