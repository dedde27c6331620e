"""Reading what a cluster knows of Helm releases."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, pages
from kbackup._kube.identity import Entry, ResourceType
from kbackup._kube.manifests import Manifest, decode
from kbackup._kube.releases import HISTORY_TYPES, ReleaseClaims, newest_records
from kbackup._kube.types.constants import STATEFUL_SETS


def newest_live_records(
    client: Client, namespace: str, revision_for: Callable[[ResourceType], str] = lambda _: ""
) -> tuple[dict[str, Entry], bool]:
    """Return the newest record of each release, and whether every type of record could be read.

    Only metadata is read, so no value leaves the server.
    """
    records, is_whole, query = list[Entry](), True, {"labelSelector": "owner=helm"}
    for type in HISTORY_TYPES:
        at = revision_for(type)
        try:
            for page in pages(
                client.transport, type, namespace, revision=at, query=query, accept=METADATA_ONLY
            ):
                records += (entry for entry, _ in page.objects)
        except ApiError:
            is_whole = False
    return newest_records(records), is_whole


def live_release_claims(client: Client, namespaces: Iterable[str]) -> ReleaseClaims:
    """Find the claims of Helm releases over time: deleted sets are remembered, new ones found."""

    def load(namespace: str) -> Iterator[tuple[Entry, Manifest]]:
        try:
            for page in pages(client.transport, STATEFUL_SETS, namespace):
                yield from ((entry, decode(body)) for entry, body in page.objects)
        except ApiError as error:
            if error.status != 403:
                raise

    claims = ReleaseClaims(load, may_change=True)
    for namespace in namespaces:
        with contextlib.suppress(ApiError):  # The capture records it as a gap.
            claims.load(namespace)
    return claims
