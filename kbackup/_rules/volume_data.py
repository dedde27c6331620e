"""Rules for the claims whose data a backup has: each gets a new volume, made for that data."""

from kbackup._kube.disks import is_for_many_nodes
from kbackup._kube.identity import STORAGE_CLASS, Key
from kbackup._kube.manifests import key_of
from kbackup._kube.quantities import parse_quantity
from kbackup._kube.snapshots import SNAPSHOT
from kbackup._model.dumps import SavedDump
from kbackup._model.objects import ObjectSet
from kbackup._model.restore_options import RestoreOptions
from kbackup._model.volumes import CLAIM, UNFILLED, SavedVolume
from kbackup.rules import Manifest, Phase, RestoreContext, Rule, dig, drop, rule

_VOLUME = "PersistentVolume"
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def replaced_by_dumps(objects: ObjectSet, options: RestoreOptions) -> set[Key]:
    """Return the claims whose own data the user has declined in favour of a dump."""
    return {key for each in objects.dumps if options.dumps for key in each.saved.claim_keys}


def volumes_to_restore(objects: ObjectSet, options: RestoreOptions) -> dict[Key, SavedVolume]:
    declined = replaced_by_dumps(objects, options)
    return {v.key: v for v in objects.volumes if options.volume_data and v.key not in declined}


class VolumeRules:
    """Knows which claims are to get their saved data."""

    def __init__(self, objects: ObjectSet, options: RestoreOptions) -> None:
        self._backup = objects.name
        self.saved = volumes_to_restore(objects, options)
        self._dumped: dict[Key, SavedDump] = {
            key: each.saved
            for each in (objects.dumps if options._loads_dumps else ())
            for key in each.saved.claim_keys
        }

    def rules(self) -> list[Rule]:
        if not (self.saved or self._dumped):
            return []
        return [
            rule(_VOLUME, stage="rewrite")(self.skip_the_old_volume),
            rule(CLAIM, stage="rewrite")(self.ask_for_a_new_volume),
            rule(CLAIM)(self.prepare_for_its_data),
        ]

    def skip_the_old_volume(self, volume: Manifest, restore: RestoreContext) -> None:
        reference = dig(restore.saved(_VOLUME, restore.source.name), "spec", "claimRef") or {}
        claim = Key.of(CLAIM, reference.get("name", ""), reference.get("namespace", ""))
        method = self._method_for(claim, restore)
        if restore.comparing or not method or _keeps_its_volume(claim, method, restore):
            return
        is_its = dig(restore.saved(CLAIM, claim.name, claim.namespace), "spec", "volumeName")
        if is_its == restore.source.name and restore.selected(CLAIM, claim.name, claim.namespace):
            data = "for the dump" if method == "dump" else "with the saved data"
            restore.skip(f"its claim gets a new volume, {data}")

    def ask_for_a_new_volume(self, claim: Manifest, restore: RestoreContext) -> None:
        """Drop the old volume and data source from a claim that is to get saved data.

        A claim that exists keeps the volume that it has, and that is no difference.
        """
        if not (method := self._method_for(restore.source, restore)):
            return
        live = (dig(restore.existing, "spec") or {}) if restore.comparing else {}
        fields = ["dataSource", "dataSourceRef"]
        if restore.comparing or not _keeps_its_volume(restore.source, method, restore):
            fields.append("volumeName")
            if not restore.comparing:
                _warn_of_its_old_disk(restore.source, restore)
        # Without its selector, it could take anyone's free volume of that class.
        if restore.comparing or method == "snapshots" or _changes_class(restore.source, restore):
            fields.append("selector")
        for field in fields:
            drop(claim, "spec", field)
            if field in live:
                claim["spec"][field] = live[field]
        if "storageClassName" in live:
            claim["spec"].setdefault("storageClassName", live["storageClassName"])

    def prepare_for_its_data(self, claim: Manifest, restore: RestoreContext) -> None:
        volume = self._data_for(restore.source, restore)
        if volume is None or restore.comparing:
            return
        restore.phase = Phase.ASSIGNED_ADDRESSES  # Its mover needs accounts and Secrets.
        metadata, spec = claim["metadata"], claim["spec"]
        if volume.method == "files":
            metadata["annotations"] = {
                **(metadata.get("annotations") or {}),
                UNFILLED: self._backup,
            }
            return
        source = Key.of(SNAPSHOT, volume.source_name(key_of(claim)))
        spec["dataSource"] = {"apiGroup": source.group, "kind": source.kind, "name": source.name}
        spec["dataSourceRef"] = dict(spec["dataSource"])
        requests = spec["resources"]["requests"]
        if (parse_quantity(requests.get("storage")) or 0) < volume.size:
            requests["storage"] = f"{-(-volume.size >> 20)}Mi"
            restore.note(f"it asks for {requests['storage']}, the size of its snapshot")

    def _method_for(self, claim: Key, restore: RestoreContext) -> str:
        """Return "files", "snapshots" or "dump" for a claim that is to get data, or else ""."""
        if claim in self.saved:
            return volume.method if (volume := self._data_for(claim, restore)) else ""
        dump = self._dumped.get(claim)
        if dump is None or not restore.selected(
            dump.key.qualified_kind, dump.key.name, claim.namespace
        ):
            return ""
        if _takes_its_old_disk(claim, restore):
            return ""
        # A disk that may still exist has newer data than the dump, or other data beside it.
        is_shared = is_for_many_nodes(restore.saved(CLAIM, claim.name, claim.namespace) or {})
        may_remain = _keeps_its_name(claim, restore) and (is_shared or _is_retained(claim, restore))
        return "" if may_remain and not restore.options.dumps else "dump"

    def _data_for(self, claim: Key, restore: RestoreContext) -> SavedVolume | None:
        volume = self.saved.get(claim)
        return None if volume is None or _takes_its_old_disk(claim, restore) else volume


def _changes_class(claim: Key, restore: RestoreContext) -> bool:
    name = dig(restore.saved(CLAIM, claim.name, claim.namespace), "spec", "storageClassName")
    return bool(restore.options.storage_class_map.get(name or "", name) != name)


def _keeps_its_name(claim: Key, restore: RestoreContext) -> bool:
    in_target = restore.namespace(claim.namespace), restore.name(CLAIM, claim.name, claim.namespace)
    return in_target == (claim.namespace, claim.name)


def _keeps_its_volume(claim: Key, method: str, restore: RestoreContext) -> bool:
    """Return whether the claim's own volume is filled, as no provisioner would make another."""
    if method == "snapshots" or restore.options.empty_volumes:
        return False
    if _changes_class(claim, restore) or not _keeps_its_name(claim, restore):
        return False
    spec = dig(restore.saved(CLAIM, claim.name, claim.namespace), "spec") or {}
    name = spec.get("storageClassName")
    if spec.get("selector") or name == "":
        return True
    found = name and (restore.live(STORAGE_CLASS, name) or restore.saved(STORAGE_CLASS, name))
    if found:
        return bool(found.get("provisioner") == NO_PROVISIONER)
    volume = restore.saved(_VOLUME, spec.get("volumeName") or "")
    provisioner = dig(volume, "metadata", "annotations", "pv.kubernetes.io/provisioned-by")
    return volume is not None and not provisioner


def _takes_its_old_disk(claim: Key, restore: RestoreContext) -> bool:
    """Return whether the user asks for the claim's old disk, and that disk is retained."""
    is_asked = restore.options.rebind_volumes
    return is_asked and _is_retained(claim, restore) and _keeps_its_name(claim, restore)


def _warn_of_its_old_disk(claim: Key, restore: RestoreContext) -> None:
    """Warn where a claim gets a new volume, although it could have its retained disk back."""
    if not (_keeps_its_name(claim, restore) and _is_retained(claim, restore)):
        return
    name = _volume_of(claim, restore)
    live = restore.live(_VOLUME, name)
    holder = dig(live, "spec", "claimRef")
    if holder and (holder.get("namespace"), holder.get("name")) != (claim.namespace, claim.name):
        return
    state = "is retained, and may hold" if live else "was retained, so its disk may still hold"
    restore.warn(
        f"its old volume {name} {state} NEWER data than the backup. That disk is left as it is. "
        "To use it instead, pass --rebind-volumes. If this restore has run, first undo it with "
        "--delete-claims"
    )


def _volume_of(claim: Key, restore: RestoreContext) -> str:
    return dig(restore.saved(CLAIM, claim.name, claim.namespace), "spec", "volumeName") or ""


def _is_retained(claim: Key, restore: RestoreContext) -> bool:
    name = _volume_of(claim, restore)
    volume = restore.live(_VOLUME, name) or restore.saved(_VOLUME, name)
    return bool(dig(volume, "spec", "persistentVolumeReclaimPolicy") == "Retain")
