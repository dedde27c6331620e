"""Telling a value that someone chose from one that the server assigned."""

import json

from kbackup._kube.manifests import LAST_APPLIED, Manifest, dig


def declared_spec(manifest: Manifest) -> Manifest | None:
    """Return the spec as the user wrote it, where that is on record."""
    if "uid" not in manifest["metadata"]:
        return manifest.get("spec")
    if not (applied := dig(manifest, "metadata", "annotations", LAST_APPLIED)):
        return None
    try:
        spec: Manifest = json.loads(applied)["spec"]
    except (KeyError, TypeError, ValueError):
        return None
    return spec


def is_owned(manifest: Manifest, *path: str) -> bool:
    """Return whether a field manager owns this part of the spec.

    No manager owns what the server assigned.
    """
    for entry in manifest["metadata"].get("managedFields") or ():
        if dig(entry, "fieldsV1", "f:spec", *path) is not None:
            return True
    return False


def is_chosen(manifest: Manifest, field: str) -> bool:
    """Return whether a field of the spec has a value that someone chose."""
    if not dig(manifest, "spec", field):
        return False
    return bool(dig(declared_spec(manifest), field)) or is_owned(manifest, f"f:{field}")
