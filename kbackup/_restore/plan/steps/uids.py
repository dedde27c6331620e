"""Writing an object after those whose UIDs it holds, and warning of the UIDs that stay old."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from kbackup._base.text import some_of
from kbackup._kube.identity import Key
from kbackup._kube.uids import uids_in
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Create, Decision, Skip, Unchanged, Update
from kbackup._rules.comparison import Comparison, fingerprints
from kbackup._rules.engine import Prepared, RuleEngine
from kbackup._rules.uid_ledger import NewUid, UidLedger


def link_by_uid(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Order the objects that hold the UIDs of others, and warn where one keeps an old UID."""
    ledger = inputs.engine.inputs.uids
    if ledger is None:
        return PlanChanges()
    changed = {
        source: _linked(decisions[source], references, decisions, inputs)
        for source, references in ledger.references.items()
        if source in decisions
    }
    for source, warning in _old_uids(ledger, decisions, inputs.engine):
        changed[source] = changed.get(source, decisions[source]).warned(warning)
    return PlanChanges(changed.values())


def _linked(
    decision: Decision, references: tuple[NewUid, ...], decisions: Decisions, inputs: PlanInputs
) -> Decision:
    created, replaceable, warnings = [], [], []
    for reference in (each for each in references if each.target):
        other = decisions.get(reference.source)
        if isinstance(other, Create):
            created.append(other.key)
        elif isinstance(other, Update) and inputs.options.existing == "replace":
            replaceable.append(other.key)
        elif reference.is_stand_in:
            warnings.append(f"it holds the saved UID of {reference.source}, which is not restored")
    if replaceable and isinstance(decision, Unchanged) and decision.candidate.asked_for:
        decision = _as_update(decision, replaceable, inputs.engine)
    if not decision.writes:
        if not (created and isinstance(decision, Skip) and decision.differs):
            return decision
        return decision.warned(
            f"it is left alone, and so lacks the new UID of {some_of(map(str, created), 3)}"
        )
    relations = decision.relations
    needs = tuple(dict.fromkeys([*relations.needs, *created, *replaceable]))
    relations = replace(relations, needs=needs, takes_uids_of=tuple(dict.fromkeys(created)))
    return replace(decision, relations=relations).warned(*warnings)


def _as_update(decision: Unchanged, replaceable: list[Key], engine: RuleEngine) -> Decision:
    """Plan to update an object, in case one whose UID it holds is replaced."""
    source = decision.candidate.entry.key
    saved, live = engine.inputs.saved.get(source), engine.inputs.live.get(decision.key)
    if saved is None or live is None:
        return decision
    prepared = engine.for_compare(source, saved, live)
    comparison = isinstance(prepared, Prepared) and engine.compare_with_live(prepared, live)
    if not (isinstance(comparison, Comparison) and comparison.equal):
        return decision
    return Update(
        candidate=decision.candidate,
        reason=f"it holds the UID of {some_of(map(str, replaceable), 3)}, which may be replaced",
        warnings=decision.warnings,
        relations=decision.relations,
        live_uid=decision.live_uid,
        live_owners=decision.live_owners,
        fingerprints=fingerprints(comparison, live),
        uids_only=True,
    )


def _old_uids(
    ledger: UidLedger, decisions: Decisions, engine: RuleEngine
) -> Iterator[tuple[Key, str]]:
    """Yield a warning for each UID of a restored object that is written outside a reference."""
    held = {s: uids for s, uids in ledger.held.items() if s in decisions and decisions[s].writes}
    if not held:
        return
    lost = dict(ledger.lost_among({uid for uids in held.values() for uid in uids}))
    for source in (source for source, uids in held.items() if not lost.keys().isdisjoint(uids)):
        paths = defaultdict(list)
        saved = engine.inputs.saved.get(source) or {}
        live = engine.inputs.live.get(decisions[source].key) if decisions[source].exists else None
        prepared = engine.for_create(source, saved, live)
        for path, uid in uids_in(prepared.body) if isinstance(prepared, Prepared) else ():
            if uid in held[source] and uid in lost:
                paths[lost[uid]].append(path)
        for key, found in paths.items():
            yield source, f"it still holds the saved UID of {key} at {some_of(found, 10)}"
