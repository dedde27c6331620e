"""The volumes in a Pod's spec that name storage outside the cluster, with no claim in between."""

from typing import NamedTuple

from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.references import POD_SPEC_PATHS

# For each kind of volume, the fields that tell its data from other data.
_SOURCES = {
    "awsElasticBlockStore": ("volumeID",),
    "azureDisk": ("diskURI",),
    "azureFile": ("shareName",),
    "cephfs": ("monitors", "path"),
    "cinder": ("volumeID",),
    "csi": ("driver",),
    "fc": ("targetWWNs", "lun", "wwids"),
    "flexVolume": ("driver", "options"),
    "flocker": ("datasetName", "datasetUUID"),
    "gcePersistentDisk": ("pdName",),
    "glusterfs": ("path",),
    "hostPath": ("path",),
    "iscsi": ("iqn", "lun"),
    "nfs": ("server", "path"),
    "photonPersistentDisk": ("pdID",),
    "portworxVolume": ("volumeID",),
    "quobyte": ("registry", "volume"),
    "rbd": ("pool", "image"),
    "scaleIO": ("system", "volumeName"),
    "storageos": ("volumeName", "volumeNamespace"),
    "vsphereVolume": ("volumePath",),
}
# A CSI volume with none of these attributes holds secrets or scratch space of the Pod's own.
_CSI_PLACES = ("bucket", "bucketname", "containername", "server", "share", "sharename", "source")


class InlineVolume(NamedTuple):
    """One such volume. Two with the same `data` lead to the same files."""

    name: str
    type: str
    data: str
    is_writable: bool


def inline_volumes(kind: str, manifest: Manifest | None) -> list[InlineVolume]:
    spec = dig(manifest, *POD_SPEC_PATHS[kind]) or {}
    return [
        InlineVolume(volume.get("name", ""), type, data, _is_writable(volume, type, spec))
        for volume in each(spec, "volumes")
        for type in _SOURCES.keys() & volume.keys()
        if isinstance(volume[type], dict) and (data := _data(type, volume[type]))
    ]


def _data(type: str, source: Manifest) -> str:
    values = [source.get(field) or None for field in _SOURCES[type]]
    if type == "csi":
        attributes = (source.get("volumeAttributes") or {}).items()
        if not (places := sorted(pair for pair in attributes if pair[0].lower() in _CSI_PLACES)):
            return ""
        values.append(places)
    return f"{type} {values}"


def _is_writable(volume: Manifest, type: str, spec: Manifest) -> bool:
    mounts = [
        mount
        for containers in ("containers", "initContainers")
        for mount in each(spec, containers, "volumeMounts")
        if mount.get("name") == volume.get("name")
    ]
    # If no container mounts the volume, a sidecar that a webhook injects may.
    is_only_read = mounts and all(mount.get("readOnly") for mount in mounts)
    return not (volume[type].get("readOnly") or is_only_read)
