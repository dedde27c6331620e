"""Making a drill's temporary namespaces, and showing that the drill still runs."""

import contextlib
import hashlib
import re
import secrets
import threading
from datetime import datetime, timedelta

from kbackup._base.crews import start_thread
from kbackup._base.errors import ClusterError
from kbackup._base.processes import has_exited, this_process
from kbackup._base.threads import Cancelled
from kbackup._cluster.client import Client
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.selection import EXCLUDE_LABEL
from kbackup._volumes.objects import create_own

DRILL_LABEL = "kbackup.io/drill"
COPY_LABEL = "kbackup.io/drill-copy"
"""The label of the namespaces that hold the copy, and so may talk to each other."""
NAME = re.compile(r"kbackup-drill-([0-9a-f]{8})(?:-.+)?")

_PROCESS, _BEAT = "kbackup.io/drill-process", "kbackup.io/drill-heartbeat"
_MANAGER = "kbackup-drill"
_BEAT_SECONDS = 10.0
_SILENCE = timedelta(minutes=2)
_LONGEST_NAME = 63

_running_here: set[str] = set()


class DrillNamespaces:
    """The namespaces of one drill. Once it has made one, it must be closed."""

    def __init__(self, client: Client) -> None:
        self._client, self.id = client, secrets.token_hex(4)
        self.outside = f"kbackup-drill-{self.id}"
        """The namespace that the copy must be unable to reach."""
        self.made: list[str] = []
        """The names that it has tried to create."""
        self._closed = threading.Event()

    def name_for(self, saved: str) -> str:
        name = f"{self.outside}-{saved}"
        if len(name) <= _LONGEST_NAME:
            return name
        return name[: _LONGEST_NAME - 6] + hashlib.sha256(saved.encode()).hexdigest()[:6]

    def server_time(self) -> datetime:
        """Ask for a namespace as a dry run, which also tells whether the caller may have one."""
        made = create_own(self._client, NAMESPACES, self._manifest(self.outside), dry_run=True)
        return datetime.fromisoformat(made["metadata"]["creationTimestamp"])

    def create(self, name: str) -> None:
        if not self.made:
            _running_here.add(self.id)
            start_thread(self._beat)
        self.made.append(name)
        create_own(self._client, NAMESPACES, self._manifest(name))

    def close(self) -> None:
        self._closed.set()
        _running_here.discard(self.id)

    def _manifest(self, name: str) -> Manifest:
        labels = {
            DRILL_LABEL: self.id,
            EXCLUDE_LABEL: "true",
            # It refuses a Pod that could get around a NetworkPolicy, should one slip through.
            "pod-security.kubernetes.io/enforce": "baseline",
            **({} if name == self.outside else {COPY_LABEL: self.id}),
        }
        annotations = {_PROCESS: this_process()}
        return {"metadata": {"name": name, "labels": labels, "annotations": annotations}}

    def _beat(self) -> None:
        with contextlib.suppress(Cancelled):
            while not self._closed.wait(_BEAT_SECONDS):
                patch = {"metadata": {"annotations": {_BEAT: secrets.token_hex(4)}}}
                for name in list(self.made):
                    with contextlib.suppress(ClusterError):
                        self._client.patch(NAMESPACES, "", name, patch, fieldManager=_MANAGER)


def drill_of(namespace: Manifest) -> str:
    """Return the id of the drill that made a namespace, or "". Its name and label must agree."""
    named = NAME.fullmatch(namespace["metadata"]["name"])
    label = dig(namespace, "metadata", "labels", DRILL_LABEL)
    return named[1] if named and named[1] == label else ""


def is_abandoned(namespace: Manifest, server_time: datetime) -> bool:
    """Return whether the drill that made a namespace is no longer running."""
    process = dig(namespace, "metadata", "annotations", _PROCESS) or ""
    if process and process == this_process():
        return drill_of(namespace) not in _running_here
    managers = each(namespace, "metadata", "managedFields")
    beats = (entry.get("time") for entry in managers if entry.get("manager") == _MANAGER)
    last = max(filter(None, beats), default=namespace["metadata"]["creationTimestamp"])
    return has_exited(process) or server_time - datetime.fromisoformat(last) > _SILENCE
