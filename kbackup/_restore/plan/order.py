"""Ordering decisions into waves. It is pure, and makes new decisions only where they change."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from kbackup._kube.addons import SYSTEM
from kbackup._kube.identity import CRD, NAMESPACE, Key, kind_name
from kbackup._restore.plan.graph import Waves
from kbackup._restore.types import (
    Create,
    Decision,
    Fail,
    PatchedForOther,
    RestorePlan,
    Resume,
    Skip,
    Unchanged,
    Update,
    Wave,
    required_by,
)
from kbackup.rules import Phase

OutsideOwners = Mapping[Key, tuple[Key, str]]
"""For the saved key of each owner outside the plan: its key in the target, and its UID or ""."""

_BySource = dict[Key, Decision]


def owners_outside(decisions: Mapping[Key, Decision], going: Collection[str] = ()) -> set[Key]:
    """Return the saved keys that `order` must be told about."""
    concerned = (
        d
        for d in decisions.values()
        if d.writes or d.relations.left_to_controller or _is_doomed(d, going)
    )
    return {owner.key for d in concerned for owner in d.relations.owners} - decisions.keys()


def order(
    decided: Mapping[Key, Decision], outside: OutsideOwners, going: Collection[str] = ()
) -> RestorePlan:
    """Make the plan from decisions by saved key. `going` has the UIDs of owners being deleted."""
    decisions = dict(decided)
    _leave_with_owners(decisions)
    for source, decision in decisions.items():
        if decision.relations.owners:
            decision = _leave_to_original(decision, decided)
        if decision.relations.left_to_controller:
            decision = _follow_controller(decision, decisions, outside)
        decisions[source] = _detached(decision) if _is_doomed(decision, going) else decision
    definitions = _definitions(decisions)
    _fail_unserved(decisions, definitions)
    _spread_failures(decisions, definitions)
    _fail_followers(decisions)
    for source, decision in decisions.items():
        if decision.writes and decision.relations.owners:
            decisions[source] = _with_target_owners(decision, decisions, outside)
    _mark_patched(decisions)
    by_key = _by_key(decisions.values())
    others = tuple(d for d in decisions.values() if not d.writes)
    del decisions  # Sorting into waves is when memory peaks.
    return _in_waves(by_key, others, definitions)


def _leave_with_owners(decisions: _BySource) -> None:
    """Skip each object whose owners all stay with the old cluster, at any depth."""
    left = {s: d for s, d in decisions.items() if isinstance(d, Skip) and d.left_behind}
    owned = [s for s, d in decisions.items() if left and d.writes and d.relations.owners]
    while found := [
        source
        for source in owned
        if source not in left and all(o.key in left for o in decisions[source].relations.owners)
    ]:
        for source in found:
            owner = left[decisions[source].relations.owners[0].key]
            reason = f"it belongs to a {owner.key.kind} that is not restored"
            skip = replace(decisions[source].skipped(reason), left_behind=owner.left_behind)
            decisions[source] = left[source] = skip


def _leave_to_original(decision: Decision, decided: Mapping[Key, Decision]) -> Decision:
    """Skip a dependent of the original, where its owner is restored under a new name."""
    is_history = decision.relations.left_to_controller
    if decision.key != decision.candidate.entry.key or not (decision.exists or is_history):
        return decision
    for owner in decision.relations.owners:
        planned = decided.get(owner.key)
        if planned and planned.key != owner.key:
            return _skipped(decision, f"it belongs to {owner.key}, not to the copy")
    return decision


def _is_doomed(decision: Decision, going: Collection[str]) -> bool:
    """Return whether the garbage collector is going to delete the live object."""
    if isinstance(decision, Fail) or not (going and decision.live_owners):
        return False
    return all(uid in going for _, uid in decision.live_owners)


def _detached(decision: Decision) -> Update:
    """Keep a live object from being deleted along with its owners."""
    stale = tuple(uid for _, uid in decision.live_owners)
    why = f"its owner {decision.live_owners[0][0]} is being deleted, which would delete it too"
    if isinstance(decision, Update):
        return replace(decision, reason=f"{decision.reason}; {why}", stale_owners=stale)
    return Update(
        candidate=decision.candidate,
        reason=f"{why}, so only its owner references are changed",
        warnings=(*decision.warnings, decision.reason)
        if isinstance(decision, Skip)
        else decision.warnings,
        relations=decision.relations,
        live_uid=decision.live_uid,
        stale_owners=stale,
        owners_only=True,
    )


def _follow_controller(
    decision: Decision, decisions: _BySource, outside: OutsideOwners
) -> Decision:
    """Skip an old revision or a past Job whose controller is live or is skipped."""
    for owner in decision.relations.owners:
        if not owner.controller:
            continue
        planned = decisions.get(owner.key)
        kind = kind_name(owner.key.group, owner.key.kind)
        is_live = planned.exists if planned else bool(outside[owner.key][1])
        if is_live and not isinstance(decision, Unchanged | Resume):
            return _skipped(decision, f"its {kind} is live, and keeps its own history")
        if isinstance(planned, Skip) and decision.writes:
            return _skipped(decision, f"its {kind} is skipped")
    return decision


def _skipped(decision: Decision, reason: str) -> Skip:
    return Skip(
        candidate=decision.candidate,
        reason=reason,
        relations=decision.relations,
        live_uid=decision.live_uid,
    )


def _failed(decision: Decision, reason: str, cause: Literal["unserved", "dependency"]) -> Fail:
    return Fail(
        candidate=decision.candidate, reason=reason, warnings=decision.warnings, cause=cause
    )


def _definitions(decisions: _BySource) -> dict[str, Key]:
    """Return, for each unserved type, the CRD or other planned object that provides it."""
    unserved = {d.type.id for d in decisions.values() if d.writes and d.candidate.unserved}
    providers = [
        d for d in decisions.values() if d.relations.provides and not isinstance(d, Skip | Fail)
    ]
    definitions = {}
    for type_id in unserved:
        own = decisions.get(Key.of(CRD, type_id))
        if own and not isinstance(own, Skip):
            definitions[type_id] = own.key
            continue
        for provider in providers:
            if any(fnmatchcase(type_id, pattern) for pattern in provider.relations.provides):
                definitions.setdefault(type_id, provider.key)
    return definitions


def _fail_unserved(decisions: _BySource, definitions: Mapping[str, Key]) -> None:
    for source, decision in decisions.items():
        unserved = decision.candidate.unserved
        if unserved and decision.writes and decision.type.id not in definitions:
            if _is_left_behind(decisions.get(Key.of(CRD, decision.type.id))):
                unserved = (
                    f"the cluster does not serve {decision.type.id}, whose add-on stays with the "
                    f"old cluster. Install it first, or pass --exclude-kind {decision.type.id}"
                )
            decisions[source] = _failed(decision, unserved, "unserved")


def _is_left_behind(decision: Decision | None) -> bool:
    if not (isinstance(decision, Skip) and decision.left_behind):
        return False
    return not decision.exists and decision.key != Key.of(NAMESPACE, SYSTEM)


def _spread_failures(decisions: _BySource, definitions: Mapping[str, Key]) -> None:
    """Fail each create that requires an object which will not exist."""
    by_key = _by_key(decisions.values())
    failed = [d.key for d in by_key.values() if _will_be_missing(d) or _is_left_behind(d)]
    if not failed:
        return
    required_for = defaultdict(list)
    for source, decision in decisions.items():
        if isinstance(decision, Create):
            for key in required_by(decision, definitions):
                required_for[key].append(source)
    while failed:
        cause = failed.pop()
        for source in required_for.pop(cause, ()):
            if decisions[source].writes:
                fate = "stays with the old cluster" if _is_left_behind(by_key[cause]) else "fails"
                reason = f"it needs {cause}, which {fate}"
                decisions[source] = _failed(decisions[source], reason, "dependency")
                failed.append(decisions[source].key)


def _fail_followers(decisions: _BySource) -> None:
    """Fail each write that follows an object which fails."""
    failed = {d.key for d in decisions.values() if isinstance(d, Fail)}
    while failed:
        causes, failed = failed, set()
        for source, decision in decisions.items():
            cause = next((key for key in decision.relations.follows if key in causes), None)
            if cause and decision.writes:
                reason = f"it needs {cause}, which fails"
                decisions[source] = _failed(decision, reason, "dependency")
                failed.add(decision.key)


def _will_be_missing(decision: Decision) -> bool:
    if not isinstance(decision, Fail) or decision.exists:
        return False
    # A Namespace or CRD that is lost from the backup may well be in the cluster.
    return decision.cause != "damaged" or bool(decision.key.namespace)


def _with_target_owners(
    decision: Decision, decisions: _BySource, outside: OutsideOwners
) -> Decision:
    """Map the object's owners to their keys and UIDs in the target.

    An owner that will not exist is dropped, because a stale UID gets the dependent deleted.
    """
    owners, warnings = [], list(decision.warnings)
    for owner in decision.relations.owners:
        planned = decisions.get(owner.key)
        key, uid = (planned.key, planned.live_uid or "") if planned else outside[owner.key]
        in_reach = key.namespace in ("", decision.key.namespace)
        if in_reach and (uid or isinstance(planned, Create | Resume | Fail)):
            owners.append(owner._replace(key=key, live_uid=uid))
        else:
            warnings.append(f"its owner {key} is neither restored nor live, so it is left unowned")
    if tuple(owners) == decision.relations.owners:
        return decision
    relations = replace(decision.relations, owners=tuple(owners))
    return replace(decision, relations=relations, warnings=tuple(warnings))


def _mark_patched(decisions: _BySource) -> None:
    """Show an object as updated if the write of another object patches it first."""
    patched_for = {key: d.key for d in decisions.values() if d.writes for key in d.patches_first}
    for source, decision in decisions.items():
        if not decision.writes and (other := patched_for.get(decision.key)):
            decisions[source] = PatchedForOther(
                candidate=decision.candidate,
                reason=f"it is patched so that {other} can use it",
                warnings=decision.warnings,
                live_uid=decision.live_uid,
                other=other,
            )


def _by_key(decisions: Iterable[Decision]) -> dict[Key, Decision]:
    """Index decisions by key in the target.

    Of two that collide, keep the one that writes, or else the first.
    """
    by_key: dict[Key, Decision] = {}
    for decision in decisions:
        if decision.writes or decision.key not in by_key:
            by_key[decision.key] = decision
    return by_key


def _in_waves(
    by_key: Mapping[Key, Decision], others: tuple[Decision, ...], definitions: Mapping[str, Key]
) -> RestorePlan:
    ranks = {key: int(d.relations.phase) for key, d in by_key.items() if d.writes}
    # Most need only their Namespace, and share one tuple.
    shared = lru_cache(256)(lambda *keys: keys)
    writes = ((key, by_key[key]) for key in ranks)
    needs = {k: shared(*d.relations.needs, *required_by(d, definitions)) for k, d in writes}
    dependents = _dependents_first(by_key)
    graph = Waves(ranks, needs, dependents)
    del ranks, needs
    waves = (
        Wave(Phase(graph.place[keys[0]][0]), tuple(by_key[key] for key in keys))
        for keys in graph.as_lists()
    )
    return RestorePlan(
        waves=tuple(waves),
        others=others,
        by_key=by_key,
        definitions=definitions,
        dependents=dependents,
        broken=frozenset(graph.broken),
    )


def _dependents_first(by_key: Mapping[Key, Decision]) -> dict[Key, list[Key]]:
    """List, for each owner, the dependents to write before it.

    An owner that came first would make its dependents anew, before they could be restored. One
    that is being replaced must not have a dependent written beside it, with its old UID.
    """
    dependents = defaultdict(list)
    for decision in by_key.values():
        if not decision.writes or decision.relations.phase >= Phase.ADMISSION:
            continue
        for owner in decision.relations.owners:
            planned = by_key.get(owner.key)
            if planned and planned.writes and planned.relations.phase > Phase.DEFINITIONS:
                dependents[owner.key].append(decision.key)
    return dict(dependents)
