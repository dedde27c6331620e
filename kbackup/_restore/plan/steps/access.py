"""Holding back the updates of roles and bindings that could lock the caller out."""

from kbackup._restore.lockout import BINDINGS, ROLES, Caller
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Delete, Update
from kbackup._rules.engine import Prepared

_REASON = "it is not changed, because your own access may rest on it; ask another administrator"


def keep_own_access(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Fail each update of a role or a binding on which the caller's own rights may rest."""
    held, engine, caller = [], inputs.engine, caller_of(decisions, inputs)
    for source, decision in decisions.items():
        if isinstance(decision, Update) and decision.key.qualified_kind in (*BINDINGS, *ROLES):
            saved, live = engine.inputs.saved.get(source), engine.inputs.live.get(decision.key)
            wanted = saved and live and engine.for_compare(source, saved, live)
            if (
                live
                and isinstance(wanted, Prepared)
                and caller.loses_access(decision.type, live, wanted.body)
            ):
                held.append(decision.failed(_REASON, "rule"))
    return PlanChanges(held)


def caller_of(decisions: Decisions, inputs: PlanInputs) -> Caller:
    at_stake = [each.key for each in decisions.values() if isinstance(each, Update | Delete)]
    return Caller(inputs.client, inputs.engine, at_stake)
