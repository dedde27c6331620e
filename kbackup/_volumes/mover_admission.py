"""Finding a Pod for a mover that the namespace admits."""

import time
from functools import partial

from kbackup._base.retry import Budget, with_retries
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.manifests import Manifest
from kbackup._kube.types.constants import PODS
from kbackup._volumes.mover_pod import Access, Identity, Task, mover_pod
from kbackup._volumes.mover_resources import Room
from kbackup._volumes.objects import VolumeError, create_own

# A new namespace gets its default account, and a new quota its status, after a moment.
_NOT_READY = Budget(12)


class RefusedError(Exception):
    """Admission did not let a mover in, so nothing ran."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.is_for_quota = "exceeded quota" in message


class FullNodeError(RefusedError):
    """The kubelet of the one node that has the volume found no room for the mover's requests."""


class Admission:
    """Offers one mover's Pod in one form after another.

    A dry run is asked first, but it is made as the caller. The real Pod is made by the Job
    controller, which may have other rights, so its refusal counts in the same way.
    """

    def __init__(self, client: Client, task: Task, access: Access, patience: float) -> None:
        self._client, self._task, self._access, self._patience = client, task, access, patience
        self._identities: list[Identity] = ["workload", "assigned"]
        if task.may_be_root:
            self._identities.insert(0, "root")
        self._with_limits = self._is_frugal = self._is_too_large = False
        self._reason = ""
        self._waiting_since: float | None = None

    def pod(self, node: str, is_alone: bool) -> Manifest:
        """Return the next form of the Pod once it passes a dry run, or raise RefusedError."""
        task, room = self._task, Room.of(self._client, self._task.namespace)
        pod = mover_pod(task, self._access, self._identities[0], node)
        room.fit(pod, is_alone=is_alone, with_limits=self._with_limits, is_frugal=self._is_frugal)
        metadata = pod["metadata"] | {"name": f"{task.name}-trial", "namespace": task.namespace}
        whole = pod | {"metadata": metadata}
        self._is_too_large = is_alone and room.never_has_room_for(whole)
        try:
            strict = bool(self._access.patch.documents)
            trial = partial(create_own, self._client, PODS, whole, dry_run=True, strict=strict)
            with_retries(trial, _budget_for)
        except ApiError as error:
            if error.is_transient:
                raise VolumeError(f"its mover is refused: {error}", began=False) from error
            raise RefusedError(str(error)) from error
        return pod

    def give_way(self, refusal: RefusedError, is_alone: bool) -> None:
        """Choose the next form, or raise VolumeError if there is none."""
        reason = str(refusal)
        if isinstance(refusal, FullNodeError):
            if self._is_frugal:
                raise VolumeError(f"its mover did not run: {reason}", began=False)
            self._is_frugal = True
        elif refusal.is_for_quota:
            # While another mover runs, room is sure to come.
            if self._waiting_since is None or not is_alone:
                self._waiting_since = time.monotonic()
            if self._is_too_large or time.monotonic() - self._waiting_since > self._patience:
                raise VolumeError(f"its mover is refused: {reason}", began=False)
        elif "limit" in reason.lower() and not self._with_limits:
            self._with_limits = True
        else:
            # The last form is for OpenShift alone, and elsewhere its refusal explains nothing.
            if self._identities.pop(0) != "assigned":
                self._reason = reason
            if not self._identities:
                raise VolumeError(f"its mover is refused: {self._reason}", began=False)


def _budget_for(error: Exception) -> Budget | None:
    return _NOT_READY if isinstance(error, ApiError) and error.is_transient else None
