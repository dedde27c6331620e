"""Running hooks in Pods."""

import threading
import time
from typing import TYPE_CHECKING

from kbackup._base.errors import ClusterError
from kbackup._base.threads import despite_cancellation
from kbackup._base.wording import note_verbatim
from kbackup._cluster.client import Client
from kbackup._kube.manifests import Manifest, dig, key_of
from kbackup._volumes.hook_annotations import LEGACY_PRE, POST, PRE, Hook, hook_in
from kbackup._volumes.pod_secrets import without_secrets

if TYPE_CHECKING:
    from kbackup._cluster.pod_exec import ExecResult

# How long to wait for a pre hook after an interruption. A post hook that overtook its pre hook
# would leave that in force.
_LAST_SECONDS_OF_PRE = 10


def run_hook(client: Client, pod: Manifest, hook: Hook) -> str:
    """Run a hook, and return what went wrong, or ""."""
    return _run(client, pod, hook).problem


def _run(
    client: Client, pod: Manifest, hook: Hook, give_up: threading.Event | None = None
) -> "ExecResult":
    from kbackup._cluster.pod_exec import ExecResult, run_in_pod

    key, deadline = key_of(pod), time.monotonic() + hook.seconds

    def why_stop() -> str:
        if give_up and give_up.is_set():
            return "it was interrupted"
        return f"it did not end in {hook.seconds:g} s" if time.monotonic() > deadline else ""

    ended = ExecResult(hook.problem)
    container = hook.container or pod["spec"]["containers"][0]["name"]
    if not hook.problem:
        try:
            ended = run_in_pod(client.transport, key, container, hook.command, why_stop)
        except ClusterError as error:
            ended = ExecResult(str(error).rstrip("."))
    said = ""
    if ended.problem and ended.output:
        said = (
            f"; it printed: {note_verbatim(without_secrets(client, pod, container, ended.output))}"
        )
    problem = f"the {hook.name} of the Pod {key.name} failed: {ended.problem}{said}"
    return ended._replace(problem=ended.problem and problem)


class PodHooks:
    """One Pod's backup hooks. Once `begin` was called, `end` runs the post hook, and only once."""

    def __init__(self, client: Client, pod: Manifest) -> None:
        annotations = dig(pod, "metadata", "annotations")
        self.pod, self._client = pod, client
        self.pre = hook_in(annotations, PRE) or hook_in(annotations, LEGACY_PRE)
        self.post = hook_in(annotations, POST)
        self.is_owed = False
        self.may_be_frozen = False
        """Whether the pre hook may be in force."""
        self.has_held = False
        """Whether the pre hook succeeded, and was to last until the post hook."""
        self._is_over = self._may_overtake = False
        self._give_up = threading.Event()
        self._running, self._ending = threading.Lock(), threading.Lock()

    @property
    def freezes(self) -> bool:
        """Whether its pre hook does something that its post hook must undo."""
        return bool(self.pre and self.post)

    def begin(self) -> str:
        """Run the pre hook, and return what went wrong, or ""."""
        if self.post and self.post.problem:  # Then nothing could undo the pre hook.
            return run_hook(self._client, self.pod, self.post)
        with self._running:
            if self._is_over:
                return "the backup was interrupted"
            self.is_owed = self.post is not None
            if self.pre is None:
                return ""
            self.may_be_frozen = self._may_overtake = self.freezes
            ended = _run(self._client, self.pod, self.pre, self._give_up)
            self.may_be_frozen &= ended.state != "not begun"
            self._may_overtake = ended.state == "unknown"
            self.has_held = self.freezes and not ended.problem
            return ended.problem

    def end(self) -> str:
        """Run the post hook if it is owed, from any thread, and return what went wrong, or ""."""
        with self._ending:
            self._is_over = True
            if self._running.acquire(timeout=_LAST_SECONDS_OF_PRE):
                self._running.release()
            self._give_up.set()
            if not (self.is_owed and self.post):
                return ""
            may_overtake = self._may_overtake
            try:
                with despite_cancellation():
                    problem = run_hook(self._client, self.pod, self.post)
            finally:
                self.is_owed = False
            self.may_be_frozen &= bool(problem) or may_overtake
            return problem
