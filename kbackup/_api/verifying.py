"""Verifying backups."""

from collections.abc import Iterable
from typing import Any

from pydantic import computed_field

from kbackup._api.browsing import open as open_backup
from kbackup._archive.commits import all_records, read_record
from kbackup._archive.encryption import Identity, Keys, Passphrase
from kbackup._archive.files import Files
from kbackup._archive.records import NewerFormatError, Record
from kbackup._archive.timeline import Timeline
from kbackup._archive.verification import check_changes, check_digests, check_objects
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.progress import ProgressOption, reporting
from kbackup._display.view import Row, View
from kbackup._model.base import Frozen
from kbackup._model.errors import DamagedError, EncryptionError, NotFoundError
from kbackup._model.events import Meter
from kbackup._model.wording import counted
from kbackup.stores import Store, StoreLike, open_store


class Verified(Frozen):
    name: str
    ok: bool
    decoded: bool = False
    """False if only checksums were checked, as they are without the key."""
    problems: tuple[str, ...] = ()


class Verification(Displayed, Frozen):
    """What verifying found, for each backup."""

    items: tuple[Verified, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(item.ok for item in self.items)

    def _summary(self) -> str:
        damaged = sum(not item.ok for item in self.items)
        return f"{counted(len(self.items), 'backup')}, {damaged} damaged"

    def _view(self, limit: int | None) -> View:
        def row(item: Verified) -> Row:
            checked = "checksums and objects" if item.decoded else "checksums"
            return Row((item.name, "ok" if item.ok else "damaged", checked), item.problems)

        view = View("", limit=limit)
        worst_first = sorted(self.items, key=lambda item: item.ok)
        view.add_table("", ("name", "status", "checked"), worst_first, row, toned_column=1)
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, *Verified.model_fields)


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

    Damage raises DamagedError, whose `result` is the Verification, unless `allow_damaged`.
    """
    opened, keys = open_store(store), Keys(identity, passphrase)
    records, items = _records(opened, name)
    with reporting(progress) as callback, Meter(callback, "verify") as meter:
        items += [_verified(Files(opened, record, keys), meter, name is None) for record in records]
    result = Verification(items=tuple(sorted(items, key=lambda item: item.name)))
    if not (result.ok or allow_damaged):
        first = next(item for item in result.items if not item.ok)
        raise DamagedError(f"The backup {first.name!r} is damaged: {first.problems[0]}", result)
    return result


def _records(store: Store, name: str | None) -> tuple[list[Record], list[Verified]]:
    if name is None:
        records, unreadable = all_records(store)
        if not (records or unreadable):
            raise NotFoundError(f"There are no backups to verify in {store.url}.")
        return records, [Verified(name=u.name, ok=False, problems=(u.reason,)) for u in unreadable]
    name = open_backup(store, name).name if name == "latest" else name
    try:
        return [read_record(store, name)], []
    except (DamagedError, NewerFormatError) as error:
        return [], [Verified(name=name, ok=False, problems=(str(error),))]


def _verified(files: Files, meter: Meter, one_of_many: bool) -> Verified:
    record = files.record
    segments, problems = ([], []) if record.contents else Timeline(files).sound_segments()
    blobs = [*record.blobs, *(blob for segment in segments for blob in segment.blobs)]
    problems += check_digests(files, blobs, meter)
    decoded = not problems and _can_decode(files, one_of_many)
    if decoded and record.contents:
        problems += check_objects(files, record.contents)
    for segment in segments if decoded else ():
        problems += check_objects(files, segment.base.contents) if segment.base else []
        problems += check_changes(files, segment.changes) if segment.changes else []
    return Verified(name=record.name, ok=not problems, decoded=decoded, problems=tuple(problems))


def _can_decode(files: Files, one_of_many: bool) -> bool:
    if not files.is_readable:
        return False
    try:
        files.unlock()
    except EncryptionError:
        if not one_of_many:  # A store may hold backups for other keys.
            raise
        return False
    return True
