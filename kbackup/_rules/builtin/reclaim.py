"""Reclaim and deletion policies: a restore never lets a cluster destroy a disk or a snapshot."""

from typing import NamedTuple

from kbackup._kube.snapshots import SNAPSHOT_CONTENT
from kbackup._model.marks import ORIGINAL_DELETION_POLICY, ORIGINAL_RECLAIM_POLICY, mark_of
from kbackup.rules import Manifest, RestoreContext, dig, drop, rule


class _ReclaimPolicy(NamedTuple):
    """Where a kind has its policy, and where a restore records the saved one."""

    field: str
    annotation: str
    words: str
    subject: str

    def of(self, manifest: Manifest) -> str:
        return str(dig(manifest, "spec", self.field) or "Retain")

    def is_set_by_restore(self, manifest: Manifest) -> bool:
        return bool(mark_of(manifest, self.annotation)) and self.of(manifest) == "Retain"


_POLICIES = {
    "PersistentVolume": _ReclaimPolicy(
        "persistentVolumeReclaimPolicy",
        ORIGINAL_RECLAIM_POLICY,
        "reclaim policy",
        "disk",
    ),
    SNAPSHOT_CONTENT: _ReclaimPolicy(
        "deletionPolicy", ORIGINAL_DELETION_POLICY, "deletion policy", "snapshot"
    ),
}


@rule(*_POLICIES)
def retain(manifest: Manifest, restore: RestoreContext) -> None:
    """Restore a volume or a snapshot content with the policy Retain.

    Two clusters may now know one disk, and cleaning up one must not destroy it.
    """
    policy = _POLICIES[restore.source.qualified_kind]
    saved = policy.of(manifest)
    if restore.comparing or saved == "Retain":
        return
    manifest["spec"][policy.field] = "Retain"
    metadata = manifest["metadata"]
    metadata["annotations"] = {**(metadata.get("annotations") or {}), policy.annotation: saved}
    restore.warn(
        f"its {policy.words} was {saved}, so its {policy.subject} may be gone; "
        "it comes back as Retain"
    )


@rule(*_POLICIES)
def compare_policies(manifest: Manifest, restore: RestoreContext) -> None:
    """Ignore a Retain policy that a restore set, and refuse an unsafe update away from Retain.

    A policy that someone else changed is still a difference.
    """
    policy = _POLICIES[restore.source.qualified_kind]
    other, live = restore.counterpart, restore.existing
    if other is None:
        return
    if (
        (live and policy.is_set_by_restore(live))
        or _is_restored_from(manifest, other, policy)
        or _is_restored_from(other, manifest, policy)
    ):
        manifest.setdefault("spec", {})[policy.field] = "Retain"
    elif (
        restore.side == "saved" and policy.of(manifest) != "Retain" and policy.of(other) == "Retain"
    ):
        _check_update(manifest, other, policy, restore)
    drop(manifest, "metadata", "annotations", policy.annotation)


def _is_restored_from(copy: Manifest, original: Manifest, policy: _ReclaimPolicy) -> bool:
    """Return whether `copy` is a later object than `original`, made Retain by a restore."""
    later, earlier = copy["metadata"], original["metadata"]
    if not policy.is_set_by_restore(copy) or later.get("uid") == earlier.get("uid"):
        return False
    return (later.get("creationTimestamp") or "") >= (earlier.get("creationTimestamp") or "")


def _check_update(
    saved: Manifest, live: Manifest, policy: _ReclaimPolicy, restore: RestoreContext
) -> None:
    """Refuse to take a live Retain away, unless that only undoes an edit and destroys nothing."""
    if not restore.is_asked_for or not restore.updates_existing:
        return
    if saved["metadata"]["name"] != live["metadata"]["name"]:  # It is created under a new name.
        return
    if saved["metadata"].get("uid") != live["metadata"].get("uid"):
        danger = (
            f"it is not the object that was saved, so another cluster may use its {policy.subject}"
        )
    elif not _may_read_its_claim(live, restore):
        danger = "its claim cannot be read with these rights, and may be gone"
    elif _has_lost_its_claim(live, restore):
        danger = "its claim is gone, so that would destroy its data at once"
    else:
        return
    restore.fail(
        f"its {policy.words} is not changed from Retain to {policy.of(saved)}: {danger}. "
        "Set the policy yourself, or keep Retain with a --transform"
    )


def _may_read_its_claim(volume: Manifest, restore: RestoreContext) -> bool:
    claim = dig(volume, "spec", "claimRef") or {}
    return not claim.get("uid") or restore.may_read(
        "PersistentVolumeClaim", claim["name"], claim["namespace"]
    )


def _has_lost_its_claim(volume: Manifest, restore: RestoreContext) -> bool:
    reference = dig(volume, "spec", "claimRef") or {}
    if not reference.get("uid"):
        return False
    claim = restore.live("PersistentVolumeClaim", reference["name"], reference["namespace"])
    if claim is None or claim["metadata"].get("deletionTimestamp"):
        return True
    is_released = dig(volume, "status", "phase") in ("Released", "Failed")
    return is_released or claim["metadata"]["uid"] != reference["uid"]
