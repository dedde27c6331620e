"""Deciding what to do with one object, from its saved and its live version. No I/O of its own."""

import sys
from collections.abc import Callable

from kbackup._base.text import some_of
from kbackup._kube.identity import NAMESPACE, Key
from kbackup._kube.manifests import Manifest, kind_of
from kbackup._model.redaction import field_changes
from kbackup._model.results import FieldChange
from kbackup._restore.plan.mentions import leftover_mentions
from kbackup._restore.types import Owner, Step
from kbackup._rules.context import RuleInputs, Verdict
from kbackup._rules.engine import Comparison, Prepared, Preparer
from kbackup._rules.metadata import pending_for

# A plan keeps no more of a changed value than this, so that its memory follows the index.
_LONGEST_VALUE = 4000


def decide(
    step: Step, saved: Callable[[], Manifest], live: Manifest | None, preparer: Preparer
) -> None:
    """Fill the step in. `saved` gives a fresh copy each time."""
    ending = live is not None and bool(live["metadata"].get("deletionTimestamp"))
    live = None if ending else live
    source = step.entry.key
    step.live_uid = live["metadata"].get("uid", "") if live else ""
    step.exists = live is not None
    try:
        prepared = preparer.prepare(source, saved(), live, comparing=live is not None)
        if prepared.key != step.key:
            step.key = prepared.key
        if live is None:
            _create(step, prepared, "its deletion is awaited first" if ending else "", preparer)
        elif pending_for(live) == prepared.uid:
            # Never an update: it may differ on purpose, as a Job that is still suspended does.
            step.resumes, step.exists = True, False
            prepared = preparer.prepare(source, saved(), live)
            _create(step, prepared, "an interrupted restore began it", preparer)
        else:
            _meet(step, prepared, live, preparer)
    except Verdict as verdict:
        step.action, step.reason = verdict.action, sys.intern(verdict.reason)
        return
    context = prepared.context
    step.phase, step.provides, step.subordinate = (
        context.phase,
        context.provided,
        context.subordinate,
    )
    step.needs = tuple(context.needed)
    step.requires = tuple(key for key, required in context.needed.items() if required)
    step.owners = tuple(_owner(each, source, preparer.around) for each in prepared.owners)


def _create(step: Step, prepared: Prepared, why: str, preparer: Preparer) -> None:
    context = prepared.context
    step.action, step.fields = "create", ()
    step.reason = _joined(why or "it is missing", _origin(step), *context.notes)
    step.warnings = context.warnings + _mentions(step, prepared, preparer)
    step.amends = () if step.resumes else tuple(key for key, _ in context.patches_first)


def _meet(step: Step, prepared: Prepared, live: Manifest, preparer: Preparer) -> None:
    policy = preparer.around.options.existing
    comparison = None if prepared.same_as_live else preparer.compare(prepared, live)
    differs = comparison is not None and not comparison.equal
    unowned = _lacks_owners(prepared, live, preparer.around)
    step.fills_in = bool(comparison and prepared.context.fills_in and comparison.live_is_blank)
    may_change = policy in ("update", "replace")
    if policy == "fail" and not (step.shared or step.fills_in or _is_namespace(step)):
        step.action, step.reason = "fail", "it exists already"
    elif not differs and not (unowned and may_change):
        step.action, step.reason = "unchanged", "it is as it was saved"
    else:
        _differing(step, prepared, comparison or preparer.compare(prepared, live), may_change)
        if step.action == "update":
            step.warnings = _mentions(step, prepared, preparer)
    step.warnings += prepared.context.warnings


def _differing(step: Step, prepared: Prepared, comparison: Comparison, may_change: bool) -> None:
    changes = field_changes(step.key, comparison.live, comparison.saved)
    where = some_of([change.path for change in changes] or ["metadata.ownerReferences"], 3)
    step.action = "skip"
    if prepared.context.remapped and step.key == step.entry.key:
        step.reason = f"it differs in {where}, and serves the original, so it is left alone"
        step.warnings = ("it is not extended to the copy",)
    elif step.shared:
        step.reason = f"it differs in {where}, and others may share it, so it is left alone"
    elif may_change or step.fills_in:
        step.action = "update"
        why = "the blank one that the cluster made is filled in" if step.fills_in else ""
        step.reason = _joined(why or f"it differs in {where}", _origin(step))
        step.fields = tuple(map(_shortened, changes))
        step.live_digest = comparison.live_digest
    else:
        step.reason = f"it exists, and differs in {where}"


def _lacks_owners(prepared: Prepared, live: Manifest, around: RuleInputs) -> bool:
    present = {
        (kind_of(each), each["name"]) for each in live["metadata"].get("ownerReferences") or ()
    }
    owners = (_owner(each, prepared.context.source, around) for each in prepared.owners)
    keys = (
        around.naming.target(owner.key)
        for owner in owners
        if (owner.key.qualified_kind, owner.key.name) not in present
    )
    return any(
        (key.qualified_kind, key.name) not in present
        and (around.saved.get(key) or around.live.get(key))
        for key in keys
    )


def _owner(reference: Manifest, source: Key, around: RuleInputs) -> Owner:
    """With the owner's key as it is in the backup; arranging the plan maps it."""
    key = around.key(kind_of(reference), reference.get("name", ""), source.namespace)
    return Owner(reference.get("uid", ""), key, bool(reference.get("controller")))


def _mentions(step: Step, prepared: Prepared, preparer: Preparer) -> tuple[str, ...]:
    mapping = preparer.around.options.namespace_map
    if not mapping:
        return ()
    # After a swap of two names, a mention of either is no leftover.
    return tuple(leftover_mentions(prepared.body, mapping.keys() - set(mapping.values())))


def _origin(step: Step) -> str:
    source = step.entry.key
    notes = [f"from {source}" if source != step.key else ""]
    if step.type.version != step.entry.type.version:
        notes.append(f"saved as {step.entry.type.api_version}, written as {step.type.api_version}")
    return _joined(*notes, "what is selected needs it" if step.shared else "")


def _joined(*parts: str) -> str:
    return sys.intern("; ".join(filter(None, parts)))


def _is_namespace(step: Step) -> bool:
    return step.key.qualified_kind == NAMESPACE


def _shortened(change: FieldChange) -> FieldChange:
    def short(value: object) -> object:
        text = value if isinstance(value, str) else repr(value)
        return value if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}… (shortened)"

    return FieldChange(path=change.path, before=short(change.before), after=short(change.after))
