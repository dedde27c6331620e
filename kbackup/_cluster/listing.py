"""Listing wherever the caller is allowed to, and reporting where listing was refused."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from kbackup._base.threads import map_each
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import FEW, METADATA_ONLY, Page, pages
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, decode

Found = tuple[ResourceType, Manifest]


class Read(NamedTuple):
    """One page of a list in a namespace, or with "" of a list of all."""

    namespace: str
    page: Page


class Unread(NamedTuple):
    """A place in which a type could not be listed: a namespace, or with "" the whole cluster."""

    type: ResourceType
    namespace: str
    error: ApiError


def list_where_allowed(
    client: Client,
    type: ResourceType,
    places: Collection[str],
    *,
    across: bool = False,
    **options: Any,
) -> Iterator[Read | Unread]:
    """List a type in these namespaces, and yield its pages and the places that could not be read.

    The place "" is the whole cluster. For that, for many namespaces, or with `across`, it tries one
    list of all, whose pages also have other namespaces' objects. If that is forbidden, it lists
    each named namespace. `options` are those of `pages`.
    """
    if across or "" in places or len(places) > FEW:
        try:
            yield from _read(client, type, "", options)
            return
        except ApiError as error:
            if error.status != 403 or not type.namespaced:
                yield from (Unread(type, place, error) for place in places or [""])
                return
            if "" in places:
                yield Unread(type, "", error)
    for namespace in filter(None, places):
        try:
            yield from _read(client, type, namespace, options)
        except ApiError as error:
            yield Unread(type, namespace, error)


def _read(client: Client, type: ResourceType, namespace: str, options: Any) -> Iterator[Read]:
    for page in pages(client.transport, type, namespace, outlast_compaction=True, **options):
        yield Read(namespace, page)
        del page  # Or two pages would be in memory at once.


class Inventory(NamedTuple):
    """The metadata of the objects that a scan saw, and the places where it could not look."""

    found: list[Found]
    unread: list[Unread]


def scan(
    client: Client,
    types: Catalog,
    places: Collection[str],
    wanted: Callable[[bytes], bool] = lambda _: True,
    query: dict[str, str] | None = None,
) -> Inventory:
    """List the metadata of every object that could be changed or deleted in these places.

    `wanted` sees each object's undecoded metadata.
    """

    def read(type: ResourceType) -> Inventory:
        seen, own = Inventory([], []), places if type.namespaced else [""]
        for part in list_where_allowed(client, type, own, query=query, accept=METADATA_ONLY):
            if isinstance(part, Read):
                bodies = (raw for _, raw in part.page.objects if wanted(raw))
                for metadata in (decode(raw)["metadata"] for raw in bodies):
                    metadata.pop("managedFields", None)
                    seen.found.append((type, {"metadata": metadata}))
            elif part.error.status != 404:
                seen.unread.append(part)
        return seen

    listable = [
        type
        for type in types
        if "list" in type.verbs
        and ("patch" in type.verbs or "delete" in type.verbs)
        and (type.namespaced or "" in places)
        and type.id != "events"
        and types.original(type) is type
    ]
    lists = map_each(read, listable, client.concurrency)
    return Inventory(
        [found for one in lists for found in one.found],
        [unread for one in lists for unread in one.unread],
    )
