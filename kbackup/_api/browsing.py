"""Listing, opening and deleting backups."""

import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from kbackup._api.saved import Backup, described
from kbackup._archive.commits import all_records, read_record
from kbackup._archive.deletion import delete_backup, hidden_versions
from kbackup._archive.encryption import Identity, Keys, Passphrase
from kbackup._archive.files import Files
from kbackup._archive.records import NewerFormatError
from kbackup._display.backup_views import labels_text, list_view
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import View
from kbackup._model.errors import DamagedError, NotFoundError
from kbackup._model.results import Source
from kbackup._model.times import Moment, parse_moment
from kbackup._model.wording import counted, some_of
from kbackup.stores import Store, StoreLike, open_store

log = logging.getLogger("kbackup")


class Backups(Displayed, list[Backup]):
    """A list of backups, newest first."""

    def _summary(self) -> str:
        return f"[{some_of(backup.name for backup in self)}]"

    def _view(self, limit: int | None) -> View:
        return list_view(self, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        names = ("name", "created", "object_count", "size", "complete", "point_in_time", "series")
        more = ("labels", "expires", "encrypted", "safety", "continuous", "damage")
        return attribute_rows(self, *names, *more)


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
    opened, keys = open_store(store), Keys(identity, passphrase)
    records, unreadable = all_records(opened)
    wanted = (labels or {}).items()
    found = [_listed(Files(opened, r, keys)) for r in records if wanted <= r.labels.items()]
    found += [
        _placeholder(opened, each.name, each.stored.modified, each.reason) for each in unreadable
    ]
    return Backups(sorted(found, key=lambda backup: backup.created, reverse=True))


def _listed(files: Files) -> Backup:
    try:
        return described(files, unlock=False)
    except (DamagedError, NewerFormatError) as error:
        return _placeholder(files.store, files.record.name, files.record.created, str(error))


def _placeholder(store: Store, name: str, created: datetime, damage: str) -> Backup:
    return Backup(
        name=name,
        store=store.url,
        created=created,
        object_count=0,
        size=0,
        complete=False,
        point_in_time=False,
        source=Source(id=""),
        series="",
        damage=damage,
    )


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
    opened, ambiguity = open_store(store), ""
    is_latest = name == "latest"
    if is_latest:
        name, ambiguity = _latest(opened, labels or {})
    files = Files(opened, read_record(opened, name), Keys(identity, passphrase))
    backup = described(files, None if at is None else parse_moment(at))
    backup._ambiguity, backup._is_latest = ambiguity, is_latest
    return backup


def _latest(store: Store, labels: Mapping[str, str]) -> tuple[str, str]:
    """Its name, and why it must not be restored unasked, if there are several series."""
    candidates = [backup for backup in backups(store, labels=labels) if not backup.safety]
    newest = next((backup for backup in candidates if backup.complete), None)
    if newest is None:
        which = f" labelled {labels_text(labels)}" if labels else ""
        others = (
            f" Partial or damaged: {some_of(b.name for b in candidates)}." if candidates else ""
        )
        raise NotFoundError(f"No complete backup{which} in {store.url}.{others}")
    if passed := [backup.name for backup in candidates if backup.created > newest.created]:
        log.warning(
            "Taking %s, and passing over newer partial or damaged: %s.",
            newest.name,
            some_of(passed),
        )
    by_series: dict[str, Backup] = {}
    for backup in sorted(candidates, key=lambda backup: not backup.complete):
        if not backup.damage:
            by_series.setdefault(backup.series, backup)
    if len(by_series) == 1:
        return newest.name, ""
    listed = (f"{b.name} ({b.source.name}, {b.filters or 'encrypted'})" for b in by_series.values())
    return newest.name, (
        f"'latest' is ambiguous, because the store holds {len(by_series)} series: "
        f"{some_of(listed, 20)}. Name one of these backups, or narrow them with --label."
    )


def delete(store: StoreLike | None, name: str) -> None:
    """Delete one backup. If any of its files is locked, nothing is deleted."""
    opened = open_store(store)
    prefix = delete_backup(opened, name)
    if kept := prefix and hidden_versions(opened, prefix):
        log.warning(
            "%s keeps versions: %s of %r remain, hidden, until a lifecycle rule removes them.",
            opened.url,
            counted(kept, "file"),
            name,
        )
