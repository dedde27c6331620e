"""CSI volume snapshots: their kinds, and how a VolumeSnapshot leads to the storage system's."""

from kbackup._kube.manifests import Manifest, dig

GROUP = "snapshot.storage.k8s.io"
SNAPSHOT = "VolumeSnapshot.snapshot.storage.k8s.io"
SNAPSHOT_CONTENT = "VolumeSnapshotContent.snapshot.storage.k8s.io"
SNAPSHOT_CLASS = "VolumeSnapshotClass.snapshot.storage.k8s.io"

# Velero copies these from the content to the VolumeSnapshot.
VELERO_HANDLE = "velero.io/csi-volumesnapshot-handle"
VELERO_DRIVER = "velero.io/csi-driver-name"


def content_name(snapshot: Manifest | None) -> str:
    """Return the name of the content that a VolumeSnapshot has or will get, or "" if unknown."""
    name = dig(snapshot, "spec", "source", "volumeSnapshotContentName") or dig(
        snapshot, "status", "boundVolumeSnapshotContentName"
    )
    if name:
        return str(name)
    uid = dig(snapshot, "metadata", "uid")
    return f"snapcontent-{uid}" if uid else ""


def handle_of(content: Manifest | None) -> str:
    """Return the storage system's name for a content's snapshot. "" if none has been taken."""
    given = dig(content, "spec", "source", "snapshotHandle")
    return str(given or dig(content, "status", "snapshotHandle") or "")
