"""Importing one source as a backup, whatever its sort."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from kbackup._archive.layout import generated_name
from kbackup._archive.overview import refresh_hints
from kbackup._archive.protection import Protection
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import UsageError
from kbackup._base.text import some_of
from kbackup._capture.describe import volume_warnings
from kbackup._display.progress import ProgressOption, reporting
from kbackup._importing import velero
from kbackup._importing.etcd.database.recognising import ImportSource, name_of, recognised
from kbackup._importing.imported import ImportedContents
from kbackup._importing.sources import SourceReader, refuse_writing_beside
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup.stores import Store


class ImportOptions(NamedTuple):
    """The checked arguments of `import_backup`."""

    filters: Filters
    default_namespace: str
    encryption_config: str | os.PathLike[str] | None
    key_prefix: str | None
    cluster_name: str
    labels: Mapping[str, str]


def import_source(
    source: ImportSource,
    store: Store,
    name: str | None,
    options: ImportOptions,
    protection: Protection,
    progress: ProgressOption,
) -> tuple[OpenedBackup, str]:
    """Store the source's objects. Also returns the end of a sentence if the backup is partial."""
    origin = os.fspath(source) if isinstance(source, str | os.PathLike) else "-"
    refuse_writing_beside(origin, store)
    stored_as = generated_name("import") if name is None else name
    refusal = protection.refusal(store, "import")
    with (
        BackupWriter(
            store,
            stored_as,
            protection.recipients,
            signer=protection.signer_in(store),
            secrets_refusal=refusal,
        ) as writer,
        recognised(source) as (source, is_database),
    ):
        _refuse_options(name_of(source), is_database, options)
        with reporting(progress) as callback, Meter(callback, "import") as meter:
            if is_database:
                # It needs the sandbox extra, which other imports do without.
                from kbackup._importing.etcd.writing import write_snapshot

                keys, prefix = options.encryption_config, options.key_prefix
                written = write_snapshot(source, writer, options.filters, keys, prefix, meter)
            else:
                reader = SourceReader(writer.contents, meter, options.default_namespace, name)
                written = _write_objects(reader, source, origin, writer)
        record = writer.commit(
            written.contents,
            source=written.source,
            series=written.series,
            cluster_name=options.cluster_name,
            labels=options.labels,
            created=written.created,
        )
    refresh_hints(store)
    opened = OpenedBackup.just_written(writer, record, written.details, protection.keyring)
    if opened.info.complete:
        return opened, ""
    gaps = opened.info.gaps
    return opened, f"lacks {some_of(gaps, 3)}" if is_database else gaps[0].reason


def _refuse_options(where: str, is_database: bool, options: ImportOptions) -> None:
    of_etcd = options.encryption_config, options.key_prefix
    for_snapshots = options.filters != Filters() or of_etcd != (None, None)
    if is_database and options.default_namespace != "default":
        raise UsageError(
            f"--default-namespace is for manifests, and {where} is a cluster's database. "
            "To import one namespace, use --namespace."
        )
    if for_snapshots and not is_database:
        raise UsageError(
            f"Filters, --encryption-config and --key-prefix are for etcd snapshots, and {where} is "
            "not one, or its start is damaged. Other sources are imported whole; give the filters "
            "to restore, get or export."
        )


def _write_objects(
    reader: SourceReader, source: ImportSource, origin: str, writer: BackupWriter
) -> ImportedContents:
    imported = reader.read(source)
    if not writer.contents.counts:
        raise UsageError(f"There are no objects in {origin}. {' '.join(imported.warnings)}".strip())
    details = Details(
        gaps=velero.gaps_of(imported.record),
        warnings=(*imported.warnings, *volume_warnings(writer.contents.counts)),
        exhaustive=False,
        imported=True,
    )
    contents = writer.contents.finish(details, imported.catalog, point_in_time=False)
    came_from = imported.source(origin, unique=writer.id)
    return ImportedContents(
        contents, details, came_from, came_from.id, velero.started_at(imported.record)
    )
