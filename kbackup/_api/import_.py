"""Making an ordinary backup from an etcd snapshot, from Velero's backup, or from manifests."""

import os
from collections.abc import Mapping
from threading import Event
from typing import IO, Unpack

from kbackup._api.stored_backup import Backup, as_backup
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity
from kbackup._archive.protection import Protection, writing_keyring
from kbackup._base.errors import PartialError
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._calls.public import public
from kbackup._display.progress import ProgressOption
from kbackup._importing.run import ImportOptions, import_source
from kbackup._model.backup_options import checked_labels
from kbackup._model.filters import FilterArguments, Filters
from kbackup.stores import StoreLike, open_store
from kbackup.stores._view import refuse_view


@public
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
    writer_key: KeySource | None = None,
    identity: Identity | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Backup:
    """Import an etcd snapshot, a Velero tarball, a backup in a Velero bucket, or manifests.

    Manifests may be compressed or in an archive, as a must-gather, a support bundle and Rancher's
    backups are. An etcd data folder and k3s's SQLite file count as snapshots. The filters select
    as they do in a backup. Secrets go to a remote store only with a `writer_key`, `encrypt_to`, a
    `passphrase` or `no_encryption`.

    Example:
        backup = kbackup.import_backup("snapshot.db", store, "from-etcd", namespaces="shop")

    Args:
        source: A file, a folder, a binary stream, "-" for standard input, or a bucket's URL.
        default_namespace: The namespace of the manifests that name none.
        encryption_config: The API server's EncryptionConfiguration file, which opens a snapshot or
            Rancher's backup.
        key_prefix: Which of several clusters in an etcd snapshot to take, such as "/registry".
    """
    keyring = writing_keyring(identity, passphrase, writer_key, cluster_name)
    options = ImportOptions(
        validate_options(Filters, filters),
        default_namespace,
        encryption_config,
        key_prefix,
        keyring.cluster,
        checked_labels(labels),
    )
    opened, protection = open_store(store), Protection.of(encrypt_to, no_encryption, keyring)
    refuse_view(opened)
    imported, problem = import_source(source, opened, name, options, protection, progress)
    result = as_backup(imported)
    if problem and not allow_partial:
        raise PartialError(f"The backup {result.name!r} is stored, but {problem}.", result)
    return result
