"""Listing, opening and deleting backups."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from kbackup._api.stored_backup import Backup, as_backup, load_backup, load_latest
from kbackup._archive.commits import read_record
from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.reader import BackupReader
from kbackup._base.arguments import checked
from kbackup._base.text import some_of
from kbackup._base.times import Moment, parse_moment
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._display.backup_views import list_view
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import View
from kbackup._maintenance.delete import delete_by_name
from kbackup._maintenance.latest import find_latest
from kbackup._maintenance.listing import list_backups
from kbackup._maintenance.volume_data import StoredVolumes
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
        return attribute_rows(self, *names, *more)


@checked
def backups(
    store: StoreLike | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> Backups:
    """The backups in a store that have these labels, newest first. It needs no key.

    One that cannot be read is listed too, with its `damage`.
    """
    listed, _ = list_backups(open_store(store), labels or {}, Identities(identity, passphrase))
    found = Backups(as_backup(*each) for each in listed)
    for backup in found:
        if backup.misdated:
            log.warning("%s", backup.warnings[-1])
    return found


@checked
def open(
    store: StoreLike | None = None,
    name: str = "latest",
    *,
    at: Moment | None = None,
    labels: Mapping[str, str] | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> Backup:
    """Open a backup. `latest` is the newest complete one with these labels, never a safety backup.

    `at` is a moment of a continuous backup, such as "15m" for that long ago.
    `identity` is an age key file or its text. `passphrase` may be a function that asks for one.
    """
    opened, identities = open_store(store), Identities(identity, passphrase)
    moment = None if at is None else parse_moment(at)
    if name == "latest":
        return load_latest(find_latest(opened, labels or {}, identities), moment)
    return load_backup(BackupReader(opened, read_record(opened, name), identities), moment)


@checked
def delete(
    store: StoreLike | None,
    name: str,
    *,
    cluster: Cluster | None = None,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> None:
    """Delete one backup. If any of its files is locked, nothing is deleted.

    Its volume data goes too, or PartialError says what remains. Snapshots need their `cluster`.
    """
    opened = open_store(store)
    volumes = StoredVolumes(opened, lambda: client_of(cluster))
    delete_by_name(opened, name, Identities(identity, passphrase), volumes)
