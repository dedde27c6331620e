"""Telling which disk a PersistentVolume stands for, and whether nodes can share it."""

import re

from kbackup._kube.manifests import Manifest, dig

# The fields of a volume source that say how its disk is used, not which one it is.
_SETTING = re.compile(
    r".*[sS]ecret.*|chapAuth.*|fsType|readOnly|type|volumeAttributes|cachingMode|user|keyring"
)


def disk_of(volume: Manifest) -> Manifest:
    """Return the fields of a volume's spec that say where its data is."""
    spec = volume.get("spec") or {}
    disk: Manifest = {
        kind: {field: value for field, value in source.items() if not _SETTING.fullmatch(field)}
        for kind, source in spec.items()
        if isinstance(source, dict) and kind not in ("capacity", "claimRef", "nodeAffinity")
    }
    if "local" in disk or "hostPath" in disk:
        disk["nodeAffinity"] = spec.get("nodeAffinity")
    return disk


def is_for_many_nodes(manifest: Manifest) -> bool:
    """Return whether the access modes of a claim or a volume let several nodes mount it."""
    modes = manifest["spec"].get("accessModes", ())
    return not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(modes)


def binds_late(storage_class: Manifest | None) -> bool:
    """Return whether a class gives a claim its volume only once a Pod mounts that claim."""
    return bool(dig(storage_class, "volumeBindingMode") == "WaitForFirstConsumer")


def why_it_awaits_a_pod(claim: Manifest | None, storage_class: Manifest | None) -> str:
    """Say that a claim gets no volume until a Pod mounts it, or return "" if that is not so."""
    has_node = dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
    if not (claim and binds_late(storage_class)) or has_node or dig(claim, "spec", "volumeName"):
        return ""
    name = dig(storage_class, "metadata", "name")
    return (
        f"it stays Pending until a Pod mounts it, since the class {name} has WaitForFirstConsumer"
    )
