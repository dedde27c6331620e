"""Making an ordinary backup from an etcd snapshot, from Velero's backup, or from manifests."""

import os
from collections.abc import Mapping
from typing import IO, Unpack

from kbackup._api.backup import checked_labels
from kbackup._api.stored_backup import Backup, just_written
from kbackup._archive.encryption import Recipients, given_keys, refusal_of_secrets
from kbackup._archive.layout import generated_name
from kbackup._archive.overview import refresh_hints
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._base.arguments import checked
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.text import some_of
from kbackup._capture.describe import volume_warnings
from kbackup._display.progress import ProgressOption, reporting
from kbackup._importing import velero
from kbackup._importing.etcd.database.recognising import ImportSource, name_of, recognised
from kbackup._importing.sources import SourceReader, Written, refuse_writing_beside
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup.stores import StoreLike, open_store


@checked
def import_backup(
    source: str | os.PathLike[str] | IO[bytes],
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    default_namespace: str = "default",
    encryption_config: str | os.PathLike[str] | None = None,
    key_prefix: str | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **filters: Unpack[FilterArguments],
) -> Backup:
    """Import an etcd snapshot, a Velero tarball, a backup in a Velero bucket, or manifests.

    The source may be a file, a folder, a binary stream, "-" for standard input, or a bucket's URL.
    Only a snapshot takes filters, the cluster's `encryption_config`, and the `key_prefix` of one
    of several clusters. An etcd data folder and k3s's SQLite file count as snapshots.
    Secrets go to a remote store only with `encrypt_to`, a `passphrase` or `no_encryption`.
    """
    opened, labels = open_store(store), checked_labels(labels)
    chosen, cluster_name = validate_options(Filters, filters), cluster_name_from(cluster_name)
    recipients = Recipients.make(given_keys(encrypt_to), passphrase, no_encryption)
    origin = os.fspath(source) if isinstance(source, str | os.PathLike) else "-"
    refuse_writing_beside(origin, opened)
    stored_as = generated_name("import") if name is None else name
    refusal = refusal_of_secrets(opened, recipients, no_encryption, "import")
    with (
        BackupWriter(opened, stored_as, recipients, secrets_refusal=refusal) as writer,
        recognised(source) as (source, is_database),
    ):
        for_snapshots = chosen != Filters() or (encryption_config, key_prefix) != (None, None)
        _refuse_options(name_of(source), is_database, for_snapshots, default_namespace)
        with reporting(progress) as callback, Meter(callback, "import") as meter:
            if is_database:
                # It needs the sandbox extra, which other imports do without.
                from kbackup._api.import_snapshot import write_snapshot

                written = write_snapshot(
                    source, writer, chosen, encryption_config, key_prefix, meter
                )
            else:
                reader = SourceReader(writer.contents, meter, default_namespace, name)
                written = _write_objects(reader, source, origin, writer)
        record = writer.commit(
            written.contents,
            source=written.source,
            series=written.series,
            cluster_name=cluster_name,
            labels=labels,
            created=written.created,
        )
    refresh_hints(opened)
    result = just_written(writer, record, written.details, passphrase)
    result = result.model_copy(update={"filters": chosen})  # Even if they are stored encrypted.
    if not (result.complete or allow_partial):
        why = f"lacks {some_of(result.gaps, 3)}" if is_database else result.gaps[0].reason
        raise PartialError(f"The backup {result.name!r} is stored, but {why}.", result)
    return result


def _refuse_options(where: str, is_database: bool, for_snapshots: bool, namespace: str) -> None:
    if is_database and namespace != "default":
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
) -> Written:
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
    return Written(contents, details, came_from, came_from.id, velero.started_at(imported.record))
