"""Holding back the updates of roles and bindings that could lock the caller out."""

from collections.abc import Mapping

from kbackup._kube.identity import Key
from kbackup._restore.lockout import BINDINGS, ROLES, Caller
from kbackup._restore.types import Decision, Fail, Update
from kbackup._rules.engine import Prepared, RuleEngine

_REASON = "it is not changed, because your own access may rest on it; ask another administrator"


def held_for_access(
    decisions: Mapping[Key, Decision], engine: RuleEngine, caller: Caller
) -> dict[Key, Decision]:
    """Return a failure for each such update, by saved key."""
    held: dict[Key, Decision] = {}
    for source, decision in decisions.items():
        if not (
            isinstance(decision, Update) and decision.key.qualified_kind in (*BINDINGS, *ROLES)
        ):
            continue
        saved, live = engine.inputs.saved.get(source), engine.inputs.live.get(decision.key)
        wanted = saved and live and engine.for_compare(source, saved, live)
        if (
            live
            and isinstance(wanted, Prepared)
            and caller.loses_access(decision.type, live, wanted.body)
        ):
            held[source] = Fail(
                candidate=decision.candidate,
                reason=_REASON,
                live_uid=decision.live_uid,
                cause="rule",
            )
    return held
