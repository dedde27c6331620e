"""Listing, opening and deleting backups."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from kbackup._api.arguments import wanted_backups
from kbackup._api.stored_backup import Backup, as_backup
from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.overview import Overview
from kbackup._backups.listing import list_backups
from kbackup._backups.opened import OpenedBackup
from kbackup._base.arguments import checked
from kbackup._base.text import some_of
from kbackup._base.times import Moment, parse_optional
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import View
from kbackup._maintenance.delete import delete_by_name
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.cluster_names import cluster_name_from
from kbackup._results.backup import list_view
from kbackup.stores import StoreLike, open_store

log = logging.getLogger("kbackup")


class Backups(Displayed, list[Backup]):
    """A list of backups, newest first."""

    def _summary(self) -> str:
        return f"[{some_of(backup.name for backup in self)}]"

    def _view(self, limit: int | None) -> View:
        return list_view(self, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        names = ("name", "created", "object_count", "size", "complete", "point_in_time", "series")
        more = ("labels", "expires", "encrypted", "safety", "continuous", "damage", "rescued")
        return attribute_rows(self, *names, *more, "cluster_name")


@checked
def backups(
    store: StoreLike | None = None,
    *,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> Backups:
    """Return the backups in a store that have this cluster name and these labels, newest first.

    It needs no key. One that cannot be read is listed too, with its `damage`.
    """
    wanted, overview = wanted_backups(None, cluster_name, labels), Overview(open_store(store))
    listed = list_backups(overview, wanted, Identities(identity, passphrase))
    if others := overview.other_clusters(wanted):
        log.warning("No backup%s in %s.%s", wanted, overview.store.url, others)
    for info in (each.info for each in listed if each.info.misdated):
        log.warning("%s", info.warnings[-1])
    return Backups(as_backup(OpenedBackup(*each)) for each in listed)


@checked
def open(
    store: StoreLike | None = None,
    name: str = "latest",
    *,
    at: Moment | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> Backup:
    """Open a backup. `latest` is the newest complete one with this cluster name and these labels.

    It is never a safety backup. A backup that has another cluster name is refused.
    `at` is a moment of a continuous backup, such as "15m" for that long ago.
    `identity` is an age key file or its text. `passphrase` may be a function that asks for one.
    """
    wanted, identities = (
        wanted_backups(name, cluster_name, labels),
        Identities(identity, passphrase),
    )
    return as_backup(
        OpenedBackup.find(open_store(store), name, parse_optional(at), wanted, identities)
    )


@checked
def delete(
    store: StoreLike | None,
    name: str,
    *,
    cluster: Cluster | None = None,
    cluster_name: str | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> None:
    """Delete one backup, or a restore's record. If any of its files is locked, nothing is deleted.

    Its volume data goes too, or PartialError says what remains. Snapshots need their `cluster`.
    """
    opened = open_store(store)
    volumes = StoredVolumes(opened, lambda: client_of(cluster))
    identities = Identities(identity, passphrase)
    delete_by_name(opened, name, cluster_name_from(cluster_name), identities, volumes)
