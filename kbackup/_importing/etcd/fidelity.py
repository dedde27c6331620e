"""Checking that the decoding server reads every object, and every field of it.

A server silently drops the protobuf fields that its release does not know. So it is asked for
each object in protobuf again, and the answer is compared with what was stored.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import METADATA_ONLY, pages
from kbackup._cluster.paths import path_of
from kbackup._cluster.transport import TooLarge
from kbackup._importing.etcd.database.protobuf import MalformedError, Message, Value, fields
from kbackup._importing.etcd.past import only
from kbackup._importing.etcd.snapshot import Snapshot
from kbackup._importing.etcd.values import content_of
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType, split_api_version
from kbackup._model.progress import Meter

_PROTOBUF = "application/vnd.kubernetes.protobuf"
_FIRST_PAGE_OBJECTS = 100
_MOST_PAGE_OBJECTS = 2000
_PAGE_BYTES = 4 << 20
_MAX_DEPTH = 40


def check_decoding(
    snapshot: Snapshot, client: Client, catalog: Catalog, release: str, meter: Meter
) -> bool:
    """Note the objects that lose fields, and make gaps of those that the server cannot read.

    Returns whether all were readable, because one unreadable object fails its type's list.
    """
    is_clean = True
    for type_id, api_version, is_protobuf in snapshot.ledger.types():
        if (type := catalog.by_id(type_id)) is None:
            continue
        meter.advance(0, f"checking {type_id}")
        _, version = split_api_version(api_version)
        type = type.at(version) if version in type.versions else type
        try:
            if is_protobuf:
                _compare(snapshot, _items(client, type), type, release)
            else:
                _read_metadata(client, type, "", {})
        except ApiError as error:
            if not _is_undecodable(error):
                raise
            is_clean &= not _find_unreadable(snapshot, client, type, release)
    return is_clean


def _is_undecodable(error: ApiError) -> bool:
    return error.status in (400, 500)


def _read_metadata(
    client: Client, type: ResourceType, namespace: str, query: dict[str, Any]
) -> None:
    for _ in pages(client.transport, type, namespace, query=query, accept=METADATA_ONLY):
        pass


def _compare(snapshot: Snapshot, items: Iterator[bytes], type: ResourceType, release: str) -> None:
    for item in items:
        metadata = Message(item).child(1)
        row = snapshot.ledger.find(type.id, metadata.text(3), metadata.text(1))
        # What is stored in a version that is no longer served is older than the server.
        is_comparable = row and row.is_protobuf and row.api_version == type.api_version
        if row and is_comparable and lacks_fields(content_of(snapshot.value(row.key)), item):
            reason = f"imported without the fields that Kubernetes {release} does not know"
            snapshot.ledger.settle([row.key], "waiting", reason)


def _find_unreadable(snapshot: Snapshot, client: Client, type: ResourceType, release: str) -> bool:
    found = False
    for row in snapshot.ledger.waiting(type.id):
        try:
            _read_metadata(client, type, row.place.namespace, only(row.place.name))
        except ApiError as error:  # Its text may quote the object.
            if not _is_undecodable(error):
                raise
            found = True
            reason = f"damaged, or in a version that Kubernetes {release} cannot read"
            snapshot.ledger.settle([row.key], "gap", reason)
    return found


def _items(client: Client, type: ResourceType) -> Iterator[bytes]:
    path, limit, token = path_of(type), _FIRST_PAGE_OBJECTS, ""
    while True:
        asked = {"limit": limit, "continue": token}
        most = 4 * _PAGE_BYTES if limit > 1 else None
        try:
            answer = client.transport.request("GET", path, asked, accept=_PROTOBUF, most_bytes=most)
        except TooLarge:
            limit = max(1, limit // 16)
            continue
        page = Message(content_of(answer.body))
        yield from page.repeated(2)
        if not (token := page.child(1).text(3)):
            return
        limit = max(1, min(limit * _PAGE_BYTES // len(answer.body), _MOST_PAGE_OBJECTS))


def lacks_fields(stored: bytes, served: bytes, depth: int = 0) -> bool:
    """Return whether a field that is set in one message is absent from the other.

    Kubernetes writes most fields even if they are empty, so an empty one is not counted as set.
    """
    try:
        before, after = _by_number(stored), _by_number(served)
    except MalformedError:  # It is text, which only a conversion or a default has changed.
        return False
    for number, values in before.items():
        if values == after[number]:
            continue
        old, new = Counter(values), Counter(after[number])
        changed, into = list((old - new).elements()), list((new - old).elements())
        if not all(_is_empty(value, depth) for value in changed[len(into) :]):
            return True
        for first, second in zip(changed, into, strict=False):
            nested = isinstance(first, bytes) and isinstance(second, bytes) and depth < _MAX_DEPTH
            if nested and lacks_fields(first, second, depth + 1):  # type: ignore[arg-type]
                return True
    return False


def _by_number(message: bytes) -> defaultdict[int, list[Value]]:
    found: defaultdict[int, list[Value]] = defaultdict(list)
    for number, value in fields(message):
        found[number].append(value)
    return found


def _is_empty(value: Value, depth: int) -> bool:
    if isinstance(value, bytes) and depth < _MAX_DEPTH:
        with suppress(MalformedError):
            return all(_is_empty(each, depth + 1) for _, each in fields(value))
    return not value
