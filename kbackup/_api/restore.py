"""Planning and applying a restore."""

import io
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Unpack

from kbackup._api.arguments import with_filters
from kbackup._api.plans import DryRun, Plan, Report, as_plan
from kbackup._api.stored_backup import Backup, opened_of
from kbackup._archive.keys.files import KeySource
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import (
    UsageError,
)
from kbackup._base.schema import OneOrMany
from kbackup._base.times import Moment, parse_optional
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, or_current
from kbackup._display.progress import ProgressOption
from kbackup._history.deleted import with_deleted
from kbackup._kube.manifests import Manifest, encode
from kbackup._model.restore_options import RestoreArguments, RestoreOptions
from kbackup._restore.planning import plan_restore
from kbackup.stores import MemoryStore, StoreLike, open_store


@public
def plan(
    backup: Backup | Manifest | Iterable[Manifest],
    *,
    cluster: Cluster | None = None,
    at: Moment | None = None,
    deleted_since: Moment | None = None,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **arguments: Unpack[RestoreArguments],
) -> Plan:
    """Work out a restore without writing anything. `Plan.apply` carries it out.

    Example:
        plan = kbackup.plan(kbackup.open(store, "nightly"), existing="update")
        print(plan)
        plan.without("secret/db").apply()

    Args:
        backup: A Backup, or one or more manifests as dicts. For manifests, the safety backup goes
            to the default store.
    """
    filters, options = with_filters(RestoreOptions, arguments)
    opened = _opened(backup)
    if at is not None and deleted_since is not None:
        raise UsageError("Give either a moment (--at) or --deleted-since, not both.")
    moment = parse_optional(deleted_since if at is None else at)
    if at is not None:
        opened, moment = opened.chosen_for(moment)
    with_data = options.volume_data or options._loads_dumps
    check = partial(opened.refuse_if_doubtful, filters, moment=moment, volume_data=with_data)
    check()
    if moment and deleted_since is not None:
        objects, only = with_deleted(opened, moment, options.salvage)
    else:
        objects, only = opened.at(moment, options.salvage, again=True), None
    target = or_current(cluster)
    ready = plan_restore(objects, target, filters, options, progress, only)
    if not isinstance(backup, Backup):  # The safety backup must outlast this process.
        ready = replace(ready, origin=replace(ready.origin, default_safety_store=open_store(None)))
    return as_plan(ready, target, check)


def _opened(backup: Backup | Manifest | Iterable[Manifest]) -> OpenedBackup:
    """Open a backup, or import manifests into one that is kept in memory."""
    if isinstance(backup, Backup | str) or not isinstance(backup, Iterable):
        return opened_of(backup)
    manifests = [backup] if isinstance(backup, dict) else list(backup)
    if not (manifests and all(isinstance(each, dict) for each in manifests)):
        raise UsageError("Expected a Backup, or one or more manifests as dicts.")
    try:
        stream = io.BytesIO(encode({"apiVersion": "v1", "kind": "List", "items": manifests}))
    except TypeError as error:  # It names the type, and not the value.
        raise UsageError(f"A manifest is not JSON: {error}.") from None
    from kbackup._api.import_ import import_backup  # Few restores need it, and it loads slowly.

    return opened_of(import_backup(stream, MemoryStore(), "manifests", no_encryption=True))


@public
def restore(
    backup: Backup | Manifest | Iterable[Manifest],
    *,
    cluster: Cluster | None = None,
    at: Moment | None = None,
    deleted_since: Moment | None = None,
    dry_run: DryRun = False,
    wait: bool = False,
    safety_store: StoreLike | None = None,
    writer_key: KeySource | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **arguments: Unpack[RestoreArguments],
) -> Report:
    """Plan a restore and apply it. It is safe to run again after any interruption.

    To change or delete objects in a cluster other than the backup's, name it with `cluster`.
    A backup that the keys given to `open` do not vouch for is refused, unless `allow_unsigned`.
    `writer_key`, `encrypt_to`, `passphrase` and `no_encryption` are for the safety backup.

    Example:
        backup = kbackup.open("s3://acme/prod", "nightly")
        report = kbackup.restore(backup, namespaces="shop", existing="update", wait=True)

    Args:
        backup: A Backup, or one or more manifests as dicts. For manifests, the safety backup goes
            to the default store.
    """
    return plan(
        backup, cluster=cluster, at=at, deleted_since=deleted_since, progress=progress, **arguments
    ).apply(
        dry_run=dry_run,
        wait=wait,
        safety_store=safety_store,
        writer_key=writer_key,
        encrypt_to=encrypt_to,
        passphrase=passphrase,
        no_encryption=no_encryption,
        allow_partial=allow_partial,
        progress=progress,
    )
