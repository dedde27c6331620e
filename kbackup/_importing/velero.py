"""Objects from a Velero archive, which is streamed and never unpacked."""

import gzip
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any, cast

import msgspec

from kbackup._archive.blobs import read_key
from kbackup._archive.contents import MAX_OBJECT_BYTES
from kbackup._base.errors import DamagedError, Error, UsageError
from kbackup._base.text import counted, some_of
from kbackup._kube.catalog import MIRRORS, Catalog
from kbackup._kube.identity import CRD, Entry, ResourceType, split_api_version
from kbackup._kube.manifests import Manifest, decode, dig, encode, index_items
from kbackup._kube.snapshots import SNAPSHOT, VELERO_DRIVER, VELERO_HANDLE, content_name
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._kube.types.definitions import defined_by
from kbackup._model.results import Gap
from kbackup.stores import KeyMissingError, Readable, Store

RECORD = "velero-backup.json"

# Manifests compress about tenfold, and Velero stores each twice.
MAX_EXPANSION = 500
_EXPANSION_ALLOWANCE = 64 << 20
_FORMATS = ("1", "1.1.0")
_CONTENTS = "volumesnapshotcontents.snapshot.storage.k8s.io"
_OBJECT = re.compile(r"resources/([^/]+)/(?:cluster|namespaces/([^/]+))/[^/]+\.json")
# Each object is there a second time, in a folder named for its version.
_VERSIONED_COPY = re.compile(r"resources/[^/]+/[^/]+/(?:cluster|namespaces/[^/]+)/[^/]+\.json")


def read_velero_record(store: Store, folder: str) -> Manifest | None:
    """Return Velero's own description of the backup."""
    try:
        return decode(read_key(store, folder + RECORD, MAX_OBJECT_BYTES))
    except KeyMissingError:
        return None


def gaps_of(record: Manifest | None) -> tuple[Gap, ...]:
    phase = dig(record, "status", "phase")
    if phase in (None, "Completed"):
        return ()
    return (Gap(group="*", resource="*", reason=f"Velero's backup ended as {phase}"),)


def started_at(record: Manifest | None) -> datetime | None:
    try:
        return datetime.fromisoformat(dig(record, "status", "startTimestamp")).astimezone()
    except (TypeError, ValueError):
        return None


@dataclass
class Archive:
    """Reads the objects of one Velero tarball."""

    where: str
    warnings: list[str] = field(
        default_factory=lambda: [
            "Volume data and native snapshots are not imported. CSI snapshots come back as "
            "VolumeSnapshots for as long as Velero keeps them, but no claim is filled from one."
        ]
    )
    _types: dict[str, ResourceType] = field(default_factory=dict)
    _defined: list[ResourceType] = field(default_factory=list)

    @property
    def catalog(self) -> Catalog:
        """The archive's types, with short names from its CRDs and from Kubernetes' own."""
        known = builtin_catalog().joined(self._defined)
        stored = ((type, known.by_id(type.id) or type) for type in self._types.values())
        named = (
            msgspec.structs.replace(t, aliases=k.aliases, categories=k.categories)
            for t, k in stored
        )
        return Catalog(named).joined(known)

    def objects(self, stream: Readable) -> Iterator[tuple[Entry, bytes]]:
        seen: set[tuple[str, str, str]] = set()
        contents: list[Manifest] = []
        for path, type_id, namespace, body in self._members(stream):
            entry, body = self._indexed(path, type_id, namespace, body)
            identity = MIRRORS.get(entry.type.id, entry.type.id), entry.namespace, entry.name
            if identity not in seen and not _is_openshift_mirror(entry):
                seen.add(identity)
                if entry.type.qualified_kind == SNAPSHOT:
                    contents += filter(None, [_content_from_annotations(decode(body))])
                yield entry, body
        for content in contents:
            name = content["metadata"]["name"]
            if (_CONTENTS, "", name) not in seen:
                seen.add((_CONTENTS, "", name))
                yield self._indexed(name, _CONTENTS, "", encode(content))

    def _members(self, stream: Readable) -> Iterator[tuple[str, str, str, bytes]]:
        strays, recognised = [], False
        try:
            expanded = _Expanded(stream)
            with tarfile.open(fileobj=cast(IO[bytes], expanded), mode="r|") as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]
                    path = self._checked_path(member)
                    expanded.allow(member.size)
                    if member.isfile() and path == "metadata/version":
                        self._check_format(_content(archive, member))
                        recognised = True
                    elif member.isfile() and (found := _OBJECT.fullmatch(path)):
                        recognised = True
                        yield path, found[1], found[2] or "", _content(archive, member)
                    elif not (member.isdir() or _VERSIONED_COPY.fullmatch(path)):
                        strays.append(path)
            while expanded.read(1 << 16):  # gzip's checksum comes at the very end.
                pass
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DamagedError(f"{self.where} is damaged or cut short: {error}.") from None
        if not recognised:
            raise UsageError(f"{self.where} is not a Velero backup: it has no resources folder.")
        if strays:
            self.warnings.append(
                f"Ignored {counted(len(strays), 'file')} in the archive: {some_of(strays, 20)}."
            )

    def _checked_path(self, member: tarfile.TarInfo) -> str:
        path = member.name.removeprefix("./")
        if path.startswith("/") or ".." in path.split("/"):
            raise DamagedError(f"{self.where} is refused: {path!r} leads out of the archive.")
        if member.size > MAX_OBJECT_BYTES:
            raise DamagedError(
                f"{path!r} in {self.where} is over the limit of {MAX_OBJECT_BYTES >> 20} MiB."
            )
        return path

    def _check_format(self, content: bytes) -> None:
        version = content.decode(errors="replace").strip()
        if version not in _FORMATS:
            raise Error(
                f"{self.where} has Velero's format {version[:20]!r}; "
                f"kbackup reads {' and '.join(_FORMATS)}."
            )

    def _indexed(self, path: str, type_id: str, namespace: str, body: bytes) -> tuple[Entry, bytes]:
        try:
            manifest = decode(body)
            group, version = split_api_version(manifest["apiVersion"])
            resource, _, folder_group = type_id.partition(".")
            type = self._types.setdefault(
                type_id, ResourceType(group, version, resource, manifest["kind"], bool(namespace))
            )
            entry, body = index_items(type, [body.strip()])[0]
            if (group, manifest["kind"], entry.namespace) != (folder_group, type.kind, namespace):
                raise ValueError("it does not belong in its folder")
        except (DamagedError, msgspec.DecodeError, ValueError, KeyError, AttributeError) as error:
            raise DamagedError(f"{path!r} in {self.where} is not a valid object: {error}") from None
        if type.qualified_kind == CRD:
            self._defined += filter(None, [defined_by(manifest)])
        return entry, body


def _content_from_annotations(snapshot: Manifest) -> Manifest | None:
    """Make a VolumeSnapshot's content from what Velero noted on it, should the archive lack it."""
    metadata, name = snapshot["metadata"], content_name(snapshot)
    handle, driver = (dig(metadata, "annotations", key) for key in (VELERO_HANDLE, VELERO_DRIVER))
    if not (name and handle and driver):
        return None
    return {
        "apiVersion": snapshot["apiVersion"],
        "kind": "VolumeSnapshotContent",
        "metadata": {"name": name},
        "spec": {
            "deletionPolicy": "Retain",
            "driver": driver,
            "source": {"snapshotHandle": handle},
            "volumeSnapshotRef": {"name": metadata["name"], "namespace": metadata.get("namespace")},
        },
    }


def _is_openshift_mirror(entry: Entry) -> bool:
    """Return whether the entry is Velero's copy of a Namespace or RBAC under OpenShift's name."""
    return entry.type.id in MIRRORS and entry.type.group.endswith(".openshift.io")


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = archive.extractfile(member)
    return stream.read() if stream else b""


class _Expanded:
    """Decompresses, and refuses a bomb: whether in the ratio, or in tar's own headers."""

    def __init__(self, stream: Readable) -> None:
        self._stream, self._packed, self._expanded = stream, 0, 0
        self._gzip = gzip.GzipFile(fileobj=cast(Any, _Counting(self)))
        self.allow(0)

    def allow(self, size: int) -> None:
        self._until = self._expanded + size + (4 << 20)

    def read(self, size: int) -> bytes:
        data = self._gzip.read(size)
        self._expanded += len(data)
        if self._expanded > min(self._until, self._packed * MAX_EXPANSION + _EXPANSION_ALLOWANCE):
            raise DamagedError("The archive is refused: it expands far beyond what manifests do.")
        return data


class _Counting:
    """Counts the compressed bytes that gzip reads."""

    def __init__(self, owner: _Expanded) -> None:
        self._owner = owner

    def read(self, size: int) -> bytes:
        data = self._owner._stream.read(size)
        self._owner._packed += len(data)
        return data
