"""Waiting for the backends of webhooks and APIServices, and then putting those into force."""

import threading
from collections.abc import Callable, Iterable

from kbackup._base.threads import despite_cancellation, pause, poll
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import API_SERVICE, Key, ResourceType
from kbackup._kube.manifests import Manifest, each
from kbackup._kube.pods import is_finished
from kbackup._kube.types.constants import PODS
from kbackup._model.relaxed_webhooks import AWAITING, close, relax
from kbackup._model.restore_options import RestoreOptions
from kbackup._restore.apply.wait import why_pod_is_not_ready
from kbackup._restore.apply.webhooks import edit_configuration, why_unanswered
from kbackup._restore.apply.writer import Writer
from kbackup._restore.backend_types import BackendPlan, CalledService

# The time for a change to reach the API server's admission, or the nodes' Service proxies.
_SPREAD_SECONDS = 0.5


class Backends:
    """Finishes the staged objects of one run. Each method returns what is wrong, or ""."""

    def __init__(self, plan: BackendPlan, writer: Writer, options: RestoreOptions) -> None:
        self._plan, self._writer, self._options = plan, writer, options
        self._one_on_trial = threading.Lock()

    def await_injector(self, key: Key, tell: Callable[[str], None]) -> str:
        problem = self._await_pods(key, tell)
        pause(_SPREAD_SECONDS)
        return problem

    def put_into_force(self, key: Key, type: ResourceType, tell: Callable[[str], None]) -> str:
        """Close a webhook once it answers. Delete an APIService that does not become available."""
        problem = self._await_pods(key, tell)
        if key.qualified_kind == API_SERVICE:
            return self._keep_if_available(key, type, problem)
        if problem:
            edit_configuration(self._writer, type, key, lambda live: relax(live, AWAITING))
        else:
            tell("waiting for its backend to answer")
            problem = _until_fine(lambda: self._try_closed(key, type), self._writer.timeout)
        return problem and f"{problem}. It FAILS OPEN until you run this restore again"

    def _await_pods(self, key: Key, tell: Callable[[str], None]) -> str:
        backends = self._plan.backends.get(key, ()) if self._plan.has_nodes else ()
        is_started = any(backend.is_started for backend in backends)
        if backends:
            tell("waiting for its backend to be ready")
        seconds = self._options._long_timeout if is_started else self._writer.timeout
        return _until_fine(lambda: why_not_ready(self._writer.client, backends), seconds)

    def _try_closed(self, key: Key, type: ResourceType) -> str:
        """Close a configuration, and open it again unless its webhooks answer."""
        # A dead webhook would keep the probes of another configuration from reaching theirs.
        with self._one_on_trial:
            problem = "it was not tried"
            try:
                live = edit_configuration(self._writer, type, key, lambda c: close(c, AWAITING))
                pause(_SPREAD_SECONDS)
                problem = why_unanswered(self._writer.client, live) if live else ""
            finally:
                if problem:
                    with despite_cancellation():
                        edit_configuration(self._writer, type, key, lambda c: relax(c, AWAITING))
            return problem

    def _keep_if_available(self, key: Key, type: ResourceType, problem: str) -> str:
        def why_unavailable() -> str:
            conditions = each(self._writer.read(type, key), "status", "conditions")
            found = next((each for each in conditions if each["type"] == "Available"), {})
            is_up = found.get("status") == "True"
            return "" if is_up else f"it is not available: {found.get('message', 'no status')}"

        if not (problem := problem or _until_fine(why_unavailable, self._writer.timeout)):
            return ""
        self._writer.delete_own(type, key)
        return f"{problem}. It is removed again, or no namespace could be deleted"


def why_not_ready(client: Client, backends: Iterable[CalledService]) -> str:
    """Say which of these backends has no Pod that is ready, or return ""."""
    for backend in backends:
        if (pods := pods_of(client, backend)) is None:
            continue
        reasons = {pod["metadata"]["name"]: why_pod_is_not_ready(pod) for pod in pods}
        if all(reasons.values()):
            cause = next((f"Pod {name}: {why}" for name, why in reasons.items()), "it has no Pod")
            return f"its backend, {backend.service}, is not ready ({cause})"
    return ""


def pods_of(client: Client, backend: CalledService) -> list[Manifest] | None:
    """Return a backend's Pods that may come to serve, or None if they cannot be told."""
    if not backend.selector:
        return None
    try:
        pods = client.all(PODS, backend.service.namespace, labelSelector=backend.selector)
    except ApiError as error:
        return None if error.status == 403 else []
    return [p for p in pods if not (is_finished(p) or p["metadata"].get("deletionTimestamp"))]


def _until_fine(find_problem: Callable[[], str], seconds: float) -> str:
    problems = [""]

    def is_fine() -> bool:
        problems[0] = find_problem()
        return not problems[0]

    poll(is_fine, seconds)
    return problems[0]
