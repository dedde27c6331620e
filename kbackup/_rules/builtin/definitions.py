"""CustomResourceDefinitions."""

from kbackup._kube.conversion.schemas import make_structural, prevent_pruning
from kbackup._kube.identity import CRD
from kbackup.rules import Manifest, RestoreContext, dig, drop, each, rule

_APPROVAL = "api-approved.kubernetes.io"
_UNAPPROVED = "unapproved, restored from a cluster that did not ask for approval"


@rule(CRD, stage="rewrite")
def keep_stored_versions(definition: Manifest, restore: RestoreContext) -> None:
    """Keep the live CRD's stored versions that the saved CRD lacks.

    The server refuses to drop a version in which objects may still be stored.
    """
    live = restore.existing
    saved = {version.get("name") for version in each(definition, "spec", "versions")}
    stored = set(dig(live, "status", "storedVersions") or ()) - saved
    if not stored or not restore.updates_existing or not restore.is_asked_for:
        return
    names = ", ".join(sorted(stored))
    if dig(live, "spec", "conversion", "webhook") and not dig(
        definition, "spec", "conversion", "webhook"
    ):
        restore.fail(
            f"objects may be stored as {names}, and the saved CRD has no webhook to convert them; "
            "migrate them to a saved version first"
        )
    for version in each(live, "spec", "versions"):
        if version["name"] in stored:
            definition["spec"]["versions"].append({**version, "storage": False})
    restore.warn(f"it keeps {names}, which the backup lacks, because objects may be stored so")


@rule(CRD)
def preserve_unknown_fields_by_schema(definition: Manifest, restore: RestoreContext) -> None:
    """Replace `preserveUnknownFields: true` with the equivalent marks in the schemas.

    A server keeps that field on an old CRD, but refuses it on a new one.
    """
    if _is_written_as_v1beta1(definition, restore):
        return
    if not drop(definition, "spec", "preserveUnknownFields"):
        return
    # Where both sides are old CRDs, their schemas are compared as they are.
    both_are_old = dig(restore.counterpart, "spec", "preserveUnknownFields")
    for version in each(definition, "spec", "versions"):
        root = version.setdefault("schema", {}).setdefault("openAPIV3Schema", {})
        root.setdefault("type", "object")
        if not both_are_old:
            make_structural(root)
        prevent_pruning(root)
    restore.note("its schemas preserve unknown fields, in place of spec.preserveUnknownFields")


@rule(CRD)
def mark_as_unapproved(definition: Manifest, restore: RestoreContext) -> None:
    """Give a CRD in one of Kubernetes' own domains the annotation that v1beta1 did not ask for."""
    group = f".{dig(definition, 'spec', 'group')}"
    if not group.endswith((".k8s.io", ".kubernetes.io")):
        return
    path, other = ("metadata", "annotations", _APPROVAL), restore.counterpart
    is_wanted = other is None or dig(other, *path) == _UNAPPROVED
    if is_wanted and not (dig(definition, *path) or _is_written_as_v1beta1(definition, restore)):
        metadata = definition["metadata"]
        metadata["annotations"] = {**(metadata.get("annotations") or {}), _APPROVAL: _UNAPPROVED}
        restore.note(f"its group needs the annotation {_APPROVAL}, so it is marked as unapproved")


def _is_written_as_v1beta1(definition: Manifest, restore: RestoreContext) -> bool:
    return definition["apiVersion"].endswith("/v1beta1") and not restore.comparing
