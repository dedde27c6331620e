"""A stored backup, and what can be read from it with no cluster at hand."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Unpack

from kbackup._archive.caveats import NO_CAVEATS
from kbackup._archive.encryption import Identities
from kbackup._archive.log.coverage import about_latest_state
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State, objects_at
from kbackup._archive.objects import StoredObjects
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Details, Record
from kbackup._archive.series import Earlier
from kbackup._archive.writer import BackupWriter
from kbackup._backups.latest import Latest
from kbackup._backups.listing import info_of
from kbackup._backups.named import Named
from kbackup._backups.shrinkage.selection import why_too_little_data, why_too_small
from kbackup._base.arguments import checked
from kbackup._base.errors import DamagedError, NotFoundError, UsageError, suggestion
from kbackup._base.schema import validate_options
from kbackup._base.text import some_of
from kbackup._base.times import Moment, parse_moment
from kbackup._display.view import View
from kbackup._kube.identity import Entry, ResourceType, kind_name, kind_names
from kbackup._kube.manifests import Manifest
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.objects import ObjectSet, checked_manifest
from kbackup._model.results import hides
from kbackup._results.backup import BackupInfo, Counts, backup_view

log = logging.getLogger("kbackup")


class Backup(BackupInfo):
    """A backup in a store. Objects are fetched when they are asked for."""

    _reader: BackupReader | None = None
    _objects: StoredObjects | None = None
    _has_warned: bool = False
    _ambiguity: str = ""
    _is_latest: bool = False
    """Whether it was opened as `latest`, so that the caller may not know which backup it is."""
    _earlier: tuple[Earlier, ...] | None = None
    """What to compare it with before a restore. None if the caller chose the backup or moment."""
    _choice_warnings: tuple[str, ...] = ()

    def objects(
        self, *, at: Moment | None = None, **filters: Unpack[FilterArguments]
    ) -> Iterator[Manifest]:
        """The matching objects as plain dicts, read lazily, one kind after another."""
        objects = objects_of(self, at)
        selection = objects.selection(validate_options(Filters, filters))
        if gaps := [g for g in objects.gaps if selection.touches(g) and not g.accepted]:
            log.warning("The backup lacks %s.", some_of(gaps, 3))
        selected = objects.select(selection)
        first = list(itertools.islice(selected, 1))
        if not first:
            log.warning("%s", selection.why_empty())
        entries = itertools.chain(first, selected)
        return (checked_manifest(*pair) for pair in _by_type(objects, entries))

    @checked
    def get(
        self, reference: str, namespace: str | None = None, *, at: Moment | None = None
    ) -> Manifest:
        """One object, named like `deployment/web`. A unique name needs no namespace."""
        objects = objects_of(self, at)
        type, name = objects.catalog.resolve_object(reference)
        entry = objects.named(type, name, namespace)
        if entry is None:
            raise NotFoundError(self._why_absent(objects, type, name, namespace))
        return objects.manifest(entry)

    def _why_absent(
        self, objects: ObjectSet, type: ResourceType, name: str, namespace: str | None
    ) -> str:
        entries = objects.entries(type)
        gaps = [g for g in objects.gaps if hides(g, type, namespace or "")]
        if gaps:
            hint = f" It lies in a gap ({gaps[0]})."
        elif elsewhere := [entry.namespace for entry in entries if entry.name == name]:
            hint = f" There is one in: {some_of(elsewhere)}."
        else:
            hint = suggestion(name, {e.name for e in entries if namespace in (None, e.namespace)})
        where = f" in {namespace}" if namespace and type.namespaced else ""
        kind = kind_name(type.group, type.kind)
        return f"The backup {self.name!r} has no {kind} {name!r}{where}.{hint}"

    def _counts(self) -> Counts | None:
        if self._reader is None or not self._reader.is_readable:
            return None
        objects = salvaged_objects_of(self)
        names = kind_names((type.group, type.kind) for type in objects.types)
        return Counter(
            (entry.namespace, names[entry.type.group, entry.type.kind])
            for entry in objects.all_entries()
        )

    def _view(self, limit: int | None) -> View:
        counts = self._counts()
        view = backup_view(self, counts, limit)
        if counts is None and not self.damage:
            view.notices.append(
                "Its filters, gaps and counts are encrypted. Give an identity to see them."
            )
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        entries = objects_of(self).all_entries()
        rows = (
            (e.type.group, e.type.kind, e.namespace or None, e.name, dict(e.labels))
            for e in entries
        )
        return ("group", "kind", "namespace", "name", "labels"), rows


def as_backup(info: BackupInfo, reader: BackupReader | None) -> Backup:
    backup = Backup(**dict(info))
    backup._reader = reader
    return backup


def load_backup(reader: BackupReader, at: datetime | None = None) -> Backup:
    """Open a backup. Given a key, it also reads what only the index or the log's changes tell."""
    contents, objects = reader.record.contents, None
    record_tells_all = contents is not None and contents.details is not None
    if at or (reader.is_readable and not record_tells_all):
        objects = objects_at(reader, at)
    backup = as_backup(info_of(reader, objects), reader)
    backup._objects = objects
    return backup


def load_latest(latest: Latest, at: datetime | None) -> Backup:
    backup = load_backup(latest.reader, at)
    backup._is_latest, backup._ambiguity = True, latest.ambiguity
    backup._earlier = None if at else latest.earlier
    return with_warnings(backup, latest.warnings)


def load_named(named: Named, at: datetime | None) -> Backup:
    backup = load_backup(named.reader, at)
    backup._ambiguity = named.ambiguity
    return with_warnings(backup, named.warnings)


def refuse_doubtful_latest(
    backup: Backup, *filters: Filters, moment: Moment | None = None, volume_data: bool = True
) -> None:
    """Refuse to restore a backup that was opened as `latest`, if another one may be meant.

    The restore takes what passes all `filters`. `moment` is its `at` or `deleted_since`.
    """
    if backup._ambiguity:
        raise UsageError(backup._ambiguity)
    if backup._earlier is None or moment is not None:
        return
    narrowing = [each for each in filters if each != Filters()]
    objects = salvaged_objects_of(backup)
    for why in (why_too_small, why_too_little_data) if volume_data else (why_too_small,):
        if reason := why(objects, backup.created, backup._earlier, narrowing):
            raise UsageError(reason)


def with_warnings(backup: Backup, warnings: Iterable[str]) -> Backup:
    """Log what must be said of how a backup was chosen, and keep that for a plan."""
    backup._choice_warnings = tuple(warnings)
    for warning in backup._choice_warnings:
        log.warning("%s", warning)
    return backup


def just_written(
    writer: BackupWriter, record: Record, details: Details, passphrase: str | None
) -> Backup:
    """Log a new backup's warnings, and return it with the details that would take a key to read."""
    warnings = writer.log_warnings(details, writer.contents.counts)
    reader = BackupReader(writer.store, record, Identities(passphrase=passphrase))
    known: dict[str, Any] = {
        "gaps": details.gaps,
        "unpinned": details.unpinned,
        "warnings": warnings,
    }
    known["volumes"] = tuple(each.public() for each in details.volumes or ())
    return as_backup(info_of(reader).model_copy(update=known), reader)


def reader_of(backup: Backup) -> BackupReader:
    if not isinstance(backup, Backup):
        raise UsageError(
            f"Expected a Backup, not {type(backup).__name__}. See kbackup.open(store, name)."
        )
    if backup._reader is None:
        raise DamagedError(f"The backup {backup.name!r} cannot be read: {backup.damage}")
    return backup._reader


def objects_of(backup: Backup, at: Moment | None = None) -> StoredObjects:
    """Read the objects at a moment. It is refused if that needs a damaged part of a log."""
    objects = salvaged_objects_of(backup, at)
    if not isinstance(objects, State):
        return objects
    objects.losses.refuse()
    if not backup._has_warned:
        caveats = NO_CAVEATS if objects.moment else about_latest_state(Timeline(objects.reader))
        lacking = (f"The backup lacks {gap.reason}." for gap in caveats.gaps)
        for warning in (*objects.warnings, *caveats.warnings, *lacking):
            log.warning("%s", warning)
        backup._has_warned = True
    return objects


def salvaged_objects_of(backup: Backup, at: Moment | None = None) -> StoredObjects:
    """Read what can be known of a moment. The caller must report the losses of a log's State."""
    reader = reader_of(backup)
    if at is not None:
        return objects_at(reader, parse_moment(at))
    if backup._objects is None:
        backup._objects = objects_at(reader)
    return backup._objects


def _by_type(objects: ObjectSet, entries: Iterable[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """Read bodies one type at a time, so that output is grouped by type."""
    for _, of_one_type in itertools.groupby(entries, lambda entry: entry.type.id):
        yield from objects.read(of_one_type)
