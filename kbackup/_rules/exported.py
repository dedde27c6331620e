"""Making the manifest that an export writes for one object."""

from typing import Any, NamedTuple

from kbackup._kube.fields import differences, same
from kbackup._kube.identity import Key
from kbackup._kube.manifests import LAST_APPLIED, Manifest, drop
from kbackup._kube.snapshots import SNAPSHOT, SNAPSHOT_CONTENT
from kbackup._rules.builtin.workloads import ROLLOUT_ANNOTATIONS
from kbackup._rules.metadata import without_server_fields

# What it means that a file lacks a value which a restore would set, by kind and path.
_CONSEQUENCES = {
    ("Job.batch", "spec.suspend"): "it has finished, and applying the file runs it again",
    ("PersistentVolume", "spec.persistentVolumeReclaimPolicy"): (
        "its reclaim policy is not Retain, so deleting its claim in any cluster destroys the data"
    ),
    (SNAPSHOT_CONTENT, "spec.deletionPolicy"): (
        "its deletion policy is not Retain, so deleting it in any cluster destroys the snapshot"
    ),
    ("PersistentVolumeClaim", "spec.storageClassName"): (
        "it names no storage class, so it may get a default one that does not match its volume"
    ),
}


class Exported(NamedTuple):
    """The manifest that an export writes."""

    manifest: Manifest
    warnings: list[str]
    """How applying it differs from restoring it."""


def as_exported(key: Key, saved: Manifest, for_create: Manifest, restores_status: bool) -> Exported:
    """Return the saved object without what its form for a create lacks.

    What a rule adds or changes is one step of a restore, not a part of the object.
    """
    manifest = _only_removals(saved, for_create)
    if key.qualified_kind in (SNAPSHOT, SNAPSHOT_CONTENT) and "source" in manifest.get("spec", ()):
        # With its saved source, the file would snapshot today's disk.
        manifest["spec"]["source"] = for_create["spec"]["source"]
    paths = [path for path, _, _ in differences(manifest, for_create)]
    for annotation in (LAST_APPLIED, *ROLLOUT_ANNOTATIONS):
        drop(manifest, "metadata", "annotations", annotation)
    warnings = _consequences(key.qualified_kind, paths, restores_status)
    return Exported(without_server_fields(manifest), warnings)


def _only_removals(saved: Any, cleaned: Any) -> Any:
    """Return the saved value, without the fields and items that the cleaned one lacks."""
    if isinstance(saved, dict) and isinstance(cleaned, dict):
        return {
            name: _only_removals(value, cleaned[name])
            for name, value in saved.items()
            if name in cleaned
        }
    if isinstance(saved, list) and isinstance(cleaned, list):
        return _only_removed_items(saved, cleaned)
    return saved


def _only_removed_items(saved: list[Any], cleaned: list[Any]) -> list[Any]:
    """Return the cleaned list if cleaning only removed things, or else the saved list."""
    remaining = iter(saved)
    for item in cleaned:
        if not any(same(_only_removals(candidate, item), item) for candidate in remaining):
            return saved
    return cleaned


def _consequences(kind: str, paths: list[str], restores_status: bool) -> list[str]:
    if known := [_CONSEQUENCES[kind, path] for path in paths if (kind, path) in _CONSEQUENCES]:
        return known
    warnings = []
    if paths:
        warnings.append(f"a restore would change {', '.join(paths)}, but the file is as saved")
    if restores_status:
        warnings.append("a restore would bring its status back, but the file has none")
    return warnings
