"""Verifying backups."""

import logging
from collections.abc import Iterable
from typing import Any

from pydantic import computed_field

from kbackup._api.open import open as open_backup
from kbackup._archive.commits import all_commits, is_deleted, read_record
from kbackup._archive.encryption import Identities, Identity, Passphrase
from kbackup._archive.log.reader import Timeline
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import NewerFormatError, Record
from kbackup._base.arguments import checked
from kbackup._base.errors import DamagedError, EncryptionError, Error, NotFoundError, PartialError
from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.maintenance_views import verification_view
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.view import View
from kbackup._maintenance.verify import check_changes, check_digests, check_objects
from kbackup._model.progress import Meter
from kbackup._model.results import Verified
from kbackup.stores import KeyArchivedError, Store, StoreLike, open_store

log = logging.getLogger("kbackup")


class Verification(Displayed, Frozen):
    """What verifying found, for each backup."""

    items: tuple[Verified, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(item.ok for item in self.items)

    def _summary(self) -> str:
        archived = sum(item.archived for item in self.items)
        damaged = sum(not item.ok for item in self.items) - archived
        unchecked = f", {archived} archived" if archived else ""
        return f"{counted(len(self.items), 'backup')}, {damaged} damaged{unchecked}"

    def _view(self, limit: int | None) -> View:
        return verification_view(self.items, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, *Verified.model_fields)


@checked
def verify(
    store: StoreLike | None = None,
    name: str | None = None,
    *,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
    allow_damaged: bool = False,
    progress: ProgressOption = None,
) -> Verification:
    """Check every stored byte of one backup, or of all. With a key, decode every object too.

    Damage raises DamagedError, and a backup that is archived PartialError, unless `allow_damaged`.
    The error's `result` is the Verification.
    """
    opened, identities = open_store(store), Identities(identity, passphrase)
    records, items = _records(opened, name)
    with reporting(progress) as callback, Meter(callback, "verify") as meter:
        for record in records:
            if item := _verified(BackupReader(opened, record, identities), meter, name is None):
                items.append(item)
            elif name is None:
                log.info("%s was deleted while it was being verified.", record.name)
            else:
                raise NotFoundError(f"{record.name!r} was deleted while it was being verified.")
    result = Verification(items=tuple(sorted(items, key=lambda item: item.name)))
    if result.ok or allow_damaged:
        return result
    first = min((item for item in result.items if not item.ok), key=lambda item: item.archived)
    if first.archived:
        raise PartialError(f"{first.name!r} could not be verified: {first.problems[0]}", result)
    raise DamagedError(f"The backup {first.name!r} is damaged: {first.problems[0]}", result)


def _records(store: Store, name: str | None) -> tuple[list[Record], list[Verified]]:
    if name is None:
        commits, unreadable = all_commits(store)
        if not (commits or unreadable):
            raise NotFoundError(f"There are no backups to verify in {store.url}.")
        return [each.record for each in commits], [_failed(u.name, u.error) for u in unreadable]
    name = open_backup(store, name).name if name == "latest" else name
    try:
        return [read_record(store, name)], []
    except (DamagedError, NewerFormatError, KeyArchivedError) as error:
        return [], [_failed(name, error)]


def _failed(name: str, error: Error) -> Verified:
    archived = isinstance(error, KeyArchivedError)
    return Verified(name=name, ok=False, problems=(str(error),), archived=archived)


def _verified(reader: BackupReader, meter: Meter, one_of_many: bool) -> Verified | None:
    """None if the backup is gone. Files that a prune removes meanwhile are no damage."""
    while True:
        timeline = None if reader.record.contents else Timeline(reader)
        try:
            result = _check(reader, timeline, meter, one_of_many)
        except (DamagedError, KeyArchivedError) as error:
            result = _failed(reader.record.name, error)
        if result.ok:
            return result
        if is_deleted(reader.store, reader.record):
            return None
        if timeline is None or Timeline(reader).first == timeline.first:
            return result


def _check(
    reader: BackupReader, timeline: Timeline | None, meter: Meter, one_of_many: bool
) -> Verified:
    record = reader.record
    segments, problems = timeline.sound_segments() if timeline else ([], [])
    blobs = [*record.blobs, *(blob for segment in segments for blob in segment.blobs)]
    problems += check_digests(reader, blobs, meter)
    decoded = not problems and _can_decode(reader, one_of_many)
    if decoded and record.contents:
        problems += check_objects(reader, record.contents)
    for segment in segments if decoded else ():
        problems += check_objects(reader, segment.base.contents) if segment.base else []
        problems += check_changes(reader, segment.changes) if segment.changes else []
    return Verified(name=record.name, ok=not problems, decoded=decoded, problems=tuple(problems))


def _can_decode(reader: BackupReader, one_of_many: bool) -> bool:
    if not reader.is_readable:
        return False
    try:
        reader.unlock()
    except EncryptionError:
        if not one_of_many:  # A store may hold backups for other keys.
            raise
        return False
    return True
