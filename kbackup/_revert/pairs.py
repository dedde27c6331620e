"""Finding the changes to revert between two ordinary backups."""

from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import UsageError
from kbackup._compare.diff import find_drift
from kbackup._kube.controllers import SHORT_LIVED_KINDS
from kbackup._kube.identity import NAMESPACE, Key
from kbackup._kube.manifests import Manifest, controller_of, kind_of
from kbackup._model.filters import Filters
from kbackup._model.objects import ObjectSet
from kbackup._model.progress import Meter
from kbackup._model.results import Gap, is_same_cluster
from kbackup._model.unmatched import unmatched_warnings
from kbackup._restore.target import described, tells_its_cluster
from kbackup._restore.trusting import refuse_untrusted
from kbackup._revert.incident import OLDER, Incident, is_older, unless_going


def incident_between(
    first: OpenedBackup, second: OpenedBackup, filters: Filters, allow_unsigned: bool, meter: Meter
) -> Incident:
    """Find what changed from the first backup to the second, within the filters of both."""
    _refuse_pair(first, second)
    refuse_untrusted(second.reader, allow_unsigned, "use")
    before, after = first.at(again=True), second.at(again=True)
    drift = find_drift(before, after, filters, False, meter)
    title = f"the changes from {before.name} to {after.name}"
    gaps = (*drift.gaps, *_not_comparable(before, after))
    unmatched = unmatched_warnings(before, drift.asked, after.select(drift.asked))
    warnings = (*before.warnings, *after.warnings, *unmatched)
    incident = Incident(title, before, filters, gaps, warnings)
    for change in drift.changes:
        new = _version(after, change.key)
        if change.change == "added" and new and is_older(new, first.info.created):
            incident.leave(change.key, OLDER)
        else:
            _add(incident, change.key, after)
            incident.selected.add(change.key)
    for key in drift.unshown:
        if _is_history_of_deleted(key, incident):
            _add(incident, key, after)
            incident.selected.add(key)
    for problem in drift.unknown:
        incident.leave(problem.key, f"it lies in a gap: {problem.reason}")
    # With a filter, the diff may not show what the deleted objects lived in.
    for key in {Key.of(NAMESPACE, each.namespace) for each in incident.selected if each.namespace}:
        if key not in incident.rebases and before.find(key) and not _version(after, key):
            _add(incident, key, after)
    return incident


def _refuse_pair(first: OpenedBackup, second: OpenedBackup) -> None:
    one, other = first.info, second.info
    for info in (each for each in (one, other) if each.continuous):
        raise UsageError(f"{info.name!r} is a continuous backup. Give it alone, with --since.")
    if one.name == other.name and one.created == other.created:
        raise UsageError(f"Both backups are {one.name!r}, so nothing changed between them.")
    if one.created > other.created:
        raise UsageError(
            f"{one.name!r} is newer than {other.name!r}. Name the earlier backup first."
        )
    are_known = tells_its_cluster(one.source) and tells_its_cluster(other.source)
    if are_known and not is_same_cluster(one.source, other.source):
        raise UsageError(
            f"The backups are of two clusters, {described(one.source)} and "
            f"{described(other.source)}, so their differences are not changes."
        )


def _not_comparable(*sides: ObjectSet) -> list[Gap]:
    reason = "what {} does not hold, since it is an import or a safety backup"
    return [
        Gap(group="*", resource="*", reason=reason.format(each.name))
        for each in sides
        if not each.exhaustive
    ]


def _add(incident: Incident, key: Key, after: ObjectSet) -> None:
    entry = incident.before.find(key) or after.find(key)
    assert entry
    incident.begin(entry, _version(incident.before, key)).skip(_version(after, key))


def _version(objects: ObjectSet, key: Key) -> Manifest | None:
    entry = objects.find(key)
    return unless_going(objects.manifest(entry)) if entry else None


def _is_history_of_deleted(key: Key, incident: Incident) -> bool:
    """Return whether an object is an old revision or a past Job of a workload that comes back."""
    may_be = key.qualified_kind in SHORT_LIVED_KINDS and key.kind not in ("Pod", "EndpointSlice")
    manifest = _version(incident.before, key) if may_be else None
    if not (controller := manifest and controller_of(manifest)):
        return False
    owner = incident.rebases.get(Key.of(kind_of(controller), controller["name"], key.namespace))
    return owner is not None and owner.actual is None
