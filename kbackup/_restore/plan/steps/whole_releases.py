"""Keeping --prune and undo from rolling back only part of a Helm release."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kbackup._base.text import some_of
from kbackup._kube.controllers import OLD_REVISIONS
from kbackup._kube.identity import Entry, Key
from kbackup._kube.release_records import rendered_by
from kbackup._kube.releases import is_history
from kbackup._model.objects import ObjectSet
from kbackup._restore.plan.steps.in_use import held_back
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.survey import HOLD_OBJECTS
from kbackup._restore.types import Decision, Delete, Fail, Skip, following
from kbackup._rules.engine import RuleEngine


def keep_releases_whole(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Roll a Helm release's records back together with its objects, or not at all."""
    if not inputs.options.prune:
        return PlanChanges()
    saved = inputs.request.objects if inputs.must_stay else None
    return PlanChanges(list(_changed(decisions.values(), saved, inputs.engine)))


def _changed(
    decisions: Iterable[Decision], saved: ObjectSet | None, engine: RuleEngine
) -> Iterator[Decision]:
    """Yield the decisions that change to keep each release whole.

    With `saved`, all of a saved release must be selected and restored.
    """
    releases: dict[str, list[Decision]] = defaultdict(list)
    for decision in decisions:
        entry = decision.candidate.entry
        if entry.release and entry.type.id not in OLD_REVISIONS:
            releases[_release_in_target(decision, engine)].append(decision)
    for name, members in releases.items():
        records = list(filter(_is_record, members))
        if saved and not any(isinstance(each, Delete) for each in records):
            continue
        why = f"the Helm release {name} is not rolled back as a whole"
        if saved and (left := _left_behind(members, saved) or _stranded(members, saved, engine)):
            held = (d for d in members if isinstance(d, Delete) or (d.writes and _is_record(d)))
            yield from (held_back(each, f"{why}: {left}") for each in held)
        elif failed := [each.key for each in members if isinstance(each, Fail)]:
            yield from (held_back(d, f"{why}: {failed[0]} fails") for d in records if d.writes)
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
    # A copy shares the skipped objects with its original.
    if (shared := next(skipped, None)) and record.key == record.candidate.entry.key:
        return f"its {shared.key} differs. Restore that first, with --kind {shared.type.id}"
    selected, release = {entry.key for entry in entries}, record.candidate.entry.release
    namespace = release.partition("/")[0]

    def is_left_out(entry: Entry) -> bool:
        return entry.release == release and entry.key not in selected

    types = (type for type in saved.types if type.namespaced and type.id not in OLD_REVISIONS)
    left = [e.key for type in types for e in saved.entries(type, namespace) if is_left_out(e)]
    return f"the filters leave out {some_of(left, 3)}" if left else ""


def _stranded(members: list[Decision], saved: ObjectSet, engine: RuleEngine) -> str:
    """Describe the objects outside the release's namespace that only deleted records list."""
    live, planned = engine.inputs.live, {each.key for each in members}
    found: dict[Key, None] = {}
    for record in (d.key for d in members if isinstance(d, Delete) and _is_record(d)):
        for written in rendered_by(live.get(record) or {}):
            type = live.catalog.by_kind(written.group, written.kind)
            if type is None or written.qualified_kind in HOLD_OBJECTS:
                continue
            namespace = (written.namespace or record.namespace) if type.namespaced else ""
            key = written._replace(namespace=namespace)
            is_known = namespace == record.namespace or key in planned or saved.find(key)
            if not is_known and live.get(key):
                found[key] = None
    return f"its newer {some_of(found, 3)} would stay behind. Delete that first" if found else ""
