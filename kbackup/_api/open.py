"""Listing, opening and deleting backups."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from kbackup._api.arguments import wanted_backups
from kbackup._api.stored_backup import Backup, as_backup
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring, Passphrase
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
from kbackup._results.backup import list_view
from kbackup.stores import StoreLike, open_store
from kbackup.stores._view import refuse_view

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
        return attribute_rows(self, *names, *more, "cluster_name", "signed_by", "trusted")


@checked
def backups(
    store: StoreLike | None = None,
    *,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
) -> Backups:
    """Return the backups in a store that have this cluster name and these labels, newest first.

    It needs no key, but with one it tells which are `trusted`. One that cannot be read is listed
    too, with its `damage`.
    """
    keyring = Keyring(identity, passphrase, trust, writer_key, cluster_name=cluster_name)
    wanted, overview = wanted_backups(None, keyring, labels), Overview(open_store(store))
    listed = list_backups(overview, wanted, keyring)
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
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    allow_unsigned: bool = False,
) -> Backup:
    """Open a backup. `latest` is the newest complete one with this cluster name and these labels.

    It is never a safety backup. A backup that has another cluster name is refused.
    `at` is a moment of a continuous backup, such as "15m" for that long ago.
    `identity` is an age key file, its text, or several of those. `passphrase` may be a function
    that asks for one. Both check signatures, and so do a `trust` file and a `writer_key`. A backup
    that they do not vouch for is never `latest`, and is restored only with `allow_unsigned`.
    """
    keyring = Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name)
    wanted = wanted_backups(name, keyring, labels)
    return as_backup(
        OpenedBackup.find(open_store(store), name, parse_optional(at), wanted, keyring)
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
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    allow_unsigned: bool = False,
) -> None:
    """Delete one backup, or a restore's record. If any of its files is locked, nothing is deleted.

    Its volume data goes too, or PartialError says what remains. Snapshots need their `cluster`.
    """
    opened = open_store(store)
    refuse_view(opened)
    volumes = StoredVolumes(opened, lambda: client_of(cluster))
    keyring = Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name)
    delete_by_name(opened, name, keyring, volumes)
