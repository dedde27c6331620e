"""The numbered segments of a continuous backup's log."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import msgspec
from pydantic import AwareDatetime

from kbackup._archive.envelope import Sealed
from kbackup._archive.records import Blob, Contents
from kbackup._base.errors import DamagedError
from kbackup._base.schema import Frozen
from kbackup._kube.identity import Entry, ResourceType

Operation = Literal["added", "changed", "status", "deleted", "left"]
"""`status` changed nothing else; `left` still exists, but no longer matches the filters."""

Range = tuple[AwareDatetime, AwareDatetime]

RANGES_KEPT = 50
HEARTBEAT_SECONDS = 60


class Base(Frozen):
    """A full copy of the objects, over which later changes are replayed."""

    contents: Contents
    replay_from: int
    """The first segment with changes from after the reading of this base began."""


class NamespaceMark(Frozen):
    """Identifies the cluster for a watcher that may not read kube-system."""

    name: str
    """The namespace's name, spelt like a cursor, and so hashed under encryption."""
    uid: str
    revision: int
    seen: AwareDatetime
    """A time at which the namespace had this UID and revision."""


class Segment(Sealed):
    """A record that is readable without the key. It adds changes, a base, or only coverage."""

    number: int
    previous: str
    """The digest of the record before it, which ties the log together."""
    end: AwareDatetime
    """The segment's end. Its changes were received between the previous segment's end and this."""
    covered: tuple[Range, ...]
    """The latest stretches, up to `end`, in which every type is known to have been followed."""
    base_number: int
    base: Base | None = None
    changes: Blob | None = None
    objects: int
    size: int
    cursors: dict[str, str]
    """The revision from which to resume each watch."""
    shape: str = ""
    """A value that changes when a namespace's labels take it into or out of the backup."""
    last_changes: int | None = None
    """The number of the last earlier segment that has changes."""
    rewound: Literal[True] | None = None
    """etcd was restored: the revisions of later segments cannot be compared with earlier ones."""
    stopped: Literal[True] | None = None
    """The watcher stopped after writing this."""
    namespace_mark: NamespaceMark | None = None

    @property
    def blobs(self) -> tuple[Blob, ...]:
        of_base = self.base.contents.blobs if self.base else ()
        return (*of_base, self.changes) if self.changes else of_base


def record_name(number: int) -> str:
    return f"log/{number:012}.json"


def mark_name(first: int, first_base: int) -> str:
    """Return the name of the empty file that marks where a pruned log begins."""
    return f"pruned/{first:012}-{first_base:012}"


def unique_stem(folder: str, number: int) -> str:
    """Name a segment's file so that two writers who try one number cannot mix their data."""
    return f"{folder}/{number:012}-{secrets.token_hex(8)}"


@dataclass(slots=True)
class RecordedChange:
    """One change to one object, as a file of changes lists it."""

    time: datetime
    operation: Operation
    entry: Entry
    revision: str
    terminating: bool

    @property
    def removes(self) -> bool:
        return self.operation in ("deleted", "left")


_Row = tuple[float, Operation, str, str, str, dict[str, str], str, str, bool]


class _ChangesHeader(msgspec.Struct):
    types: list[ResourceType]
    changes: list[_Row]


def encode_changes(changes: Iterable[tuple[RecordedChange, bytes]]) -> bytes:
    """Encode changes as a header line that lists them, followed by each change's object."""
    types, rows, bodies = {}, [], []
    for change, body in changes:
        entry = change.entry
        types[entry.type.id] = entry.type
        identity = entry.type.id, entry.namespace, entry.name, dict(entry.labels), entry.release
        rows.append(
            (
                change.time.timestamp(),
                change.operation,
                *identity,
                change.revision,
                change.terminating,
            )
        )
        bodies.append(body)
    return b"\n".join(
        [msgspec.json.encode(_ChangesHeader(list(types.values()), rows)), *bodies, b""]
    )


def decode_changes(data: bytes, blob: Blob) -> list[RecordedChange]:
    try:
        header = msgspec.json.decode(data[: data.find(b"\n")], type=_ChangesHeader)
        types = {type.id: type for type in header.types}
        changes = []
        for line, row in enumerate(header.changes, 1):
            time, operation, type, namespace, name, labels, release, revision, terminating = row
            entry = Entry(types[type], namespace, name, labels, release, blob.name, line)
            received = datetime.fromtimestamp(time, UTC)
            changes.append(RecordedChange(received, operation, entry, revision, terminating))
        return changes
    except (ValueError, KeyError, OverflowError, RecursionError, msgspec.DecodeError):
        raise DamagedError(f"{blob.name} is malformed.") from None
