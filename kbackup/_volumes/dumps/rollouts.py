"""Whether a workload's controller replaces a Pod."""

from kbackup._kube.controllers import partition_of
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._kube.pods import why_pods_stay
from kbackup._volumes.dumps.pods import DEPLOYMENT, STATEFUL_SET, expected_dumps

_DAEMON_SET = "DaemonSet.apps"


def rolls_out(workload: Manifest) -> bool:
    """Return whether the workload is of a kind that replaces its Pods when its template changes."""
    return key_of(workload).qualified_kind in (DEPLOYMENT, STATEFUL_SET, _DAEMON_SET)


def is_observed(workload: Manifest) -> bool:
    """Return whether a workload's status describes its present spec."""
    observed = dig(workload, "status", "observedGeneration") or 0
    return bool(observed >= workload["metadata"].get("generation", 0))


def is_rolled_out(workload: Manifest) -> bool:
    """Return whether every Pod of a workload is known to run its template."""
    status = workload.get("status") or {}
    running = status.get("replicas") or status.get("currentNumberScheduled") or 0
    updated = status.get("updatedReplicas") or status.get("updatedNumberScheduled") or 0
    return is_observed(workload) and updated >= running


def is_outdated(workload: Manifest, pod: Manifest) -> bool:
    """Return whether a Pod may run an older template than its workload has."""
    if key_of(workload).qualified_kind != STATEFUL_SET or not is_observed(workload):
        return not is_rolled_out(workload)
    revision = dig(pod, "metadata", "labels", "controller-revision-hash")
    return bool(revision != dig(workload, "status", "updateRevision"))


def is_held(workload: Manifest, pod: Manifest) -> bool:
    """Return whether a pause, OnDelete or a partition keeps a Pod from being replaced."""
    if not (partition := partition_of(workload)):
        return bool(why_pods_stay(workload))
    first = dig(workload, "spec", "ordinals", "start") or 0
    return bool(int(key_of(pod).name.rpartition("-")[2]) - first < partition)


def is_ended_by(before: Manifest, after: Manifest, pod: Manifest) -> bool:
    """Return whether an update of a workload, from `before` to `after`, may end this Pod."""
    if _is_scaled_away(before, after, pod):
        return True
    if not rolls_out(before) or is_held(after, pod):
        return False
    differs = any(before["spec"][name] != after["spec"][name] for name in ("template", "selector"))
    return differs or (is_held(before, pod) and is_outdated(before, pod))


def _is_scaled_away(before: Manifest, after: Manifest, pod: Manifest) -> bool:
    if key_of(before).qualified_kind == STATEFUL_SET:
        return key_of(pod).name not in (expected_dumps(after) or ())
    old, new = (dig(each, "spec", "replicas") for each in (before, after))
    return bool(old is not None and new is not None and new < old)
