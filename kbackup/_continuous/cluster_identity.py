"""Telling whether the cluster at an address is still the one that a backup is of."""

from datetime import timedelta

from kbackup._archive.log.format import NamespaceMark
from kbackup._archive.log.writer import LogWriter
from kbackup._base.errors import ClusterError
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.paths import path_of
from kbackup._continuous.witness import read_metadata
from kbackup._kube.metadata import Metadata
from kbackup._kube.types.constants import NAMESPACES

# A creation time is by the server's clock, and a mark's time is by ours.
_CLOCK_MARGIN = timedelta(minutes=5)


class FatalWatchError(ClusterError):
    """The watcher must stop, because trying again will not help."""


class ClusterIdentity:
    """Recognises a cluster by the UID of kube-system, or if that is forbidden, of a namespace."""

    def __init__(self, client: Client, source_id: str, log_writer: LogWriter) -> None:
        self._client, self._source_id, self._log_writer = client, source_id, log_writer

    def check(self, namespaces: list[str], revision: int | None) -> None:
        """Raise FatalWatchError for another cluster, and ClusterError if that is not clear yet."""
        if self._source_id != self._client.transport.connection.fingerprint:
            self._check_kube_system()
        elif namespaces:
            self._check_namespace(namespaces, revision)

    def _check_kube_system(self) -> None:
        found = self._namespace("kube-system")
        if found is None:
            # This happens while an API server starts.
            raise ClusterError("the namespace kube-system cannot be read.")
        if found.uid != self._source_id:
            raise self._another_cluster("kube-system has another UID")

    def _check_namespace(self, namespaces: list[str], revision: int | None) -> None:
        name, mark = self._log_writer.marked_namespace(namespaces)
        found = self._namespace(name)
        if found is None:
            return
        if mark and mark.uid != found.uid and _predates(found, mark):
            raise self._another_cluster(f"the namespace {name} has another UID, and is not newer")
        self._log_writer.mark_namespace(name, found.uid, revision or 0)

    def _namespace(self, name: str) -> Metadata | None:
        try:
            return read_metadata(self._client, path_of(NAMESPACES, "", name))
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    def _another_cluster(self, evidence: str) -> FatalWatchError:
        return FatalWatchError(
            f"Another cluster now answers at {self._client.transport.connection.server} "
            f"({evidence}), so this watcher stops. The backup keeps what it has recorded. "
            "To watch the new cluster, start again with a --cluster-name, or choose another name."
        )


def _predates(namespace: Metadata, mark: NamespaceMark) -> bool:
    """Return whether the namespace is too old to have been made after the marked one's deletion."""
    if namespace.resource_version.isdecimal() and int(namespace.resource_version) <= mark.revision:
        return True
    created = namespace.creation_timestamp
    return created is not None and created < mark.seen - _CLOCK_MARGIN
