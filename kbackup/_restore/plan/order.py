"""From decisions on single objects to an ordered plan. No I/O of its own."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from kbackup._kube.identity import CRD, NAMESPACE, Key, kind_name
from kbackup._restore.plan.graph import Waves
from kbackup._restore.types import Owner, Step
from kbackup.rules import Phase

FindOwner = Callable[[Key], tuple[Key, str]]
"""From the saved identity of an owner outside the plan to its key and UID in the target, if any."""


@dataclass
class Arrangement:
    steps: list[Step]
    by_key: dict[Key, Step]
    waves: list[list[Step]]
    comes_after: dict[Key, list[Key]]
    warnings: list[str]


def arrange(drafts: Mapping[Key, Step], find_owner: FindOwner) -> Arrangement:
    """`drafts` is keyed by saved identity, and stays as it is, so that a plan can be narrowed."""
    by_source = {source: copy(step) for source, step in drafts.items()}
    steps = list(by_source.values())
    by_key = {step.key: step for step in reversed(steps)}
    for step in steps:
        if step.subordinate:
            _follow_controller(step, by_source, find_owner)
    _require_definitions(steps, by_key)
    _spread_failures(steps, by_key)
    writing = {step.key: step for step in steps if step.writes}
    for step in writing.values():
        step.owners = tuple(
            filter(None, [_placed(o, step, by_source, find_owner) for o in step.owners])
        )
        for amended in filter(None, map(by_key.get, step.amends)):
            if not amended.writes:
                amended.action, amended.amended_by = "update", step.key
                amended.reason = f"it is made ready for {step.key}"
    arrangement = _in_waves(steps, by_key, writing)
    steps.sort(
        key=lambda step: (step.wave is None, step.wave or 0, step.key.namespace, step.key[1::2])
    )
    return arrangement


def _follow_controller(step: Step, by_source: Mapping[Key, Step], find: FindOwner) -> None:
    for owner in step.owners:
        planned = by_source.get(owner.key)
        kind = kind_name(owner.key.group, owner.key.kind)
        is_live = planned.exists if planned else bool(find(owner.key)[1])
        if owner.controller and is_live and step.action != "unchanged" and not step.resumes:
            step.action, step.fields, step.warnings = "skip", (), ()
            step.reason = f"its {kind} is live, and keeps its own history"
        elif owner.controller and planned and planned.action == "skip" and step.writes:
            step.action, step.reason = "skip", f"its {kind} is skipped"


def _require_definitions(steps: list[Step], by_key: Mapping[Key, Step]) -> None:
    providers = [step for step in steps if step.provides and step.action not in ("skip", "fail")]

    @cache
    def definition_of(type_id: str) -> tuple[Key, ...]:
        own = by_key.get(Key.of(CRD, type_id))
        if own and own.action != "skip":
            return (own.key,)
        return tuple(p.key for p in providers if any(fnmatchcase(type_id, g) for g in p.provides))[
            :1
        ]

    namespace_key = cache(lambda name: (Key.of(NAMESPACE, name),) if name else ())
    for step in steps:
        if step.writes:
            definition = definition_of(step.type.id) if step.unserved else ()
            if step.unserved and not definition:
                step.action, step.reason = "fail", step.unserved
            step.requires += definition + namespace_key(step.key.namespace)


def _spread_failures(steps: list[Step], by_key: Mapping[Key, Step]) -> None:
    required_by = defaultdict(list)
    for step in steps:
        for key in step.requires if step.action == "create" and not step.resumes else ():
            required_by[key].append(step)
    failed = [step for step in by_key.values() if step.action == "fail" and not step.exists]
    while failed:
        cause = failed.pop()
        # A Namespace or CRD that is lost from the backup may well be in the cluster.
        if cause.lost and not cause.key.namespace:
            continue
        for step in required_by.pop(cause.key, ()):
            if step.writes:
                step.action, step.reason = "fail", f"it needs {cause.key}, which fails"
                failed.append(step)


def _placed(
    owner: Owner, step: Step, by_source: Mapping[Key, Step], find: FindOwner
) -> Owner | None:
    """A stale UID would get the dependent deleted, so an owner that will not exist is dropped."""
    planned = by_source.get(owner.key)
    key, uid = (planned.key, planned.live_uid) if planned else find(owner.key)
    in_reach = key.namespace in ("", step.key.namespace)
    if in_reach and (uid or (planned and planned.action in ("create", "fail"))):
        return owner._replace(key=key, live_uid=uid)
    step.warnings += (f"its owner {key} is neither restored nor live, so it is left unowned",)
    return None


def _in_waves(steps: list[Step], by_key: dict[Key, Step], writing: dict[Key, Step]) -> Arrangement:
    needs = {key: step.needs + step.requires for key, step in writing.items()}
    dependents = _dependents_first(writing)
    order = Waves({key: int(step.phase) for key, step in writing.items()}, needs, dependents)
    waves = [[writing[key] for key in wave] for wave in order.as_lists()]
    for number, wave in enumerate(waves, 1):
        for step in wave:
            step.wave, step.phase = number, Phase(order.place[step.key][0])
    for first, second in order.broken:
        writing[first].requires = tuple(key for key in writing[first].requires if key != second)
    warnings = [f"{a} and {b} need each other, so {a} does not wait." for a, b in order.broken]
    return Arrangement(steps, by_key, waves, dependents, warnings)


def _dependents_first(writing: Mapping[Key, Step]) -> dict[Key, list[Key]]:
    """An owner that came first would make its dependents anew, before they could be restored.

    One that is being replaced must not have a dependent written beside it, with its old UID.
    """
    dependents = defaultdict(list)
    for step in writing.values():
        for owner in step.owners if step.phase < Phase.ADMISSION else ():
            planned = writing.get(owner.key)
            if planned and planned.phase > Phase.DEFINITIONS:
                dependents[owner.key].append(step.key)
    return dependents
