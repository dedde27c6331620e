"""Volume snapshots: restore each as pre-provisioned, from its handle.

Created as it was saved, a VolumeSnapshot or its content has the driver snapshot today's disk.
"""

import hashlib
import re

from kbackup._kube.snapshots import (
    SNAPSHOT,
    SNAPSHOT_CONTENT,
    VELERO_HANDLE,
    content_name,
    handle_of,
)
from kbackup._rules.originals import live_original
from kbackup.rules import Manifest, RestoreContext, dig, drop, rule

_PREFIX = "snapshot.storage.kubernetes.io/"
_SUFFIX = re.compile(r"-restored-[0-9a-f]{8}$")
# A name has at most 253 characters, and the suffix takes 18.
_LONGEST_STEM = 235
_NOT_TAKEN = "the snapshot had not been taken when it was saved, and would be of today's disk"


@rule(SNAPSHOT_CONTENT, stage="rewrite")
def provide_the_saved_snapshot(content: Manifest, restore: RestoreContext) -> None:
    handle = _saved_handle(content, restore)
    if handle:
        content["spec"]["source"] = {"snapshotHandle": handle}
    elif content["metadata"].get("uid") and not restore.comparing:
        restore.skip(_NOT_TAKEN)
    secret_namespace = f"{_PREFIX}deletion-secret-namespace"
    if namespace := dig(content, "metadata", "annotations", secret_namespace):
        content["metadata"]["annotations"][secret_namespace] = restore.namespace(namespace)
    reference = dig(content, "spec", "volumeSnapshotRef") or {}
    name, namespace = reference.get("name"), reference.get("namespace")
    if not (name and namespace):
        return
    reference["name"] = restore.name(SNAPSHOT, name, namespace)
    reference["namespace"] = restore.namespace(namespace)
    if _snapshot_of(restore.source.name, name, namespace, restore) and restore.selected(
        SNAPSHOT, name, namespace
    ):
        metadata = content["metadata"]
        metadata["name"] = _content_for(reference, metadata["name"], handle, restore)


@rule(SNAPSHOT, stage="rewrite")
def name_the_content(snapshot: Manifest, restore: RestoreContext) -> None:
    saved_name = content_name(restore.saved(SNAPSHOT, restore.source.name))
    if not saved_name:  # A manifest that never was in a cluster asks for a new snapshot.
        return
    content = restore.saved(SNAPSHOT_CONTENT, saved_name)
    handle = _saved_handle(content, restore)
    preferred = restore.name(SNAPSHOT_CONTENT, saved_name)
    name = _content_for(snapshot["metadata"], preferred, handle, restore)
    if not (restore.comparing or restore.may_read(SNAPSHOT_CONTENT, name)):
        _check_unreadable_content(name, restore)
    if handle and restore.selected(SNAPSHOT_CONTENT, saved_name):
        # The first name adds the content to the plan, under whichever name.
        for each in (preferred, name):
            restore.needs(SNAPSHOT_CONTENT, each, required=True)
        restore.note(f"it stands for the saved snapshot {handle}")
    elif not (restore.comparing or restore.live(SNAPSHOT_CONTENT, name)):
        _check_without_content(snapshot, content, name == preferred, restore)
    snapshot.setdefault("spec", {})["source"] = {"volumeSnapshotContentName": name}
    if dig(snapshot, "status", "boundVolumeSnapshotContentName"):
        snapshot["status"]["boundVolumeSnapshotContentName"] = name


def _check_unreadable_content(name: str, restore: RestoreContext) -> None:
    """Fail a copy, or else warn, when a snapshot's content cannot be read.

    A content serves one VolumeSnapshot for good, and this one may be bound already.
    """
    unreadable = f"its VolumeSnapshotContent {name} cannot be read with these rights"
    if restore.is_copy and live_original(restore):
        restore.fail(
            f"{unreadable}, and a copy needs one of its own. Pass --exclude-kind volumesnapshots"
        )
    restore.warn(f"{unreadable}; it is of no use unless that waits for it")


def _check_without_content(
    snapshot: Manifest, content: Manifest | None, is_name_free: bool, restore: RestoreContext
) -> None:
    """Decide on a snapshot whose content is neither restored nor waiting in the target."""
    name = content_name(snapshot)
    is_pre_provisioned = dig(snapshot, "spec", "source", "volumeSnapshotContentName")
    if is_pre_provisioned and is_name_free:
        restore.warn(f"it is of no use until the VolumeSnapshotContent {name} exists")
        return
    if content is None:
        was_taken = is_pre_provisioned or dig(snapshot, "status", "boundVolumeSnapshotContentName")
    else:
        was_taken = _saved_handle(content, restore)
    if not was_taken:
        restore.skip(_NOT_TAKEN)
    where = "is left out by the filters" if content else "is not in the backup"
    restore.fail(
        f"its VolumeSnapshotContent {name}, which has the snapshot's handle, {where}. "
        "Include that, or pass --exclude-kind volumesnapshots"
    )


@rule(SNAPSHOT, SNAPSHOT_CONTENT)
def bind_snapshot_anew(manifest: Manifest, restore: RestoreContext) -> None:
    """Drop a snapshot's binding UID, and its controller's annotations and finalizers.

    The snapshot controller adds its own marks again, and never binds to a stale UID.
    """
    restore.never_replace("deleting it could destroy the snapshot")
    for field in ("uid", "resourceVersion"):
        drop(manifest, "spec", "volumeSnapshotRef", field)
    for state in ("created", "deleted"):
        drop(manifest, "metadata", "annotations", f"{_PREFIX}volumesnapshot-being-{state}")
    finalizers = manifest["metadata"].get("finalizers") or []
    finalizers[:] = [name for name in finalizers if not name.startswith(_PREFIX)]


@rule(SNAPSHOT)
def wait_until_bound(snapshot: Manifest, restore: RestoreContext) -> None:
    if dig(snapshot, "spec", "source", "volumeSnapshotContentName"):
        restore.wait_until(
            lambda live: dig(live, "status", "boundVolumeSnapshotContentName"),
            "bound to its content",
        )


@rule(SNAPSHOT)
def compare_by_content(snapshot: Manifest, restore: RestoreContext) -> None:
    """Compare VolumeSnapshots by their content's name, and refuse to update one that differs.

    A snapshot that was taken again from the same claim differs, and a restored one does not.
    """
    own, other = content_name(snapshot), content_name(restore.counterpart)
    if not (own and other):
        return
    snapshot.setdefault("spec", {})["source"] = {"volumeSnapshotContentName": _stem(own)}
    is_written = restore.existing and restore.updates_existing
    if is_written and _stem(own) != _stem(other):
        restore.fail(
            "the live one stands for another snapshot, and is left alone. "
            "Restore the saved one beside it with --rename"
        )


@rule(SNAPSHOT_CONTENT)
def compare_by_handle(content: Manifest, restore: RestoreContext) -> None:
    if restore.comparing and (handle := _saved_handle(content, restore)):
        content["spec"]["source"] = {"snapshotHandle": handle}


@rule(
    "VolumeGroupSnapshot.groupsnapshot.storage.k8s.io",
    "VolumeGroupSnapshotContent.groupsnapshot.storage.k8s.io",
    stage="select",
)
def skip_dynamic_groups(group: Manifest, restore: RestoreContext) -> None:
    source = dig(group, "spec", "source") or {}
    if group["metadata"].get("uid") and ("selector" in source or "volumeHandles" in source):
        restore.skip("it would snapshot today's disks; its members come back as VolumeSnapshots")


def _saved_handle(content: Manifest | None, restore: RestoreContext) -> str:
    """Return a content's handle. In Velero's archives, only its VolumeSnapshot may have it."""
    if content is None or handle_of(content):
        return handle_of(content)
    reference = dig(content, "spec", "volumeSnapshotRef") or {}
    name, namespace = reference.get("name", ""), reference.get("namespace", "")
    snapshot = _snapshot_of(content["metadata"]["name"], name, namespace, restore)
    return str(dig(snapshot, "metadata", "annotations", VELERO_HANDLE) or "")


def _snapshot_of(
    content: str, name: str, namespace: str, restore: RestoreContext
) -> Manifest | None:
    """Return the saved VolumeSnapshot that a content names, if it still has that content."""
    snapshot = restore.saved(SNAPSHOT, name, namespace)
    return snapshot if content_name(snapshot) == content else None


def _content_for(snapshot: Manifest, preferred: str, handle: str, restore: RestoreContext) -> str:
    """Name the content for the VolumeSnapshot that has this name and namespace in the target.

    A content serves one VolumeSnapshot for good, and its source cannot change. So a clone needs
    a new one, and so does a snapshot whose old content was retained.
    """
    name, namespace = snapshot["name"], snapshot.get("namespace")
    live = restore.live(SNAPSHOT, name, namespace)
    if live and not live["metadata"].get("deletionTimestamp"):
        bound = content_name(live)
        has_handle = handle and handle_of(restore.live(SNAPSHOT_CONTENT, bound)) == handle
        return bound if has_handle or _stem(bound) == _stem(preferred) else preferred
    candidate, attempt = preferred, 0
    while content := restore.live(SNAPSHOT_CONTENT, candidate):
        if _is_waiting_for(name, namespace, handle, content):
            break
        attempt += 1
        digest = hashlib.sha256(f"{namespace}/{name}/{attempt}".encode()).hexdigest()
        candidate = f"{_stem(preferred)}-restored-{digest[:8]}"
    return candidate


def _is_waiting_for(name: str, namespace: str | None, handle: str, content: Manifest) -> bool:
    reference = dig(content, "spec", "volumeSnapshotRef") or {}
    if reference.get("uid") or content["metadata"].get("deletionTimestamp"):
        return False
    provided = dig(content, "spec", "source", "snapshotHandle")
    if not provided or (handle and provided != handle):
        return False
    return (reference.get("name"), reference.get("namespace")) == (name, namespace)


def _stem(name: str) -> str:
    """Return a content's name without what a restore has added to it."""
    return _SUFFIX.sub("", name)[:_LONGEST_STEM].rstrip(".-")
