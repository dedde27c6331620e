"""Planning an undo from the records in a store."""

from collections.abc import Collection
from functools import partial

from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.objects import spool
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details
from kbackup._archive.restores import RestoreRecord
from kbackup._archive.signatures import ask_if_needed, read_backup, where_whole
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import NotFoundError, SignatureError
from kbackup._cluster.cluster import Cluster, client_of, flags_of
from kbackup._display.progress import ProgressOption, reporting
from kbackup._kube.identity import Key
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.leftovers import leftovers_in
from kbackup._restore.origin import Origin
from kbackup._restore.ready import ReadyPlan, make_ready
from kbackup._restore.trusting import refuse_untrusted
from kbackup._restore.undo.planner import plan_undo
from kbackup._restore.undo.records import choose_restores, finished_by
from kbackup._restore.undo.touched import PastRun, Undoing
from kbackup._volumes.filling import StoredFiles
from kbackup.stores import Store, StoreLike, open_store


def plan_to_undo(
    store: Store,
    name: str | None,
    cluster: Cluster,
    options: RestoreOptions,
    delete_claims: bool,
    keyring: Keyring,
    progress: ProgressOption,
) -> ReadyPlan:
    """Plan to take back a restore, by default the cluster's last, and the runs that it resumed."""
    client = client_of(cluster)
    target = client.source()
    ask_if_needed(store, keyring)
    could_check = keyring.known_passphrase is not None
    chosen = choose_restores(store, name, target, keyring)
    if keyring.known_passphrase and not could_check:  # It was asked for, and checks signatures too.
        chosen = choose_restores(store, name, target, keyring)
    records, warnings, undos, taken_back, is_doubtful = chosen
    started = records[0].started
    backup = started.safety_backup or started.name
    stopped = [each for each in undos if each.outcome != "complete"]
    begun = [each.deletions_begun(each.intents(keyring)) for each in stopped]
    undoing = Undoing(
        [_past_run(each, taken_back.get(each.started.name, ()), keyring) for each in records],
        delete_claims,
        leftovers_in(store, target, backup, None, keyring),
        finished_by(undos, keyring),
        set().union(*begun) if begun else None,
        {key for each in stopped for key in _maybe_written(each, keyring)},
        partial(StoredFiles, store, client),
    )
    with reporting(progress) as callback, Meter(callback, "plan") as meter:
        planned = plan_undo(undoing, client, options, meter)
    origin = Origin(
        backup,
        store,
        records[0].recipients,
        keyring,
        target,
        flags_of(cluster),
        is_doubtful=is_doubtful or bool(started.signature and started.signature.claim.cluster),
        undoes=started.name,
        stops=tuple(each.started.name for each in records if each.ended is None),
    )
    return make_ready(planned, origin, warnings)


def _maybe_written(record: RestoreRecord, keyring: Keyring) -> list[Key]:
    if (results := record.results(keyring)) is None:
        return [each.key for each in record.intents(keyring).objects]
    return [each.key for each in results if each.left != "untouched"]


def _past_run(record: RestoreRecord, taken_back: Collection[Key], keyring: Keyring) -> PastRun:
    """Read a restore's record, and open its safety backup."""
    started, intents = record.started, record.intents(keyring)

    def reader_of(where: StoreLike, backup: str) -> BackupReader:
        own = open_store(where)
        return BackupReader(own, read_backup(own, keyring, backup), keyring)

    def restored() -> ObjectSet:
        reader = reader_of(started.backup_store or record.store, started.backup)
        return OpenedBackup.of(reader).at(intents.moment)

    before: ObjectSet

    if started.safety_backup:
        try:
            safety = reader_of(record.store, started.safety_backup)
        except NotFoundError:
            raise NotFoundError(
                f"{started.name} cannot be undone: "
                f"its safety backup {started.safety_backup} was deleted."
                f"{where_whole(record.store, keyring, started.safety_backup)}"
            ) from None
        _refuse_replaced(safety, record)
        before = OpenedBackup.of(safety).at()
    else:
        before = spool("none", lambda writer: writer.finish(Details(exhaustive=False), (), False))
    return PastRun(
        bool(started.undoes),
        intents,
        record.results(keyring),
        record.deletions_begun(intents),
        before,
        before.volumes,
        before.dumps,
        restored,
        taken_back,
    )


def _refuse_replaced(safety: BackupReader, record: RestoreRecord) -> None:
    """Refuse a safety backup that is not trusted, or is signed by another cluster's key."""
    if refuse_untrusted(safety, False, "use"):
        return
    own, other = record.started.signature, safety.record.signature
    if own and other and other.claim.cluster not in ("", own.claim.cluster):
        raise SignatureError(
            f"Nothing was undone. The safety backup {safety.record.name!r} is signed as the "
            f"cluster {other.claim.cluster!r}, and the record of its restore is not."
        )
