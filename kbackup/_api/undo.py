"""Taking a restore back."""

from threading import Event

from kbackup._api.plans import DryRun, Plan, Report, as_plan
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring, Passphrase
from kbackup._base.schema import OneOrMany, validate_options
from kbackup._base.times import Duration
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, or_current
from kbackup._display.progress import ProgressOption
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.undo.undoing import plan_to_undo
from kbackup.stores import StoreLike, open_store


@public
def undo(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    cluster: Cluster | None = None,
    dry_run: DryRun = False,
    delete_claims: bool = False,
    overwrite_volumes: bool = False,
    allow_unsaved: bool = False,
    restore_status: OneOrMany | None = None,
    bypass_webhooks: OneOrMany | None = None,
    timeout: Duration | None = None,
    safety_store: StoreLike | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    allow_unsigned: bool = False,
    cluster_name: str | None = None,
    encrypt_to: OneOrMany | None = None,
    no_encryption: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
) -> Report:
    """Take a restore back, by default this cluster's last: an interrupted one too.

    It deletes what the restore created, and puts back what that changed or deleted. What someone
    has changed since is left alone, and fails. Claims and volumes stay without `delete_claims`.
    If the restore went on with a run that was stopped, that run is taken back too.
    A record that the keys do not vouch for is refused, unless it is named with `allow_unsigned`.

    Example:
        print(kbackup.undo(store, dry_run=True))
        kbackup.undo(store)

    Args:
        store: The store that has the restore's record. By default $KBACKUP_STORE, or else your data
            folder.
        name: The restore's name. By default this cluster's last.
        overwrite_volumes: Load a database's earlier data even while it has running clients. What
            they write during the undo is lost.
        cluster_name: The cluster's name in the store. By default $KBACKUP_CLUSTER_NAME.
        passphrase: The passphrase that opens the safety backup, or a function that asks for it. By
            default $KBACKUP_PASSPHRASE.
        timeout: How long to wait for dead webhooks and deletions. By default "60s".
        safety_store: Where the undo saves the live objects, and its own record. By default `store`.
    """
    plan = undo_plan(
        store,
        name,
        or_current(cluster),
        delete_claims,
        {
            "timeout": timeout,
            "restore_status": restore_status,
            "bypass_webhooks": bypass_webhooks,
            "overwrite_volumes": overwrite_volumes,
            "allow_unsaved": allow_unsaved,
        },
        Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name),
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
    keyring: Keyring,
    progress: ProgressOption,
) -> Plan:
    """Plan an undo. `arguments` are the options that it shares with a restore."""
    opened, options = open_store(store), validate_options(RestoreOptions, arguments)
    ready = plan_to_undo(opened, name, cluster, options, delete_claims, keyring, progress)
    return as_plan(ready, cluster)
