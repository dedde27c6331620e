"""Finding one object's versions across backups."""

import contextlib
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

from kbackup._archive.blobs import first_missing, sizes_below
from kbackup._archive.caveats import NO_CAVEATS, Caveats
from kbackup._archive.log.coverage import about_span
from kbackup._archive.log.reader import EARLIEST, LATEST, Timeline
from kbackup._archive.log.replay import gap_in_time
from kbackup._archive.log.span import Span, Transition
from kbackup._archive.objects import read_objects
from kbackup._archive.reader import BackupReader
from kbackup._base.errors import (
    DamagedError,
    EncryptionError,
    NotFoundError,
    StoreError,
    UsageError,
)
from kbackup._base.text import counted, some_of
from kbackup._base.times import timestamp
from kbackup._capture.scope import is_left_out_with_secrets
from kbackup._history.authors import restores_between
from kbackup._history.describing import Description, describe_change
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import Manifest, clone, decode, encode, key_of
from kbackup._kube.metadata import DEFAULT_MANAGER
from kbackup._model.objects import ObjectSet
from kbackup._model.results import FieldChange, Gap, hides
from kbackup._results.backup import BackupInfo
from kbackup._results.history import History, Version
from kbackup._rules.engine import RuleEngine
from kbackup._rules.fingerprint import Fingerprinter
from kbackup._rules.metadata import without_server_fields

_GAPS_IN_ERROR = 5


class AmbiguousError(UsageError):
    """The reference fits several objects."""


@dataclass(frozen=True)
class Query:
    """The object to follow, and from when."""

    reference: str
    namespace: str | None
    show_secrets: bool
    since: datetime | None


class _SeenIn(NamedTuple):
    """The few fields of a backup that its observations need, since there may be thousands."""

    name: str
    cluster: str
    continuous: bool


@dataclass
class Observation:
    """What one backup, or one recorded change, shows of the object."""

    time: datetime
    backup: _SeenIn
    state: Literal["present", "absent", "unknown"]
    packed: bytes = b""
    """The manifest, compressed. Equal ones are one value."""
    note: str = ""
    routine: bool = False
    """True for a new base of a continuous backup, which gets a line only if it shows a change."""


def trace(backups: Iterable[tuple[BackupInfo, BackupReader | None]], query: Query) -> History:
    """Find the object that is meant, its versions, and what the backups did not see.

    The backups are of one cluster, and come oldest first. One that cannot be read has no reader.
    """
    search, reference = _VersionSearch(query), query.reference
    observations = [seen for pair in backups for seen in search.within(*pair)]
    keys = search.keys
    if not keys:
        raise search.failure or _not_found(reference, search)
    kinds = {key.qualified_kind for key in keys}
    if len(kinds) > 1:
        raise AmbiguousError(f"{reference} could be: {some_of(sorted(kinds))}. Name the group.")
    if len(keys) > 1:
        raise AmbiguousError(f"{reference} could be: {some_of(sorted(keys))}. Name the namespace.")
    observations.sort(key=lambda seen: seen.time)
    key = keys.pop()
    versions = list(_versions(key, observations, search, query.show_secrets))
    earlier = sum(each.time < query.since for each in versions) if query.since else 0
    return History(
        subject=str(key),
        items=tuple(versions[max(earlier - 1, 0) :]),
        gaps=search.caveats.gaps,
        warnings=search.caveats.warnings,
    )


def _not_found(reference: str, search: "_VersionSearch") -> NotFoundError:
    caveats = search.caveats
    sentences = [f"None of {counted(search.searched, 'backup')} has {reference}."]
    sentences += [f"It may lie in a gap ({search.hiding})."] if search.hiding else []
    sentences += [f"Not seen: {gap.reason}." for gap in caveats.gaps[-_GAPS_IN_ERROR:]]
    if earlier := caveats.gaps[:-_GAPS_IN_ERROR]:
        sentences.append(f"It has {counted(len(earlier), 'more gap')}.")
    return NotFoundError(" ".join([*sentences, *caveats.warnings]))


class _VersionSearch:
    """Looks for the object in one backup after another."""

    def __init__(self, query: Query) -> None:
        self._reference, self._namespace = query.reference, query.namespace
        self._since = query.since or EARLIEST
        self._packed: dict[bytes, bytes] = {}
        self.keys: set[Key] = set()
        self.searched = 0
        self.last_reader: BackupReader | None = None
        self._last_seen: Entry | None = None
        self.failure: Exception | None = None
        """The most likely error to report if nothing is found."""
        self.some_objects: ObjectSet | None = None
        self.hiding: Gap | None = None
        """The last gap in which the object may lie, as long as it has not been seen."""
        self._kind_is_known = False
        self.caveats = NO_CAVEATS

    def within(self, info: BackupInfo, reader: BackupReader | None) -> Iterator[Observation]:
        self.searched += 1
        self.last_reader = reader or self.last_reader
        backup = _SeenIn(info.name, info.source.name, info.continuous)
        try:
            if reader is None:
                raise DamagedError(f"The backup {backup.name!r} cannot be read: {info.damage}")
            if reader.record.contents:
                objects = read_objects(reader, reader.record.contents)
                yield from self._in_objects(backup, objects, info.created)
                self._note_missing_file(reader)
            else:
                yield from self._in_log(backup, Timeline(reader))
        except (DamagedError, EncryptionError) as error:
            self.failure = error.with_traceback(None)
            note = "it is encrypted" if isinstance(error, EncryptionError) else "it is damaged"
            if isinstance(error, DamagedError):
                reason = f"the object, because of damage: {str(error).rstrip('.')}"
                self.caveats += Caveats(_in_backup(backup, [gap_in_time(reason)]))
            yield Observation(info.created, backup, "unknown", note=note)

    def _note_missing_file(self, reader: BackupReader) -> None:
        """Warn of a lost file that the search did not need, since a restore may need it."""
        record = reader.record
        with contextlib.suppress(StoreError):  # Reading one backup needs no right to list.
            sizes = sizes_below(reader.store, record.prefix)
            if key := first_missing(record.prefix, record.blobs, sizes):
                warning = f"The backup {record.name!r} is damaged: {key} is missing or cut short."
                self.caveats += Caveats(warnings=(warning,))

    def _in_objects(
        self, backup: _SeenIn, objects: ObjectSet, time: datetime
    ) -> Iterator[Observation]:
        self.some_objects = objects
        try:
            type, name = objects.catalog.resolve_object(self._reference)
            self._kind_is_known = True
            if isinstance(self.failure, UsageError):
                self.failure = None
        except UsageError as error:
            if not (self.failure or self._kind_is_known):
                self.failure = error
            if self._last_seen is None:
                return
            type, name = self._last_seen.type, self._last_seen.name
        entry, last = objects.named(type, name, self._namespace), self._last_seen
        routine = backup.continuous
        if entry:
            self._last_seen = entry
            yield Observation(
                time, backup, "present", self._pack(objects.manifest(entry)), routine=routine
            )
        elif last and _would_have(objects, last):
            gaps = [gap for gap in objects.gaps if hides(gap, type, last.namespace)]
            if gaps:
                note = f"it lies in a gap: {gaps[0].reason}"
                yield Observation(time, backup, "unknown", note=note, routine=routine)
            else:
                yield Observation(time, backup, "absent", routine=routine)
        elif not last:
            hiding = (gap for gap in objects.gaps if hides(gap, type, self._namespace or ""))
            self.hiding = next(hiding, self.hiding)

    def _pack(self, manifest: Manifest) -> bytes:
        self.keys.add(key_of(manifest))
        packed = zlib.compress(encode(manifest), 1)
        return self._packed.setdefault(packed, packed)

    def _in_log(self, backup: _SeenIn, timeline: Timeline) -> Iterator[Observation]:
        self._note_caveats(backup, timeline, about_span(timeline, self._since))
        bases = (timeline.time_of(number)[1] for number in timeline.base_numbers(timeline.last))
        start = next((time for time in bases if time < self._since), timeline.start)
        span = Span(timeline, start, LATEST)
        self.some_objects = self.some_objects or span.first
        try:
            if not span.damage.gaps:
                yield from self._in_objects(backup, span.first, start)
        except DamagedError as error:
            span.damage.add(f"the state at {timestamp(start, precise=True)}", error)
            yield Observation(start, backup, "unknown", note="it is damaged")
        for step in span.transitions():
            if self._is_sought(step.entry):
                yield self._in_transition(backup, span, step)
        self.caveats += Caveats(_in_backup(backup, span.damage.gaps))
        if gaps := span.damage.gaps:
            self.failure = self.failure or DamagedError(
                f"{self._reference} was not found, but {backup.name!r} lacks {gaps[0].reason}."
            )

    def _note_caveats(self, backup: _SeenIn, timeline: Timeline, caveats: Caveats) -> None:
        begins = f"The backup begins at {timestamp(timeline.start, precise=True)}."
        warnings = (f"{backup.name}: {warning}" for warning in (begins, *caveats.warnings))
        self.caveats += Caveats(_in_backup(backup, caveats.gaps), tuple(warnings))

    def _in_transition(self, backup: _SeenIn, span: Span, step: Transition) -> Observation:
        seen = partial(Observation, step.time, backup, routine=step.operation == "base")
        if step.operation != "left":
            self._last_seen = step.entry
        if step.after is None:
            if step.is_certain:
                return seen("absent", note=_NOTES.get(step.operation, ""))
            return seen("unknown", note="it lies in a gap")
        try:
            manifest = span.first.manifest_in(step.after.blob, step.after.entry)
        except DamagedError as error:
            span.damage.add(f"a version of {timestamp(step.time, precise=True)}", error)
            return seen("unknown", note="it is damaged")
        note = _NOTES.get("terminating" if step.terminating else step.operation, "")
        return seen("present", self._pack(manifest), note)

    def _is_sought(self, entry: Entry) -> bool:
        kind, _, name = self._reference.partition("/")
        if entry.name != name:
            return False
        if entry.namespace and self._namespace not in (None, entry.namespace):
            return False
        assert self.some_objects
        known = self.some_objects.catalog.joined([entry.type])
        try:
            return known.resolve_one(kind).id == entry.type.id
        except UsageError:
            return False


def _would_have(objects: ObjectSet, entry: Entry) -> bool:
    """Return whether a backup would have saved an object that existed."""
    if not (objects.exhaustive and objects.own_selection.owns(entry)):
        return False
    return not is_left_out_with_secrets(entry.key, objects.own_selection)


def _in_backup(backup: _SeenIn, gaps: Iterable[Gap]) -> tuple[Gap, ...]:
    return tuple(g.model_copy(update={"reason": f"in {backup.name}, {g.reason}"}) for g in gaps)


_NOTES = {
    "status": "status only",
    "left": "it no longer matches the filters",
    "terminating": "being deleted",
}


class _RestoredVersions:
    """Recognises the versions that restores wrote, which carry the saved field managers."""

    def __init__(
        self, key: Key, observations: list[Observation], reader: BackupReader | None
    ) -> None:
        self._key, self._fingerprint = key, Fingerprinter()
        span = observations[0].time, observations[-1].time
        self._writes = {
            name: (start, end, (result.uid, result.fingerprint))
            for name, start, end, results in (restores_between(reader, *span) if reader else ())
            for result in results
            if result.key == key
        }

    def behind(self, manifest: Manifest, after: datetime, until: datetime) -> str:
        """Name the restore that left this version between two moments, or return ""."""
        for name, (start, end, left) in self._writes.items():
            version = manifest["metadata"].get("uid"), self._fingerprint(self._key, manifest)
            if start <= until and after <= end and left == version:
                del self._writes[name]
                return name
        return ""


def _without_bookkeeping(manifest: Manifest) -> tuple[object, ...]:
    metadata = manifest["metadata"]
    state = metadata.get("uid"), metadata.get("deletionTimestamp"), manifest.get("status")
    return without_server_fields(clone(manifest)), *state


def _versions(
    key: Key, observations: list[Observation], search: _VersionSearch, show_secrets: bool
) -> Iterator[Version]:
    assert search.some_objects
    engine = RuleEngine.without_target(search.some_objects)
    last: Manifest | None = None
    name = ""  # The restore that wrote the last version.
    restores = _RestoredVersions(key, observations, search.last_reader)
    for earlier, seen in zip([observations[0], *observations], observations, strict=False):
        before, manifest = last, decode(zlib.decompress(seen.packed)) if seen.packed else None
        fields, manager, note = Description((), None, "")
        if manifest:
            fields, manager, note = describe_change(key, before, manifest, engine, show_secrets)
        change = _change(seen, before, fields)
        is_written = change in ("added", "changed") or note
        if (
            name
            and seen.note
            and before
            and manifest
            and _without_bookkeeping(before) == _without_bookkeeping(manifest)
        ):
            last = manifest  # A restore's last patch only brings the saved field managers back.
            continue
        name = restores.behind(manifest, earlier.time, seen.time) if manifest and is_written else ""
        if name:
            manager, note = DEFAULT_MANAGER, "; ".join(filter(None, [note, f"written by {name}"]))
        if change != "unknown":
            last = manifest
        if (change == "removed" and not before) or (change == "unchanged" and seen.routine):
            continue
        yield Version(
            time=seen.time,
            backup=seen.backup.name,
            cluster=seen.backup.cluster,
            change=change,
            manager=manager,
            fields=fields,
            note=seen.note or note,
        )


def _change(
    seen: Observation, before: Manifest | None, fields: tuple[FieldChange, ...]
) -> Literal["added", "changed", "unchanged", "removed", "unknown"]:
    if seen.state == "unknown":
        return "unknown"
    if seen.state == "absent":
        return "removed"
    if not before:
        return "added"
    return "changed" if fields else "unchanged"
