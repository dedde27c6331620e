"""Listing, opening and deleting backups."""

import logging
from collections.abc import Iterable, Mapping
from threading import Event
from typing import Any

from kbackup._api.arguments import wanted_backups
from kbackup._api.stored_backup import Backup, as_backup
from kbackup._archive.keys.files import KeySource
from kbackup._archive.keys.keyring import Identity, Keyring, Passphrase
from kbackup._archive.log.reader import EARLIEST, LATEST
from kbackup._archive.overview import Overview
from kbackup._backups.listing import list_backups
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import UsageError
from kbackup._base.text import some_of
from kbackup._base.times import Moment, parse_optional, timestamp
from kbackup._calls.public import public
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import View
from kbackup._maintenance.delete import delete_by_name
from kbackup._maintenance.volume_data import StoredVolumes
from kbackup._model.containers import NamedList
from kbackup._results.backup import list_view
from kbackup.stores import StoreLike, open_store
from kbackup.stores._view import refuse_view

log = logging.getLogger("kbackup")


class Backups(NamedList[Backup], Displayed):
    """A list of backups, newest first."""

    def _summary(self) -> str:
        return f"[{some_of(backup.name for backup in self)}]"

    def _view(self, limit: int | None) -> View:
        return list_view(self, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        names = ("name", "created", "object_count", "size", "complete", "point_in_time", "series")
        more = ("labels", "expires", "encrypted", "safety", "continuous", "damage", "rescued")
        return attribute_rows(self, *names, *more, "cluster_name", "signed_by", "trusted")


@public
def backups(
    store: StoreLike | None = None,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    safety: bool = True,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    trust: KeySource | None = None,
    writer_key: KeySource | None = None,
    cancel: Event | None = None,
) -> Backups:
    """Return the backups in a store that have this cluster name and these labels, newest first.

    It needs no key, but with one it tells which are `trusted`. One that cannot be read is listed
    too, with its `damage`.

    Example:
        for backup in kbackup.backups(store, since="7d", safety=False):
            print(backup.name, backup.created, backup.complete)

    Args:
        since: Only the backups from this time on, or "7d" for that long ago. A continuous backup
            counts if it has gone on until then.
        until: Only the backups that were taken, or begun, by this time.
        safety: False leaves out the safety backups that restores have taken.
    """
    start, end = parse_optional(since) or EARLIEST, parse_optional(until) or LATEST
    if start > end:
        raise UsageError(f"--since is {timestamp(start)}, which is after --until {timestamp(end)}.")
    keyring = Keyring(identity, passphrase, trust, writer_key, cluster_name=cluster_name)
    wanted, overview = wanted_backups(None, keyring, labels), Overview(open_store(store))
    listed = list_backups(overview, wanted, keyring, start, end, safety)
    if others := overview.other_clusters(wanted):
        log.warning("No backup%s in %s.%s", wanted, overview.store.url, others)
    for info in (each.info for each in listed if each.info.misdated):
        log.warning("%s", info.warnings[-1])
    return Backups(as_backup(OpenedBackup(*each)) for each in listed)


@public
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
    cancel: Event | None = None,
) -> Backup:
    """Open a backup. `latest` is the newest complete one with this cluster name and these labels.

    It is never a safety backup. A backup that has another cluster name is refused.
    The Backup keeps the keys for later calls. One that they do not vouch for is never `latest`,
    and is restored only with `allow_unsigned`.

    Example:
        backup = kbackup.open("s3://acme/prod", "nightly", identity="key.txt")
        yesterday = kbackup.open("s3://acme/prod", at="1d")

    Args:
        name: The backup's name, or "latest".
        passphrase: The passphrase that opens the backup and checks its signature, or a function
            that asks for it. By default $KBACKUP_PASSPHRASE.
    """
    keyring = Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name)
    wanted = wanted_backups(name, keyring, labels)
    return as_backup(
        OpenedBackup.find(open_store(store), name, parse_optional(at), wanted, keyring)
    )


@public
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
    cancel: Event | None = None,
) -> None:
    """Delete one backup, or a restore's record. If any of its files is locked, nothing is deleted.

    Its volume data goes too, or PartialError says what remains. Snapshots need their `cluster`.

    Example:
        kbackup.delete(store, "nightly")

    Args:
        name: The name of the backup, or of the restore.
        cluster: The cluster that has the backup's volume snapshots. By default the current one.
    """
    opened = open_store(store)
    refuse_view(opened)
    volumes = StoredVolumes(opened, lambda: client_of(cluster))
    keyring = Keyring(identity, passphrase, trust, writer_key, allow_unsigned, cluster_name)
    delete_by_name(opened, name, keyring, volumes)
