"""Running movers as Jobs, and clearing them away."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kbackup._base.errors import ClusterError
from kbackup._base.retry import Budget, with_retries
from kbackup._base.threads import despite_cancellation, finishes_within, poll, run_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import PODS, ResourceType
from kbackup._kube.manifests import Manifest
from kbackup._model.volumes import MOVER_LABEL
from kbackup._volumes.mover_pod import NAME_LABEL, Access, Task, mover_pod, user_of
from kbackup._volumes.mover_watch import DEADLINE_AHEAD_SECONDS, JOBS, Finished, MoverWatch
from kbackup._volumes.objects import VolumeError, create, delete, listed

log = logging.getLogger("kbackup")

PATIENCE_SECONDS = 45
_SECRETS = ResourceType("", "v1", "secrets", "Secret", namespaced=True)
# How long a finished Job stays, should kbackup not be there to delete it.
_TTL_SECONDS = 60
_GONE_SECONDS = 90
_CLOSE_SECONDS = 5
# A new namespace gets its default account, and a new quota its status, after a moment.
_NOT_READY = Budget(12)


@dataclass
class Movers:
    """Runs movers in one cluster, from any thread."""

    client: Client
    access: Access
    patience: float = PATIENCE_SECONDS

    def __post_init__(self) -> None:
        self._running: dict[tuple[str, str], str] = {}
        """The UID of each Job, by namespace and name."""

    def run(self, task: Task, tell: Callable[[str], None]) -> tuple[Finished, int]:
        """Run a mover to its end. Also returns the user that it ran as."""
        pod, place = self._admitted(task), (task.namespace, task.name)
        try:
            job = self._start(task, pod)
            return MoverWatch(self.client, task, job, self.patience, tell).wait(), user_of(pod)
        except ApiError as error:
            raise VolumeError(f"its mover failed: {error}") from error
        finally:
            with despite_cancellation(), contextlib.suppress(ClusterError):
                self._remove(place)

    def clear(self, namespace: str, name: str) -> None:
        """Stop a mover that an earlier run left, and wait until it cannot write any more."""
        delete(self.client, JOBS, namespace, name)
        if not self._await_gone(namespace, name):
            raise VolumeError(f"an earlier mover, {name}, has not stopped yet", began=False)

    def close(self) -> None:
        """After an interruption, delete the Jobs that are left, without waiting for their Pods."""

        def remove(item: tuple[tuple[str, str], str]) -> None:
            with contextlib.suppress(ClusterError):
                delete(self.client, JOBS, *item[0], uid=item[1])

        left = list(self._running.items())
        if left and not finishes_within(lambda: run_each(remove, left, 8), _CLOSE_SECONDS):
            log.warning("Some movers could not be deleted. Kubernetes ends them within minutes.")

    def _admitted(self, task: Task) -> Manifest:
        """Ask admission by dry run, and go without root or with limits where it insists."""
        as_root, with_limits = task.may_be_root, False
        while True:
            pod = mover_pod(task, self.access, as_root=as_root, with_limits=with_limits)
            metadata = pod["metadata"] | {"name": f"{task.name}-trial", "namespace": task.namespace}
            trial = partial(create, self.client, PODS, pod | {"metadata": metadata}, dry_run=True)
            try:
                with_retries(trial, _budget_for)
            except ApiError as error:
                if "limits" in error.message and not with_limits:
                    with_limits = True
                elif as_root:
                    as_root = False
                else:
                    raise VolumeError(f"its mover is refused: {error}", began=False) from error
            else:
                return pod

    def _start(self, task: Task, pod: Manifest) -> Manifest:
        labels = {MOVER_LABEL: task.verb, NAME_LABEL: task.name}
        metadata = {"name": task.name, "namespace": task.namespace, "labels": labels}
        spec = {
            "backoffLimit": 0,
            "activeDeadlineSeconds": DEADLINE_AHEAD_SECONDS,
            "ttlSecondsAfterFinished": _TTL_SECONDS,
            "template": pod,
        }
        try:
            job = create(self.client, JOBS, {"metadata": metadata, "spec": spec})
        except ApiError as error:
            if error.is_conflict:
                raise VolumeError(f"another run has the mover {task.name}", began=False) from error
            raise VolumeError(f"its mover's Job is refused: {error}", began=False) from error
        uid = self._running[task.namespace, task.name] = job["metadata"]["uid"]
        # The Job comes first, so that the Secret is never without an owner.
        owner = {"apiVersion": JOBS.api_version, "kind": JOBS.kind, "name": task.name, "uid": uid}
        secret = {"metadata": metadata | {"ownerReferences": [owner]}, "stringData": task.variables}
        try:
            create(self.client, _SECRETS, secret)
        except ApiError as error:  # A webhook's message could quote the credentials.
            said = (
                error.message
                if error.status in (403, 409) and "webhook" not in error.message
                else ""
            )
            refusal = f"its mover's Secret is refused (HTTP {error.status}) {said}".strip()
            raise VolumeError(refusal, began=False) from None
        return job

    def _remove(self, place: tuple[str, str]) -> None:
        if uid := self._running.get(place):
            delete(self.client, JOBS, *place, uid=uid)
            del self._running[place]
            self._await_gone(*place)

    def _await_gone(self, namespace: str, name: str) -> bool:
        """Wait for the garbage collector, which spares the right to delete Pods and Secrets."""
        selector = f"{NAME_LABEL}={name}"

        def is_gone() -> bool:
            found = (
                listed(self.client, t, namespace, labelSelector=selector) for t in (PODS, _SECRETS)
            )
            return not any(found)

        return poll(is_gone, _GONE_SECONDS)


def _budget_for(error: Exception) -> Budget | None:
    return _NOT_READY if isinstance(error, ApiError) and error.is_transient else None
