"""Warning of workloads that a ResourceQuota will keep from getting their Pods.

The server accepts such a workload, and refuses only its controller. A quota limits the sum over a
namespace, so this looks at the whole plan, which no rule can.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from kbackup._base.text import some_of
from kbackup._cluster.listing import Unread, list_where_allowed
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, decode, dig, each
from kbackup._kube.quantities import parse_quantity
from kbackup._kube.quotas import POD_MAKERS, PodCost, pod_count, resource_name
from kbackup._kube.types.constants import LIMIT_RANGES, QUOTAS
from kbackup._restore.plan.steps.protocol import Decisions, PlanChanges, PlanInputs
from kbackup._restore.types import Create, Decision, Update, with_bodies
from kbackup._rules.context import Rejection

_ByNamespace = dict[str, dict[str, Manifest]]
"""Objects of one kind, by namespace and name."""


class _Pods(NamedTuple):
    """Some Pods that are alike."""

    number: int
    cost: PodCost

    def amount(self, resource: str, quota: Manifest) -> Decimal:
        if not self.cost.is_in_scope_of(quota):
            return Decimal()
        return self.number * self.cost.amounts.get(resource, Decimal())


class _PlannedPods(NamedTuple):
    """A workload that the plan writes, with its Pods before and after."""

    decision: Decision
    before: _Pods
    after: _Pods
    starts_pods: bool


def warn_of_quotas(decisions: Decisions, inputs: PlanInputs) -> PlanChanges:
    """Warn of each workload whose Pods would exceed a quota."""
    written: dict[str, list[Decision]] = defaultdict(list)
    for decision in decisions.values():
        kind = decision.type.qualified_kind
        if kind in POD_MAKERS:
            kind = "workloads"
        if kind in ("workloads", QUOTAS.kind, LIMIT_RANGES.kind) and _sets_contents(decision):
            written[kind].append(decision)
    target = _Target(inputs)
    namespaces = {decision.key.namespace for decision in written["workloads"]}
    quotas = target.in_force(QUOTAS, namespaces, written[QUOTAS.kind])
    limit_ranges = target.in_force(LIMIT_RANGES, quotas.keys(), written[LIMIT_RANGES.kind])
    workloads = defaultdict(list)
    limited = [decision for decision in written["workloads"] if decision.key.namespace in quotas]
    for decision, live, wanted in target.versions(limited):
        defaults = limit_ranges.get(decision.key.namespace, {}).values()
        workloads[decision.key.namespace].append(_workload(decision, live, wanted, defaults))
    warned: dict[Key, Decision] = {}
    for namespace, inside in workloads.items():
        for quota in quotas[namespace].values():
            for decision, warning in _warnings(quota, target.used(quota), inside):
                source = decision.candidate.entry.key
                warned[source] = warned.get(source, decision).warned(warning)
    unread = some_of((f"{place.type.id} in {place.namespace}" for place in target.unread), 3)
    unknown = f"The plan cannot warn of quotas, because it cannot list {unread}."
    return PlanChanges(warned.values(), [unknown] if unread else ())


def _sets_contents(decision: Decision) -> bool:
    if isinstance(decision, Update):
        return not decision.owners_only
    return isinstance(decision, Create)


def _workload(
    decision: Decision, live: Manifest | None, wanted: Manifest, defaults: Collection[Manifest]
) -> _PlannedPods:
    # A bare Pod is written before the restored LimitRanges, so gets no defaults.
    if decision.key.kind == "Pod":
        defaults = ()
    after = _Pods(pod_count(wanted), PodCost(wanted, defaults))
    before = _Pods(pod_count(live), PodCost(live, defaults)) if live else after._replace(number=0)
    changes = decision.fields if isinstance(decision, Update) else ()
    rolls = any(change.path.startswith("spec.template") for change in changes)
    starts_pods = after.number > (0 if rolls else before.number)
    # A bare Pod that is refused fails by itself.
    return _PlannedPods(decision, before, after, starts_pods and decision.key.kind != "Pod")


def _warnings(
    quota: Manifest, used: Mapping[str, Decimal], workloads: list[_PlannedPods]
) -> Iterator[tuple[Decision, str]]:
    problems: dict[int, list[str]] = defaultdict(list)
    for name, limit in sorted(_limits(quota).items()):
        resource, hard = resource_name(name), parse_quantity(limit)
        total = used.get(resource, Decimal()) + sum(
            one.after.amount(resource, quota) - one.before.amount(resource, quota)
            for one in workloads
        )
        for position, workload in enumerate(workloads):
            cost = workload.after.cost
            if not (workload.starts_pods and cost.is_in_scope_of(quota)):
                continue
            if cost.lacks(resource):
                problems[position].append(f"each container must set {resource}")
            elif hard is not None and total > hard and cost.amounts.get(resource):
                shown = _shown(resource, total)
                problems[position].append(f"{name} would be {shown}, over its limit of {limit}")
    for position, found in problems.items():
        warning = f"the quota {quota['metadata']['name']} may keep it from getting its Pods"
        yield workloads[position].decision, f"{warning}: {'; '.join(found)}"


def _limits(quota: Manifest) -> Manifest:
    return next(each(quota, "spec", "hard"), {})


def _shown(resource: str, amount: Decimal) -> str:
    if resource.endswith(("memory", "storage")):
        return f"{amount / 2**20:.0f}Mi"
    return f"{amount.normalize():f}"


class _Target:
    """Tells what the target will hold once the plan is applied."""

    def __init__(self, inputs: PlanInputs) -> None:
        self._objects, self._client = inputs.request.objects, inputs.client
        self._engine, self._absent = inputs.engine, inputs.absent_namespaces
        self.unread: list[Unread] = []

    def in_force(
        self, type: ResourceType, namespaces: Collection[str], written: list[Decision]
    ) -> _ByNamespace:
        """Return the live objects of a type in these namespaces, as the plan will leave them."""
        found: _ByNamespace = defaultdict(dict)
        for live in self._list(type, {name for name in namespaces if name not in self._absent}):
            found[live["metadata"]["namespace"]][live["metadata"]["name"]] = live
        relevant = [decision for decision in written if decision.key.namespace in namespaces]
        for decision, old, wanted in self.versions(relevant):
            status = {"status": dig(old, "status")}
            found[decision.key.namespace][decision.key.name] = wanted | status
        return dict(found)

    def versions(
        self, decisions: list[Decision]
    ) -> Iterator[tuple[Decision, Manifest | None, Manifest]]:
        """Yield each decision with its live object, or None, and the object to be written."""
        by_source = {decision.candidate.entry.key: decision for decision in decisions}
        for candidate, body in with_bodies(self._objects, (d.candidate for d in decisions)):
            decision = by_source[candidate.entry.key]
            live = self._engine.inputs.live.get(decision.key) if decision.exists else None
            prepared = self._engine.for_create(candidate.entry.key, candidate.manifest(body), live)
            if not isinstance(prepared, Rejection):
                metadata = prepared.body["metadata"] | {"ownerReferences": prepared.owners}
                yield decision, live, prepared.body | {"metadata": metadata}

    def used(self, quota: Manifest) -> dict[str, Decimal]:
        """Return the quota's current usage, from its status or else summed over the live Pods."""
        counted = {
            resource_name(name): parse_quantity(amount) or Decimal()
            for name, amount in (dig(quota, "status", "used") or {}).items()
        }
        uncounted = set(map(resource_name, _limits(quota))) - counted.keys()
        namespace = quota["metadata"]["namespace"]
        if not uncounted or namespace in self._absent:
            return counted
        live = self._engine.inputs.live.all("Pod", namespace)
        pods = [_Pods(pod_count(pod), PodCost(pod)) for pod in live]
        for resource in uncounted:
            counted[resource] = sum((pod.amount(resource, quota) for pod in pods), Decimal())
        return counted

    def _list(self, type: ResourceType, namespaces: set[str]) -> Iterator[Manifest]:
        across = len(namespaces) > 1
        for part in list_where_allowed(self._client, type, sorted(namespaces), across=across):
            if isinstance(part, Unread):
                self.unread.append(part)
            else:
                yield from (
                    decode(raw) for e, raw in part.page.objects if e.namespace in namespaces
                )
