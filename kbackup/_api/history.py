"""One object's versions across a store's backups."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from kbackup._api.open import backups
from kbackup._api.open import open as open_backup
from kbackup._api.stored_backup import Backup, files_of, find_entry, snapshot_of
from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.encryption import Identity, Passphrase
from kbackup._archive.log.coverage import about_span
from kbackup._archive.log.format import RecordedChange
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import Losses, last_known
from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import DamagedError, EncryptionError, NotFoundError, UsageError
from kbackup._base.schema import Frozen
from kbackup._base.text import counted, some_of
from kbackup._base.times import timestamp
from kbackup._compare.normalize import changes_between, preparer_for
from kbackup._display.diff_views import history_view
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import View
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest, clone, key_of
from kbackup._model.results import Gap, Version, hides
from kbackup._rules.registry import RuleRegistry
from kbackup.stores import StoreLike

_GAPS_IN_ERROR = 5


class History(Displayed, Frozen):
    """One object through time, oldest first."""

    subject: str
    items: tuple[Version, ...]
    gaps: tuple[Gap, ...] = ()
    """The stretches of continuous backups from which versions may be missing."""
    warnings: tuple[str, ...] = ()

    def _summary(self) -> str:
        return (
            f"{self.subject}: {counted(len(self.items), 'version')}, last {self.items[-1].change}"
        )

    def _view(self, limit: int | None) -> View:
        return history_view(self.subject, self.items, self.gaps, self.warnings, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, "time", "change", "manager", "backup", "cluster", "note")


@dataclass
class _Sighting:
    time: datetime
    backup: Backup
    state: Literal["present", "absent", "unknown"]
    manifest: Manifest | None = None
    note: str = ""
    routine: bool = False
    """A new base of a continuous backup is worth a line only if it shows something new."""


def history(
    store: StoreLike | None,
    reference: str,
    namespace: str | None = None,
    *,
    backup: str | None = None,
    labels: Mapping[str, str] | None = None,
    show_secrets: bool = False,
    identity: Identity | None = None,
    passphrase: Passphrase | None = None,
) -> History:
    """Follow an object, named like `deployment/web`, through every backup or only through one."""
    if not all(reference.partition("/")):
        raise UsageError(f"Expected KIND/NAME, such as deployment/web, not {reference!r}.")
    if backup:
        searched = [
            open_backup(store, backup, labels=labels, identity=identity, passphrase=passphrase)
        ]
    else:
        searched = backups(store, labels=labels, identity=identity, passphrase=passphrase)
    search = _Search(reference, namespace)
    sightings = [each for one in reversed(searched) for each in search.within(one)]
    keys = {key_of(each.manifest) for each in sightings if each.manifest}
    if len(keys) > 1:
        if len(kinds := {key.qualified_kind for key in keys}) > 1:
            raise UsageError(f"{reference} could be: {some_of(sorted(kinds))}. Name the group.")
        raise UsageError(f"{reference} could be: {some_of(sorted(keys))}. Name the namespace.")
    gaps, warnings = search.caveats.gaps, search.caveats.warnings
    if not keys:
        unseen = [f"Not seen: {gap.reason}." for gap in gaps[-_GAPS_IN_ERROR:]]
        if earlier := gaps[:-_GAPS_IN_ERROR]:
            unseen.append(f"It has {counted(len(earlier), 'more gap')}.")
        absent = f"None of {counted(len(searched), 'backup')} has {reference}."
        raise search.failure or NotFoundError(" ".join([absent, *unseen, *warnings]))
    sightings.sort(key=lambda sighting: sighting.time)
    key = keys.pop()
    items = tuple(_versions(key, sightings, search, show_secrets))
    return History(subject=str(key), items=items, gaps=gaps, warnings=warnings)


class _Search:
    def __init__(self, reference: str, namespace: str | None) -> None:
        self._reference, self._namespace = reference, namespace
        self._last_seen: Entry | None = None
        self.failure: Exception | None = None
        """The likeliest explanation, should nothing be found."""
        self.some_snapshot: StoredObjects | None = None
        self._kind_is_known = False
        self.caveats = NO_CAVEATS

    def within(self, backup: Backup) -> Iterator[_Sighting]:
        try:
            if backup.continuous:
                yield from self._in_log(backup, Timeline(files_of(backup)))
            else:
                yield from self._in_snapshot(backup, snapshot_of(backup), backup.created)
        except (DamagedError, EncryptionError) as error:
            self.failure = error
            note = "it is encrypted" if isinstance(error, EncryptionError) else "it is damaged"
            yield _Sighting(backup.created, backup, "unknown", note=note)
        backup._snapshot = None  # A store may hold thousands of indexes.

    def _in_snapshot(
        self, backup: Backup, snapshot: StoredObjects, time: datetime
    ) -> Iterator[_Sighting]:
        self.some_snapshot = snapshot
        try:
            type, name = snapshot.catalog.resolve_object(self._reference)
            self._kind_is_known = True
            self.failure = None if isinstance(self.failure, UsageError) else self.failure
        except UsageError as error:
            self.failure = self.failure or (None if self._kind_is_known else error)
            if self._last_seen is None:
                return
            type, name = self._last_seen.type, self._last_seen.name
        if entry := find_entry(snapshot, type, name, self._namespace):
            self._last_seen = entry
            yield _Sighting(
                time, backup, "present", snapshot.manifest(entry), routine=backup.continuous
            )
        elif (
            (seen := self._last_seen)
            and snapshot.details.exhaustive
            and snapshot.own_selection.owns(seen)
        ):
            gaps = [g for g in snapshot.details.gaps if hides(g, type, seen.namespace)]
            note = f"it lies in a gap: {gaps[0].reason}" if gaps else ""
            yield _Sighting(
                time, backup, "unknown" if gaps else "absent", note=note, routine=backup.continuous
            )

    def _in_log(self, backup: Backup, timeline: Timeline) -> Iterator[_Sighting]:
        losses = Losses(timeline)
        self._note_caveats(backup, timeline, about_span(timeline))
        starts = sorted({timeline.first_base, *timeline.base_numbers(timeline.last)})
        for start, end in zip(starts, [*starts[1:], timeline.tail.number], strict=True):
            time = min(timeline.time_of(start)[1], timeline.tail.end)
            state = last_known(timeline, time)
            losses.update(state.losses)
            self.some_snapshot = state if not state.losses.gaps else self.some_snapshot or state
            try:
                if not state.losses.gaps:
                    yield from self._in_snapshot(backup, state, time)
            except DamagedError as error:
                losses.add_base(start, error)
                yield _Sighting(time, backup, "unknown", note="it is damaged")
            for change, blob in timeline.changes(range(start + 1, end + 1), losses.add_changes):
                if self._is_sought(change.entry):
                    state.know(blob)
                    yield self._in_change(backup, state, change)
        self.caveats += Caveats(_in_backup(backup, losses.gaps))
        if losses.gaps:
            self.failure = self.failure or DamagedError(
                f"{self._reference} was not found, but {backup.name!r} lacks "
                f"{losses.gaps[0].reason}."
            )

    def _note_caveats(self, backup: Backup, timeline: Timeline, caveats: Caveats) -> None:
        begins = f"The backup begins at {timestamp(timeline.start, precise=True)}."
        warnings = (f"{backup.name}: {warning}" for warning in (begins, *caveats.warnings))
        self.caveats += Caveats(_in_backup(backup, caveats.gaps), tuple(warnings))

    def _in_change(
        self, backup: Backup, snapshot: StoredObjects, change: RecordedChange
    ) -> _Sighting:
        if change.operation != "left":
            self._last_seen = change.entry
        if change.removes:
            return _Sighting(change.time, backup, "absent", note=_NOTES.get(change.operation, ""))
        note = _NOTES.get("terminating" if change.terminating else change.operation, "")
        return _Sighting(change.time, backup, "present", snapshot.manifest(change.entry), note)

    def _is_sought(self, entry: Entry) -> bool:
        kind, _, name = self._reference.partition("/")
        if entry.name != name or (
            entry.namespace and self._namespace not in (None, entry.namespace)
        ):
            return False
        known = (
            self.some_snapshot.catalog.joined([entry.type])
            if self.some_snapshot
            else Catalog([entry.type])
        )
        try:
            return known.resolve_one(kind).id == entry.type.id
        except UsageError:
            return False


def _in_backup(backup: Backup, gaps: Iterable[Gap]) -> tuple[Gap, ...]:
    return tuple(g.model_copy(update={"reason": f"in {backup.name}, {g.reason}"}) for g in gaps)


_NOTES = {
    "status": "status only",
    "left": "it no longer matches the filters",
    "terminating": "being deleted",
}


def _versions(
    key: Key, sightings: list[_Sighting], search: _Search, show_secrets: bool
) -> Iterator[Version]:
    assert search.some_snapshot
    preparer = preparer_for(search.some_snapshot, RuleRegistry())
    last: dict[str, Manifest | None] = {}
    """By cluster."""
    for sighting in sightings:
        source, manifest = sighting.backup.source, sighting.manifest
        before = last.get(source.id)
        fields = (
            changes_between(key, clone(before), clone(manifest), preparer, show_secrets)
            if before and manifest
            else ()
        )
        change: Any = "unknown"
        if sighting.state != "unknown":
            last[source.id] = manifest
            change = (
                "removed"
                if not manifest
                else "added"
                if not before
                else "changed"
                if fields
                else "unchanged"
            )
        if (change == "removed" and not before) or (change == "unchanged" and sighting.routine):
            continue
        remade = (
            before and manifest and before["metadata"].get("uid") != manifest["metadata"].get("uid")
        )
        yield Version(
            time=sighting.time,
            backup=sighting.backup.name,
            cluster=source.name,
            change=change,
            manager=manifest and _last_manager(before, manifest, bool(before and not fields)),
            fields=fields,
            note=sighting.note or ("it was deleted and made again" if remade else ""),
        )


def _last_manager(before: Manifest | None, after: Manifest, status_only: bool) -> Any:
    """Times have whole seconds only, so an entry with a new field or time comes first."""
    earlier = {_who(e): e for e in (before or {}).get("metadata", {}).get("managedFields") or ()}

    def likelihood(entry: Manifest) -> tuple[bool, bool, str]:
        old = earlier.get(_who(entry), {})
        wrote = entry.get("time") != old.get("time") or len(str(entry)) > len(str(old))
        return wrote, (entry.get("subresource") == "status") == status_only, entry.get("time", "")

    return max(after["metadata"].get("managedFields") or [{}], key=likelihood).get("manager")


def _who(entry: Manifest) -> tuple[object, ...]:
    return entry.get("manager"), entry.get("operation"), entry.get("subresource")
