"""Following a mover's Pod to its end, and telling early that it will not get there."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

from kbackup._base.threads import pause
from kbackup._cluster.client import Client, path_of
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import PODS, ResourceType
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._volumes.mover_output import Output
from kbackup._volumes.mover_pod import NAME_LABEL, Task
from kbackup._volumes.objects import CLAIMS, VolumeError, last_warning, listed, patch

JOBS = ResourceType("batch", "v1", "jobs", "Job", namespaced=True)

# The Job's deadline stays this far ahead while kbackup lives, so that it ends soon after a kill -9.
DEADLINE_AHEAD_SECONDS = 120
_RENEW_SECONDS = 20
# Provisioning and attaching a disk, and pulling an image, can really take this long.
_START_SECONDS = 600
# restic itself retries for up to a quarter of an hour.
_RETRYING_SECONDS = 60
_LOG_SECONDS = 3
_BAD_IMAGE = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class Finished(NamedTuple):
    """A mover that ran to its end."""

    status: int
    output: Output


class MoverWatch:
    """Waits for one Job's Pod."""

    def __init__(
        self,
        client: Client,
        task: Task,
        job: Manifest,
        patience: float,
        tell: Callable[[str], None],
    ) -> None:
        """`patience` is how long it may be refused, unschedulable or without its image."""
        self._client, self._task, self._job = client, task, job
        self._patience, self._tell = patience, tell
        self._started = self._renewed = self._logged = time.monotonic()
        self._since: dict[object, float] = {}
        self._has_had_pod = False

    def wait(self) -> Finished:
        while True:
            self._renew_deadline()
            selector = f"{NAME_LABEL}={self._task.name}"
            pods = listed(self._client, PODS, self._task.namespace, labelSelector=selector)
            uid = self._job["metadata"]["uid"]
            own = (
                p
                for p in pods
                if any(o["uid"] == uid for o in each(p, "metadata", "ownerReferences"))
            )
            if finished := self._judge(next(own, None)):
                return finished
            pause(0.3 if time.monotonic() - self._started < 60 else 1)

    def _renew_deadline(self) -> None:
        if time.monotonic() - self._renewed > _RENEW_SECONDS:
            self._renewed = time.monotonic()
            seconds = int(self._renewed - self._started) + DEADLINE_AHEAD_SECONDS
            merge = {"spec": {"activeDeadlineSeconds": seconds}}
            try:
                patch(self._client, JOBS, self._task.namespace, self._task.name, merge)
            except ApiError as error:
                if not error.is_transient:
                    raise VolumeError(f"its mover's Job cannot be kept alive: {error}") from error

    def _lasts(self, state: object, seconds: float) -> bool:
        return time.monotonic() - self._since.setdefault(state, time.monotonic()) >= seconds

    def _judge(self, pod: Manifest | None) -> Finished | None:
        if pod is None:
            if self._has_had_pod:
                raise VolumeError("its mover's Pod was deleted")
            if self._lasts("no Pod", self._patience):
                why = last_warning(self._client, self._job)
                raise VolumeError(f"its mover's Job got no Pod{why}", began=False)
            return None
        self._has_had_pod = True
        statuses = each(pod, "status", "containerStatuses")
        state = next((each.get("state") or {} for each in statuses if each["name"] == "mover"), {})
        if ended := state.get("terminated"):
            if ended["exitCode"] > 127:
                why = dig(pod, "status", "message") or ended.get("message") or ""
                detail = Output.of(why).cause or f"status {ended['exitCode']}"
                raise VolumeError(f"its mover was stopped ({ended.get('reason')}): {detail}")
            return Finished(ended["exitCode"], Output.of(ended.get("message") or ""))
        if pod["metadata"].get("deletionTimestamp"):
            raise VolumeError("its mover's Pod was deleted")
        if dig(pod, "status", "phase") in ("Failed", "Succeeded"):
            raise VolumeError(f"its mover did not run: {dig(pod, 'status', 'message')}")
        if "running" in state:
            self._follow_log(pod)
        elif problem := self._why_it_will_not_start(pod, state.get("waiting") or {}):
            raise VolumeError(f"its mover {problem.rstrip('.')}", began=False)
        return None

    def _why_it_will_not_start(self, pod: Manifest, waiting: Manifest) -> str:
        reason = waiting.get("reason") or "Pending"
        self._tell(f"its mover is {reason}")
        if not pod["spec"].get("nodeName"):
            return self._why_unscheduled(pod)
        if reason in _BAD_IMAGE or (reason == "ErrImagePull" and self._lasts(reason, 5)):
            image = pod["spec"]["containers"][0]["image"]
            return (
                f"cannot pull {image}, so name another with --mover-image: {waiting.get('message')}"
            )
        if reason.endswith("Error") and self._lasts(reason, self._patience):
            return f"cannot start: {waiting.get('message')}"
        if self._lasts("starting", _START_SECONDS):
            return f"did not start in {_START_SECONDS} s{last_warning(self._client, pod)}"
        if self._lasts("starting", self._patience):
            why = last_warning(self._client, pod)
            if "secret" in why and "not found" in why:
                return f"cannot start{why}"
        return ""

    def _why_unscheduled(self, pod: Manifest) -> str:
        if not self._lasts("unscheduled", self._patience):
            return ""
        conditions = each(pod, "status", "conditions")
        refusal = next((c.get("message") for c in conditions if c["type"] == "PodScheduled"), None)
        claim = self._client.get(CLAIMS, self._task.namespace, self._task.claim)
        is_placed = dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
        is_pending = claim and dig(claim, "status", "phase") != "Bound"
        if (
            is_placed
            and is_pending
            and not refusal
            and not self._lasts("unscheduled", _START_SECONDS)
        ):
            return ""
        of_claim = last_warning(self._client, claim) if claim and is_pending else ""
        return f"cannot be scheduled: {refusal or 'no scheduler has placed it'}{of_claim}"

    def _follow_log(self, pod: Manifest) -> None:
        if time.monotonic() - self._logged < _LOG_SECONDS:
            return
        self._logged, text = time.monotonic(), ""
        path = f"{path_of(PODS, self._task.namespace, pod['metadata']['name'])}/log"
        with contextlib.suppress(ApiError):  # The result does not depend on it.
            query = {"container": "mover", "tailLines": 40}
            text = self._client.transport.request("GET", path, query, accept="*/*").body.decode(
                errors="replace"
            )
        output = Output.of(text)
        retries = [each for each in output.problems if "retrying after" in each]
        self._tell(output.progress or "its mover is running")
        if retries and self._lasts(("retrying", output.bytes_done), _RETRYING_SECONDS):
            raise VolumeError(f"its mover cannot use the store: {retries[-1]}")
