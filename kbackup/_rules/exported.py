"""Making the manifest that an export writes for one object."""

from typing import Any, NamedTuple

from kbackup._kube.fields import differences, same
from kbackup._kube.identity import Key
from kbackup._kube.manifests import LAST_APPLIED, Manifest, clone, drop
from kbackup._rules.context import Verdict
from kbackup._rules.engine import Prepared, Preparer
from kbackup._rules.metadata import without_server_fields

_NOISE = (
    LAST_APPLIED,
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
)

# What it means that a file lacks a value which a restore would set, by kind and path.
_CONSEQUENCES = {
    ("Job.batch", "spec.suspend"): "it has finished, and applying the file runs it again",
    ("PersistentVolume", "spec.persistentVolumeReclaimPolicy"): (
        "its reclaim policy is not Retain, so deleting its claim in any cluster destroys the data"
    ),
    ("PersistentVolumeClaim", "spec.storageClassName"): (
        "it names no storage class, so it may get a default one that does not match its volume"
    ),
}


class Exported(NamedTuple):
    manifest: Manifest
    warnings: list[str]
    """How applying it differs from restoring it."""


def exported(key: Key, saved: Manifest, preparer: Preparer) -> Exported:
    """Return the saved object without what the rules remove. Raises a Verdict to leave it out.

    What a rule adds or changes is one step of a restore, not a part of the object.
    """
    prepared = preparer.prepare(key, clone(saved))
    if prepared.context.subordinate:
        raise Verdict("skip", "its controller makes it")
    manifest = _only_removals(saved, prepared.body)
    warnings = _consequences(prepared, manifest)
    for annotation in _NOISE:
        drop(manifest, "metadata", "annotations", annotation)
    return Exported(without_server_fields(manifest), warnings)


def _only_removals(saved: Any, cleaned: Any) -> Any:
    """The saved value, without the fields and items that the cleaned one lacks."""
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
    """A list in which anything was added, changed or moved stays as it was saved."""
    remaining = iter(saved)
    for item in cleaned:
        if not any(same(_only_removals(candidate, item), item) for candidate in remaining):
            return saved
    return cleaned


def _consequences(prepared: Prepared, manifest: Manifest) -> list[str]:
    kind = prepared.key.qualified_kind
    paths = [path for path, _, _ in differences(manifest, prepared.body)]
    if known := [_CONSEQUENCES[kind, path] for path in paths if (kind, path) in _CONSEQUENCES]:
        return known
    warnings = []
    if paths:
        warnings.append(f"a restore would change {', '.join(paths)}, but the file is as saved")
    if prepared.context.wants_status and prepared.status:
        warnings.append("a restore would bring its status back, but the file has none")
    return warnings
