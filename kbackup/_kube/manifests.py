"""Manifests as JSON: decoding, encoding and reaching into them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kbackup._base.errors import DamagedError
from kbackup._kube.identity import Entry, Key, ResourceType, qualified, split_api_version
from kbackup._kube.moved_kinds import current_group

Manifest = dict[str, Any]

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

# Real CRD schemas reach about 60 levels; recursive code here is safe to several hundred.
MAX_DEPTH = 200

_decode = msgspec.json.Decoder(Manifest).decode
_encode = msgspec.json.Encoder(order="sorted").encode
_GO_ESCAPES = [(char.encode(), b"\\u%04x" % ord(char)) for char in "<>&\u2028\u2029"]


def decode(raw: bytes) -> Manifest:
    try:
        manifest = _decode(raw)
    except msgspec.DecodeError as error:
        raise DamagedError(f"An object is not valid JSON: {error}.") from None
    except RecursionError:
        raise too_deep() from None
    if raw.count(b"{") + raw.count(b"[") > MAX_DEPTH:
        check_depth(manifest)
    return manifest


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise too_deep()


def too_deep() -> DamagedError:
    return DamagedError(f"An object is nested deeper than the limit of {MAX_DEPTH} levels.")


def encode(value: Any) -> bytes:
    """Encode as Go does, because the server compares a ControllerRevision's data as bytes."""
    raw = _encode(value)
    for char, escape in _GO_ESCAPES:
        raw = raw.replace(char, escape)
    return raw


def are_identical(first: Any, second: Any) -> bool:
    """Return whether two values are the same JSON. To Python, 1, 1.0 and True are equal."""
    return _encode(first) == _encode(second)


def clone(manifest: Manifest) -> Manifest:
    return _decode(msgspec.json.encode(manifest))


def dig(value: Any, *path: str) -> Any:
    """Return the value at a path of keys, or None where the path ends early."""
    for name in path:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def drop(value: Any, *path: str) -> Any:
    """Remove and return the value at a path, if there is one."""
    holder = dig(value, *path[:-1])
    return holder.pop(path[-1], None) if isinstance(holder, dict) else None


def each(value: Any, *path: str) -> Iterator[Manifest]:
    """Yield every mapping at a path, going through each item of any list on the way."""
    while path and isinstance(value, dict):
        value, path = value.get(path[0]), path[1:]
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from each(item, *path)


def key_of(manifest: Manifest) -> Key:
    metadata = manifest["metadata"]
    group, _ = split_api_version(manifest["apiVersion"])
    return Key(group, manifest["kind"], metadata.get("namespace") or "", metadata["name"])


def controller_of(manifest: Manifest) -> Manifest | None:
    owners = manifest["metadata"].get("ownerReferences") or ()
    return next((owner for owner in owners if owner.get("controller")), None)


def release_of(manifest: Manifest) -> str:
    """Return the Helm release that an object belongs to, as "namespace/name", or ""."""
    metadata = {"name": "", **manifest["metadata"]}
    return _release(msgspec.convert(metadata, _IndexedMetadata))


def kind_of(reference: Manifest | None) -> str:
    """Return the kind of a manifest or of a reference to one, written as `Pod` or `Job.batch`.

    A kind that has left `extensions` is written with its new group.
    """
    if not reference:
        return ""
    group, _ = split_api_version(reference.get("apiVersion", ""))
    kind = str(reference.get("kind"))
    return qualified(kind, current_group(group, kind))


class _Annotations(msgspec.Struct, gc=False):
    release: str = msgspec.field(default="", name="meta.helm.sh/release-name")
    release_namespace: str = msgspec.field(default="", name="meta.helm.sh/release-namespace")


class _IndexedMetadata(msgspec.Struct, gc=False):
    name: str
    namespace: str = ""
    labels: dict[str, str] | None = None
    annotations: _Annotations | None = None


class _Head(msgspec.Struct, gc=False):
    metadata: _IndexedMetadata
    kind: str = ""


_decode_head = msgspec.json.Decoder(_Head).decode
NO_LABELS: dict[str, str] = {}


def index_items(type: ResourceType, items: list[Any]) -> list[tuple[Entry, bytes]]:
    """Turn a list's raw items into entries and one-line bodies, decoding only their metadata."""
    prefix = b'{"apiVersion":%s,"kind":%s,' % (_encode(type.api_version), _encode(type.kind))
    indexed = []
    for item in items:
        head = _decode_head(item)
        metadata = head.metadata
        # Items of built-in kinds come without apiVersion and kind.
        body = bytes(item) if head.kind else prefix + memoryview(item)[1:]
        if b"\n" in body:
            body = body.replace(b"\n", b"")
        labels = metadata.labels or NO_LABELS
        entry = Entry(type, metadata.namespace, metadata.name, labels, _release(metadata))
        indexed.append((entry, body))
    return indexed


def _release(metadata: _IndexedMetadata) -> str:
    if metadata.annotations and metadata.annotations.release:
        return f"{metadata.annotations.release_namespace}/{metadata.annotations.release}"
    if metadata.labels and metadata.labels.get("owner") == "helm":
        return f"{metadata.namespace}/{metadata.labels.get('name', '')}"
    return ""
