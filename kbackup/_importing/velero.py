"""Objects from a Velero archive, which is streamed and never unpacked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec

from kbackup._archive.blobs import read_key
from kbackup._archive.contents import MAX_OBJECT_BYTES
from kbackup._base.errors import DamagedError, Error
from kbackup._base.text import counted, some_of
from kbackup._importing.mirrors import without_mirrors
from kbackup._importing.packing import Member, Packed
from kbackup._importing.streams import read_fully
from kbackup._kube.catalog import MIRRORS, Catalog
from kbackup._kube.identity import CRD, Entry, ResourceType, split_api_version
from kbackup._kube.manifests import Manifest, decode, dig, encode, index_items
from kbackup._kube.snapshots import SNAPSHOT, VELERO_DRIVER, VELERO_HANDLE, content_name
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._kube.types.definitions import defined_by
from kbackup._model.results import Gap
from kbackup.stores import KeyMissingError, Store

RECORD = "velero-backup.json"

_VERSION = "metadata/version"
_FORMATS = ("1", "1.1.0")
_CONTENTS = "volumesnapshotcontents.snapshot.storage.k8s.io"
_OBJECT = re.compile(r"resources/([^/]+)/(?:cluster|namespaces/([^/]+))/[^/]+\.json")
# Each object is there a second time, in a folder named for its version.
_VERSIONED_COPY = re.compile(r"resources/[^/]+/[^/]+/(?:cluster|namespaces/[^/]+)/[^/]+\.json")


def holds_backups(folder: Path) -> bool:
    """Return whether a folder is a copy of Velero's prefix, or of one backup's folder in it."""
    return (folder / RECORD).exists() or any(folder.glob(f"backups/*/{RECORD}"))


def belongs_to_archive(name: str) -> bool:
    """Return whether a file's name shows that its archive is Velero's."""
    path = name.removeprefix("./")
    return path == _VERSION or bool(_OBJECT.fullmatch(path))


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
    """The types of its CRDs, in each version that they serve."""

    @property
    def catalog(self) -> Catalog:
        """The archive's types, as its CRDs and Kubernetes itself describe them."""
        known = builtin_catalog().joined(reversed(self._defined))
        defined = {(type.id, type.version): type for type in self._defined}

        def described(type: ResourceType) -> ResourceType:
            named = known.by_id(type.id) or type
            return defined.get((type.id, type.version)) or msgspec.structs.replace(
                type, aliases=named.aliases, categories=named.categories
            )

        return Catalog(map(described, self._types.values())).joined(known)

    def objects(self, archive: Packed) -> Iterator[tuple[Entry, bytes]]:
        return without_mirrors(self._objects(archive))

    def _objects(self, archive: Packed) -> Iterator[tuple[Entry, bytes]]:
        seen: set[tuple[str, str, str]] = set()
        contents: list[Manifest] = []
        for path, type_id, namespace, body in self._members(archive):
            entry, body = self._indexed(path, type_id, namespace, body)
            identity = entry.type.id, entry.namespace, entry.name
            # Velero saves the Namespaces that it needs as such, whatever its filters.
            if identity not in seen and MIRRORS.get(entry.type.id) != "namespaces":
                seen.add(identity)
                if entry.type.qualified_kind == SNAPSHOT:
                    contents += filter(None, [_content_from_annotations(decode(body))])
                yield entry, body
        for content in contents:
            name = content["metadata"]["name"]
            if (_CONTENTS, "", name) not in seen:
                seen.add((_CONTENTS, "", name))
                yield self._indexed(name, _CONTENTS, "", encode(content))

    def _members(self, archive: Packed) -> Iterator[tuple[str, str, str, bytes]]:
        strays = []
        for member in archive.members():
            path = self._checked_path(member)
            if member.stream and path == _VERSION:
                self._check_format(read_fully(member.stream, member.size))
            elif member.stream and (found := _OBJECT.fullmatch(path)):
                yield path, found[1], found[2] or "", read_fully(member.stream, member.size)
            elif not _VERSIONED_COPY.fullmatch(path):
                strays.append(path)
        if strays:
            self.warnings.append(
                f"Ignored {counted(len(strays), 'file')} in the archive: {some_of(strays, 20)}."
            )

    def _checked_path(self, member: Member) -> str:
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
        if type.qualified_kind == CRD and (stored := defined_by(manifest)):
            self._defined += filter(None, (defined_by(manifest, each) for each in stored.versions))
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
