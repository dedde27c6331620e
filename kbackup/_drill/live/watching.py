"""Watching that a drill's Pods stay up. One with no probe is ready before it has done anything."""

import time
from collections.abc import Collection
from typing import NamedTuple

from kbackup._base.threads import pause
from kbackup._cluster.client import Client
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, each, key_of
from kbackup._kube.types.constants import PODS
from kbackup._model.progress import Meter
from kbackup._restore.apply.wait import why_pod_is_not_ready
from kbackup._volumes.dumps.pods import is_ready, is_staying, workload_of

STEADY_SECONDS = 20


class Steadiness(NamedTuple):
    """The workloads whose Pods have stayed ready, and the others with the reason."""

    running: set[Key]
    failed: dict[Key, str]


def watch_pods(client: Client, namespaces: Collection[str], meter: Meter) -> Steadiness:
    """Watch the Pods that are ready now, until one fails or they have been up for long enough."""
    ready = [pod for pod in _pods(client, namespaces).values() if is_staying(pod) and is_ready(pod)]
    failed, deadline = dict[Key, str](), time.monotonic() + STEADY_SECONDS
    while ready and not failed and (left := deadline - time.monotonic()) > 0:
        meter.advance(0, "watching that the Pods stay up")
        pause(min(left, 1))
        now = _pods(client, namespaces)
        for pod in ready:
            if why := _why_down(pod, now.get(pod["metadata"]["uid"])):
                failed[workload_of(pod)] = f"its Pod {key_of(pod).name} was ready, but then {why}"
    return Steadiness({workload_of(pod) for pod in ready} - failed.keys(), failed)


def _pods(client: Client, namespaces: Collection[str]) -> dict[str, Manifest]:
    return {pod["metadata"]["uid"]: pod for name in namespaces for pod in client.all(PODS, name)}


def _why_down(before: Manifest, after: Manifest | None) -> str:
    if after is None:
        return "it was deleted"
    if _restarts(after) > _restarts(before):
        return "a container ended, and was restarted"
    return why_pod_is_not_ready(after)


def _restarts(pod: Manifest) -> int:
    return sum(status.get("restartCount", 0) for status in each(pod, "status", "containerStatuses"))
