"""Keeping the cluster's name in the settings file from applying to other clusters.

One file serves every context, so its name counts only for a cluster that is known to have it.
"""

import logging
import os

from kbackup._base.errors import UsageError
from kbackup._base.own_command import SETTINGS_VARIABLE, settings_path
from kbackup._cli.options import ClusterFlags, StoreFlags
from kbackup._cli.settings import is_from_settings

log = logging.getLogger("kbackup")


def note_narrowing(flags: StoreFlags) -> None:
    """Say that a command covers only one cluster of a store, although no flag says so."""
    if name := _name_from_settings(flags):
        log.info("This covers only the cluster %r, as %s says.", name, settings_path())
        log.info("To cover all clusters, pass --cluster-name ''.")


def refuse_other_context(cluster: ClusterFlags, flags: StoreFlags, refusal: str) -> None:
    """Raise unless the context is the cluster that the settings file names, if it names one."""
    if not (name := _name_from_settings(flags)):
        return
    from kbackup._archive.keys.keyring import Keyring
    from kbackup._cluster.cluster import client_of
    from kbackup._restore.trusting import known_backups
    from kbackup.stores import open_store

    with cluster.connect() as connected:
        if connected.name in (name, "in-cluster"):
            return
        target = client_of(connected).source()
    known = known_backups(open_store(flags.store), Keyring(**flags.signing), target)
    if not any(each.cluster_name == name for each in known):
        raise UsageError(
            f"{refusal}, because the context {target.name!r} may not be the cluster {name!r}, "
            f"which {settings_path()} names. If you mean {name!r}, pass --cluster-name {name}. "
            f"For another cluster, name that cluster's settings file in {SETTINGS_VARIABLE}."
        )


def _name_from_settings(flags: StoreFlags) -> str:
    """Return the cluster's name if only the settings file gives it, by itself or in its key."""
    is_given = flags.cluster_name is not None or os.environ.get("KBACKUP_CLUSTER_NAME")
    if is_from_settings("cluster-name") or (is_from_settings("writer-key") and not is_given):
        return flags.named_cluster()
    return ""
