"""Telling which disk a PersistentVolume stands for."""

import re

from kbackup._kube.manifests import Manifest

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
