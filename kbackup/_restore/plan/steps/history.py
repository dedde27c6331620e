"""Leaving out the ReplicaSets that the wrong Deployment would adopt.

A ReplicaSet is created before its Deployment, and has no owner until then. Any Deployment that
selects it may take it, as a stable one does its canary's.
"""

from collections import defaultdict
from collections.abc import Iterator

from kbackup._kube.manifests import dig
from kbackup._kube.selectors import Selector
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Create, Decision, with_bodies

_Label = tuple[str, str] | None
_Selectors = dict[tuple[str, _Label], list[tuple[str, Selector]]]
"""The names and selectors of Deployments, by namespace and by one label that each requires."""


def skip_contested_history(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Skip each ReplicaSet that another Deployment than its own selects too."""
    history = [
        decision
        for decision in decisions.values()
        if isinstance(decision, Create) and decision.type.id == "replicasets.apps"
        if decision.relations.left_to_controller
    ]
    selectors = _selectors(decisions, inputs, {each.key.namespace for each in history})
    skipped = []
    for decision in history:
        if rival := next(_rivals(decision, selectors), ""):
            reason = f"the Deployment {rival} selects it too, and could adopt it"
            warning = "its own Deployment starts without this revision, so cannot roll back to it"
            skipped.append(decision.skipped(reason).warned(warning))
    return PlanChanges(skipped)


def _selectors(decisions: Decisions, inputs: PlanInputs, namespaces: set[str]) -> _Selectors:
    deployments = (
        decision.candidate
        for decision in decisions.values()
        if decision.type.id == "deployments.apps" and decision.key.namespace in namespaces
        if decision.candidate.saved and (decision.writes or decision.exists)
    )
    found: _Selectors = defaultdict(list)
    for candidate, body in with_bodies(inputs.request.objects, deployments):
        selector = dig(candidate.manifest(body), "spec", "selector") or {}
        label = next(iter((selector.get("matchLabels") or {}).items()), None)
        named = candidate.key.name, Selector.from_manifest(selector)
        found[candidate.key.namespace, label].append(named)
    return found


def _rivals(replica_set: Decision, selectors: _Selectors) -> Iterator[str]:
    labels = dict(replica_set.candidate.entry.labels)
    own = {owner.key.name for owner in replica_set.relations.owners}
    for label in (None, *labels.items()):
        for name, selector in selectors.get((replica_set.key.namespace, label), ()):
            if name not in own and selector.matches(labels):
                yield name
