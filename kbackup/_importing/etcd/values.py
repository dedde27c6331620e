"""What can be told of a stored object without an API server."""

from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from kbackup._importing.etcd.database.protobuf import MalformedError, Message

PROTOBUF = b"k8s\0"


class ValueHead(NamedTuple):
    """What a stored object says that it is."""

    api_version: str
    kind: str
    namespace: str
    name: str


class _Manager(msgspec.Struct):
    time: datetime | None = None


class _ValueMetadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] | None = None
    creation_timestamp: datetime | None = None
    managed_fields: list[_Manager] | None = None


class _JsonValue(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: _ValueMetadata


_decode = msgspec.json.Decoder(_JsonValue).decode


def _from_json(value: bytes) -> _JsonValue:
    try:
        return _decode(value)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        raise MalformedError("it is not an object") from None


def content_of(value: bytes) -> bytes:
    """Return the message inside Kubernetes' protobuf envelope."""
    return Message(value.removeprefix(PROTOBUF)).data(2)


def head_of(value: bytes) -> ValueHead:
    """Return what a value says it is.

    Raise MalformedError unless it is a JSON or protobuf object.
    """
    if not value.startswith(PROTOBUF):
        found = _from_json(value)
        return ValueHead(
            found.api_version, found.kind, found.metadata.namespace, found.metadata.name
        )
    envelope = Message(value.removeprefix(PROTOBUF))
    type, metadata = envelope.child(1), envelope.child(2, 1)
    return ValueHead(type.text(1), type.text(2), metadata.text(3), metadata.text(1))


def uid_of(value: bytes) -> str:
    if value.startswith(PROTOBUF):
        return Message(content_of(value)).child(1).text(5)
    return _from_json(value).metadata.uid


def times_of(value: bytes) -> list[datetime]:
    """Return when the object was created, and when each of its managers last changed it."""
    if not value.startswith(PROTOBUF):
        found = _from_json(value).metadata
        times = (found.creation_timestamp, *(each.time for each in found.managed_fields or ()))
        return [time for time in times if time and time.tzinfo]
    metadata = Message(content_of(value)).child(1)
    stamps = (metadata.child(8), *(Message(each).child(4) for each in metadata.repeated(17)))
    seconds = (stamp.number(1) for stamp in stamps)
    return [datetime.fromtimestamp(each, UTC) for each in seconds if 0 < each < 1 << 33]
