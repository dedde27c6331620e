"""Taking a restore back."""

from kbackup._api.restore import DryRun, Plan, PlanContext, Report, as_plan
from kbackup._api.stored_backup import load_backup, objects_of
from kbackup._archive.caveats import Caveats
from kbackup._archive.commits import read_record
from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.objects import spool
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details
from kbackup._archive.restores import RestoreRecord, keys_by_restore, read_restore, read_restores
from kbackup._base.arguments import checked
from kbackup._base.errors import DamagedError, NotFoundError, UsageError
from kbackup._base.schema import validate_options
from kbackup._base.times import Duration, Moment, timestamp
from kbackup._cluster.cluster import Cluster, client_of, flags_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.results import Source, is_same_cluster
from kbackup._restore.record import Origin
from kbackup._restore.undo import Undoing, plan_undo
from kbackup.stores import Store, StoreLike, open_store


@checked
def undo(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    dry_run: DryRun = False,
    delete_claims: bool = False,
    timeout: Duration | None = None,
    safety_store: StoreLike | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    allow_partial: bool = False,
    progress: ProgressOption = None,
) -> Report:
    """Take a restore back, by default this cluster's last: an interrupted one too.

    It deletes what the restore created, and puts back what that changed or deleted. What someone
    has changed since is left alone, and fails. Claims and volumes stay without `delete_claims`.
    """
    plan = undo_plan(
        store,
        name,
        cluster or Cluster(),
        delete_claims,
        timeout,
        Identities(identity, passphrase),
        progress,
    )
    return plan.apply(
        dry_run=dry_run, safety_store=safety_store, allow_partial=allow_partial, progress=progress
    )


def undo_plan(
    store: StoreLike | None,
    name: str | None,
    cluster: Cluster,
    delete_claims: bool,
    timeout: Duration | None,
    identities: Identities,
    progress: ProgressOption,
) -> Plan:
    opened, client = open_store(store), client_of(cluster)
    options, target = validate_options(RestoreOptions, {"timeout": timeout}), client.source()
    record = _last_restore(opened, target) if name is None else read_restore(opened, name)
    started, intents = record.started, record.intents(identities)
    if not is_same_cluster(started.cluster, target):
        raise UsageError(
            f"{started.name} was made in {started.cluster.name} ({started.cluster.server}), "
            f"not in {target.name}. Choose that cluster with --context."
        )

    def objects(where: StoreLike, backup: str, at: Moment | None = None) -> ObjectSet:
        own = open_store(where)
        return objects_of(load_backup(BackupReader(own, read_record(own, backup), identities)), at)

    if started.safety_backup:
        try:
            before = objects(opened, started.safety_backup)
        except NotFoundError:
            raise NotFoundError(
                f"{started.name} cannot be undone: "
                f"its safety backup {started.safety_backup} was deleted."
            ) from None
    else:
        before = spool("none", lambda writer: writer.finish(Details(exhaustive=False), (), False))
    undoing = Undoing(
        intents,
        record.results(identities),
        before,
        lambda: objects(started.backup_store or opened, started.backup, intents.moment),
        delete_claims,
    )
    with reporting(progress) as callback, Meter(callback, "plan") as meter:
        planned = plan_undo(undoing, client, options, meter)
    warnings = [
        f"This undoes {started.name}, in which {started.user} restored {started.backup} "
        f"at {timestamp(started.started)}."
    ]
    if record.ended is None:
        warnings.append("That restore never ended. Make sure that it is not still running.")
    origin = Origin(
        started.safety_backup or started.name,
        opened,
        record.recipients,
        identities,
        target,
        flags_of(cluster),
        undoes=started.name,
    )
    return as_plan(planned, PlanContext(origin, cluster, Caveats(warnings=tuple(warnings))))


def _last_restore(store: Store, target: Source) -> RestoreRecord:
    """The cluster's newest restore that is no undo, so that running undo twice redoes nothing."""
    keys = keys_by_restore(store)
    records, unreadable = read_restores(store, keys)
    here = (
        r for r in records if is_same_cluster(r.started.cluster, target) and not r.started.undoes
    )
    last = next(here, None)
    for name, problem in unreadable.items():
        if last is None or min(key.modified for key in keys[name]) > last.started.started:
            raise DamagedError(f"The last restore may be {name}. {problem} Name the one to undo.")
    if last is None:
        raise NotFoundError(f"{store.url} has no record of a restore into {target.name}.")
    return last
