"""The Secrets or ConfigMaps in which Helm records each revision of a release."""

import base64
import gzip
import json
import zlib

import yaml

from kbackup.rules import Manifest, dig

UNREADABLE = (ValueError, TypeError, AttributeError, RecursionError, zlib.error, yaml.YAMLError)
"""What reading a record or its manifests raises if Helm did not write them."""

_MAX_RELEASE_BYTES = 256 << 20


def is_record(manifest: Manifest) -> bool:
    return label(manifest, "owner") == "helm" and bool(dig(manifest, "data", "release"))


def label(record: Manifest, name: str) -> str:
    return dig(record, "metadata", "labels", name) or ""


def revision_of(record: Manifest) -> int:
    """Its number, or 0 if it has none."""
    version = label(record, "version")
    return int(version) if version.isdecimal() else 0


def history_of(record: Manifest, among: list[Manifest]) -> list[Manifest]:
    """The records of the same release, oldest first."""
    name = label(record, "name")
    records = (each for each in among if is_record(each) and label(each, "name") == name)
    return sorted(records, key=revision_of)


def unpack(record: Manifest) -> Manifest:
    """Return the release that a record holds."""
    data = base64.b64decode(record["data"]["release"])
    if record["kind"] == "Secret":
        data = base64.b64decode(data)
    if data.startswith(b"\x1f\x8b"):
        data = zlib.decompressobj(wbits=31).decompress(data, _MAX_RELEASE_BYTES)
    return dict(json.loads(data))


def pack(release: Manifest, kind: str) -> str:
    """Return a release as the data of a Secret or ConfigMap."""
    text = json.dumps(release, separators=(",", ":"))
    value = base64.b64encode(gzip.compress(text.encode(), mtime=0))
    return (base64.b64encode(value) if kind == "Secret" else value).decode()
