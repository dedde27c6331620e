"""A stored backup, and what can be read from it with no cluster at hand."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Unpack

from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.log.coverage import about_latest_state
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State, state_at
from kbackup._archive.objects import StoredObjects
from kbackup._archive.reader import BackupReader
from kbackup._base.arguments import checked
from kbackup._base.errors import DamagedError, NotFoundError, UsageError, suggestion
from kbackup._base.schema import validate_options
from kbackup._base.text import counted, some_of
from kbackup._base.times import Moment, parse_moment, timestamp
from kbackup._display.backup_views import Counts, backup_view, status_of
from kbackup._display.displayed import Displayed
from kbackup._display.view import View
from kbackup._kube.identity import Entry, ResourceType, kind_name, kind_names
from kbackup._kube.manifests import Manifest
from kbackup._maintenance.losses import Summary, loss_warnings
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.objects import checked_manifest
from kbackup._model.results import BackupInfo, all_accepted, hides

log = logging.getLogger("kbackup")


class Backup(Displayed, BackupInfo):
    """A backup in a store. Objects are fetched when they are asked for."""

    _reader: BackupReader | None = None
    _objects: StoredObjects | None = None
    _has_warned: bool = False
    _ambiguity: str = ""
    _is_latest: bool = False
    """Whether it was opened as `latest`, so that the caller may not know which backup it is."""
    _latest_warnings: tuple[str, ...] = ()
    """What a plan must say if so."""

    def objects(
        self, *, at: Moment | None = None, **filters: Unpack[FilterArguments]
    ) -> Iterator[Manifest]:
        """The matching objects as plain dicts, read lazily, one kind after another."""
        objects = objects_of(self, at)
        selection = objects.selection(validate_options(Filters, filters))
        if gaps := [g for g in objects.details.gaps if selection.touches(g) and not g.accepted]:
            log.warning("The backup lacks %s.", some_of(gaps, 3))
        selected = objects.select(selection)
        first = list(itertools.islice(selected, 1))
        if not first:
            log.warning("%s", selection.why_empty())
        entries = itertools.chain(first, selected)
        return (checked_manifest(*pair) for pair in in_order(objects, entries))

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
        self, objects: StoredObjects, type: ResourceType, name: str, namespace: str | None
    ) -> str:
        entries = objects.entries(type)
        gaps = [g for g in objects.details.gaps if hides(g, type, namespace or "")]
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
            (entry.namespace, names[type.group, type.kind])
            for type in objects.types
            for entry in objects.entries(type)
        )

    def _summary(self) -> str:
        objects = counted(self.object_count, "object")
        return f"{self.name!r}: {objects}, {status_of(self)}, {timestamp(self.created)}"

    def _view(self, limit: int | None) -> View:
        counts = self._counts()
        view = backup_view(self, counts, limit)
        if counts is None and not self.damage:
            view.notices.append(
                "Its filters, gaps and counts are encrypted. Give an identity to see them."
            )
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        objects = objects_of(self)
        entries = (entry for type in objects.types for entry in objects.entries(type))
        rows = (
            (e.type.group, e.type.kind, e.namespace or None, e.name, dict(e.labels))
            for e in entries
        )
        return ("group", "kind", "namespace", "name", "labels"), rows


def load_backup(reader: BackupReader, at: datetime | None = None, unlock: bool = True) -> Backup:
    """With `unlock`, what only the index or the log's changes can tell is read too, given a key."""
    record = reader.record
    timeline = None if record.contents else Timeline(reader)
    shared = {"name", "created", "duration", "source", "series", "labels", "expires", "safety"}
    facts: dict[str, Any] = {name: getattr(record, name) for name in shared} | {
        "store": reader.store.url,
        "encrypted": bool(record.recipients),
    }
    objects, contents = None, record.contents
    if contents:
        facts |= {
            "object_count": contents.objects,
            "size": sum(blob.size for blob in contents.blobs),
            "complete": contents.complete,
            "point_in_time": contents.point_in_time,
        }
    elif timeline:
        tail, base = timeline.tail, next(timeline.bases(), None)
        contents = timeline.base(base.number).contents if base else None
        is_newest = base is not None and base.number == tail.base_number
        facts |= {"continuous": True, "coverage": timeline.coverage, "point_in_time": False}
        facts |= {"created": at or tail.end, "object_count": tail.objects, "size": tail.size}
        facts["complete"] = bool(contents and contents.complete and is_newest)
    details = contents.details if contents else None
    if at or (unlock and reader.is_readable and (timeline or details is None)):
        objects = _load(reader, timeline, at)
        details = objects.details
        facts["complete"] = all_accepted(details.gaps)
        if timeline:
            facts["object_count"] = sum(len(objects.entries(type)) for type in objects.types)
    if details:
        facts |= {
            name: getattr(details, name) for name in ("filters", "gaps", "unpinned", "warnings")
        }
    if own_losses := [loss for loss in record.losses or () if loss.found == record.created]:
        shrunk = loss_warnings(Summary.of(reader), own_losses)
        facts["warnings"] = (*shrunk, *facts.get("warnings", ()))
    if timeline:
        caveats = NO_CAVEATS if at else about_latest_state(timeline)
        if isinstance(objects, State):
            caveats += Caveats(objects.losses.gaps, tuple(objects.warnings))
        else:
            caveats += Caveats(warnings=tuple(timeline.known_damage()))
        facts["gaps"] = (*caveats.gaps, *facts.get("gaps", ()))
        facts["warnings"] = (*caveats.warnings, *facts.get("warnings", ()))
        facts["complete"] &= not caveats.gaps
    backup = Backup(**facts)
    backup._reader, backup._objects = reader, objects
    return backup


def _load(reader: BackupReader, timeline: Timeline | None, at: datetime | None) -> StoredObjects:
    if reader.record.contents is None:
        return state_at(timeline or Timeline(reader), at)
    if at:
        raise not_continuous(reader)
    return StoredObjects(reader, reader.record.contents)


def not_continuous(reader: BackupReader) -> UsageError:
    return UsageError(
        f"The backup {reader.record.name!r} holds one moment, {timestamp(reader.record.created)}. "
        "Other moments need a continuous backup, which `watch` makes."
    )


def reader_of(backup: Backup) -> BackupReader:
    if not isinstance(backup, Backup):
        raise UsageError(
            f"Expected a Backup, not {type(backup).__name__}. See kbackup.open(store, name)."
        )
    if backup._reader is None:
        raise DamagedError(f"The backup {backup.name!r} cannot be read: {backup.damage}")
    return backup._reader


def objects_of(backup: Backup, at: Moment | None = None) -> StoredObjects:
    """The objects at a moment. It is refused if that needs a damaged part of a log."""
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
    """What can be known of a moment. The caller must report the losses of a log's State."""
    reader = reader_of(backup)
    if at is not None:
        return _load(reader, None, parse_moment(at))
    if backup._objects is None:
        backup._objects = _load(reader, None, None)
    return backup._objects


def in_order(objects: StoredObjects, entries: Iterable[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """Types that share a chunk would otherwise come out of turn."""
    for _, of_one_type in itertools.groupby(entries, lambda entry: entry.type.id):
        yield from objects.read(of_one_type)
