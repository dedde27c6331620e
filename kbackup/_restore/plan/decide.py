"""Deciding what to do with one object, from its saved and its live version.

It is pure: whatever else it needs comes from the engine's lookups.
"""

import sys
from functools import lru_cache, reduce
from typing import Any

from msgspec.structs import asdict, replace

from kbackup._base.text import some_of
from kbackup._kube.conversion.refusals import why_inexpressible
from kbackup._kube.conversion.steps import ConversionError
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, clone, dig, kind_of
from kbackup._kube.patches import merged
from kbackup._kube.prerequisites import Prerequisite, prerequisites_of
from kbackup._kube.uids import with_uids
from kbackup._model.redaction import field_changes
from kbackup._restore.plan.mentions import missed_rewrites
from kbackup._restore.types import (
    Candidate,
    Create,
    Decision,
    Fail,
    Owner,
    Relations,
    Resume,
    ResumeAndUpdate,
    Skip,
    Unchanged,
    Unreadable,
    Update,
)
from kbackup._rules.comparison import Comparison, fingerprints
from kbackup._rules.context import Rejection, RuleInputs
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._rules.fingerprint import Fingerprinter
from kbackup._rules.metadata import pending_for
from kbackup._rules.update import status_changes

# Most objects have the same relations as their neighbours, and share one value.
_relations = lru_cache(256)(Relations)

_TARGETS_OWN = "the live one is a part of the target's own infrastructure, and is left alone"


def decide(
    candidate: Candidate, body: bytes, live: Manifest | Unreadable | None, engine: RuleEngine
) -> Decision:
    """Decide on one object. If a rule or transform renames it, the decision has the new key."""
    if candidate.type.verbs and "create" not in candidate.type.verbs:
        return Skip(candidate=candidate, reason="this kind cannot be created")
    try:
        notes = candidate.converted(body).notes if candidate.saved_as else ()
    except ConversionError as error:
        uid = live["metadata"].get("uid") if isinstance(live, dict) else None
        return Fail(candidate=candidate, reason=str(error), live_uid=uid, cause="rule")
    decision = _decide(candidate, body, live, engine)
    if notes and decision.writes:
        return replace(decision, reason=_joined(decision.reason, *notes))
    return decision


def _decide(
    candidate: Candidate, body: bytes, live: Manifest | Unreadable | None, engine: RuleEngine
) -> Decision:
    if isinstance(live, Unreadable):
        if_missing = _decide_missing(candidate, body, "it is missing", engine, is_certain=False)
        return _decide_unreadable(if_missing, live)
    if live is None:
        return _decide_missing(candidate, body, "it is missing", engine)
    if live["metadata"].get("deletionTimestamp"):
        return _decide_missing(candidate, body, "its deletion is awaited first", engine)
    return _decide_existing(candidate, body, live, engine)


def decide_collision(loser: Decision, first: Decision, engine: RuleEngine) -> Decision:
    """Skip or fail an object whose name in the target is taken by another saved object."""
    candidate, source = loser.candidate, loser.candidate.entry.key
    reason = f"{first.candidate.entry.key} is restored under the same name"
    saved = engine.inputs.saved.get(source)
    if (
        saved is None
        or loser.type.id == "namespaces"
        or engine.is_left_to_the_cluster(source, saved)
    ):
        return Skip(candidate=candidate, reason=reason)
    return Fail(candidate=candidate, reason=reason, cause="rule")


def _decide_missing(
    candidate: Candidate, body: bytes, why: str, engine: RuleEngine, is_certain: bool = True
) -> Decision:
    prepared = engine.for_create(candidate.entry.key, candidate.manifest(body))
    if isinstance(prepared, Rejection):
        return _rejected(candidate, prepared, None)
    candidate = _renamed(candidate, prepared)
    _note_uids(candidate, prepared, "", engine.inputs)
    decision = Create(
        candidate=candidate,
        reason=_joined(why, _origin(candidate), *prepared.effects.notes),
        warnings=prepared.effects.warnings + _mentions(prepared, engine.inputs),
        relations=_relations_of(prepared, engine.inputs),
        patches_first=tuple(key for key, _ in prepared.effects.patches_first),
    )
    if is_certain and (refusal := why_inexpressible(prepared.body)):
        return Fail(candidate=candidate, reason=refusal, cause="rule")
    return decision


def _decide_unreadable(decision: Decision, live: Unreadable) -> Decision:
    if not isinstance(decision, Create):
        return decision
    if live.forbidden and (not decision.candidate.asked_for or decision.type.id == "namespaces"):
        reason = "it cannot be read with these rights, so it is taken to exist"
        return Skip(candidate=decision.candidate, reason=reason, relations=decision.relations)
    reason = f"{decision.reason}; or it may exist, since reading it gave {live.reason}"
    return replace(decision, reason=reason)


def _decide_existing(
    candidate: Candidate, body: bytes, live: Manifest, engine: RuleEngine
) -> Decision:
    source, inputs, uid = candidate.entry.key, engine.inputs, live["metadata"].get("uid", "")
    prepared = engine.for_compare(source, candidate.manifest(body), live)
    if isinstance(prepared, Rejection):
        return _rejected(candidate, prepared, uid)
    candidate = _renamed(candidate, prepared)
    _note_uids(candidate, prepared, uid, inputs)
    if pending_for(live) == prepared.pending_mark:
        return _decide_unfinished(candidate, body, prepared, live, engine)
    may_change = inputs.options.updates_existing
    missing_owners = _missing_owners(prepared, live, inputs) if may_change else []
    decision: Decision = Unchanged(candidate=candidate, reason="it is as it was saved")
    extra_owners: tuple[str, ...] = ()
    must_write = bool(missing_owners or status_changes(prepared, live))
    if may_change and inputs.options.prune:
        extra_owners = _extra_owners(prepared, live, inputs)
        must_write = must_write or bool(extra_owners) or pending_for(live) is not None
    if must_write or prepared.uncleaned:
        comparison = engine.compare_with_live(prepared, live)
        if isinstance(comparison, Rejection):
            return _rejected(candidate, comparison, uid)
        if must_write or not comparison.equal:
            if not engine.takes_infrastructure(source) and engine.is_infrastructure(live):
                return Skip(candidate=candidate, reason=_TARGETS_OWN, live_uid=uid, differs=True)
            decision = _decide_different(candidate, prepared, comparison, live, inputs)
    live_owners = tuple(
        (inputs.key(kind_of(each), each["name"], candidate.key.namespace), each["uid"])
        for each in live["metadata"].get("ownerReferences") or ()
    )
    if (missing_owners or extra_owners) and isinstance(decision, Update):
        lost = [key for key, owner_uid in live_owners if owner_uid in extra_owners]
        reason = _joined(decision.reason, _change_of_owners(lost, missing_owners))
        decision = replace(decision, reason=reason, stale_owners=extra_owners)
    is_conflict = candidate.asked_for and candidate.type.id != "namespaces"
    if inputs.options.existing == "fail" and is_conflict and not isinstance(decision, Update):
        decision = Fail(candidate=candidate, reason="it exists already", cause="exists")
    return replace(
        decision,
        warnings=decision.warnings + prepared.effects.warnings,
        relations=_relations_of(prepared, inputs, decision.writes),
        live_uid=uid,
        live_owners=live_owners,
    )


def _decide_unfinished(
    candidate: Candidate, body: bytes, compared: Prepared, live: Manifest, engine: RuleEngine
) -> Decision:
    """Decide to resume an unfinished object, and then to update it if needed.

    Resuming comes first, because a Job must have its status before it is released.
    """
    uid, inputs = live["metadata"].get("uid", ""), engine.inputs
    prepared = engine.for_create(candidate.entry.key, candidate.manifest(body), live)
    if isinstance(prepared, Rejection):
        return _rejected(candidate, prepared, uid)
    why = "an interrupted restore began it"
    decision = Resume(
        candidate=candidate,
        reason=_joined(why, _origin(candidate), *prepared.effects.notes),
        warnings=prepared.effects.warnings + _mentions(prepared, inputs),
        relations=_relations_of(prepared, inputs),
        live_uid=uid,
    )
    finished = reduce(merged, prepared.effects.patches_afterwards, clone(live))
    if compared.effects.new_uids:
        finished = with_uids(finished, {e.saved: e.planned for e in compared.effects.new_uids})
    if inputs.options.existing == "replace" and _is_held_for_its_pods(finished):
        finished["spec"]["updateStrategy"] = dig(compared.body, "spec", "updateStrategy")
    comparison = engine.compare_with_live(compared, finished)
    if isinstance(comparison, Rejection) or comparison.equal or not candidate.asked_for:
        return decision
    changes = field_changes(candidate.key, comparison.before, comparison.after)
    differs = f"it differs in {some_of([change.path for change in changes], 3)}"
    if not inputs.options.updates_existing:
        return decision.warned(f"{differs}, which stays so")
    facts: dict[str, Any] = asdict(decision) | {"reason": _joined(decision.reason, differs)}
    return ResumeAndUpdate(
        **facts, fingerprint=Fingerprinter()(candidate.key, live), fields=changes
    )


def _is_held_for_its_pods(live: Manifest) -> bool:
    """Return whether the object may be a replaced StatefulSet that is held at OnDelete.

    Resuming gives it its saved strategy back.
    """
    is_held = dig(live, "spec", "updateStrategy", "type") == "OnDelete"
    return live["kind"] == "StatefulSet" and bool(is_held)


def _decide_different(
    candidate: Candidate,
    prepared: Prepared,
    comparison: Comparison,
    live: Manifest,
    inputs: RuleInputs,
) -> Decision:
    changes = field_changes(candidate.key, comparison.before, comparison.after)
    changes += status_changes(prepared, live)
    where = some_of([change.path for change in changes] or ["metadata.ownerReferences"], 3)
    if prepared.effects.remapped and candidate.key == prepared.source:
        reason = f"it differs in {where}, and serves the original, so it is left alone"
        return Skip(
            candidate=candidate,
            reason=reason,
            warnings=("it is not extended to the copy",),
            differs=True,
        )
    if not candidate.asked_for:
        reason = f"it differs in {where}, and others may share it, so it is left alone"
        return Skip(candidate=candidate, reason=reason, differs=True)
    fills_in = prepared.effects.fills_in and comparison.before_is_blank
    if fills_in:
        why = "the one that the cluster made is filled in"
    elif inputs.options.updates_existing:
        why = f"it differs in {where}"
    else:
        return Skip(candidate=candidate, reason=f"it exists, and differs in {where}", differs=True)
    # A server lets an object keep what it would refuse in a new one.
    if (refusal := why_inexpressible(prepared.body)) and not why_inexpressible(live):
        return Fail(candidate=candidate, reason=refusal, cause="rule")
    return Update(
        candidate=candidate,
        reason=_joined(why, _origin(candidate)),
        warnings=_mentions(prepared, inputs),
        fingerprints=fingerprints(comparison, live),
        patches_first=tuple(key for key, _ in prepared.effects.patches_first),
        fields=changes,
        fills_in=fills_in,
    )


def _rejected(candidate: Candidate, rejection: Rejection, live_uid: str | None) -> Decision:
    reason = sys.intern(rejection.reason)
    if rejection.action == "skip":
        left = rejection.left_behind
        return Skip(candidate=candidate, reason=reason, live_uid=live_uid, left_behind=left)
    return Fail(candidate=candidate, reason=reason, live_uid=live_uid, cause="rule")


def _renamed(candidate: Candidate, prepared: Prepared) -> Candidate:
    if prepared.key == candidate.key:
        return candidate
    return replace(candidate, key=prepared.key)


def _relations_of(prepared: Prepared, inputs: RuleInputs, is_written: bool = True) -> Relations:
    effects = prepared.effects
    owners = tuple([_owner(reference, prepared.source, inputs) for reference in prepared.owners])
    return _relations(
        effects.phase,
        effects.needs,
        effects.requires,
        owners,
        effects.provides,
        effects.left_to_controller,
        effects.follows,
        prerequisites=_prerequisites(prepared) if is_written else (),
    )


def _prerequisites(prepared: Prepared) -> tuple[Prerequisite, ...]:
    if prepared.effects.left_to_controller or prepared.effects.requires_status:
        return ()  # An old revision or a finished Job starts nothing.
    return tuple(prerequisites_of(prepared.key.qualified_kind, prepared.body, prepared.status))


def _owner(reference: Manifest, source: Key, inputs: RuleInputs) -> Owner:
    key = inputs.key(kind_of(reference), reference.get("name", ""), source.namespace)
    return Owner(reference.get("uid", ""), key, bool(reference.get("controller")))


def _change_of_owners(lost: list[Key], gained: list[Key]) -> str:
    old, new = (some_of([str(key) for key in keys], 3) if keys else "" for keys in (lost, gained))
    if old and new:
        return f"its owner changes from {old} to {new}"
    return f"it becomes owned by {new}" if new else f"it is no longer owned by {old}"


def _missing_owners(prepared: Prepared, live: Manifest, inputs: RuleInputs) -> list[Key]:
    """Return the saved owners that are restored or live, and that the live object lacks."""
    missing = []
    present = {(kind_of(e), e["name"]) for e in live["metadata"].get("ownerReferences") or ()}
    for reference in prepared.owners:
        saved = _owner(reference, prepared.source, inputs).key
        key = inputs.renames.target(saved)
        if present.isdisjoint(
            {(key.qualified_kind, saved.name), (key.qualified_kind, key.name)}
        ) and (inputs.saved.get(key) or inputs.live.get(key)):
            missing.append(key)
    return missing


def _extra_owners(prepared: Prepared, live: Manifest, inputs: RuleInputs) -> tuple[str, ...]:
    """Return the UIDs of the live object's owners that the saved one does not have."""
    if prepared.effects.unowned:
        return ()
    saved = {inputs.renames.target(_owner(e, prepared.source, inputs).key) for e in prepared.owners}
    references = live["metadata"].get("ownerReferences") or ()
    return tuple(e["uid"] for e in references if _owner(e, prepared.key, inputs).key not in saved)


def _mentions(prepared: Prepared, inputs: RuleInputs) -> tuple[str, ...]:
    return missed_rewrites(prepared.body, prepared.source, inputs)


def _note_uids(candidate: Candidate, prepared: Prepared, live_uid: str, inputs: RuleInputs) -> None:
    if (ledger := inputs.uids) is None:
        return
    if prepared.uid and prepared.uid != live_uid:
        ledger.note_lost(candidate.entry, prepared.uid)
    if prepared.effects.new_uids:
        ledger.references[prepared.source] = prepared.effects.new_uids
    if prepared.effects.other_uids:
        ledger.held[prepared.source] = prepared.effects.other_uids


def _origin(candidate: Candidate) -> str:
    saved, type = candidate.entry, candidate.type
    notes = []
    if saved.key != candidate.key:
        notes.append(f"from {saved.key}")
    if candidate.saved_as:
        notes.append(f"saved as {candidate.saved_as}, written as {type.api_version}")
    if not candidate.asked_for:
        notes.append("what is selected needs it")
    return "; ".join(notes)


def _joined(*parts: str) -> str:
    return sys.intern("; ".join(filter(None, parts)))
