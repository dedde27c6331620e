"""Planning an undo from the records in a store."""

from datetime import datetime
from functools import partial

from kbackup._archive.commits import read_record
from kbackup._archive.encryption import Identities
from kbackup._archive.objects import spool
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details
from kbackup._archive.restores import RestoreRecord
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import NotFoundError
from kbackup._cluster.cluster import Cluster, client_of, flags_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.leftovers import leftovers_in
from kbackup._restore.ready import ReadyPlan, make_ready
from kbackup._restore.record import Origin
from kbackup._restore.undo.planner import Undoing, plan_undo
from kbackup._restore.undo.records import choose_restores
from kbackup._restore.undo.touched import PastRun
from kbackup._volumes.filling import StoredFiles
from kbackup.stores import Store, StoreLike, open_store


def plan_to_undo(
    store: Store,
    name: str | None,
    cluster: Cluster,
    options: RestoreOptions,
    delete_claims: bool,
    identities: Identities,
    progress: ProgressOption,
) -> ReadyPlan:
    """Plan to take back a restore, by default the cluster's last, and the runs that it resumed."""
    client = client_of(cluster)
    target = client.source()
    records, warnings, undos = choose_restores(store, name, target, identities)
    started = records[0].started
    backup = started.safety_backup or started.name
    stopped = (each for each in undos if each.outcome != "complete")
    begun = [each.deletions_begun(each.intents(identities)) for each in stopped]
    undoing = Undoing(
        [_past_run(record, identities) for record in records],
        delete_claims,
        leftovers_in(store, target, backup, None, identities),
        {r.key for each in undos for r in each.results(identities) or () if r.action != "fail"},
        set().union(*begun) if begun else None,
        partial(StoredFiles, store, client),
    )
    with reporting(progress) as callback, Meter(callback, "plan") as meter:
        planned = plan_undo(undoing, client, options, meter)
    origin = Origin(
        backup,
        store,
        records[0].recipients,
        identities,
        target,
        flags_of(cluster),
        undoes=started.name,
        stops=tuple(each.started.name for each in records if each.ended is None),
    )
    return make_ready(planned, origin, warnings)


def _past_run(record: RestoreRecord, identities: Identities) -> PastRun:
    """Read a restore's record, and open its safety backup."""
    started, intents = record.started, record.intents(identities)

    def objects(where: StoreLike, backup: str, at: datetime | None = None) -> ObjectSet:
        own = open_store(where)
        return OpenedBackup.of(BackupReader(own, read_record(own, backup), identities)).at(at)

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
