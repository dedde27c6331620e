"""Planning and applying a restore."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Unpack

from kbackup._api.caveats import caveats_of
from kbackup._api.plans import DryRun, Plan, PlanContext, Report, as_plan
from kbackup._api.stored_backup import (
    Backup,
    reader_of,
    refuse_doubtful_latest,
    salvaged_objects_of,
)
from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State, not_continuous
from kbackup._archive.objects import StoredObjects
from kbackup._base.arguments import checked
from kbackup._base.errors import (
    DamagedError,
    UsageError,
)
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.times import Moment, parse_moment
from kbackup._cluster.cluster import Cluster, client_of, flags_of, or_current
from kbackup._display.progress import ProgressOption, reporting
from kbackup._history.deleted import with_deleted
from kbackup._kube.identity import Key
from kbackup._model.filters import Filters
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreArguments, RestoreOptions
from kbackup._model.results import is_same_cluster
from kbackup._restore.leftovers import leftovers_in
from kbackup._restore.plan import planner
from kbackup._restore.record import Origin
from kbackup._restore.target import described, objections_to, tells_its_cluster
from kbackup._volumes.filling import StoredFiles
from kbackup.rules import Rule
from kbackup.stores import StoreLike

log = logging.getLogger("kbackup")


@checked
def plan(
    backup: Backup,
    *,
    cluster: Cluster | None = None,
    at: Moment | None = None,
    deleted_since: Moment | None = None,
    progress: ProgressOption = None,
    **arguments: Unpack[RestoreArguments],
) -> Plan:
    """Work out a restore without writing anything. It takes the filters and the restore options.

    For a continuous backup, `at` is the moment to restore, and `deleted_since` chooses what was
    deleted after a moment, as it was just before.
    """
    reader = reader_of(backup)
    filters, options = parse_arguments(arguments)
    moment = deleted_since if at is None else at
    check = partial(
        refuse_doubtful_latest, backup, filters, moment=moment, volume_data=options.volume_data
    )
    check()
    salvage = options.salvage
    if deleted_since is None:
        stored = salvaged_objects_of(backup, at)
        if isinstance(stored, State) and not salvage:
            stored.losses.refuse()
        caveats = caveats_of(backup, stored)
        return make_plan(
            stored, or_current(cluster), arguments, progress, caveats=caveats, check_latest=check
        )
    if not backup.continuous:
        raise not_continuous(reader)
    if at is not None:
        raise UsageError("Give either a moment (--at) or --deleted-since, not both.")
    stored, deleted, caveats = with_deleted(Timeline(reader), parse_moment(deleted_since), salvage)
    return make_plan(stored, or_current(cluster), arguments, progress, deleted, caveats=caveats)


def restore(
    backup: Backup,
    *,
    cluster: Cluster | None = None,
    at: Moment | None = None,
    deleted_since: Moment | None = None,
    dry_run: DryRun = False,
    wait: bool = False,
    safety_store: StoreLike | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    no_encryption: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **arguments: Unpack[RestoreArguments],
) -> Report:
    """Plan a restore and apply it. It is safe to run again after any interruption.

    To change or delete objects in a cluster other than the backup's, name it with `cluster`.
    `encrypt_to`, `passphrase` and `no_encryption` are for the safety backup and the record.
    """
    return plan(
        backup, cluster=cluster, at=at, deleted_since=deleted_since, progress=progress, **arguments
    ).apply(
        dry_run=dry_run,
        wait=wait,
        safety_store=safety_store,
        encrypt_to=encrypt_to,
        passphrase=passphrase,
        no_encryption=no_encryption,
        allow_partial=allow_partial,
        progress=progress,
    )


def parse_arguments(arguments: Mapping[str, Any]) -> tuple[Filters, RestoreOptions]:
    filters = {name: value for name, value in arguments.items() if name in Filters.model_fields}
    others = {name: value for name, value in arguments.items() if name not in filters}
    return validate_options(Filters, filters), validate_options(
        RestoreOptions, others, Filters.model_fields
    )


def make_plan(
    stored: StoredObjects,
    cluster: Cluster,
    arguments: Mapping[str, Any],
    progress: ProgressOption,
    only: Collection[Key] | None = None,
    extra_rules: Iterable[Rule] = (),
    caveats: Caveats = NO_CAVEATS,
    check_latest: Callable[..., None] = lambda *_: None,
) -> Plan:
    """Plan the restore of stored objects, and log what the user must know first."""
    filters, options = parse_arguments(arguments)
    stored.forget()  # What was read earlier says nothing about the store now.
    # These come first, because they may explain why planning finds no such namespace.
    for warning in caveats.warnings:
        if warning not in caveats.logged:
            log.warning("%s", warning)
    if options.prune and caveats.gaps:
        raise UsageError(f"--prune is refused, because the backup lacks {caveats.gaps[0].reason}.")
    client, reader = client_of(cluster), stored.reader
    target, source = client.source(), reader.record.source
    moment = (stored.moment or stored.timeline.tail.end) if isinstance(stored, State) else None
    is_here = is_same_cluster(source, target)
    # In doubt, --prune spares what is older than the backup.
    may_be_here = is_here or (source.server == target.server and not source.fingerprint)
    taken_here = (moment or reader.record.created) if may_be_here else None
    leftovers = {}
    if options.prune:
        leftovers = leftovers_in(reader.store, target, stored.name, filters, reader.identities)
    with reporting(progress) as callback, Meter(callback, "plan") as meter:
        try:
            planned = planner.make_plan(
                stored,
                client,
                filters,
                options,
                meter,
                only,
                extra_rules,
                taken_here,
                open_files=partial(StoredFiles, reader.store, client, options),
                leftovers=leftovers,
            )
        except UsageError as error:
            if not caveats.gaps:
                raise
            raise UsageError(f"{error} The backup lacks {caveats.gaps[0].reason}.") from error
        except DamagedError as error:
            raise DamagedError(
                f"{error} Nothing was written. --salvage restores the rest."
            ) from error
    for warning in planned.warnings:
        log.warning("%s", warning)
    origin = Origin(
        stored.name,
        reader.store,
        lambda: reader.recipients,
        reader.identities,
        target,
        flags_of(cluster),
        moment,
        filters,
        objections_to(cluster, target, reader),
    )
    other = described(source) if tells_its_cluster(source) and not is_here else None
    return as_plan(planned, PlanContext(origin, cluster, caveats, other, check_latest))
