"""Proving that a cluster enforces a drill's NetworkPolicy.

A Pod outside the copy listens. A Pod that the policy lets out must reach it, which shows that
there is a way. Then a Pod that the policy confines must fail to, from its first moment on.
"""

from collections.abc import Callable
from functools import partial

from kbackup._base.errors import Error
from kbackup._base.retry import Budget, with_retries
from kbackup._base.threads import poll
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.manifests import Manifest, dig, each, key_of
from kbackup._kube.types.constants import PODS
from kbackup._model.volumes import MOVER_LABEL, MoverOptions
from kbackup._restore.apply.wait import why_pod_is_not_ready
from kbackup._volumes.mover_patch import CONTAINER, MoverPatch
from kbackup._volumes.mover_pod import NO_MESH_ANNOTATIONS, NO_MESH_LABELS, NOBODY
from kbackup._volumes.objects import create_own, delete_own

_LISTEN = """
trap exit TERM
command -v nc >/dev/null || exit 12
while :; do nc -l -p 8080 </dev/null >/dev/null & wait; done
"""
_CONNECT = """
command -v nc >/dev/null || exit 12
for _ in $2; do nc -w 2 "$1" 8080 </dev/null && exit 10; sleep 0.2; done
exit 11
"""
_REACHED, _BLOCKED, _NO_NC = 10, 11, 12
_HOPELESS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# A new namespace gets its default account after a moment.
_NO_ACCOUNT_YET = Budget(12)
_RESOURCES = {"cpu": "100m", "memory": "64Mi"}


class UnprovenError(Error):
    """It is not known that the cluster enforces the policy. The text is the reason."""

    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(reason)
        self.advice = advice or "Choose a cluster that enforces NetworkPolicies"


class NetworkProbe:
    """Runs the three Pods."""

    def __init__(self, client: Client, options: MoverOptions, tell: Callable[[str], None]) -> None:
        self._client, self._options, self._tell = client, options, tell
        self._patch = MoverPatch.read(options.mover_patch)

    def prove(self, inside: str, outside: str) -> None:
        """Raise UnprovenError unless a confined Pod in one namespace cannot reach the other."""
        listener = self._await(self._start(outside, "listener", [_LISTEN]), _has_address)
        address = listener["status"]["podIP"]
        if not self._reaches(inside, "control", address, tries=15):
            raise UnprovenError(
                "even a Pod that the policy lets out cannot reach the probe's listener"
            )
        if self._reaches(inside, "confined", address, tries=3):
            raise UnprovenError("a Pod that the policy confines has reached another namespace")
        if not _has_address(self._client.get(PODS, *key_of(listener)[2:]) or {}):
            raise UnprovenError("the probe's listener ended too early")
        delete_own(self._client, PODS, *key_of(listener)[2:])

    def _reaches(self, namespace: str, role: str, address: str, tries: int) -> bool:
        command = [_CONNECT, "sh", address, " ".join(map(str, range(tries)))]
        pod = self._await(self._start(namespace, role, command), _status_of)
        delete_own(self._client, PODS, *key_of(pod)[2:])
        if (status := _status_of(pod)) not in (_REACHED, _BLOCKED):
            raise UnprovenError(f"the probe ended with status {status}")
        return status == _REACHED

    def _start(self, namespace: str, role: str, script: list[str]) -> Manifest:
        def create(user: int | None) -> Manifest:
            pod = self._pod(role, script, user)
            pod["metadata"] |= {"name": f"kbackup-probe-{role}", "namespace": namespace}
            return with_retries(partial(create_own, self._client, PODS, pod), _budget_for)

        try:
            try:
                return create(NOBODY)
            except ApiError as error:
                if error.status != 403:
                    raise
                return create(None)  # OpenShift assigns a user from the namespace's range.
        except ApiError as error:
            raise UnprovenError(f"the probe's Pod was refused ({error})") from error

    def _pod(self, role: str, script: list[str], user: int | None) -> Manifest:
        container = {
            "name": CONTAINER,
            "image": self._options.mover_image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", *script],
            "resources": {"requests": _RESOURCES, "limits": _RESOURCES},
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        security = {"runAsNonRoot": True, "runAsUser": user}
        spec = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "securityContext": security | {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        }
        labels = NO_MESH_LABELS | ({MOVER_LABEL: "probe"} if role == "control" else {})
        metadata = {"labels": labels, "annotations": NO_MESH_ANNOTATIONS}
        return self._patch.applied_to({"metadata": metadata, "spec": spec})

    def _await(self, pod: Manifest, is_done: Callable[[Manifest], object]) -> Manifest:
        key, why, seconds = key_of(pod), "", self._options._long_timeout

        def look() -> Manifest | None:
            nonlocal why
            live = self._client.get(PODS, key.namespace, key.name)
            if live is None:
                raise UnprovenError("the probe's Pod was deleted")
            why = why_pod_is_not_ready(live)
            if _status_of(live) == _NO_NC or any(reason in why for reason in _HOPELESS):
                problem = "it has no nc" if _status_of(live) else why
                image = self._options.mover_image
                advice = (
                    "Name an image that the cluster can pull, and that has nc, with --mover-image"
                )
                raise UnprovenError(f"the probe cannot use {image} ({problem})", advice)
            self._tell(f"probing the network: {key.name}")
            return live if is_done(live) else None

        if found := poll(look, seconds):
            return found
        why = why or "its Pod still runs"
        reason = f"the probe gave no result within {seconds:g} s ({why})"
        raise UnprovenError(reason, "Give it more time with --timeout")


def _has_address(pod: Manifest) -> bool:
    states = each(pod, "status", "containerStatuses", "state")
    return bool(dig(pod, "status", "podIP")) and any("running" in state for state in states)


def _status_of(pod: Manifest) -> int | None:
    """Return the exit status of a probe, if it has ended. It is never 0."""
    own = (s for s in each(pod, "status", "containerStatuses") if s["name"] == CONTAINER)
    return next((dig(status, "state", "terminated", "exitCode") for status in own), None)


def _budget_for(error: Exception) -> Budget | None:
    is_early = isinstance(error, ApiError) and "service account" in error.message
    return _NO_ACCOUNT_YET if is_early else None
