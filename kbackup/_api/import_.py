"""Making an ordinary backup from Velero's, or from manifests."""

import os
from collections.abc import Mapping
from typing import IO

from kbackup._api.backup import checked_labels
from kbackup._api.stored_backup import Backup, just_written
from kbackup._archive.encryption import Recipients
from kbackup._archive.layout import generated_name
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._base.arguments import checked
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.schema import OneOrMany, listed
from kbackup._capture.describe import volume_warnings
from kbackup._display.progress import ProgressOption, reporting
from kbackup._importing import velero
from kbackup._importing.sources import SourceReader, refuse_writing_beside
from kbackup._model.progress import Meter
from kbackup.stores import StoreLike, open_store


@checked
def import_backup(
    source: str | os.PathLike[str] | IO[bytes],
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    default_namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    allow_partial: bool = False,
    progress: ProgressOption = None,
) -> Backup:
    """Import a Velero tarball, the URL of a backup in a Velero bucket, or manifests.

    Manifests may be a file, a folder, a binary stream, or "-" for standard input.
    """
    opened, labels = open_store(store), checked_labels(labels)
    recipients = Recipients.make(listed(encrypt_to), passphrase)
    origin = os.fspath(source) if isinstance(source, str | os.PathLike) else "-"
    refuse_writing_beside(origin, opened)
    stored_as = generated_name("import") if name is None else name
    with BackupWriter(opened, stored_as, recipients) as writer:
        with reporting(progress) as callback, Meter(callback, "import") as meter:
            imported = SourceReader(writer.contents, meter, default_namespace, name).read(source)
        if not writer.contents.counts:
            raise UsageError(
                f"There are no objects in {origin}. {' '.join(imported.warnings)}".strip()
            )
        details = Details(
            gaps=velero.gaps_of(imported.record),
            warnings=(*imported.warnings, *volume_warnings(writer.contents.counts)),
            exhaustive=False,
        )
        came_from = imported.source(origin, unique=writer.id)
        record = writer.commit(
            writer.contents.finish(details, imported.catalog, point_in_time=False),
            source=came_from,
            series=came_from.id,
            labels=labels,
            created=velero.started_at(imported.record),
        )
    result = just_written(writer, record, details, passphrase)
    if not (result.complete or allow_partial):
        raise PartialError(
            f"The backup {result.name!r} is stored, but {details.gaps[0].reason}.", result
        )
    return result
