"""Finding what was deleted in a span of time, and how it was just before."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from kbackup._archive.records import Blob
from kbackup._archive.segments import RecordedChange
from kbackup._archive.snapshot import Snapshot
from kbackup._archive.timeline import Timeline
from kbackup._model.identity import NAMESPACE, NAMESPACES, Entry, Key, split_api_version
from kbackup._model.manifests import controller_of, dig
from kbackup._model.times import timestamp

log = logging.getLogger("kbackup")

# What controllers make and clear away in the ordinary course of things.
_DEBRIS_KINDS = (
    "Pod",
    "ReplicaSet",
    "ControllerRevision",
    "ReplicationController",
    "Job",
    "EndpointSlice",
)
_NEVER = float("inf")
# deletionTimestamp is by the server's clock, and in whole seconds.
_CLOCK_MARGIN = timedelta(seconds=10)

_Recorded = tuple[RecordedChange, Blob]


@dataclass
class _Casualty:
    entry: Entry
    blob: Blob
    began: float
    """The revision at which its deletion began."""


def with_deleted(timeline: Timeline, since: datetime) -> tuple[Snapshot, set[Key]]:
    """The latest state with the deleted objects put back into it, and which those are."""
    if not any(start <= since and end >= timeline.tail.end for start, end in timeline.coverage):
        log.warning(
            "The backup does not cover all the time since %s. What was both made and deleted in an "
            "uncovered stretch cannot be found.",
            timestamp(since),
        )
    search = _Search(timeline, since)
    casualties = search.casualties()
    latest = timeline.snapshot()
    for casualty in casualties.values():
        latest.change(casualty.entry, casualty.blob)
    if not casualties:
        log.warning("Nothing was deleted since %s.", timestamp(since))
    return latest, set(casualties)


class _Search:
    def __init__(self, timeline: Timeline, since: datetime) -> None:
        self._timeline, self._since = timeline, since
        self._start = self._at_since = timeline.last_known(since)
        namespaces = (
            self._start.manifest(entry)["metadata"] for entry in self._start.entries(NAMESPACES)
        )
        self._emptying = {
            each["name"]: each["deletionTimestamp"]
            for each in namespaces
            if "deletionTimestamp" in each
        }
        start = min(
            [since, *(datetime.fromisoformat(t) - _CLOCK_MARGIN for t in self._emptying.values())]
        )
        if self._emptying:  # Half deleted by then, so look back to before that began.
            self._start = timeline.last_known(start)
        self._changes: dict[Key, list[_Recorded]] = defaultdict(list)
        for change, blob in timeline.changes(range(timeline.number_at(start), timeline.last + 1)):
            if change.time > start:
                self._changes[change.entry.key].append((change, blob))
        self._deletion_of = cache(self._find_deletion)

    def casualties(self) -> dict[Key, _Casualty]:
        latest = self._timeline.snapshot()
        present = {entry.key for type in latest.types for entry in latest.entries(type)}
        # What vanished while nothing was watching has no change of its own.
        vanished = (
            e.key
            for t in self._at_since.types
            for e in self._at_since.entries(t)
            if e.key not in present
        )
        found = {}
        for key in {*vanished, *self._changes}:
            if self._was_deleted(key, key in present) and (casualty := self._just_before(key)):
                found[key] = casualty
        in_chunk_order = sorted(found, key=lambda key: found[key].entry.chunk)
        return {key: found[key] for key in in_chunk_order if not self._is_debris(key, found)}

    def _was_deleted(self, key: Key, is_present: bool) -> bool:
        changes = [change for change, _ in self._changes.get(key, ())]
        recent = (c for c in changes if c.time > self._since or key.namespace in self._emptying)
        if any(change.operation == "deleted" for change in recent):
            return True
        if changes and changes[-1].terminating and not changes[-1].removes:
            return True
        return not is_present and not (changes and changes[-1].removes)

    def _find_deletion(self, key: Key) -> tuple[int, float]:
        """Where among its changes its last deletion begins, and at which revision."""
        changes = [change for change, _ in self._changes.get(key, ())]
        endings = [at for at, c in enumerate(changes) if c.operation == "deleted" or c.terminating]
        if not endings:
            return len(changes), _NEVER
        at = endings[-1]
        while at and changes[at - 1].terminating and not changes[at - 1].removes:
            at -= 1
        return at, _number(changes[at].revision)

    def _just_before(self, key: Key) -> _Casualty | None:
        position, began = self._deletion_of(key)
        versions = [pair for pair in self._changes.get(key, [])[:position] if not pair[0].removes]
        # A namespace's deletion sets controllers going, and what they did then is not wanted.
        cutoff = self._namespace_deletion(key, began)
        usable = [
            (change, blob)
            for change, blob in versions
            if _number(change.revision) < cutoff or cutoff == _NEVER
        ]
        if usable:
            return _Casualty(usable[-1][0].entry, usable[-1][1], began)
        if entry := self._start.find(key):
            return _Casualty(entry, self._start.blob_of(entry), began)
        return None

    def _namespace_deletion(self, key: Key, began: float) -> float:
        _, revision = self._deletion_of(Key.of(NAMESPACE, key.namespace))
        return revision if revision <= began else _NEVER

    def _is_debris(self, key: Key, found: dict[Key, _Casualty]) -> bool:
        """What goes routinely counts only if it went down with its namespace or its owner."""
        casualty = found[key]
        if self._namespace_deletion(key, casualty.began) != _NEVER:
            return False
        labels = casualty.entry.labels
        if key.kind == "Secret":
            return (labels.get("owner"), labels.get("status")) == ("helm", "superseded")
        if key.kind not in _DEBRIS_KINDS:
            return False
        self._start.know(casualty.blob)
        manifest = self._start.manifest(casualty.entry)
        controller = controller_of(manifest)
        if controller is None:
            return dig(manifest, "spec", "ttlSecondsAfterFinished") is not None
        group, _ = split_api_version(controller["apiVersion"])
        owner = Key(group, controller["kind"], key.namespace, controller["name"])
        if owner not in found or found[owner].began > casualty.began:
            return True
        return owner.kind != key.kind and self._is_debris(owner, found)


def _number(revision: str) -> float:
    return int(revision) if revision.isdecimal() else _NEVER
