"""Deciding whether two versions of an object are the same."""

import hashlib
from typing import NamedTuple

import msgspec

from kbackup._kube.identity import Key, is_builtin_group
from kbackup._kube.manifests import Manifest, are_identical, encode, key_of, kind_of
from kbackup._kube.normalization import only_declared, respelled
from kbackup._kube.snapshots import content_name
from kbackup._rules.metadata import SERVER_FIELDS, without_nulls, without_server_fields

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_SERVER_NOISE = SERVER_FIELDS - {"deletionTimestamp"}


class Comparison(NamedTuple):
    """Two versions of an object that were cleaned alike, so that cleaning is no difference."""

    before: Manifest
    after: Manifest
    whole_before: Manifest
    """The `before` version, with the defaults that are left out where `after` has none."""

    @classmethod
    def of(
        cls, before: Manifest, after: Manifest, before_uid: str | None, after_uid: str | None
    ) -> "Comparison":
        """Pair two cleaned versions.

        A side with no UID never was in a cluster, and so lacks every default.
        """
        before = _with_nulls_of(after, before)
        if before_uid and not after_uid:
            return cls(only_declared(before, after), after, before)
        if after_uid and not before_uid:
            return cls(before, only_declared(after, before), before)
        if are_identical(before, after):
            return cls(before, after, before)
        return cls(respelled(before, after), after, before)

    @property
    def equal(self) -> bool:
        return are_identical(self.before, self.after)

    @property
    def before_is_blank(self) -> bool:
        contents = self.before.keys() - {"apiVersion", "kind", "metadata"}
        return not contents and self.before["metadata"].keys() <= {"name", "namespace"}


def _with_nulls_of(other: Manifest, manifest: Manifest) -> Manifest:
    """Spell the absent fields beside `metadata` as `other` does: as null, or not at all."""
    if None not in manifest.values() and None not in other.values():
        return manifest
    return {name: None for name, value in other.items() if value is None} | without_nulls(manifest)


def fingerprints(comparison: Comparison, live: Manifest) -> tuple[bytes, ...]:
    """Return digests of a live object. If a later reading shares one, nobody has edited it."""
    # Even where status is data, a controller may write it at any moment.
    forms: list[object] = [{n: v for n, v in comparison.before.items() if n != "status"}]
    generation = live["metadata"].get("generation")
    if generation and not is_builtin_group(key_of(live).group):
        # A custom resource reads differently once its CRD has other defaults or fields.
        forms.append([generation, comparison.before["metadata"]])
    return tuple(hashlib.sha256(encode(form)).digest() for form in forms)


def is_same_as_stored(first: Manifest, second: Manifest, with_status: bool = False) -> bool:
    """Return whether two versions are equal without cleaning, ignoring their owners.

    Most are, and this check is far quicker than cleaning.
    """
    if first.get("kind") == "VolumeSnapshot" and content_name(first) != content_name(second):
        return False  # Only its status tells that it was taken again.
    return are_identical(
        without_server_fields(first, with_status), without_server_fields(second, with_status)
    )


def have_same_bytes(key: Key, first: bytes, second: bytes, with_status: bool = False) -> bool:
    """Return whether two bodies differ at most in server fields, and maybe in status.

    No values are decoded.
    """
    if first == second:
        return True
    try:
        is_alike = _contents(first, with_status) == _contents(second, with_status)
        return key.kind != "VolumeSnapshot" and is_alike
    except (msgspec.DecodeError, RecursionError, KeyError):
        return False  # Decoding it in full names the damage.


def _contents(
    body: bytes, with_status: bool
) -> tuple[dict[str, msgspec.Raw], dict[str, msgspec.Raw]]:
    fields = _decode_fields(body)
    metadata = _decode_fields(fields.pop("metadata"))
    if not with_status:
        fields.pop("status", None)
    for name in _SERVER_NOISE:
        metadata.pop(name, None)
    return fields, metadata


def owner_names(manifest: Manifest) -> list[Manifest]:
    """Name an object's owners in a way that holds in any cluster: sorted, and without UIDs."""
    references = manifest["metadata"].get("ownerReferences") or ()
    owners = []
    for key in sorted(Key.of(kind_of(each), each.get("name", "")) for each in references):
        owner = {"kind": key.kind, "name": key.name}
        # Built-in kinds have moved between groups, and stayed the same kind.
        if not is_builtin_group(key.group):
            owner["group"] = key.group
        owners.append(owner)
    return owners
