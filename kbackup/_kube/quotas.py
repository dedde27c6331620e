"""What Pods count for in a ResourceQuota."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from kbackup._kube.manifests import Manifest, controller_of, dig, each, kind_of
from kbackup._kube.pods import is_finished
from kbackup._kube.quantities import parse_quantity
from kbackup._kube.references import POD_SPEC_PATHS

POD_MAKERS = POD_SPEC_PATHS.keys() - {"PodTemplate", "ControllerRevision.apps", "CronJob.batch"}
"""The kinds that have Pods as soon as they exist."""

Amounts = dict[str, Decimal]
"""By resource, named as in `pods`, `requests.cpu` and `limits.memory`."""

_ALIASES = {
    "count/pods": "pods",
    **{name: f"requests.{name}" for name in ("cpu", "memory", "ephemeral-storage")},
}
# A quota on one of these refuses a Pod that does not state it.
_MANDATORY = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


def resource_name(name_in_quota: str) -> str:
    return _ALIASES.get(name_in_quota, name_in_quota)


def pod_count(workload: Manifest) -> int:
    """Return how many Pods a workload runs at once.

    A DaemonSet counts as one, since its nodes are unknown.
    """
    kind, spec = kind_of(workload), next(each(workload, "spec"), {})
    if kind == "Pod":
        return 0 if is_finished(workload) else 1
    if kind in ("ReplicaSet.apps", "ReplicationController") and controller_of(workload):
        return 0
    if kind == "Job.batch" and spec.get("suspend"):
        return 0
    count = spec.get("parallelism" if kind == "Job.batch" else "replicas")
    count = count if isinstance(count, int) else 1
    return min(count, spec["completions"]) if isinstance(spec.get("completions"), int) else count


class PodCost:
    """What one Pod of a workload counts for, once the LimitRanges have given it their defaults."""

    def __init__(self, workload: Manifest, limit_ranges: Iterable[Manifest] = ()) -> None:
        self._spec = next(each(workload, *POD_SPEC_PATHS[kind_of(workload)]), {})
        self._defaults: Amounts = {}
        for limit in each(list(limit_ranges), "spec", "limits"):
            if limit.get("type") == "Container":
                stated = {"limits": limit.get("default"), "requests": limit.get("defaultRequest")}
                self._defaults = _amounts(stated) | self._defaults
        self._of_pod = _amounts(self._spec.get("resources"))
        self.amounts: Amounts = self._of_containers() | self._of_pod | {"pods": Decimal(1)}

    def lacks(self, resource: str) -> bool:
        """Return whether a quota on the resource refuses the Pod for not stating it."""
        if resource not in _MANDATORY or self._of_pod:
            return False
        containers = (*each(self._spec, "containers"), *each(self._spec, "initContainers"))
        return any(resource not in self._of_container(container) for container in containers)

    def is_in_scope_of(self, quota: Manifest) -> bool:
        named = [{"scopeName": name} for name in dig(quota, "spec", "scopes") or ()]
        selected = each(quota, "spec", "scopeSelector", "matchExpressions")
        return all(map(self._matches, (*named, *selected)))

    def _matches(self, scope: Manifest) -> bool:
        is_best_effort = not any(self.amounts.get(name) for name in _MANDATORY)
        is_terminating = self._spec.get("activeDeadlineSeconds") is not None
        priority = self._spec.get("priorityClassName")
        by_priority = {
            "Exists": bool(priority),
            "DoesNotExist": not priority,
            "In": priority in (scope.get("values") or ()),
            "NotIn": priority not in (scope.get("values") or ()),
        }
        by_scope = {
            "BestEffort": is_best_effort,
            "NotBestEffort": not is_best_effort,
            "Terminating": is_terminating,
            "NotTerminating": not is_terminating,
            "PriorityClass": by_priority.get(scope.get("operator", "Exists"), False),
        }
        return by_scope.get(scope.get("scopeName", ""), False)

    def _of_container(self, container: Manifest) -> Amounts:
        return self._defaults | _amounts(container.get("resources"))

    def _of_containers(self) -> Amounts:
        """Return the containers' peak usage. Init containers run in turn, and sidecars stay."""
        running: Amounts = defaultdict(Decimal)
        peak: Amounts = defaultdict(Decimal)
        for container in each(self._spec, "initContainers"):
            for name, amount in self._of_container(container).items():
                peak[name] = max(peak[name], running[name] + amount)
                if container.get("restartPolicy") == "Always":
                    running[name] += amount
        for container in each(self._spec, "containers"):
            for name, amount in self._of_container(container).items():
                running[name] += amount
        return {name: max(amount, peak[name]) for name, amount in running.items()}


def _amounts(resources: object) -> Amounts:
    """Read requests and limits. A limit stands in for a request that is missing."""
    amounts = {}
    for given, counted_as in (
        ("limits", "limits"),
        ("limits", "requests"),
        ("requests", "requests"),
    ):
        for quantities in each(resources, given):
            for name, quantity in quantities.items():
                if (amount := parse_quantity(quantity)) is not None:
                    amounts[f"{counted_as}.{name}"] = amount
    return amounts
