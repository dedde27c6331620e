"""Keeping --prune and undo from pulling an object away from what still needs it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from kbackup._base.text import some_of
from kbackup._kube.identity import Entry, Key
from kbackup._kube.manifests import controller_of, dig, key_of
from kbackup._kube.references import POD_SPEC_PATHS, references
from kbackup._kube.releases import is_history
from kbackup._model.objects import ObjectSet
from kbackup._restore.types import Decision, Delete, Fail, Skip, Unchanged, following
from kbackup._rules.engine import RuleEngine

_NAMED_BY_PODS = ("ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim")
# A workload copies Helm's annotations to these.
_MADE = ("replicasets.apps", "controllerrevisions.apps")


def after_their_users(
    deletions: list[Decision], decisions: Mapping[Key, Decision], engine: RuleEngine, is_undo: bool
) -> list[Decision]:
    """Delete an object only once no workload names it: after their updates, or not at all."""
    planned = {d.key: d for d in (*decisions.values(), *deletions)}
    needed = [d for d in deletions if d.writes and d.key.qualified_kind in _NAMED_BY_PODS]
    users: dict[Key, list[Key]] = defaultdict(list)
    for namespace in sorted({each.key.namespace for each in needed}):
        for user, target in _references_in(namespace, engine):
            users[target].append(user)

    def judged(deletion: Decision) -> Decision:
        own = dict.fromkeys(users.get(deletion.key, ()) if deletion.writes else ())
        # A workload that is as it was saved lacked the object then too.
        changing = [key for key in own if not isinstance(planned.get(key), Unchanged)]
        staying = [key for key in changing if key not in planned or not planned[key].writes]
        if is_undo:  # What the restore did not touch lacked the object before.
            staying = [key for key in staying if isinstance(planned.get(key), Fail)]
        if staying:
            return _held(deletion, f"{some_of(staying, 3)} still uses it, and is not rolled back")
        written = (key for key in changing if key in planned and planned[key].writes)
        return following(deletion, [key for key in written if planned[key].action != "delete"])

    return list(map(judged, deletions))


def _references_in(namespace: str, engine: RuleEngine) -> Iterator[tuple[Key, Key]]:
    """Each live workload that can still start Pods, with each object that it names."""
    for kind in POD_SPEC_PATHS:
        for live in engine.inputs.live.all(kind, namespace):
            is_over = dig(live, "status", "completionTime") or dig(live, "status", "phase") in (
                "Succeeded",
                "Failed",
            )
            if not (controller_of(live) or is_over or live["metadata"].get("deletionTimestamp")):
                yield from ((key_of(live), each.target) for each in references(kind, live))


def with_whole_releases(
    decisions: Iterable[Decision], saved: ObjectSet | None, engine: RuleEngine
) -> Iterator[Decision]:
    """Yield the decisions that change so that a Helm release's history goes back whole or not.

    `saved` is the backup of a --prune, which must select and roll back all of the release.
    """
    releases: dict[str, list[Decision]] = defaultdict(list)
    for decision in decisions:
        entry = decision.candidate.entry
        if entry.release and entry.type.id not in _MADE:
            releases[_release_in_target(decision, engine)].append(decision)
    for name, members in releases.items():
        records = list(filter(_is_record, members))
        if saved and not any(isinstance(each, Delete) for each in records):
            continue
        why = f"the Helm release {name} is not rolled back as a whole"
        if saved and (left := _left_behind(members, saved)):
            held = (d for d in members if isinstance(d, Delete) or (d.writes and _is_record(d)))
            yield from (_held(each, f"{why}: {left}") for each in held)
        elif failed := [each.key for each in members if isinstance(each, Fail)]:
            yield from (_held(d, f"{why}: {failed[0]} fails") for d in records if d.writes)
        else:
            objects = (d for d in members if d.writes and not _is_record(d))
            first = [each.key for each in objects if not isinstance(each, Delete)]
            yield from (following(each, first) for each in records if each.writes)


def _is_record(decision: Decision) -> bool:
    return is_history(decision.candidate.entry)


def _release_in_target(decision: Decision, engine: RuleEngine) -> str:
    namespace, _, name = decision.candidate.entry.release.partition("/")
    if decision.candidate.saved:
        namespace = engine.inputs.renames.namespaces.get(namespace, namespace)
    return f"{namespace}/{name}"


def _left_behind(members: list[Decision], saved: ObjectSet) -> str:
    """Say which part of a saved release stays as it is, if any does."""
    entries = [each.candidate.entry for each in members if each.candidate.saved]
    if any(isinstance(d, Skip) and d.exists and _is_record(d) for d in members):
        return "that takes --existing update"
    record = next((d for d in members if d.candidate.saved and _is_record(d)), None)
    if record is None:
        return ""
    skipped = (d for d in members if isinstance(d, Skip) and d.exists and not d.candidate.asked_for)
    # A copy shares these with its original.
    if (shared := next(skipped, None)) and record.key == record.candidate.entry.key:
        return f"its {shared.key} differs. Restore that first, with --kind {shared.type.id}"
    selected, release = {entry.key for entry in entries}, record.candidate.entry.release
    namespace = release.partition("/")[0]

    def is_left_out(entry: Entry) -> bool:
        return entry.release == release and entry.key not in selected

    types = (type for type in saved.types if type.namespaced and type.id not in _MADE)
    left = [e.key for type in types for e in saved.entries(type, namespace) if is_left_out(e)]
    return f"the filters leave out {some_of(left, 3)}" if left else ""


def _held(decision: Decision, why: str) -> Fail:
    what = "deleted" if isinstance(decision, Delete) else "written"
    return Fail(
        candidate=decision.candidate,
        reason=f"it is not {what}, because {why}",
        live_uid=decision.live_uid,
        cause="dependency",
    )
