"""A stored backup, and what can be read from it with no cluster at hand."""

import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

from kbackup._archive.objects import StoredObjects
from kbackup._backups.drills import drills_of_backup
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import DamagedError, Error, NotFoundError, UsageError, suggestion
from kbackup._base.schema import fields_of, has_lost, validate_options
from kbackup._base.text import some_of
from kbackup._base.times import Moment, parse_optional
from kbackup._calls.public import public
from kbackup._display.view import View
from kbackup._kube.identity import Entry, ResourceType, kind_name
from kbackup._kube.manifests import Manifest
from kbackup._model.containers import has_object
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.objects import ObjectSet, checked_manifest
from kbackup._model.results import Gap, hides
from kbackup._model.unmatched import unmatched_warnings
from kbackup._results.backup import BackupInfo, backup_view
from kbackup._results.recorded_drill import RecordedDrill, add_drills

log = logging.getLogger("kbackup")


class Backup(BackupInfo):
    """A backup in a store. Objects are fetched when they are asked for.

    `len` counts its objects, `for` yields them as plain dicts, and `"secret/db" in backup` looks
    for one. It is true even if it has none.
    """

    _opened: OpenedBackup

    @public
    def __iter__(self) -> Iterator[Manifest]:  # type: ignore[override]
        objects = opened_of(self).at()
        _warn_of(objects.gaps)
        return (checked_manifest(*pair) for pair in _by_type(objects, objects.all_entries()))

    def __len__(self) -> int:
        if self.damage:
            raise DamagedError(f"The backup {self.name!r} cannot be read: {self.damage}")
        if self.continuous and not has_lost(self, "_opened") and opened_of(self).is_readable:
            return sum(1 for _ in opened_of(self).at().all_entries())  # It may have gone on.
        return self.object_count

    @public
    def __contains__(self, wanted: object) -> bool:
        objects = opened_of(self).at()
        keys = [entry.key for entry in objects.all_entries()]
        return has_object(keys, wanted, lambda: objects.catalog)

    @public
    def objects(
        self, *, at: Moment | None = None, **filters: Unpack[FilterArguments]
    ) -> Iterator[Manifest]:
        """Return the matching objects as plain dicts, read lazily, one kind after another.

        Example:
            for deployment in backup.objects(kinds="deploy", namespaces="shop"):
                print(deployment["spec"]["replicas"])
        """
        objects = self._objects_at(at)
        selection = objects.selection(validate_options(Filters, filters))
        _warn_of(filter(selection.touches, objects.gaps))
        selected = objects.select(selection)
        first = list(itertools.islice(selected, 1))
        for warning in unmatched_warnings(objects, selection) if first else [selection.why_empty()]:
            log.warning("%s", warning)
        entries = itertools.chain(first, selected)
        return (checked_manifest(*pair) for pair in _by_type(objects, entries))

    @public
    def gaps_in(
        self, *, at: Moment | None = None, **filters: Unpack[FilterArguments]
    ) -> tuple[Gap, ...]:
        """Return the gaps that may hide some of the matching objects.

        Example:
            if backup.gaps_in(kinds="secrets"):
                print("Some Secrets may be missing.")
        """
        objects = self._objects_at(at)
        selection = objects.selection(validate_options(Filters, filters))
        return tuple(filter(selection.touches, objects.gaps))

    @public
    def get(
        self, reference: str, namespace: str | None = None, *, at: Moment | None = None
    ) -> Manifest:
        """Return one object as a plain dict, or raise NotFoundError.

        Example:
            backup.get("deploy/web", "shop")["spec"]["replicas"]

        Args:
            reference: The object, as KIND/NAME, such as "deploy/web".
            namespace: Its namespace. A unique name needs none.
        """
        objects = self._objects_at(at)
        type, name = objects.catalog.resolve_object(reference)
        entry = objects.named(type, name, namespace)
        if entry is None:
            raise NotFoundError(self._why_absent(objects, type, name, namespace))
        _warn_of(objects.gaps_in_time)
        return objects.manifest(entry)

    @public
    def counts(self) -> Mapping[tuple[str, str, str], int] | None:
        """Count the objects by namespace, group and kind. It is None without the key.

        Example:
            backup.counts()["shop", "apps", "Deployment"]
        """
        if not opened_of(self).is_readable:
            return None
        entries = opened_of(self).at(salvage=True).all_entries()
        return Counter((entry.namespace, entry.type.group, entry.type.kind) for entry in entries)

    @public
    def drills(self, last: int = 10) -> list[RecordedDrill]:
        """Return the records of this backup's drills, newest first. It needs no key.

        Example:
            proven = any(drill.passed and not drill.doubt for drill in backup.drills())

        Args:
            last: The most records to read.
        """
        if last < 1:
            raise UsageError(f"Invalid last: {last} is less than 1.")
        return drills_of_backup(opened_of(self).reader, last)

    def _objects_at(self, at: Moment | None) -> StoredObjects:
        opened, moment = opened_of(self).chosen_for(parse_optional(at))
        return opened.at(moment)

    def _instead_of_pickle(self) -> str:
        return "For its objects, open it again with kbackup.open(backup.store, backup.name)."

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

    def _view(self, limit: int | None) -> View:
        is_unpickled = has_lost(self, "_opened")
        view = backup_view(self, {} if is_unpickled else self.counts(), limit)
        with contextlib.suppress(Error):  # One that is unpickled, damaged or deleted is shown too.
            add_drills(view, [((), each) for each in self.drills()])
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        rows = (
            (e.type.group, e.type.kind, e.namespace or None, e.name, dict(e.labels))
            for e in opened_of(self).at().all_entries()
        )
        return ("group", "kind", "namespace", "name", "labels"), rows


def as_backup(opened: OpenedBackup) -> Backup:
    backup = Backup(**fields_of(opened.info))
    backup._opened = opened
    return backup


def opened_of(backup: Backup) -> OpenedBackup:
    if not isinstance(backup, Backup):
        raise UsageError(
            f"Expected a Backup, not {type(backup).__name__}. See kbackup.open(store, name)."
        )
    # One that was made from JSON has no store to read.
    return getattr(backup, "_opened", None) or OpenedBackup(backup, None)


def _warn_of(gaps: Iterable[Gap]) -> None:
    if unaccepted := [gap for gap in gaps if not gap.accepted]:
        log.warning("The backup lacks %s.", some_of(unaccepted, 3))


def _by_type(objects: ObjectSet, entries: Iterable[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """Read bodies one type at a time, so that output is grouped by type."""
    for _, of_one_type in itertools.groupby(entries, lambda entry: entry.type.id):
        yield from objects.read(of_one_type)
