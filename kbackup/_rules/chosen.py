"""Telling a value that someone chose from one that the server assigned."""

import json

from kbackup._kube.manifests import LAST_APPLIED, Manifest, dig, each


def declared_spec(manifest: Manifest) -> Manifest | None:
    """The spec as the user wrote it, where that is on record."""
    if "uid" not in manifest["metadata"]:
        return manifest.get("spec")
    try:
        spec: Manifest = json.loads(manifest["metadata"]["annotations"][LAST_APPLIED])["spec"]
    except (KeyError, TypeError, ValueError):
        return None
    return spec


def is_owned(manifest: Manifest, *path: str) -> bool:
    """Whether a field manager owns this part of the spec. None owns what the server assigned."""
    owned = each(manifest, "metadata", "managedFields", "fieldsV1", "f:spec")
    return any(dig(fields, *path) is not None for fields in owned)


def is_chosen(manifest: Manifest, field: str) -> bool:
    """Whether a field of the spec has a value that someone chose."""
    if not dig(manifest, "spec", field):
        return False
    return bool(dig(declared_spec(manifest), field)) or is_owned(manifest, f"f:{field}")
