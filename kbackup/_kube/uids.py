"""Where a manifest holds the UIDs of other objects."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kbackup._kube.fields import child_path
from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import Manifest, clone, encode

# A UID that is part of a name, as in pvc-UID, still names the same thing.
_UID = re.compile(r"(?<![\w-])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![\w-])")
_PART_OF_UID = re.compile(rb"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-")
_UID_FIELD = re.compile(r"(.*)(?:uid|Uid|UID)")
_WITH_TARGETS = {("", "Endpoints"), ("discovery.k8s.io", "EndpointSlice")}
# Like a volume, a snapshot's content loses the UID of what it is bound to, and is bound anew.
_BOUND_ANEW = {"snapshot.storage.k8s.io", "groupsnapshot.storage.k8s.io"}


class UidReference(NamedTuple):
    """An object's name and UID, in fields such as `name` and `uid` or `userName` and `userUID`."""

    holder: Manifest
    uid_field: str
    name_field: str
    namespace_field: str

    @property
    def uid(self) -> str:
        return str(self.holder[self.uid_field])

    @property
    def name(self) -> str:
        return str(self.holder[self.name_field])

    @property
    def namespace(self) -> str:
        return str(self.holder.get(self.namespace_field) or "")


def may_hold_uids(key: Key) -> bool:
    """Return whether objects of this kind may refer to others by UID, beside their owners."""
    if is_builtin_group(key.group):
        return key[:2] in _WITH_TARGETS
    return key.group not in _BOUND_ANEW


def has_uids(manifest: Manifest) -> bool:
    """Return whether the contents may have a UID. This is far quicker than a walk."""
    return bool(_PART_OF_UID.search(encode(_contents(manifest))))


def uid_references(manifest: Manifest) -> list[UidReference]:
    return list(_references(_contents(manifest)))


def uids_in(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield the path and the value of whatever looks like a UID in the contents."""
    return _uids(_contents(manifest), "")


def with_uids(manifest: Manifest, new_uids: Mapping[str, str]) -> Manifest:
    """Return a copy in which the references to these UIDs have the new ones."""
    manifest = clone(manifest)
    for reference in uid_references(manifest):
        reference.holder[reference.uid_field] = new_uids.get(reference.uid, reference.uid)
    return manifest


def _contents(manifest: Manifest) -> Manifest:
    return {name: value for name, value in manifest.items() if name not in ("metadata", "status")}


def _references(value: object) -> Iterator[UidReference]:
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, dict):
        for field, child in value.items():
            if isinstance(child, str):
                if found := _UID_FIELD.fullmatch(field):
                    name = f"{found[1]}Name" if found[1] else "name"
                    if isinstance(value.get(name), str):
                        yield UidReference(value, field, name, f"{name}space")
            elif field != "metadata":  # That is the record of an object, not a reference to it.
                yield from _references(child)


def _uids(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _uids(child, child_path(path, name))
    elif isinstance(value, list):
        for position, child in enumerate(value):
            yield from _uids(child, f"{path}[{position}]")
    elif isinstance(value, str):
        yield from ((path, uid) for uid in _UID.findall(value))
