"""Taking a backup."""

import os
from collections.abc import Mapping
from threading import Event
from typing import Literal, Unpack

from kbackup._api.stored_backup import Backup, as_backup
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity
from kbackup._archive.protection import Protection, writing_keyring
from kbackup._backup import take_backup
from kbackup._base.errors import PartialError
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.times import Duration
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.progress import ProgressOption
from kbackup._model.backup_options import BackupOptions
from kbackup._model.filters import FilterArguments, Filters
from kbackup._results.backup import why_incomplete
from kbackup.stores import StoreLike


@public
def backup(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    ttl: Duration | None = None,
    writer_key: KeySource | None = None,
    identity: Identity | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    skip_forbidden: bool = False,
    volume_data: Literal["files", "snapshots"] | None = None,
    dumps: bool = False,
    hooks: bool | None = None,
    mover_image: str | None = None,
    mover_endpoint: str | None = None,
    mover_credentials: str | None = None,
    mover_patch: str | os.PathLike[str] | None = None,
    timeout: Duration | None = None,
    exclude_volumes: OneOrMany | None = None,
    exclude_paths: OneOrMany | None = None,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Backup:
    """Save the selected objects, and the cluster-scoped ones that they need, under a new name.

    What cannot be read is stored as a gap, and raises PartialError unless `allow_partial`.
    Unless `hooks` is False, it first runs the post hooks that an earlier backup has left undone.
    Secrets and dumps go to a remote store only with a `writer_key`, `encrypt_to`, a `passphrase`
    or `no_encryption`.

    Example:
        backup = kbackup.backup("s3://acme/prod", "nightly", namespaces="shop", ttl="30d")

    Args:
        volume_data: Also save what the claims hold, as "files" or as "snapshots".
        dumps: Also save the output of the Pods' dump commands.
        timeout: How long a mover may take to start, or a snapshot to be cut (by default "5m"), and
            how long a dump command may be silent ("1h").
    """
    options, chosen = BackupOptions.among(locals()), validate_options(Filters, filters)
    keyring = writing_keyring(identity, passphrase, writer_key, cluster_name)
    client, protection = client_of(cluster), Protection.of(encrypt_to, no_encryption, keyring)
    result = as_backup(take_backup(store, name, client, chosen, options, protection, progress))
    if not (result.complete or allow_partial):
        raise PartialError(why_incomplete(result), result)
    return result
