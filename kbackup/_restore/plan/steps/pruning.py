"""Adding the deletions of --prune, and those that a stopped run has left undone."""

from collections.abc import Iterator

from kbackup._kube.controllers import INERT
from kbackup._kube.identity import Key
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Delete, live_candidate
from kbackup._rules.fingerprint import Fingerprinter


def add_deletions(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Delete what was added. A narrowed plan deletes nothing that the wider one did not show."""
    deletions, allowed = list(inputs.added), inputs.request.may_delete
    if inputs.request.leftovers:
        planned = {each.key for each in (*deletions, *decisions.values())}
        deletions += _leftovers(inputs, planned)
    return PlanChanges([each for each in deletions if allowed is None or each.key in allowed])


def _leftovers(inputs: PlanInputs, planned: set[Key]) -> Iterator[Delete]:
    """Yield a deletion for each leftover that is still the same object, and still has no owner."""
    lookup, leftovers = inputs.engine.inputs.live, inputs.request.leftovers
    for key in sorted(leftovers.keys() - planned):
        type, live = lookup.catalog.by_kind(key.group, key.kind), lookup.get(key)
        if not (type and live and live["metadata"].get("uid") == leftovers[key]):
            continue
        is_free = not any(map(live["metadata"].get, ("ownerReferences", "deletionTimestamp")))
        if is_free and type.id not in INERT:
            yield Delete(
                candidate=live_candidate(type, key),
                reason="an earlier run deleted its owner, and was stopped",
                live_uid=leftovers[key],
                fingerprint=Fingerprinter()(key, live),
            )
