"""Volumes and claims: bind each claim to its own volume, and never endanger a disk."""

from kbackup.rules import Manifest, RestoreContext, dig, drop, rule

ORIGINAL_POLICY = "kbackup.io/original-reclaim-policy"

_BINDING_ANNOTATIONS = (
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
)
_OFFER_EMPTY = "Pass --empty-volumes to give it a new, empty volume"


@rule("PersistentVolume", "PersistentVolumeClaim")
def bind_anew(manifest: Manifest, restore: RestoreContext) -> None:
    """A claim that says it is bound, to a volume that does not say so too, is Lost."""
    for annotation in _BINDING_ANNOTATIONS:
        drop(manifest, "metadata", "annotations", annotation)
    restore.never_replace("deleting it could destroy its data")


@rule("PersistentVolume")
def reserve_for_its_claim(volume: Manifest, restore: RestoreContext) -> None:
    """A stale claim UID releases the volume; no claimRef at all offers it to anyone."""
    if restore.comparing:
        drop(volume, "spec", "claimRef")
    elif dig(volume, "status", "phase") in ("Released", "Failed"):
        restore.note("it stays Released")
    elif claim := dig(volume, "spec", "claimRef"):
        drop(claim, "uid")
        drop(claim, "resourceVersion")
        restore.note(f"reserved for the claim {claim.get('namespace')}/{claim.get('name')}")


@rule("PersistentVolume")
def retain_the_disk(volume: Manifest, restore: RestoreContext) -> None:
    """Two clusters may now know one disk, and cleaning up one must not destroy it."""
    policy = drop(volume, "spec", "persistentVolumeReclaimPolicy")
    if restore.comparing:
        drop(volume, "metadata", "annotations", ORIGINAL_POLICY)
        return
    if policy is None:  # The server's default is Retain.
        return
    volume["spec"]["persistentVolumeReclaimPolicy"] = "Retain"
    if policy != "Retain":
        volume["metadata"].setdefault("annotations", {})[ORIGINAL_POLICY] = policy
        restore.warn(
            f"its reclaim policy was {policy}, so its disk may be gone; it comes back as Retain"
        )


@rule("PersistentVolumeClaim")
def keep_the_default_class_out(claim: Manifest, restore: RestoreContext) -> None:
    """The target's default class would not match the volume's."""
    spec = claim.get("spec", {})
    if spec.get("volumeName") and "storageClassName" not in spec:
        saved = dig(
            restore.saved("PersistentVolume", spec["volumeName"]), "spec", "storageClassName"
        )
        spec["storageClassName"] = restore.options.storage_class_map.get(saved, saved or "")


@rule("PersistentVolumeClaim")
def find_the_volume(claim: Manifest, restore: RestoreContext) -> None:
    name = dig(claim, "spec", "volumeName")
    if restore.comparing and restore.options.empty_volumes:
        _start_empty(claim)
    if not name or restore.comparing or restore.existing:
        return
    volume = restore.live("PersistentVolume", name)
    if volume is None and restore.saved("PersistentVolume", name):
        restore.note(f"it binds to the volume {name}")
    elif volume is None and not restore.options.empty_volumes:
        restore.warn(f"it stays Pending unless the volume {name} exists. {_OFFER_EMPTY}")
    elif volume is None or not _may_bind(claim, volume, restore):
        _start_empty(claim)
        restore.warn(f"it gets a new, EMPTY volume instead of {name}")


def _may_bind(claim: Manifest, volume: Manifest, restore: RestoreContext) -> bool:
    name, holder = volume["metadata"]["name"], dig(volume, "spec", "claimRef") or {}
    held_by = holder.get("namespace"), holder.get("name")
    wanted_by = claim["metadata"]["namespace"], claim["metadata"]["name"]
    if held_by == wanted_by and holder.get("uid"):
        return _rebind(volume, restore)
    if held_by == wanted_by or not (holder or restore.is_copy):
        restore.note(f"it binds to the volume {name}")
        return True
    if not restore.options.empty_volumes:
        owner = f"the claim {held_by[0]}/{held_by[1]}" if holder else "the original"
        restore.fail(f"its volume {name} belongs to {owner}. {_OFFER_EMPTY}")
    return False


def _rebind(volume: Manifest, restore: RestoreContext) -> bool:
    """Whether the claim gets a volume that still names a deleted claim of the same name."""
    name, spec = volume["metadata"]["name"], volume["spec"]
    if spec.get("persistentVolumeReclaimPolicy") != "Retain":
        problem = f"its volume {name} is being reclaimed. {_OFFER_EMPTY}"
    elif restore.options.rebind_volumes:
        free_it: list[Manifest] = [
            {"op": "test", "path": "/spec/claimRef/uid", "value": spec["claimRef"]["uid"]},
            {"op": "remove", "path": "/spec/claimRef/uid"},
        ]
        restore.patch_first("PersistentVolume", name, free_it)
        restore.note(f"the Released volume {name} is freed for this claim alone")
        return True
    else:
        problem = f"its volume {name} is Released. Pass --rebind-volumes to give it back"
    if not restore.options.empty_volumes:
        restore.fail(problem)
    return False


def _start_empty(claim: Manifest) -> None:
    for field in ("volumeName", "selector", "dataSource", "dataSourceRef"):
        drop(claim, "spec", field)
