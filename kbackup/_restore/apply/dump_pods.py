"""Waiting for the Pod that is to get a dump, and that will keep it."""

from collections.abc import Callable

from kbackup._base.threads import poll
from kbackup._kube.manifests import Manifest
from kbackup._kube.types.constants import PODS
from kbackup._restore.apply.wait import why_pod_is_not_ready
from kbackup._restore.apply.writer import Writer
from kbackup._restore.types import CHANGED_SINCE_PLAN, Decision
from kbackup._volumes.dumps import rollouts
from kbackup._volumes.dumps.pods import is_ready, pods_by_dump
from kbackup._volumes.objects import VolumeError

AGAIN = "Run the same command again to finish it"


class AwaitedPods:
    """The Pods of one workload. Its methods raise VolumeError if they wait in vain."""

    def __init__(
        self, writer: Writer, decision: Decision, seconds: float, tell: Callable[[str], None]
    ) -> None:
        self._writer, self._type, self._key = writer, decision.type, decision.key
        self._seconds, self._tell = seconds, tell

    def roll_out(self) -> None:
        """Let a paused Deployment replace its outdated Pods, and pause it again."""
        poll(lambda: rollouts.is_observed(self._workload()), self._seconds)
        if rollouts.is_rolled_out(self._workload()):
            return
        self._writer.patch_live(self._type, self._workload(), {"spec": {"paused": False}})
        try:
            self.ready(self._key.name)
        finally:
            self._writer.patch_live(self._type, self._workload(), {"spec": {"paused": True}})

    def ready(self, name: str) -> Manifest:
        """Wait for the Pod of a dump. One that a rollout replaces may take the data with it."""
        why = ""

        def find() -> Manifest | None:
            nonlocal why
            workload, pod = self._workload(), self._pods().get(name)
            if why := _why_not(workload, pod) if pod else "it has no Pod":
                self._tell(f"waiting, since {why}")
            return None if why else pod

        if pod := poll(find, self._seconds):
            return pod
        raise VolumeError(
            f"the dump of {name} is not loaded, because after {self._seconds:g} s {why}. {AGAIN}"
        )

    def _workload(self) -> Manifest:
        if (workload := self._writer.read(self._type, self._key)) is None:
            raise VolumeError(CHANGED_SINCE_PLAN)
        return workload

    def _pods(self) -> dict[str, Manifest]:
        return pods_by_dump(self._key, self._writer.client.all(PODS, self._key.namespace))


def _why_not(workload: Manifest, pod: Manifest) -> str:
    """Say why a Pod cannot get its dump yet, or return ""."""
    if not is_ready(pod):
        return f"its Pod is not ready: {why_pod_is_not_ready(pod)}"
    if not rollouts.rolls_out(workload):
        return ""
    if not rollouts.is_observed(workload):
        return "its controller has not seen it yet"
    is_going = rollouts.is_outdated(workload, pod) and not rollouts.is_held(workload, pod)
    return "its rollout has not finished" if is_going else ""
