"""Paged lists whose pages stay small however large the objects are."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from kbackup._base.retry import Budget, with_retries
from kbackup._cluster.errors import ApiError, UnreadableAnswerError
from kbackup._cluster.paths import path_of
from kbackup._cluster.transport import JSON, TooLarge, Transport
from kbackup._kube.identity import Entry, ResourceType
from kbackup._kube.manifests import index_items

METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

# More large lists than this at once bring no speed, and each holds a page in memory.
MOST_PARALLEL_LISTS = 8

# Up to this many namespaces are listed one by one, and cluster-scoped objects fetched by name.
# Beyond that, one list of all is cheaper.
FEW = 8

# The server counts pages in objects, but memory is spent in bytes. So each page is sized from the
# one before, and an answer that runs far over is dropped and asked for again in smaller pieces.
_FIRST_PAGE_OBJECTS = 250
_MOST_PAGE_OBJECTS = 4000
_PAGE_BYTES = 3 << 20
_MOST_PAGE_BYTES = 8 << 20
# A server that fails mid-answer has already said 200.
_MALFORMED = Budget(4)


class _ListMetadata(msgspec.Struct):
    revision: str = msgspec.field(default="", name="resourceVersion")
    next: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct):
    # Aggregated APIs may omit either, but a body with no kind is no list at all.
    kind: str
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)
    items: list[msgspec.Raw] | None = None


_decode_list = msgspec.json.Decoder(_List).decode


@dataclass
class Page:
    """One answer to a list: its objects, its continue token and its size in bytes."""

    objects: list[tuple[Entry, bytes]]
    revision: str
    next: str
    size: int


def pages(
    transport: Transport,
    type: ResourceType,
    namespace: str = "",
    *,
    revision: str = "",
    query: dict[str, Any] | None = None,
    accept: str = JSON,
    outlast_compaction: bool = False,
) -> Iterator[Page]:
    """List at an exact `revision`, or at the current one.

    With `outlast_compaction`, a list too slow to finish at one revision goes on at a later one.
    """
    position, limit = _exactly(revision), _FIRST_PAGE_OBJECTS
    while True:
        try:
            asked = {**(query or {}), **position, "limit": limit}
            page = _page(transport, type, namespace, asked, accept)
        except TooLarge:
            limit = max(1, limit // 16)
            continue
        except ApiError as error:
            if not (outlast_compaction and error.status == 410 and error.continue_token):
                raise
            position = {"continue": error.continue_token}
            continue
        position = {"continue": page.next}
        if page.objects:
            fitting = len(page.objects) * _PAGE_BYTES // page.size
            limit = max(1, min(fitting, _MOST_PAGE_OBJECTS))
        yield page
        del page
        if not position["continue"]:
            return


def current_revision(
    transport: Transport, type: ResourceType, namespace: str = "", at: str = ""
) -> str:
    """Return a list's revision. With `at`, test that the server still has that revision."""
    return _page(transport, type, namespace, {**_exactly(at), "limit": 1}, METADATA_ONLY).revision


def name_selector(name: str) -> str:
    """Return the field selector for one name, escaped: a Role's name may hold selector syntax."""
    return "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)


def _exactly(revision: str) -> dict[str, str]:
    return {"resourceVersion": revision, "resourceVersionMatch": revision and "Exact"}


def _page(
    transport: Transport, type: ResourceType, namespace: str, query: dict[str, Any], accept: str
) -> Page:
    most_bytes = _MOST_PAGE_BYTES if query["limit"] > 1 else None

    def fetch() -> Page:
        path = path_of(type, namespace)
        body = transport.request("GET", path, query, accept=accept, most_bytes=most_bytes).body
        found = _decode_list(body)
        objects = index_items(type, found.items or [])
        return Page(objects, found.metadata.revision, found.metadata.next, len(body))

    try:
        return with_retries(fetch, _MALFORMED.only_for(msgspec.DecodeError))
    except RecursionError:
        raise UnreadableAnswerError("an object is nested too deeply to be read") from None
    except msgspec.DecodeError:
        raise UnreadableAnswerError("the list came back cut short or malformed") from None
