"""Reading what a cluster knows of Helm releases."""

import contextlib
from collections.abc import Iterable

from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, pages
from kbackup._cluster.transport import Transport
from kbackup._kube.identity import Entry, ResourceType
from kbackup._kube.manifests import decode
from kbackup._kube.releases import STATEFUL_SETS, ReleaseClaims, claim_stem


def list_history(
    transport: Transport, type: ResourceType, namespace: str, revision: str = ""
) -> list[Entry]:
    """Helm's records of one type. Only metadata is read, so no value leaves the server."""
    query = {"labelSelector": "owner=helm"}
    listed = pages(transport, type, namespace, revision=revision, query=query, accept=METADATA_ONLY)
    return [entry for page in listed for entry, _ in page.objects]


class LiveReleaseClaims(ReleaseClaims):
    """Follows a cluster over time: it remembers deleted sets, and looks for new ones."""

    def __init__(self, transport: Transport, namespaces: Iterable[str]) -> None:
        super().__init__()
        self._transport = transport
        for namespace in namespaces:
            with contextlib.suppress(ApiError):  # The capture records it as a gap.
                self._read_sets(namespace)

    def release_of(self, entry: Entry) -> str:
        if claim_stem(entry) and not super().release_of(entry):
            try:
                self._read_sets(entry.namespace)
            except ApiError as error:
                if error.status != 403:
                    raise
        return super().release_of(entry)

    def _read_sets(self, namespace: str) -> None:
        for page in pages(self._transport, STATEFUL_SETS, namespace):
            for entry, body in page.objects:
                self.add_set(entry, decode(body))
