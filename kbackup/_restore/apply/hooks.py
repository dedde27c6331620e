"""Running the restore hook in each Pod of a restored workload."""

import time

from kbackup._base.errors import ClusterError
from kbackup._base.threads import pause
from kbackup._cluster.client import Client
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.selectors import Selector
from kbackup._kube.types.constants import PODS
from kbackup._restore.outcomes import Lacks
from kbackup._restore.types import Decision
from kbackup._volumes.hook_annotations import AFTER_RESTORE, Hook, hook_in
from kbackup._volumes.hooks import run_hook
from kbackup._volumes.users import is_active, pod_template


def run_restore_hook(client: Client, decision: Decision, seconds: float) -> tuple[str, bool]:
    """Run a workload's restore hook. Return the problem, or "", and whether it is fatal.

    `seconds` is how long to wait for a Pod, unless the hook says so itself.
    """
    key, hook = decision.key, None
    try:
        workload = client.get(decision.type, key.namespace, key.name)
        annotations = workload and dig(pod_template(workload), "metadata", "annotations")
        if workload is None or (hook := hook_in(annotations, AFTER_RESTORE)) is None:
            return f"{Lacks.HOOK}, because it was changed or deleted meanwhile", True
        return _in_each_pod(client, decision, hook, hook.wait_seconds or seconds), hook.must_succeed
    except ClusterError as error:
        return f"{Lacks.HOOK}: {error}", hook is None or hook.must_succeed


def _in_each_pod(client: Client, decision: Decision, hook: Hook, seconds: float) -> str:
    """Run the hook in each Pod as it starts, and return the problems, or "".

    A StatefulSet's next Pod may wait for the hook of the previous one.
    """
    if hook.problem:
        return f"{Lacks.HOOK}: {hook.problem}"
    key, done, problems = decision.key, set[str](), list[str]()
    deadline = time.monotonic() + seconds
    while workload := client.get(decision.type, key.namespace, key.name):
        for pod in _pods_of(client, workload):
            if pod["metadata"]["uid"] not in done and _can_run(hook, pod):
                done.add(pod["metadata"]["uid"])
                problems += filter(None, [run_hook(client, pod, hook)])
                deadline = time.monotonic() + seconds
        if (wanted := _wanted(workload)) is not None and len(done) >= wanted:
            return "; ".join(problems)
        if time.monotonic() > deadline:
            break
        pause(0.5)
    state = "ready" if hook.needs_ready else "running"
    late = f"its restore hook ran in {len(done)} Pods, and no other was {state} in {seconds:g} s"
    return "; ".join([*problems, late])


def _pods_of(client: Client, workload: Manifest) -> list[Manifest]:
    if workload["kind"] == "Pod":
        return [workload]
    given = workload["spec"]["selector"]
    is_plain = workload["kind"] == "ReplicationController"
    selector = Selector.from_manifest({"matchLabels": given} if is_plain else given)
    pods = filter(is_active, client.all(PODS, workload["metadata"]["namespace"]))
    # A Pod older than the workload is an adopted orphan, which has run all along.
    new = (p for p in pods if _created(p) >= _created(workload))
    return [pod for pod in new if selector.matches(pod["metadata"].get("labels") or {})]


def _created(manifest: Manifest) -> str:
    return str(manifest["metadata"]["creationTimestamp"])


def _wanted(workload: Manifest) -> int | None:
    if workload["kind"] != "DaemonSet":
        return int(workload["spec"].get("replicas", 1))
    is_counted = dig(workload, "status", "observedGeneration")
    return int(workload["status"]["desiredNumberScheduled"]) if is_counted else None


def _can_run(hook: Hook, pod: Manifest) -> bool:
    name = hook.container or pod["spec"]["containers"][0]["name"]
    own = next((s for s in each(pod, "status", "containerStatuses") if s["name"] == name), None)
    if own is None:  # If the hook names no container of the Pod, running it says so.
        return bool(dig(pod, "status", "phase") == "Running")
    is_up = own.get("ready") if hook.needs_ready else "running" in own.get("state", {})
    return bool(is_up) and not pod["metadata"].get("deletionTimestamp")
