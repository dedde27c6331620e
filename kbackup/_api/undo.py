"""Taking a restore back."""

from functools import partial

from kbackup._api.plans import DryRun, Plan, PlanContext, Report, as_plan
from kbackup._api.stored_backup import load_backup, objects_of
from kbackup._archive.caveats import Caveats
from kbackup._archive.commits import read_record
from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.objects import spool
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details
from kbackup._archive.restores import RestoreRecord
from kbackup._base.arguments import checked
from kbackup._base.errors import NotFoundError
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.times import Duration, Moment
from kbackup._cluster.cluster import Cluster, client_of, flags_of, or_current
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.leftovers import leftovers_in
from kbackup._restore.record import Origin
from kbackup._restore.undo.planner import Undoing, plan_undo
from kbackup._restore.undo.records import choose_restores
from kbackup._restore.undo.touched import PastRun
from kbackup._volumes.filling import StoredFiles
from kbackup.stores import StoreLike, open_store


@checked
def undo(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    dry_run: DryRun = False,
    delete_claims: bool = False,
    restore_status: OneOrMany | None = None,
    timeout: Duration | None = None,
    safety_store: StoreLike | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    encrypt_to: OneOrMany | None = None,
    no_encryption: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
) -> Report:
    """Take a restore back, by default this cluster's last: an interrupted one too.

    It deletes what the restore created, and puts back what that changed or deleted. What someone
    has changed since is left alone, and fails. Claims and volumes stay without `delete_claims`.
    If the restore went on with a run that was stopped, that run is taken back too.
    """
    plan = undo_plan(
        store,
        name,
        or_current(cluster),
        delete_claims,
        {"timeout": timeout, "restore_status": restore_status},
        Identities(identity, passphrase),
        progress,
    )
    return plan.apply(
        dry_run=dry_run,
        safety_store=safety_store,
        encrypt_to=encrypt_to,
        no_encryption=no_encryption,
        allow_partial=allow_partial,
        progress=progress,
    )


def undo_plan(
    store: StoreLike | None,
    name: str | None,
    cluster: Cluster,
    delete_claims: bool,
    arguments: dict[str, object],
    identities: Identities,
    progress: ProgressOption,
) -> Plan:
    opened, client = open_store(store), client_of(cluster)
    options, target = validate_options(RestoreOptions, arguments), client.source()
    records, warnings, undos = choose_restores(opened, name, target, identities)
    started = records[0].started
    backup = started.safety_backup or started.name
    stopped = (each for each in undos if each.outcome != "complete")
    begun = [each.deletions_begun(each.intents(identities)) for each in stopped]
    undoing = Undoing(
        [_past_run(record, identities) for record in records],
        delete_claims,
        leftovers_in(opened, target, backup, None, identities),
        {r.key for each in undos for r in each.results(identities) or () if r.action != "fail"},
        set().union(*begun) if begun else None,
        partial(StoredFiles, opened, client),
    )
    with reporting(progress) as callback, Meter(callback, "plan") as meter:
        planned = plan_undo(undoing, client, options, meter)
    origin = Origin(
        backup,
        opened,
        records[0].recipients,
        identities,
        target,
        flags_of(cluster),
        undoes=started.name,
        stops=tuple(each.started.name for each in records if each.ended is None),
    )
    return as_plan(planned, PlanContext(origin, cluster, Caveats(warnings=tuple(warnings))))


def _past_run(record: RestoreRecord, identities: Identities) -> PastRun:
    """Read a restore's record, and open its safety backup."""
    started, intents = record.started, record.intents(identities)

    def objects(where: StoreLike, backup: str, at: Moment | None = None) -> ObjectSet:
        own = open_store(where)
        return objects_of(load_backup(BackupReader(own, read_record(own, backup), identities)), at)

    if started.safety_backup:
        try:
            before = objects(record.store, started.safety_backup)
        except NotFoundError:
            raise NotFoundError(
                f"{started.name} cannot be undone: "
                f"its safety backup {started.safety_backup} was deleted."
            ) from None
    else:
        before = spool("none", lambda writer: writer.finish(Details(exhaustive=False), (), False))
    return PastRun(
        bool(started.undoes),
        intents,
        record.results(identities),
        record.deletions_begun(intents),
        before,
        before.volumes,
        lambda: objects(started.backup_store or record.store, started.backup, intents.moment),
    )
