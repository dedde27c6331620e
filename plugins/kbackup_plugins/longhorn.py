"""Longhorn: its records of nodes and processes are skipped, and no Volume is emptied unseen."""

from kbackup.rules import Manifest, RestoreContext, dig, rule
from kbackup_plugins._shared import CLAIM, as_saved

_RECORDS = """
    BackingImageDataSource BackingImageManager Engine EngineFrontend InstanceManager Node Orphan
    Replica Shard ShardGroup ShareManager Snapshot VolumeAttachment
"""


@rule(*(f"{kind}.longhorn.io" for kind in _RECORDS.split()), stage="select")
def skip_records(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it records what a node ran or held, and Longhorn keeps that up itself")


@rule("SystemRestore.longhorn.io", "SupportBundle.longhorn.io", stage="select")
def skip_one_shot_requests(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it is a one-shot request, and must not run again")


@rule("PodDisruptionBudget.policy", stage="select")
def skip_budgets_of_nodes(budget: Manifest, restore: RestoreContext) -> None:
    labels = dig(budget, "spec", "selector", "matchLabels") or {}
    if labels.get("longhorn.io/component") == "instance-manager" and "longhorn.io/node" in labels:
        restore.skip("Longhorn makes it for each node")


@rule("Volume.longhorn.io")
def hold_back_empty_volume(volume: Manifest, restore: RestoreContext) -> None:
    """Fail a Volume that would come back without its data, which its claim would then mount.

    Longhorn gives a Volume with no Replicas new ones.
    """
    restore.never_replace("deleting it would destroy its data")
    saved = as_saved(restore)
    if not (restore.is_created and dig(saved, "metadata", "uid")):
        return
    # The saved `fromBackup` is what it was first made from, however long ago.
    source = dig(volume, "spec", "fromBackup")
    if dig(volume, "spec", "Standby") or (source and source != dig(saved, "spec", "fromBackup")):
        return
    if restore.options.empty_volumes or _is_superseded(restore):
        restore.warn("it comes back without its data, which is not in the backup")
    else:
        restore.fail(
            "it would come back without its data. Restore it from Longhorn's own backup first, "
            "set spec.fromBackup with a --transform, or pass --empty-volumes"
        )


def _is_superseded(restore: RestoreContext) -> bool:
    """Return whether its claim gets a new volume with the saved data."""
    claim = dig(restore.saved("PersistentVolume", restore.source.name), "spec", "claimRef")
    if not claim:
        return False
    place = CLAIM, claim.get("name", ""), claim.get("namespace")
    restored = restore.rewritten(*place) if restore.selected(*place) else None
    return restored is not None and not dig(restored, "spec", "volumeName")
