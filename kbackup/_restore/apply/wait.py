"""Waiting for restored workloads and claims, and saying why some are not ready."""

from collections.abc import Callable, Iterable

from kbackup._base.threads import map_each, poll
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import pages
from kbackup._kube.identity import PODS, Key, ResourceType
from kbackup._kube.manifests import Manifest, decode, dig, each
from kbackup._kube.selectors import Selector
from kbackup._model.progress import Meter
from kbackup._model.results import Problem, identify


def _replicas(workload: Manifest) -> str:
    status = workload.get("status") or {}
    if status.get("observedGeneration", 0) < workload["metadata"].get("generation", 0):
        return "its controller has not seen it yet"
    if workload["kind"] == "DaemonSet":
        wanted, ready = status.get("desiredNumberScheduled", 0), status.get("numberReady", 0)
        updated = status.get("updatedNumberScheduled", 0)
    else:
        wanted, ready = workload["spec"].get("replicas", 1), status.get("readyReplicas", 0)
        updated = status.get("updatedReplicas", 0)
    if ready < wanted:
        return f"{ready} of {wanted} Pods are ready"
    rolls = workload["kind"] in ("Deployment", "StatefulSet", "DaemonSet")
    if rolls and updated < wanted and dig(workload, "spec", "updateStrategy", "type") != "OnDelete":
        return f"{updated} of {wanted} Pods run the restored template"
    return ""


def _pod(pod: Manifest) -> str:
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


_CHECKS: dict[str, Callable[[Manifest], str]] = {
    "deployments.apps": _replicas,
    "statefulsets.apps": _replicas,
    "daemonsets.apps": _replicas,
    "replicasets.apps": _replicas,
    "replicationcontrollers": _replicas,
    "pods": _pod,
    "persistentvolumeclaims": _claim,
}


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
        reason = _CHECKS[waiting[key].id](live) if live else "it no longer exists"
        return reason + _cause(client, live) if explain and live and reason else reason

    def all_ready() -> bool:
        keys = list(waiting)
        for key, reason in zip(keys, map_each(hindrance, keys, client.concurrency), strict=True):
            if not reason:
                del waiting[key]
                meter.advance()
        return not waiting

    poll(all_ready, seconds)
    reasons = map_each(lambda key: hindrance(key, explain=True), waiting, client.concurrency)
    return [Problem(**identify(k), reason=r) for k, r in zip(waiting, reasons, strict=True) if r]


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
                if selector.matches(entry.labels) and (reason := _pod(decode(raw))):
                    return f"; Pod {entry.name}: {reason}"
    except ApiError:
        pass
    return ""
