"""Following a mover's Pod to its end, and telling early that it will not get there."""

import contextlib
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from kbackup._base.threads import pause
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.paths import path_of
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.pods import is_finished
from kbackup._kube.types.constants import CLAIMS, JOBS, PODS
from kbackup._volumes.mover_admission import FullNodeError, RefusedError
from kbackup._volumes.mover_output import Output
from kbackup._volumes.mover_patch import CONTAINER, container_of
from kbackup._volumes.mover_pod import NAME_LABEL, Task, user_of
from kbackup._volumes.objects import VolumeError, last_warning

# The Job's deadline stays this far ahead while kbackup lives, so that it ends soon after a kill -9.
DEADLINE_AHEAD_SECONDS = 120
_RENEW_SECONDS = 20
# Provisioning and attaching a disk, and pulling an image, can really take this long.
_START_SECONDS = 600
# restic itself retries for up to a quarter of an hour.
_RETRYING_SECONDS = 60
_LOG_SECONDS = 3
# How long to wait on a problem that only a person can fix, in case a controller merely lags.
_GRACE_SECONDS = 15
_BAD_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
_NOT_PULLED = ("ErrImagePull", "ImagePullBackOff")
_BUSY_REGISTRY = re.compile(
    r"(?i)too ?many ?requests|rate limit|QPS|timeout|deadline|reset by peer|EOF|: 50[0234] "
)
_NO_CLASS = re.compile(r"storageclass\S* \S+ not found")


class Finished(NamedTuple):
    """A mover that ran to its end."""

    status: int
    output: Output

    @property
    def cause(self) -> str:
        return self.output.cause or f"status {self.status}"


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
        """Set up the watch.

        `patience` is how long to wait for a Pod, a node, a volume or a busy registry.
        """
        self._client, self._task, self._job = client, task, job
        self._patience, self._tell = patience, tell
        self._started = self._renewed = self._logged = self._warned = time.monotonic()
        self._since: dict[object, float] = {}
        self._user: int | None = None
        self._pull_error = self._warning = ""

    def wait(self, supply: Callable[[], None]) -> tuple[Finished, int]:
        """Wait for the mover to end, and return its result and the user that it ran as.

        Raise RefusedError if the Pod is refused. Call `supply` repeatedly once there is a Pod.
        """
        while True:
            self._renew_deadline()
            selector = f"{NAME_LABEL}={self._task.name}"
            pods = self._client.all(PODS, self._task.namespace, labelSelector=selector)
            uid = self._job["metadata"]["uid"]
            own = (
                p
                for p in pods
                if any(o["uid"] == uid for o in each(p, "metadata", "ownerReferences"))
            )
            if finished := self._judge(next(own, None)):
                return finished, self._user or 0
            if self._user is not None:
                supply()
            pause(min(0.05 + (time.monotonic() - self._started) / 20, 1))

    def _renew_deadline(self) -> None:
        if time.monotonic() - self._renewed > _RENEW_SECONDS:
            self._renewed = time.monotonic()
            seconds = int(self._renewed - self._started) + DEADLINE_AHEAD_SECONDS
            merge = {"spec": {"activeDeadlineSeconds": seconds}}
            try:
                self._client.patch(JOBS, self._task.namespace, self._task.name, merge)
            except ApiError as error:
                if not error.is_transient:
                    raise VolumeError(f"its mover's Job cannot be kept alive: {error}") from error

    def _lasts(self, state: object, seconds: float) -> bool:
        return time.monotonic() - self._since.setdefault(state, time.monotonic()) >= seconds

    def _judge(self, pod: Manifest | None) -> Finished | None:
        if pod is None:
            if self._user is not None:
                raise VolumeError("its mover's Pod was deleted")
            self._judge_absence()
            return None
        self._user = user_of(pod)
        if self._user is None:
            raise RefusedError("admission gave it no user")
        if (dig(pod, "status", "reason") or "").startswith("OutOf"):
            raise FullNodeError(dig(pod, "status", "message") or "its node is full")
        statuses = each(pod, "status", "containerStatuses")
        state = next(
            (item.get("state") or {} for item in statuses if item["name"] == CONTAINER), {}
        )
        if ended := state.get("terminated"):
            if ended["exitCode"] > 127:
                why = dig(pod, "status", "message") or ended.get("message") or ""
                detail = Output.of(why).cause or f"status {ended['exitCode']}"
                if ended.get("reason") == "OOMKilled":
                    detail += "; give it more memory with --mover-patch"
                reason = f" ({ended['reason']})" if ended.get("reason") else ""
                raise VolumeError(f"its mover was stopped{reason}: {detail}")
            return Finished(ended["exitCode"], Output.of(ended.get("message") or ""))
        if pod["metadata"].get("deletionTimestamp"):
            raise VolumeError("its mover's Pod was deleted")
        if is_finished(pod):
            raise VolumeError(f"its mover did not run: {dig(pod, 'status', 'message')}")
        if "running" in state:
            self._follow_log(pod)
        elif problem := self._why_it_will_not_start(pod, state.get("waiting") or {}):
            raise VolumeError(f"its mover {problem.rstrip('.')}", began=False)
        return None

    def _judge_absence(self) -> None:
        if not self._lasts("no Pod", 0.2):
            return
        why = last_warning(self._client, self._job)
        _, is_refused, refusal = why.partition("Error creating: ")
        if is_refused and not ApiError(403, refusal.encode()).is_transient:
            raise RefusedError(refusal)
        if self._lasts("no Pod", self._patience):
            raise VolumeError(f"its mover's Job got no Pod{why}", began=False)
        self._tell(f"its mover has no Pod yet{why}")

    def _why_it_will_not_start(self, pod: Manifest, waiting: Manifest) -> str:
        if not pod["spec"].get("nodeName"):
            return self._why_unscheduled(pod)
        reason, message = waiting.get("reason") or "Pending", waiting.get("message") or ""
        why = f": {message}" if message else self._warning_about(pod)
        self._tell(f"its mover is {reason}{why}")
        if reason in _BAD_IMAGE or (reason in _NOT_PULLED and self._will_not_pull(reason, message)):
            image, cause = container_of(pod)["image"], self._pull_error or message
            return f"cannot pull {image}, so name another with --mover-image: {cause}"
        if reason.endswith("ConfigError") and self._lasts(reason, self._grace):
            return f"cannot start{why}"
        if reason.endswith("Error") and self._lasts(reason, self._patience):
            return f"cannot start{why}"
        if self._lasts("starting", seconds := max(_START_SECONDS, self._patience)):
            return f"did not start in {seconds:g} s{why}"
        is_missing = "secret" in why and "not found" in why
        return f"cannot start{why}" if is_missing and self._lasts("secret", self._grace) else ""

    @property
    def _grace(self) -> float:
        return min(_GRACE_SECONDS, self._patience)

    def _will_not_pull(self, reason: str, message: str) -> bool:
        if reason == "ErrImagePull":  # An older kubelet's back-off does not repeat the cause.
            self._pull_error = message
        is_busy = _BUSY_REGISTRY.search(self._pull_error or message)
        return self._lasts("not pulled", self._patience if is_busy else min(5, self._patience))

    def _why_unscheduled(self, pod: Manifest) -> str:
        conditions = each(pod, "status", "conditions")
        refusal = next((c.get("message") for c in conditions if c["type"] == "PodScheduled"), None)
        is_overdue, claim = self._lasts("unscheduled", self._patience), None
        if self._task.mounts_claim and self._lasts("unscheduled", min(1, self._patience)):
            claim = self._client.get(CLAIMS, self._task.namespace, self._task.claim)
            if claim is None or claim["metadata"].get("deletionTimestamp"):
                return "cannot be scheduled: the claim has been deleted"
        is_pending = claim and dig(claim, "status", "phase") != "Bound"
        of_claim = last_warning(self._client, claim) if claim and is_pending else ""
        is_placed = dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
        is_provisioning = is_placed and is_pending and not refusal
        plain = "its volume is being made" if is_provisioning else "no scheduler has placed it"
        why = f"{(refusal or plain).rstrip('.')}{of_claim}"
        self._tell(f"its mover is Pending: {why}")
        if _NO_CLASS.search(of_claim) and self._lasts("no class", self._grace):
            return f"cannot be scheduled: {why}"
        if is_overdue and (not is_provisioning or self._lasts("unscheduled", _START_SECONDS)):
            return f"cannot be scheduled: {why.rstrip('.')}; a longer --timeout waits longer"
        return ""

    def _warning_about(self, pod: Manifest) -> str:
        """Return the Pod's last warning. Listing Events is costly, so it may be seconds old."""
        if time.monotonic() - self._warned > _LOG_SECONDS:
            self._warned, self._warning = time.monotonic(), last_warning(self._client, pod)
        # The mover's own Secret comes just after its Pod, and the kubelet may have missed it once.
        return "" if f'"{self._task.name}" not found' in self._warning else self._warning

    def _follow_log(self, pod: Manifest) -> None:
        if time.monotonic() - self._logged < _LOG_SECONDS:
            return
        self._logged, text = time.monotonic(), ""
        path = f"{path_of(PODS, self._task.namespace, pod['metadata']['name'])}/log"
        with contextlib.suppress(ApiError):  # The result does not depend on it.
            query = {"container": CONTAINER, "tailLines": 40}
            text = self._client.transport.request("GET", path, query, accept="*/*").body.decode(
                errors="replace"
            )
        output = Output.of(text)
        retries = [item for item in output.problems if "retrying after" in item]
        self._tell(output.progress or "its mover is running")
        if retries and self._lasts(("retrying", output.bytes_done), _RETRYING_SECONDS):
            raise VolumeError(f"its mover cannot use the store: {retries[-1]}")
