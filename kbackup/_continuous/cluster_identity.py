"""Telling whether the cluster at an address is still the one that a backup is of."""

from datetime import datetime, timedelta

from kbackup._archive.log.format import NamespaceMark
from kbackup._archive.log.writer import LogWriter
from kbackup._base.errors import ClusterError
from kbackup._base.times import now
from kbackup._cluster.client import Client, path_of
from kbackup._cluster.errors import ApiError
from kbackup._continuous.witness import Metadata, read_metadata
from kbackup._kube.identity import NAMESPACES

# A creation time is by the server's clock, and a mark's time is by ours.
_CLOCK_MARGIN = timedelta(minutes=5)


class FatalWatchError(ClusterError):
    """Trying again will not help."""


class ClusterIdentity:
    """Goes by the UID of kube-system, or for a caller who may not read it, by a namespace."""

    def __init__(self, client: Client, source_id: str, log_writer: LogWriter) -> None:
        self._client, self._source_id, self._log_writer = client, source_id, log_writer

    def check(self, namespaces: list[str], revision: int | None) -> None:
        """Raise PermanentRefusal for another cluster, and ClusterError if it cannot be told yet."""
        if self._source_id != self._client.transport.connection.fingerprint:
            self._check_kube_system()
        elif namespaces:
            self._check_namespace(namespaces, revision)

    def _check_kube_system(self) -> None:
        found = self._namespace("kube-system")
        if found is None:
            # So it is while an API server starts.
            raise ClusterError("the namespace kube-system cannot be read.")
        if found.uid != self._source_id:
            raise self._another_cluster("kube-system has another UID")

    def _check_namespace(self, namespaces: list[str], revision: int | None) -> None:
        log_writer, mark = self._log_writer, self._log_writer.namespace_mark
        by_cursor = {log_writer.cursor_name("namespaces", name): name for name in namespaces}
        cursor = mark.name if mark and mark.name in by_cursor else next(iter(by_cursor))
        found = self._namespace(by_cursor[cursor])
        if found is None:
            return
        if mark and mark.name == cursor and mark.uid != found.uid and _predates(found, mark):
            raise self._another_cluster(
                f"the namespace {by_cursor[cursor]} has another UID, and is not newer"
            )
        log_writer.namespace_mark = NamespaceMark(
            name=cursor, uid=found.uid, revision=revision or 0, seen=now()
        )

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
            "To watch the new cluster, choose another name."
        )


def _predates(namespace: Metadata, mark: NamespaceMark) -> bool:
    """Whether it is too old to have been made after the marked one was deleted."""
    if namespace.revision.isdecimal() and int(namespace.revision) <= mark.revision:
        return True
    created = namespace.created
    return created is not None and datetime.fromisoformat(created) < mark.seen - _CLOCK_MARGIN
