"""Waiting for restored workloads and claims, and saying why some are not ready."""

from collections.abc import Callable, Iterable

from kbackup._base.text import counted
from kbackup._base.threads import map_each, poll
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import pages
from kbackup._kube.disks import why_it_awaits_a_pod
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, decode, dig, each
from kbackup._kube.selectors import Selector
from kbackup._kube.types.constants import CLAIMS, PODS, STORAGE_CLASSES
from kbackup._model.progress import Meter
from kbackup._model.results import Problem, identify


def _deployment(deployment: Manifest) -> str:
    wanted = deployment["spec"].get("replicas", 1)
    return (
        _not_updated(deployment, "updatedReplicas", wanted)
        or _left_over(deployment, wanted)
        or _too_few(deployment, "availableReplicas", wanted, "available")
    )


def _stateful_set(stateful_set: Manifest) -> str:
    wanted = stateful_set["spec"].get("replicas", 1)
    partition = dig(stateful_set, "spec", "updateStrategy", "rollingUpdate", "partition") or 0
    return (
        _too_few(stateful_set, "readyReplicas", wanted, "ready")
        or _not_updated(stateful_set, "updatedReplicas", wanted - partition)
        or _left_over(stateful_set, wanted)
    )


def _daemon_set(daemon_set: Manifest) -> str:
    wanted = _count(daemon_set, "desiredNumberScheduled")
    outdated = _not_updated(daemon_set, "updatedNumberScheduled", wanted)
    return outdated or _too_few(daemon_set, "numberAvailable", wanted, "available")


def _replica_set(replica_set: Manifest) -> str:
    wanted = replica_set["spec"].get("replicas", 1)
    too_few = _too_few(replica_set, "availableReplicas", wanted, "available")
    return too_few or _left_over(replica_set, wanted)


def _count(workload: Manifest, field: str) -> int:
    return dig(workload, "status", field) or 0


def _too_few(workload: Manifest, field: str, wanted: int, state: str) -> str:
    count = _count(workload, field)
    return f"{count} of {wanted} Pods are {state}" if count < wanted else ""


def _not_updated(workload: Manifest, field: str, wanted: int) -> str:
    count = _count(workload, field)
    if count >= wanted:
        return ""
    reason = f"{count} of {wanted} Pods run the restored template"
    if dig(workload, "spec", "paused"):
        return f"{reason}, and it is paused"
    if dig(workload, "spec", "updateStrategy", "type") == "OnDelete":
        return f"{reason}, and under OnDelete an old Pod stays until it is deleted"
    return reason


def _left_over(workload: Manifest, wanted: int) -> str:
    """Describe the workload's old Pods, or return "" if it has none.

    Old Pods count as ready and available too, so those counts alone prove nothing.
    """
    extra = _count(workload, "replicas") - wanted
    return f"it still has {counted(extra, 'old Pod')}" if extra > 0 else ""


def why_pod_is_not_ready(pod: Manifest) -> str:
    conditions = {condition["type"]: condition for condition in each(pod, "status", "conditions")}
    phase = dig(pod, "status", "phase")
    if phase == "Succeeded" or dig(conditions, "Ready", "status") == "True":
        return ""
    for field in ("initContainerStatuses", "containerStatuses"):
        for container in each(pod, "status", field):
            if reason := dig(container, "state", "waiting", "reason"):
                return f"container {container['name']} is in {reason}"
    if not dig(pod, "spec", "nodeName"):
        return dig(conditions, "PodScheduled", "message") or "it has not been scheduled to a node"
    return f"it is {phase}, but not ready"


def _claim(claim: Manifest) -> str:
    phase, volume = dig(claim, "status", "phase"), dig(claim, "spec", "volumeName")
    wanted = f"the volume {volume}" if volume else "a volume"
    return "" if phase == "Bound" else f"it is {phase}, waiting for {wanted}"


# Workloads are judged as by `kubectl rollout status`.
_CHECKS: dict[str, Callable[[Manifest], str]] = {
    "deployments.apps": _deployment,
    "statefulsets.apps": _stateful_set,
    "daemonsets.apps": _daemon_set,
    "replicasets.apps": _replica_set,
    "replicationcontrollers": _replica_set,
    "pods": why_pod_is_not_ready,
    "persistentvolumeclaims": _claim,
}


def _why_not_ready(live: Manifest | None, type: ResourceType) -> str:
    if live is None:
        return "it no longer exists"
    if live["metadata"].get("deletionTimestamp"):
        return "it is being deleted"
    observed = _count(live, "observedGeneration")
    # Older kubelets report no generation for a Pod.
    reports_generation = observed or dig(live, "spec", "template")
    if reports_generation and observed < live["metadata"].get("generation", 0):
        return "its controller has not seen it yet"
    return _CHECKS[type.id](live)


def await_ready(
    client: Client, objects: Iterable[tuple[Key, ResourceType]], seconds: float, meter: Meter
) -> list[Problem]:
    """Wait for the workloads and claims among the objects, and return those that are not ready."""
    waiting = {key: type for key, type in objects if type.id in _CHECKS}
    meter.total = len(waiting)

    def hindrance(key: Key, explain: bool = False) -> str:
        try:
            live = client.get(waiting[key], key.namespace, key.name)
        except ApiError as error:
            return str(error)
        reason = _why_not_ready(live, waiting[key])
        if not (explain and live and reason):
            return reason
        if waiting[key].id == CLAIMS.id:
            return _about_its_class(client, live) or reason
        return reason + _cause(client, live)

    def all_ready() -> bool:
        keys = list(waiting)
        for key, reason in zip(keys, map_each(hindrance, keys, client.concurrency), strict=True):
            if not reason:
                del waiting[key]
                meter.advance()
            elif key == next(iter(waiting)):
                meter.advance(0, f"{key}: {reason}")
        return not waiting

    poll(all_ready, seconds)
    reasons = map_each(lambda key: hindrance(key, explain=True), waiting, client.concurrency)
    return [Problem(**identify(k), reason=r) for k, r in zip(waiting, reasons, strict=True) if r]


def _about_its_class(client: Client, claim: Manifest) -> str:
    name = dig(claim, "spec", "storageClassName")
    try:
        return why_it_awaits_a_pod(claim, client.get(STORAGE_CLASSES, "", name) if name else None)
    except ApiError:
        return ""


def _cause(client: Client, workload: Manifest) -> str:
    for condition in each(workload, "status", "conditions"):
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
            return f": {condition.get('message')}"
    if not dig(workload, "spec", "template"):
        return ""
    selector = Selector.from_manifest(
        {"matchLabels": dig(workload, "spec", "template", "metadata", "labels")}
    )
    try:
        for page in pages(client.transport, PODS, workload["metadata"]["namespace"]):
            for entry, raw in page.objects:
                if selector.matches(entry.labels) and (reason := why_pod_is_not_ready(decode(raw))):
                    return f"; Pod {entry.name}: {reason}"
    except ApiError:
        pass
    return ""
