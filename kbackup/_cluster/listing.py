"""The metadata of every object in a namespace or a cluster, for finding dependents."""

from collections.abc import Callable
from typing import NamedTuple

from kbackup._base.threads import map_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, pages
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, decode

Found = tuple[ResourceType, Manifest]


class Inventory(NamedTuple):
    """What a scan saw, each object with only its metadata, and the types that it could not list."""

    found: list[Found]
    unread: dict[ResourceType, ApiError]


def scan(
    client: Client,
    catalog: Catalog,
    namespace: str,
    wanted: Callable[[bytes], bool] = lambda _: True,
    query: dict[str, str] | None = None,
) -> Inventory:
    """List one namespace, or with "" everything. `wanted` sees each object's undecoded metadata."""

    def read(type: ResourceType) -> list[Found] | ApiError:
        found: list[Found] = []
        try:
            for page in pages(
                client.transport,
                type,
                namespace,
                query=query,
                accept=METADATA_ONLY,
                outlast_compaction=True,
            ):
                for metadata in (decode(raw)["metadata"] for _, raw in page.objects if wanted(raw)):
                    metadata.pop("managedFields", None)
                    found.append((type, {"metadata": metadata}))
        except ApiError as error:
            return [] if error.status == 404 else error
        return found

    types = [
        type
        for type in catalog
        if "list" in type.verbs
        and ("patch" in type.verbs or "delete" in type.verbs)
        and (type.namespaced or not namespace)
        and type.id != "events"
        and catalog.original(type) is type
    ]
    lists = map_each(read, types, client.concurrency)
    unread = {t: each for t, each in zip(types, lists, strict=True) if isinstance(each, ApiError)}
    return Inventory([each for found in lists if isinstance(found, list) for each in found], unread)
