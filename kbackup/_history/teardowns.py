"""Finding the teardown that an object was deleted in: its namespace's, owner's or release's.

Controllers, finalizers and hooks edit what they are about to delete, which is not to come back.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property

from kbackup._history.events import NEVER, Events, Order
from kbackup._kube.identity import NAMESPACE, Entry, Key
from kbackup._kube.manifests import Manifest, dig, each, kind_of
from kbackup._kube.releases import HISTORY_TYPES, is_history, revision_of, status_of
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.objects import checked_manifest


class Teardowns:
    """Finds the teardowns behind the deletions of the objects that have events."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._causes: dict[Key, dict[Key, Order]] = {}

    def causes(self, key: Key) -> dict[Key, Order]:
        """Return the objects whose teardown cascaded to this one, each with when that began."""
        if key not in self._causes:
            self._causes[key] = {}  # Owners can form a cycle.
            self._causes[key] = self._find_causes(key)
        return self._causes[key]

    def _find_causes(self, key: Key) -> dict[Key, Order]:
        _, began = self._events.deletion_of(key)
        causes: dict[Key, Order] = {}
        for other in (Key.of(NAMESPACE, key.namespace), *self._owners.get(key, ())):
            order = self._deletion_before(other, began)
            if order != NEVER:
                causes |= {other: order} | self.causes(other)
        if version := self._events.version_before(key):
            causes |= self.uninstall_at(version.entry, began)
        return causes

    def _deletion_before(self, other: Key, began: Order) -> Order:
        """Return when another object's deletion began, if it was still in effect at `began`.

        Otherwise return NEVER.
        """
        position, order = self._events.deletion_of(other)
        later = self._events.of(other)[position:]
        was_back = any(e.version and not e.terminating and e.order <= began for e in later)
        return order if order <= began and not was_back else NEVER

    def uninstall_at(self, entry: Entry, order: Order) -> dict[Key, Order]:
        """Return the record of the uninstall that an object was then in, with when that began."""
        record = self.newest_record(entry.release, order)
        # Once the release is uninstalled, Helm touches only its records.
        statuses = ("uninstalling", "uninstalled") if is_history(entry) else ("uninstalling",)
        if record is None or status_of(record) not in statuses:
            return {}
        began = NEVER
        for event in reversed([e for e in self._events.of(record.key) if e.order < order]):
            if not event.terminating:
                break
            began = event.order
        return {record.key: began}

    def newest_record(self, release: str, order: Order) -> Entry | None:
        """Return the record of a release's last revision, as it was just before a moment."""
        records = []
        for key in self._records.get(release, ()):
            earlier = [event for event in self._events.of(key) if event.order < order]
            version = earlier[-1].version if earlier else self._events.first_version(key)
            if version:
                records.append(version.entry)
        return max(records, key=revision_of, default=None)

    def under_way(self) -> dict[Key, datetime]:
        """Return the teardowns that began before the first event and affect the events."""
        events, found = self._events, {}
        for pair in events.start.read(events.start.entries(NAMESPACES), events.lose_objects):
            if time := _teardown_time(pair[0], checked_manifest(*pair)):
                found[pair[0].key] = time
        seen: set[Key] = set()
        keys = set(events.ending_keys())
        while keys := keys - seen:
            seen |= keys
            for entry, manifest in list(self._first_versions(keys)):
                if time := _teardown_time(entry, manifest):
                    found[entry.key] = time
                keys.update(self._owners_of(entry.key, manifest))
                keys.update(self._records.get(entry.release, ()))
        return found

    def _first_versions(self, keys: Iterable[Key]) -> Iterator[tuple[Entry, Manifest]]:
        versions = filter(None, map(self._events.first_version, keys))
        for version in sorted(versions, key=lambda item: item.entry.chunk):
            yield version.entry, {"metadata": self._events.manifest(version).get("metadata")}

    @cached_property
    def _owners(self) -> dict[Key, list[Key]]:
        """The owners that each deleted object had last."""
        events = self._events
        versions = filter(None, map(events.version_before, events.ending_keys()))
        return {
            version.entry.key: list(self._owners_of(version.entry.key, events.manifest(version)))
            for version in sorted(versions, key=lambda item: item.entry.chunk)
        }

    def _owners_of(self, key: Key, manifest: Manifest) -> Iterator[Key]:
        for reference in each(manifest, "metadata", "ownerReferences"):
            owner = Key.of(kind_of(reference), reference["name"], key.namespace)
            type = self._events.start.catalog.by_kind(owner.group, owner.kind)
            yield owner._replace(namespace="") if type and not type.namespaced else owner

    @cached_property
    def _records(self) -> dict[str, set[Key]]:
        """The records that each release had at any time."""
        events, records = self._events, defaultdict(set)
        entries = [entry for type in HISTORY_TYPES for entry in events.start.entries(type)]
        entries += [
            e.version.entry for of_key in events.by_key.values() for e in of_key if e.version
        ]
        for entry in filter(is_history, entries):
            records[entry.release].add(entry.key)
        return records


def _teardown_time(entry: Entry, manifest: Manifest) -> datetime | None:
    """Return a time within this version's teardown, by the clock of whoever wrote it."""
    if due := dig(manifest, "metadata", "deletionTimestamp"):
        grace = dig(manifest, "metadata", "deletionGracePeriodSeconds") or 0
        return datetime.fromisoformat(due) - timedelta(seconds=grace)
    modified = entry.labels.get("modifiedAt", "")
    if status_of(entry) == "uninstalling" and modified.isdecimal() and len(modified) <= 10:
        return datetime.fromtimestamp(int(modified), UTC)
    return None
