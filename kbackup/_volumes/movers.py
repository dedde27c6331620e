"""Running movers as Jobs, and clearing them away."""

import base64
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from kbackup._base.errors import ClusterError, UsageError
from kbackup._base.threads import despite_cancellation, finishes_within, pause, poll, run_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.manifests import Manifest
from kbackup._kube.types.constants import JOBS, PODS, SECRETS
from kbackup._model.volumes import MOVER_LABEL
from kbackup._volumes.mover_admission import Admission, RefusedError
from kbackup._volumes.mover_nodes import node_for
from kbackup._volumes.mover_pod import NAME_LABEL, Access, Task, mover_pod
from kbackup._volumes.mover_watch import DEADLINE_AHEAD_SECONDS, Finished, MoverWatch
from kbackup._volumes.objects import VolumeError, create_own, delete_own

log = logging.getLogger("kbackup")

Renew = Callable[[], dict[str, str]]
"""Returns the files of a mover's Secret that are due to change."""

# How long a finished Job stays, should kbackup not be there to delete it.
_TTL_SECONDS = 60
_GONE_SECONDS = 90
_CLOSE_SECONDS = 5
# How long a quota may go on counting a Pod that has gone.
_QUOTA_LAG_SECONDS = 5
# Linux starts no program with a variable of 128 KiB, counting its name.
_LONGEST_VARIABLE = 127 * 1024


class _MisplacedError(Exception):
    """The volume that a claim has just got needs the mover on a certain node."""


@dataclass
class Movers:
    """Runs movers in one cluster, from any thread."""

    client: Client
    access: Access
    patience: float

    def __post_init__(self) -> None:
        self._running: dict[tuple[str, str], str] = {}
        """The UID of each Job, by namespace and name."""
        self._last_ended: dict[str, float] = {}
        """When a mover last ended, by namespace."""

    def check_patch(self, sample: Task) -> None:
        """Refuse a patch with which no mover would be valid."""
        if not self.access.patch.documents:
            return
        job = _job(sample, mover_pod(sample, self.access, "root"))
        try:
            create_own(self.client, JOBS, job, dry_run=True, strict=True)
        except ApiError as error:
            # Other refusals are about the sample's namespace, and each mover has its own.
            is_malformed = error.status == 400 and "webhook" not in error.message
            if is_malformed or (error.status == 422 and error.fields):
                cause = error.message.replace("spec.template.", "").split(": ", 1)[-1]
                raise UsageError(
                    f"{self.access.patch.path}: the patch does not fit a mover: {cause}."
                ) from None

    def run(
        self, task: Task, tell: Callable[[str], None], renew: Renew = dict
    ) -> tuple[Finished, int]:
        """Run a mover to its end. Also returns the user that it ran as."""
        admission = Admission(self.client, task, self._access_in(task.namespace), self.patience)
        while True:
            try:
                node = node_for(self.client, task)
                pod = admission.pod(node or "", self._is_alone(task.namespace))
                return self._run_job(task, pod, node is not None, tell, renew)
            except RefusedError as refusal:
                admission.give_way(refusal, self._is_alone(task.namespace))
                if refusal.is_for_quota:
                    tell(f"its mover waits for room: {refusal}")
                    pause(1)
            except _MisplacedError:
                pass
            except ApiError as error:
                raise VolumeError(f"its mover cannot be made: {error}", began=False) from error

    def clear(self, namespace: str, name: str) -> None:
        """Stop a mover that an earlier run left, and wait until it cannot write any more."""
        delete_own(self.client, JOBS, namespace, name)
        if not self._await_gone(namespace, name):
            raise VolumeError(f"an earlier mover, {name}, has not stopped yet", began=False)

    def close(self) -> None:
        """After an interruption, delete the Jobs that are left, without waiting for their Pods."""

        def remove(item: tuple[tuple[str, str], str]) -> None:
            with contextlib.suppress(ClusterError):
                delete_own(self.client, JOBS, *item[0], uid=item[1])

        left = list(self._running.items())
        if left and not finishes_within(lambda: run_each(remove, left, 8), _CLOSE_SECONDS):
            log.warning("Some movers could not be deleted. Kubernetes ends them within minutes.")

    def _is_alone(self, namespace: str) -> bool:
        """Return whether no other mover counts against the namespace's quotas."""
        ended = self._last_ended.get(namespace)
        is_recent = ended is not None and time.monotonic() - ended < _QUOTA_LAG_SECONDS
        return not is_recent and all(place[0] != namespace for place in list(self._running))

    def _access_in(self, namespace: str) -> Access:
        """Return the Access for a namespace, without the Secret keys too large for a variable.

        Raise VolumeError if the user's Secret is missing.
        """
        name = self.access.secret
        try:
            secret = self.client.get(SECRETS, namespace, name) if name else {}
        except ApiError:  # The kubelet reports a missing Secret later.
            return self.access
        if secret is None:
            raise VolumeError(f"its mover needs the Secret {name}, which is missing", began=False)
        data = secret.get("data") or {}
        small = tuple(k for k, v in data.items() if len(base64.b64decode(v)) < _LONGEST_VARIABLE)
        return self.access if len(small) == len(data) else replace(self.access, secret_keys=small)

    def _run_job(
        self, task: Task, pod: Manifest, is_placed: bool, tell: Callable[[str], None], renew: Renew
    ) -> tuple[Finished, int]:
        place, has_secret = (task.namespace, task.name), False

        def supply() -> None:
            """Create the mover's Secret once its Pod is on the right node, and renew its files.

            The Pod cannot start without that Secret.
            """
            nonlocal has_secret
            if fresh := renew():
                task.files.update(fresh)
                if has_secret:
                    self._update_secret(task, fresh)
            if not has_secret and (is_placed or self._may_start(task)):
                self._create_secret(task, job)
                has_secret = True

        try:
            job = self._create_job(task, pod)
            return MoverWatch(self.client, task, job, self.patience, tell).wait(supply)
        except ApiError as error:
            raise VolumeError(f"its mover failed: {error}", began=has_secret) from error
        except VolumeError as error:
            error.began &= has_secret
            raise
        except (RefusedError, _MisplacedError):
            # The next Job has the same name, and its Secret would start this one's Pod.
            if place in self._running:
                self.clear(*place)
                del self._running[place]
            raise
        finally:
            with despite_cancellation(), contextlib.suppress(ClusterError):
                self._remove(place)

    def _may_start(self, task: Task) -> bool:
        """Return whether a claim that had no volume has one now, which the mover will find."""
        if node := node_for(self.client, task):
            raise _MisplacedError
        return node is not None

    def _create_job(self, task: Task, pod: Manifest) -> Manifest:
        try:
            job = create_own(self.client, JOBS, _job(task, pod))
        except ApiError as error:
            if error.is_conflict:
                raise VolumeError(f"another run has the mover {task.name}", began=False) from error
            if (refusal := RefusedError(str(error))).is_for_quota or error.status in (400, 422):
                raise refusal from error
            raise VolumeError(f"its mover's Job is refused: {error}", began=False) from error
        self._running[task.namespace, task.name] = job["metadata"]["uid"]
        return job

    def _create_secret(self, task: Task, job: Manifest) -> None:
        # The Job comes first, so that the Secret is never without an owner.
        uid = job["metadata"]["uid"]
        owner = {"apiVersion": JOBS.api_version, "kind": JOBS.kind, "name": task.name, "uid": uid}
        metadata = _metadata(task) | {"ownerReferences": [owner]}
        try:
            secret = {"metadata": metadata, "stringData": task.variables | task.files}
            create_own(self.client, SECRETS, secret)
        except ApiError as error:  # A webhook's message could quote the credentials.
            is_plain = error.status in (403, 409) and "webhook" not in error.message
            said = error.message if is_plain else ""
            if (full := RefusedError(said)).is_for_quota:
                raise full from None
            refusal = f"its mover's Secret is refused (HTTP {error.status}) {said}".strip()
            raise VolumeError(refusal, began=False) from None

    def _update_secret(self, task: Task, files: dict[str, str]) -> None:
        try:
            self.client.patch(SECRETS, task.namespace, task.name, {"stringData": files})
        except ApiError as error:  # The mover can still be rerun once its old credentials fail.
            log.warning("Cannot renew the credentials of %s (HTTP %s).", task.name, error.status)

    def _remove(self, place: tuple[str, str]) -> None:
        if uid := self._running.get(place):
            delete_own(self.client, JOBS, *place, uid=uid)
            try:
                self._await_gone(*place)
            finally:
                self._last_ended[place[0]] = time.monotonic()
                del self._running[place]

    def _await_gone(self, namespace: str, name: str) -> bool:
        """Wait until a mover's Pods and Secret are gone, and return whether they are.

        The garbage collector deletes them, so kbackup needs no right to.
        """
        selector = f"{NAME_LABEL}={name}"

        def is_gone() -> bool:
            found = (self.client.all(t, namespace, labelSelector=selector) for t in (PODS, SECRETS))
            return not any(found)

        return poll(is_gone, _GONE_SECONDS)


def _metadata(task: Task) -> Manifest:
    labels = {MOVER_LABEL: task.verb, NAME_LABEL: task.name}
    return {"name": task.name, "namespace": task.namespace, "labels": labels}


def _job(task: Task, pod: Manifest) -> Manifest:
    spec = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": DEADLINE_AHEAD_SECONDS,
        "ttlSecondsAfterFinished": _TTL_SECONDS,
        "template": pod,
    }
    return {"metadata": _metadata(task), "spec": spec}
