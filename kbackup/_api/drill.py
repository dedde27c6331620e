"""Rehearsing a restore."""

from collections.abc import Mapping
from threading import Event
from typing import Any, Unpack

from kbackup._api.arguments import wanted_backups, with_filters
from kbackup._api.stored_backup import Backup, as_backup, opened_of
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring, Passphrase
from kbackup._base.errors import UsageError
from kbackup._base.times import Moment, parse_optional
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, or_current
from kbackup._display.progress import ProgressOption
from kbackup._drill.every import drill_every_series
from kbackup._drill.live.check import Check
from kbackup._drill.live.trial import live_arguments, live_trial
from kbackup._drill.run import find_for_drill, run_drill
from kbackup._drill.sandbox import SANDBOX, sandbox_arguments
from kbackup._drill.trial import Trial
from kbackup._model.filters import Filters
from kbackup._model.restore_options import RestoreArguments, RestoreOptions
from kbackup._results.drill import Drill, Drills
from kbackup.stores import StoreLike, open_store


@public
def drill(
    backup: Backup,
    *,
    at: Moment | None = None,
    live: bool = False,
    cluster: Cluster | None = None,
    check: Check | None = None,
    allow_network: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **arguments: Unpack[RestoreArguments],
) -> Drill:
    """Restore into a sandbox of the nearest Kubernetes version, and compare the result.

    It leaves a record in the store, signed with the keys that the backup was opened with.

    Example:
        drill = kbackup.drill(kbackup.open(store, "nightly"), allow_partial=True)
        print(drill.failures, drill.differences)
    """
    opened, moment = opened_of(backup), parse_optional(at)
    filters, options, trial = _trial_for(live, cluster, check, allow_network, arguments)
    return run_drill(
        opened, moment, filters, options, trial, allow_partial=allow_partial, progress=progress
    )


@public
def drill_all(
    store: StoreLike | None = None,
    *,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    live: bool = False,
    cluster: Cluster | None = None,
    check: Check | None = None,
    allow_network: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **arguments: Unpack[RestoreArguments],
) -> Drills:
    """Drill the latest backup of each series. One that fails stops no other.

    A store with nothing to drill raises NotFoundError.

    Example:
        drills = kbackup.drill_all(store, identity="key.txt", allow_partial=True)
        drills.write_report("drills.html")
    """
    filters, options, trial = _trial_for(live, cluster, check, allow_network, arguments)
    keyring = Keyring(identity, passphrase, trust, writer_key, options.allow_unsigned, cluster_name)
    chosen = open_store(store), keyring, wanted_backups(None, keyring, labels)
    return drill_every_series(
        *chosen, filters, options, trial, allow_partial=allow_partial, progress=progress
    )


def _trial_for(
    live: bool,
    cluster: Cluster | None,
    check: Check | None,
    allow_network: bool,
    arguments: RestoreArguments,
) -> tuple[Filters, RestoreOptions, Trial]:
    if not live:
        if cluster is not None or check is not None or allow_network:
            raise UsageError("A cluster, --check and --allow-network are for a drill with --live.")
        return *with_filters(RestoreOptions, sandbox_arguments(arguments)), SANDBOX
    filters, options = with_filters(RestoreOptions, live_arguments(arguments))
    return filters, options, live_trial(or_current(cluster), check, allow_network)


def open_to_drill(
    store: str | None,
    name: str,
    at: str | None,
    labels: Mapping[str, str],
    live: bool = False,
    **keys: Any,
) -> Backup:
    """Open a backup as `kbackup.open` does. If damage prevents that, record a failed drill."""
    keyring = Keyring(**keys)
    wanted, moment = wanted_backups(name, keyring, labels), parse_optional(at)
    return as_backup(find_for_drill(open_store(store), name, moment, wanted, keyring, live))
