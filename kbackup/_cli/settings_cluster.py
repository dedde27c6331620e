"""Keeping the cluster's name in the settings file from applying to other clusters.

One file serves every context, so its name counts only for a cluster that is known to have it.
"""

import logging
import os

from kbackup._base.errors import Error, UsageError
from kbackup._base.own_command import SETTINGS_VARIABLE, settings_path
from kbackup._base.text import some_of
from kbackup._base.threads import finishes_within
from kbackup._cli.options import ClusterFlags, StoreFlags
from kbackup._cli.settings import is_from_settings

log = logging.getLogger("kbackup")

_QUICK_SECONDS = 3


class _OtherContextError(UsageError):
    """The context is not known to be the cluster that the settings file names."""


def note_narrowing(flags: StoreFlags) -> None:
    """Say that a command covers only one cluster of a store, although no flag says so."""
    if name := _name_from_settings(flags):
        log.info("This covers only the cluster %r, as %s says.", name, settings_path())
        log.info("To cover all clusters, pass --cluster-name ''.")


def refuse_other_context(cluster: ClusterFlags, flags: StoreFlags, refusal: str) -> None:
    """Raise unless the context is the cluster that the settings file names, if it names one."""
    if not (name := _name_from_settings(flags)):
        return
    from kbackup._archive.overview import Overview
    from kbackup._cluster.cluster import client_of
    from kbackup._model.results import is_same_cluster
    from kbackup.stores import open_store

    with cluster.connect() as connected:
        if connected.name in (name, "in-cluster"):
            return
        target = client_of(connected).source()
    # No key is read, since one may come through a pipe. The check is against slips, not forgeries.
    briefs = Overview(open_store(flags.store), by_hints=True).briefs()
    own = (each for each in briefs if not each.safety and is_same_cluster(each.source, target))
    known_as = {each.cluster_name for each in own if each.cluster_name}
    if name in known_as:
        return
    known = f" The store knows it as {some_of(sorted(known_as))}." if known_as else ""
    raise _OtherContextError(
        f"{refusal}, because the context {target.name!r} may not be the cluster {name!r}, "
        f"which {settings_path()} names.{known} If the context is wrong, pass --context. Only if "
        f"{target.name!r} is that cluster, or is to get its data, pass --cluster-name {name}. "
        f"To work on another cluster, name its settings file in {SETTINGS_VARIABLE}."
    )


def refuse_other_context_quickly(cluster: ClusterFlags, flags: StoreFlags, refusal: str) -> None:
    """Do the same for a command that cannot wait. A slow or failing store refuses nothing."""

    def check() -> None:
        try:
            refuse_other_context(cluster, flags, refusal)
        except _OtherContextError:
            raise
        except Error as error:
            log.debug("The context was not checked: %s", error)

    finishes_within(check, _QUICK_SECONDS)


def refuse_narrowing(flags: StoreFlags, refusal: str) -> None:
    """Raise if the settings file would keep a command from other clusters' backups."""
    if not (name := _name_from_settings(flags)):
        return
    from kbackup._archive.overview import Overview, Wanted
    from kbackup.stores import open_store

    overview = Overview(open_store(flags.store))
    if len(overview.briefs(Wanted(name))) < len(overview.briefs()):
        raise UsageError(
            f"{refusal}, because {settings_path()} names the cluster {name!r}, and the store has "
            f"other backups too. Pass --cluster-name '' for all, or --cluster-name {name}."
        )


def _name_from_settings(flags: StoreFlags) -> str:
    """Return the cluster's name if only the settings file gives it, by itself or in its key."""
    is_given = flags.cluster_name is not None or os.environ.get("KBACKUP_CLUSTER_NAME")
    if is_from_settings("cluster-name") or (is_from_settings("writer-key") and not is_given):
        return flags.named_cluster()
    return ""
