"""Giving decoded objects back the resourceVersion that they had in their cluster."""

from dataclasses import dataclass, field

import msgspec

from kbackup._base.errors import Error
from kbackup._capture.sinks import Objects, Sink
from kbackup._importing.etcd.ledger import Ledger
from kbackup._kube.identity import Entry
from kbackup._kube.manifests import decode, encode


@dataclass
class RevisionSink:
    """Sets each object's resourceVersion, and notes its key as imported once the try is kept."""

    sink: Sink
    ledger: Ledger
    _keys: list[bytes] = field(default_factory=list)

    def add(self, objects: Objects) -> None:
        self.sink.add((entry, self._original(entry, body)) for entry, body in objects)

    def keep(self) -> None:
        self.sink.keep()
        self.ledger.settle(self._keys, "imported")

    def discard(self) -> None:
        self.sink.discard()

    def _original(self, entry: Entry, body: bytes) -> bytes:
        row = self.ledger.find(entry.type.id, entry.namespace, entry.name)
        if row is None:
            raise Error(f"{entry.key} is not in the snapshot. That kind cannot be imported.")
        self._keys.append(row.key)
        return with_revision(body, row.revision)


class _Revision(msgspec.Struct, rename="camel"):
    resource_version: str


class _Revised(msgspec.Struct):
    metadata: _Revision


_decode_revision = msgspec.json.Decoder(_Revised).decode


def with_revision(body: bytes, revision: int) -> bytes:
    """Set `metadata.resourceVersion`, and leave every other byte as the server sent it."""
    field = b'"resourceVersion":"%s"'
    old = field % _decode_revision(body).metadata.resource_version.encode()
    new = str(revision)
    at = body.find(old)
    while at >= 0:
        changed = body[:at] + field % new.encode() + body[at + len(old) :]
        is_last = (at := body.find(old, at + 1)) < 0
        # Another field, such as a claimRef's, may happen to read the same.
        if is_last or _decode_revision(changed).metadata.resource_version == new:
            return changed
    manifest = decode(body)
    manifest["metadata"]["resourceVersion"] = new
    return encode(manifest)
