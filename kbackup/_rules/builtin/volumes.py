"""Volumes and claims: bind each claim to its own disk, and to no other."""

from kbackup._base.text import some_of
from kbackup._kube.disks import disk_of
from kbackup._kube.fields import differences
from kbackup._kube.normalization import only_declared
from kbackup._model.volumes import SOURCE_NAME, UNFILLED
from kbackup._rules.originals import is_updated, live_original
from kbackup.rules import Manifest, RestoreContext, dig, drop, rule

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
    """Drop the binding annotations of a volume or a claim, and forbid replacing it.

    A claim that says it is bound, to a volume that does not say so too, is Lost.
    """
    for annotation in _BINDING_ANNOTATIONS:
        drop(manifest, "metadata", "annotations", annotation)
    restore.never_replace("deleting it could destroy its data")


@rule("PersistentVolumeClaim")
def ignore_the_unfilled_mark(claim: Manifest, restore: RestoreContext) -> None:
    """Ignore a claim's unfilled mark in comparisons. Only filling the claim removes it."""
    if restore.comparing:
        drop(claim, "metadata", "annotations", UNFILLED)


@rule("PersistentVolumeClaim")
def forget_the_restores_snapshot(claim: Manifest, restore: RestoreContext) -> None:
    """Drop a bound claim's reference to the temporary snapshot of an earlier restore.

    That VolumeSnapshot was deleted when the claim was bound.
    """
    source = dig(claim, "spec", "dataSource", "name") or ""
    if dig(claim, "spec", "volumeName") and SOURCE_NAME.fullmatch(source):
        drop(claim, "spec", "dataSource")
        drop(claim, "spec", "dataSourceRef")


@rule("PersistentVolume")
def reserve_for_its_claim(volume: Manifest, restore: RestoreContext) -> None:
    """Keep a volume's claimRef, without its UID, to reserve the volume for its claim.

    A stale claim UID releases the volume, and no claimRef at all offers it to any claim.
    """
    if restore.comparing:
        drop(volume, "spec", "claimRef")
    elif _is_released(volume):
        restore.note("it stays Released")
    elif claim := dig(volume, "spec", "claimRef"):
        drop(claim, "uid")
        drop(claim, "resourceVersion")
        restore.note(f"reserved for the claim {claim.get('namespace')}/{claim.get('name')}")


@rule("PersistentVolumeClaim")
def find_the_volume(claim: Manifest, restore: RestoreContext) -> None:
    name = dig(claim, "spec", "volumeName")
    if restore.comparing and restore.options.empty_volumes:
        _start_empty(claim)
        if dig(restore.counterpart, "spec", "storageClassName") is None:
            drop(claim, "spec", "storageClassName")  # An empty one gets the target's default.
    if not name or ((restore.comparing or restore.existing) and not _binds_live_claim(restore)):
        return
    volume = restore.live("PersistentVolume", name)
    if not restore.may_read("PersistentVolume", name):
        _decide_without_reading(claim, name, restore)
    elif volume is None and _is_restored_for_the_claim(name, restore):
        restore.note(f"it binds to the volume {name}")
    elif volume is None and not restore.options.empty_volumes:
        restore.warn(f"it stays Pending unless the volume {name} is there for it. {_OFFER_EMPTY}")
    elif volume is None or not (
        _is_saved_disk(volume, restore) and _may_bind(claim, volume, restore)
    ):
        _start_empty(claim)
        restore.warn(f"it gets a new, EMPTY volume instead of {name}")


@rule("PersistentVolumeClaim")
def keep_the_default_class_out(claim: Manifest, restore: RestoreContext) -> None:
    """Give a bound claim that names no storage class the class of its volume.

    The target's default class would not match the volume's.
    """
    spec = claim.get("spec", {})
    if spec.get("volumeName") and "storageClassName" not in spec:
        volume = _as_restored(spec["volumeName"], restore)
        spec["storageClassName"] = dig(volume, "spec", "storageClassName") or ""


def _as_restored(name: str, restore: RestoreContext) -> Manifest | None:
    """Return a saved volume as the mappings and transforms leave it."""
    return restore.rewritten("PersistentVolume", name) or restore.saved("PersistentVolume", name)


def _decide_without_reading(claim: Manifest, name: str, restore: RestoreContext) -> None:
    """Decide on a claim whose volume the caller may not read, and so can hardly create or free."""
    if restore.options.empty_volumes:
        _start_empty(claim)
        restore.warn(f"it gets a new, EMPTY volume instead of {name}")
    elif restore.is_copy and live_original(restore):
        restore.fail(f"its volume {name} belongs to the original. {_OFFER_EMPTY}")
    elif restore.options.rebind_volumes:
        restore.fail(
            f"its volume {name} cannot be read with these rights, so it cannot be freed. "
            "Have it freed, and leave --rebind-volumes out"
        )
    else:
        restore.warn(
            f"its volume {name} cannot be read with these rights, and it stays Pending unless "
            f"that is there for it. {_OFFER_EMPTY}"
        )


def _binds_live_claim(restore: RestoreContext) -> bool:
    """Return whether an update gives a Pending claim its volume, which can be done only once."""
    is_pending = restore.existing is not None and not dig(restore.existing, "spec", "volumeName")
    return is_pending and is_updated(restore) and not restore.options.empty_volumes


def _is_restored_for_the_claim(name: str, restore: RestoreContext) -> bool:
    volume = restore.saved("PersistentVolume", name)
    if volume is None or not restore.selected("PersistentVolume", name):
        return False
    if _is_released(volume) or restore.rewritten("PersistentVolume", name) is None:
        return False
    holder, claim = dig(volume, "spec", "claimRef") or {}, restore.source
    held_by = holder.get("namespace"), holder.get("name")
    return not holder or held_by == (claim.namespace, claim.name)


def _is_released(volume: Manifest) -> bool:
    return dig(volume, "status", "phase") in ("Released", "Failed")


def _is_saved_disk(volume: Manifest, restore: RestoreContext) -> bool:
    """Return whether a live volume is the saved one's disk, as far as the backup can tell."""
    name = volume["metadata"]["name"]
    saved = restore.saved("PersistentVolume", name)
    if saved is None:
        if not dig(volume, "spec", "claimRef"):
            restore.warn(f"the backup lacks the volume {name}, so the live one may be another disk")
        return True
    live_disk, saved_disk = disk_of(volume), disk_of(saved)
    if not saved["metadata"].get("uid"):  # It never was in a cluster, and lacks the defaults.
        live_disk = only_declared(live_disk, saved_disk)
    paths = [path for path, _, _ in differences(live_disk, saved_disk, "spec")]
    # A transform may have moved it, and what that wrote lacks the defaults.
    if paths and (moved := disk_of(_as_restored(name, restore) or saved)) != saved_disk:
        live_disk = only_declared(disk_of(volume), moved)
        paths = [path for path, _, _ in differences(live_disk, moved, "spec")]
    if paths and not restore.options.empty_volumes:
        restore.fail(
            f"the live volume {name} is another disk than the saved one: it differs in "
            f"{some_of(paths, 3)}. {_OFFER_EMPTY}, or create the claim yourself to use that disk"
        )
    return not paths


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
    """Return whether the claim gets a volume that still names a deleted claim of the same name."""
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
