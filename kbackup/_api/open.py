"""Listing, opening and deleting backups."""

import logging
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from kbackup._api.stored_backup import Backup, load_backup, reader_of
from kbackup._archive.clock import is_ahead, store_time
from kbackup._archive.commits import Commit, Unreadable, all_commits, is_deleted, read_record
from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import NewerFormatError
from kbackup._archive.series import series_key
from kbackup._base.arguments import checked
from kbackup._base.errors import DamagedError, Error, NotFoundError, StoreError
from kbackup._base.text import counted, some_of
from kbackup._base.times import Moment, now, parse_moment, timestamp
from kbackup._display.backup_views import labels_text, list_view, status_of
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import View
from kbackup._maintenance.delete import delete_backup, hidden_versions
from kbackup._maintenance.losses import Summary, loss_warnings, new_losses, predecessors
from kbackup._model.results import Source
from kbackup.stores import KeyArchivedError, Store, StoreLike, open_store

log = logging.getLogger("kbackup")

_MOST_LOSS_WARNINGS = 3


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
    found, _ = _list(open_store(store), labels or {}, Identities(identity, passphrase))
    for backup in found:
        if backup.misdated:
            log.warning("%s", backup.warnings[-1])
    return found


def _list(
    store: Store, labels: Mapping[str, str], identities: Identities
) -> tuple[Backups, list[Unreadable]]:
    commits, unreadable = all_commits(store)
    chosen = [each for each in commits if labels.items() <= each.record.labels.items()]
    listed = [(each, _listed(BackupReader(store, each.record, identities))) for each in chosen]
    present = now()
    # Only the store can tell whether this machine's clock is behind, or the writer's was ahead.
    if any(is_ahead(each.stored, present) for each in chosen):
        present = store_time(store)
    found = [_with_date_checked(backup, each, present) for each, backup in listed if backup]
    found += [_placeholder(store, each.name, each.stored, each.error) for each in unreadable]
    return Backups(sorted(found, key=lambda backup: backup.created, reverse=True)), unreadable


def _listed(reader: BackupReader) -> Backup | None:
    try:
        return load_backup(reader, unlock=False)
    except (DamagedError, NewerFormatError, KeyArchivedError) as error:
        if is_deleted(reader.store, reader.record):
            return None
        return _placeholder(reader.store, reader.record.name, reader.record.created, error)


def _with_date_checked(backup: Backup, commit: Commit, present: datetime) -> Backup:
    if backup.continuous:  # Its date is that of its last segment.
        problem = is_ahead(backup.created, present) and f"it ends at {timestamp(backup.created)}"
    else:
        problem = commit.wrong_date(present)
    if not problem:
        return backup
    warning = f"The date of {backup.name!r} is in the future: {problem}. Check its writer's clock."
    return backup.model_copy(
        update={
            "created": min(commit.stored, present),
            "misdated": True,
            "warnings": (*backup.warnings, warning),
        }
    )


def _placeholder(store: Store, name: str, created: datetime, error: Error) -> Backup:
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
        damage=str(error),
        archived=isinstance(error, KeyArchivedError),
    )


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
    if name != "latest":
        return load_backup(BackupReader(opened, read_record(opened, name), identities), moment)
    listed, unreadable = _list(opened, labels or {}, identities)
    candidates = [backup for backup in listed if not backup.safety]
    newest = _newest(candidates, opened, labels or {})
    for each in unreadable:
        if each.read_failed and each.stored > newest.created:
            raise StoreError(f"{each.name!r} may be the latest backup. {each.error}")
    backup = load_backup(reader_of(newest), moment)
    backup._is_latest, backup._ambiguity = True, _ambiguity(candidates)
    backup._latest_warnings = (*_passed_over(newest, candidates), *_losses(newest, candidates))
    for warning in backup._latest_warnings:
        log.warning("%s", warning)
    return backup


def _newest(candidates: list[Backup], store: Store, labels: Mapping[str, str]) -> Backup:
    complete = [backup for backup in candidates if backup.complete]
    if complete:
        return next((backup for backup in complete if not backup.misdated), complete[0])
    which = f" labelled {labels_text(labels)}" if labels else ""
    others = f" There are: {_with_status(candidates)}." if candidates else ""
    raise NotFoundError(f"No complete backup{which} in {store.url}.{others}")


def _with_status(backups: Iterable[Backup]) -> str:
    return some_of(f"{b.name} ({'misdated' if b.misdated else status_of(b)})" for b in backups)


def _passed_over(newest: Backup, candidates: list[Backup]) -> list[str]:
    if newest.misdated:
        return [newest.warnings[-1]]
    if passed := [backup for backup in candidates if backup.created > newest.created]:
        return [f"Taking {newest.name}, and passing over newer: {_with_status(passed)}."]
    return []


def _losses(newest: Backup, candidates: list[Backup]) -> list[str]:
    """A warning for each earlier backup in the store that has many objects that this one lacks."""
    if newest.continuous:
        return []
    series = series_key(reader_of(newest).record)
    earlier = [
        Summary.of(reader_of(each))
        for each in candidates
        if not (each.damage or each.misdated or each.continuous)
        if each.created < newest.created and series_key(reader_of(each).record) == series
    ]
    if not earlier:
        return []
    summary = Summary.of(reader_of(newest)).with_counts()
    if summary.losses is None:
        losses = new_losses(summary, [each.with_counts() for each in predecessors(earlier)])
    else:
        dates = {each.created for each in earlier}
        losses = [loss for loss in summary.losses if loss.created in dates]
    return loss_warnings(summary, losses)[:_MOST_LOSS_WARNINGS]


def _ambiguity(candidates: list[Backup]) -> str:
    """Why `latest` must not be restored unasked, if there are several series."""
    by_series: dict[str, Backup] = {}
    for backup in sorted(candidates, key=lambda backup: not backup.complete):
        if not backup.damage:
            by_series.setdefault(series_key(reader_of(backup).record), backup)
    if len(by_series) == 1:
        return ""
    listed = (f"{b.name} ({b.source.name}, {b.filters or 'encrypted'})" for b in by_series.values())
    return (
        f"'latest' is ambiguous, because the store holds {len(by_series)} series: "
        f"{some_of(listed, 20)}. Name one of these backups, or narrow them with --label."
    )


@checked
def delete(store: StoreLike | None, name: str) -> None:
    """Delete one backup. If any of its files is locked, nothing is deleted."""
    opened = open_store(store)
    prefix = delete_backup(opened, name)
    if prefix is None:
        log.warning("The record of %r could not be read, so its data is left for `prune`.", name)
    if kept := prefix and hidden_versions(opened, prefix):
        log.warning(
            "%s keeps versions: %s of %r remain, hidden, until a lifecycle rule removes them.",
            opened.url,
            counted(kept, "file"),
            name,
        )
