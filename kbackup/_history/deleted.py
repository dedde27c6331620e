"""Finding what was deleted in a span of time, and how it was before its teardown began."""

from datetime import datetime, timedelta

from kbackup._archive.caveats import Caveats
from kbackup._archive.log.coverage import about_span, covered_until
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State, last_known, span_text
from kbackup._archive.log.span import StoredVersion
from kbackup._archive.objects import StoredObjects
from kbackup._backups.opened import OpenedBackup
from kbackup._base.text import some_of
from kbackup._history.events import NEVER, Events, Order
from kbackup._history.teardowns import Teardowns
from kbackup._kube.controllers import SHORT_LIVED_KINDS, is_spent_hook, keeps_data
from kbackup._kube.identity import NAMESPACE, Key, split_api_version
from kbackup._kube.manifests import controller_of, dig
from kbackup._kube.releases import is_history, status_of

# The times in an object come from another machine's clock, and are in whole seconds.
_CLOCK_MARGIN = timedelta(seconds=10)


def with_deleted(
    opened: OpenedBackup, since: datetime, salvage: bool
) -> tuple[StoredObjects, set[Key]]:
    """Return the latest state with the deleted objects put back, and their keys."""
    timeline = opened.timeline()
    latest = last_known(timeline, None)
    events, under_way = _events_since(timeline, since, latest)
    found = _Undeleter(events, since, under_way).deleted_objects()
    if not salvage:
        events.damage.refuse()
    latest = latest.with_versions(found.values())
    caveats = about_span(timeline, since) + Caveats(events.damage.gaps, latest.stand_ins)
    start, end = max(since, timeline.start), covered_until(timeline)
    if not found and start < end:
        warning = f"No deletion is recorded {span_text(start, end)}."
        caveats = Caveats(warnings=(warning,)) + caveats
    if scaled := [key for key, version in found.items() if _was_scaled_down(version, events)]:
        warning = (
            "Scaled to 0 before any deletion began, and so restored with no replicas: "
            f"{some_of(sorted(scaled))}. --at restores an earlier moment."
        )
        caveats += Caveats(warnings=(warning,))
    opened.tell(latest, caveats + Caveats(latest.details.gaps, latest.details.warnings))
    return latest, set(found)


def _events_since(timeline: Timeline, since: datetime, latest: State) -> tuple[Events, set[Key]]:
    """Return the events, and the keys of the teardowns that were under way at `since`.

    The events start before those teardowns began.
    """
    start, events = since, Events(timeline, since, since, latest)
    at_since = earlier = Teardowns(events).under_way()
    while earlier and start > timeline.start:
        start = min(start, *earlier.values()) - _CLOCK_MARGIN
        damage, events = events.damage, Events(timeline, start, since, latest)
        events.damage.update(damage)
        under_way = Teardowns(events).under_way()
        earlier = {key: under_way[key] for key in earlier if key in under_way}
    return events, set(at_since)


class _Undeleter:
    """Chooses what to bring back, and in which version."""

    def __init__(self, events: Events, since: datetime, under_way: set[Key]) -> None:
        self._events, self._since, self._under_way = events, since, under_way
        self._teardowns = Teardowns(events)
        self._found: dict[Key, StoredVersion] = {}

    def deleted_objects(self) -> dict[Key, StoredVersion]:
        events, found = self._events, self._found
        for key in filter(self._was_deleted, events.ending_keys()):
            cutoff = min(self._teardowns.causes(key).values(), default=NEVER)
            if version := events.version_before(key, cutoff):
                found[key] = version
        found |= self._superseded_by_uninstalls()
        in_chunk_order = sorted(found, key=lambda key: found[key].entry.chunk)
        return {key: found[key] for key in in_chunk_order if not self._is_routine(key)}

    def _was_deleted(self, key: Key) -> bool:
        """Return whether the object was deleted in the span, or in a teardown lasting into it."""
        events = self._events.of(key)
        causes = {key, Key.of(NAMESPACE, key.namespace), *self._teardowns.causes(key)}
        if self._under_way.isdisjoint(causes):
            events = [event for event in events if event.time > self._since]
        if any(event.deleted for event in events):
            return True
        return bool(events and events[-1].terminating and events[-1].version)

    def _superseded_by_uninstalls(self) -> dict[Key, StoredVersion]:
        """Return the Helm records that an uninstall edited, as they were before it.

        If the last revision had failed, `--keep-history` also edits the deployed record.
        """
        found = {}
        for key, events in self._events.by_key.items():
            last = events[-1]
            if key in self._found or not (last.version and is_history(last.version.entry)):
                continue
            for record, began in self._teardowns.uninstall_at(
                last.version.entry, last.order
            ).items():
                if record in self._found and (version := self._events.version_before(key, began)):
                    found[key] = version
        return found

    def _began(self, key: Key) -> Order:
        return self._events.deletion_of(key)[1]

    def _is_routine(self, key: Key) -> bool:
        """Return whether a controller or Helm deleted the object as routine clean-up.

        A deletion that follows that of its owner or namespace is not routine.
        """
        version = self._found[key]
        if Key.of(NAMESPACE, key.namespace) in self._teardowns.causes(key):
            return False
        if status_of(version.entry) == "superseded":
            return self._was_pruned(version)
        manifest = self._events.manifest(version)
        if is_spent_hook(manifest):
            return True
        if not manifest or key.qualified_kind not in SHORT_LIVED_KINDS or keeps_data(manifest):
            return False
        controller = controller_of(manifest)
        if controller is None:
            return dig(manifest, "spec", "ttlSecondsAfterFinished") is not None
        group, _ = split_api_version(controller["apiVersion"])
        owner = Key(group, controller["kind"], key.namespace, controller["name"])
        if owner not in self._found or self._began(owner) > self._began(key):
            return True
        return owner.qualified_kind != key.qualified_kind and self._is_routine(owner)

    def _was_pruned(self, record: StoredVersion) -> bool:
        """Return whether the release went on after an old record's deletion."""
        key = record.entry.key
        newest = self._teardowns.newest_record(record.entry.release, self._began(key))
        if newest is None or newest.key == key:
            return False
        deleted = self._found.get(newest.key)
        return deleted is None or status_of(deleted.entry) == "superseded"


def _was_scaled_down(version: StoredVersion, events: Events) -> bool:
    """Return whether a workload has no replicas in this version, and had some in another."""
    key = version.entry.key
    if key.qualified_kind not in ("Deployment.apps", "StatefulSet.apps"):
        return False
    if dig(events.manifest(version), "spec", "replicas") != 0:
        return False
    versions = filter(None, [events.first_version(key), *(e.version for e in events.of(key))])
    return any(dig(events.manifest(each), "spec", "replicas") for each in versions)
