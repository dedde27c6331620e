"""kbackup's own marks on live objects.

A mark is an annotation. Where admission does not allow that, it is an entry in `managedFields`
that owns an annotation named `NAME=VALUE`. No such annotation exists, so no other writer takes it.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from kbackup._kube.manifests import Manifest, dig
from kbackup._model.dumps import UNLOADED
from kbackup._model.volumes import UNFILLED

ORIGINAL_RECLAIM_POLICY = "kbackup.io/original-reclaim-policy"
ORIGINAL_DELETION_POLICY = "kbackup.io/original-deletion-policy"
CREATED_WITH = (UNFILLED, ORIGINAL_RECLAIM_POLICY, ORIGINAL_DELETION_POLICY)
"""The marks that rules add to an object that is to be created."""

MARKS_MANAGER = "kbackup-marks"


def mark_of(manifest: Manifest | None, name: str) -> str | None:
    """Return the value of a mark, wherever it is kept."""
    value = hidden_marks(manifest).get(name, dig(manifest, "metadata", "annotations", name))
    return value or None


def hidden_marks(manifest: Manifest | None) -> dict[str, str]:
    """Return the marks in `managedFields`. An empty one cancels an annotation that had to stay."""
    for entry in dig(manifest, "metadata", "managedFields") or ():
        if entry.get("manager") == MARKS_MANAGER:
            owned = dig(entry, "fieldsV1", "f:metadata", "f:annotations") or ()
            return dict(name.removeprefix("f:").partition("=")[::2] for name in owned)
    return {}


def managers_with(manifest: Manifest, marks: Mapping[str, str]) -> list[Manifest]:
    """Return the object's `managedFields`, with exactly these hidden marks."""
    entries = manifest["metadata"].get("managedFields") or ()
    others = [entry for entry in entries if entry.get("manager") != MARKS_MANAGER]
    names = [f"{name}={value}" for name, value in marks.items()]
    return [*others, marking_entry(manifest, MARKS_MANAGER, *names)] if names else others


def marking_entry(manifest: Manifest, manager: str, *annotations: str) -> Manifest:
    """Return an entry of `managedFields` that owns these annotations."""
    return {
        "manager": manager,
        "operation": "Update",
        "apiVersion": manifest["apiVersion"],
        # Of more than ten managers, the server merges the oldest.
        "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{name}": {} for name in annotations}}},
    }


def hide_marks(body: Manifest) -> bool:
    """Move the marks of an object to create out of its annotations. Return whether it had any."""
    annotations = body["metadata"].get("annotations") or {}
    marks = {name: annotations.pop(name) for name in CREATED_WITH if name in annotations}
    if marks:
        body["metadata"]["managedFields"] = managers_with(body, marks)
    return bool(marks)


def reveal_marks(manifest: Manifest) -> None:
    """Turn an object's hidden marks into annotations, except the one that is never shown."""
    if marks := hidden_marks(manifest):
        marks.pop(UNLOADED, None)
        metadata = manifest["metadata"]
        annotations = (metadata.get("annotations") or {}) | marks
        metadata["annotations"] = {n: v for n, v in annotations.items() if v or n not in marks}
        metadata["managedFields"] = managers_with(manifest, {})
