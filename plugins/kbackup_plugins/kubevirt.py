"""KubeVirt and CDI: a VirtualMachine starts from its own disks, and nothing is imported again."""

import re
from uuid import NAMESPACE_URL, uuid5

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop, each, rule
from kbackup_plugins._shared import (
    CLAIM,
    annotation,
    as_saved,
    controller_kind,
    keep_live,
    label,
    put,
    starts_empty,
    will_exist,
)

_MACHINE = "VirtualMachine.kubevirt.io"
_INSTANCE = "VirtualMachineInstance.kubevirt.io"
_DATA_VOLUME = "DataVolume.cdi.kubevirt.io"
_POPULATED_FOR = "cdi.kubevirt.io/storage.populatedFor"
_PRE_POPULATED = "cdi.kubevirt.io/storage.prePopulated"
_RESERVED_LABELS = """
    created-by install-strategy migrationJobUID migrationTargetNodeName nodeName schedulable
"""
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@rule(
    "VirtualMachineInstanceMigration.kubevirt.io",
    "VirtualMachineBackup.backup.kubevirt.io",
    "VirtualMachineClone.clone.kubevirt.io",
    "VirtualMachineExport.export.kubevirt.io",
    "VirtualMachineRestore.snapshot.kubevirt.io",
    "VirtualMachineSnapshot.snapshot.kubevirt.io",
    "VirtualMachineSnapshotContent.snapshot.kubevirt.io",
    stage="select",
)
def skip_one_shot_requests(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it is a one-shot request, and must not run again")


@rule(_INSTANCE, stage="select")
def skip_instances_that_come_back_or_are_over(instance: Manifest, restore: RestoreContext) -> None:
    if controller := controller_of(instance):
        restore.skip(f"its {controller['kind']} starts a new one")
    if dig(instance, "status", "phase") in ("Succeeded", "Failed"):
        restore.skip("it has finished, and would run again")


@rule("PodDisruptionBudget.policy", stage="select")
def skip_budgets_of_instances(budget: Manifest, restore: RestoreContext) -> None:
    if controller_kind(budget) == _INSTANCE:
        restore.skip("it lasts only as long as its VirtualMachineInstance")


@rule(CLAIM, stage="select")
def skip_unfinished_claims(claim: Manifest, restore: RestoreContext) -> None:
    if controller_kind(claim) == CLAIM and restore.source.name.startswith("prime-"):
        restore.skip("CDI uses it only while it fills another claim")
    if controller_kind(claim) != _DATA_VOLUME or annotation(claim, _POPULATED_FOR):
        return
    if _is_unfinished(restore.saved(_DATA_VOLUME, restore.source.name)):
        restore.skip("it was still being filled, so its DataVolume starts again")


def _is_unfinished(volume: Manifest | None) -> bool:
    return dig(volume, "status", "phase") not in (None, "", "Unknown", "Succeeded")


@rule(CLAIM)
def mark_as_populated(claim: Manifest, restore: RestoreContext) -> None:
    """Tell CDI that a claim has its data, so that its DataVolume adopts it as it is."""
    if controller_kind(claim) != _DATA_VOLUME:
        return
    if restore.comparing:
        drop(claim, "metadata", "annotations", _POPULATED_FOR)
    elif starts_empty(claim, restore):
        restore.skip("it would be an empty disk, so its DataVolume fills a new one from its source")
    else:
        put(claim, "metadata", "annotations", _POPULATED_FOR, value=claim["metadata"]["name"])
        restore.note("it is marked as populated, so CDI imports nothing over it")


@rule(_DATA_VOLUME)
def follow_its_claim(volume: Manifest, restore: RestoreContext) -> None:
    """Create a DataVolume after its claim, and fail one that would replace a used disk."""
    restore.never_replace("its claim holds a disk")
    keep_live(volume, restore, "metadata", "annotations", _PRE_POPULATED)
    if not restore.is_created:
        return
    name = volume["metadata"]["name"]
    restore.needs(CLAIM, name, required=True)
    has_claim = name == restore.name(CLAIM, restore.source.name)
    has_claim = has_claim and will_exist(restore, CLAIM, restore.source.name)
    if not has_claim or restore.options.empty_volumes:
        drop(volume, "metadata", "annotations", _PRE_POPULATED)  # It would wait for a claim.
    is_base_image = label(volume, "cdi.kubevirt.io/dataImportCron")
    if not (has_claim or is_base_image) and dig(volume, "status", "phase") == "Succeeded":
        _hold_back_import(name, restore)


def _hold_back_import(name: str, restore: RestoreContext) -> None:
    if not restore.options.empty_volumes:
        restore.fail(
            f"the claim {name} is neither restored nor live, so CDI would fill a new disk from "
            "its first source. Restore that claim too, or pass --empty-volumes"
        )
    restore.warn(f"the disk {name} is filled anew from its source")


@rule(_MACHINE, _INSTANCE)
def follow_its_disks(machine: Manifest, restore: RestoreContext) -> None:
    if restore.comparing:
        return
    for volume in each(machine, *_instance_spec(restore), "volumes"):
        if name := dig(volume, "dataVolume", "name"):
            restore.needs(_DATA_VOLUME, name, required=True)
        if name := name or dig(volume, "persistentVolumeClaim", "claimName"):
            restore.needs(CLAIM, name, required=True)
    if not (restore.is_created and dig(machine, "metadata", "uid")):
        return
    for template in each(machine, "spec", "dataVolumeTemplates"):
        name = dig(template, "metadata", "name") or ""
        saved = restore.saved(_DATA_VOLUME, name)
        if not (_is_unfinished(saved) or will_exist(restore, CLAIM, name)):
            _hold_back_import(name, restore)


def _instance_spec(restore: RestoreContext) -> tuple[str, ...]:
    return ("spec", "template", "spec") if restore.source.qualified_kind == _MACHINE else ("spec",)


@rule(_INSTANCE)
def drop_reserved_labels(instance: Manifest, _: RestoreContext) -> None:
    """Drop the labels that KubeVirt refuses from anyone but itself."""
    for name in _RESERVED_LABELS.split():
        drop(instance, "metadata", "labels", f"kubevirt.io/{name}")


@rule(_MACHINE, _INSTANCE)
def give_a_copy_its_own_identity(machine: Manifest, restore: RestoreContext) -> None:
    """Replace the MAC addresses, firmware UUID and generated serial that are the original's."""
    if not restore.is_copy or restore.side != "saved":
        return
    domain = (*_instance_spec(restore), "domain")
    saved = as_saved(restore)
    taken = {i.get("macAddress") for i in each(saved, *domain, "devices", "interfaces")}
    live = {i.get("name"): i for i in each(restore.existing, *domain, "devices", "interfaces")}
    for interface in each(machine, *domain, "devices", "interfaces"):
        if interface.get("macAddress") in taken:
            drop(interface, "macAddress")
            if own := dig(live.get(interface.get("name")), "macAddress"):
                interface["macAddress"] = own
    place = f"{machine['metadata'].get('namespace')}/{machine['metadata']['name']}"
    for field in ("uuid", "serial"):
        path = (*domain, "firmware", field)
        old = dig(saved, *path)
        # A serial in another form is a user's, and may hold settings for cloud-init.
        if dig(machine, *path) != old or (field == "serial" and not _UUID.fullmatch(old or "")):
            continue
        # Without a UUID, KubeVirt may derive one from the name, which a copy can share.
        put(machine, *path, value=str(uuid5(NAMESPACE_URL, f"{place}/{field}/{old}")))
        keep_live(machine, restore, *path)
    restore.note("the copy gets its own MAC addresses and firmware UUID")


@rule(_MACHINE)
def stay_stopped(machine: Manifest, restore: RestoreContext) -> None:
    """Halt a machine whose one run is over. Only its old instance and its status told so."""
    strategy = dig(machine, "spec", "runStrategy")
    is_over = dig(machine, "status", "printableStatus") == "Stopped"
    if not (is_over and strategy in ("Once", "RerunOnFailure")):
        return
    if not restore.comparing:
        machine["spec"]["runStrategy"] = "Halted"
        restore.warn(f"it had stopped, so its runStrategy is Halted instead of {strategy}")
    elif dig(restore.existing, "spec", "runStrategy") == "Halted":
        keep_live(machine, restore, "spec", "runStrategy")


@rule(
    _MACHINE,
    _INSTANCE,
    "VirtualMachineInstanceReplicaSet.kubevirt.io",
    "VirtualMachinePool.pool.kubevirt.io",
    stage="rewrite",
)
def pause(manifest: Manifest, restore: RestoreContext) -> None:
    if not restore.options.paused:
        return
    spec = manifest.setdefault("spec", {})
    match restore.source.kind:
        case "VirtualMachineInstance":
            restore.skip("it cannot be paused")
        case "VirtualMachineInstanceReplicaSet":
            spec["replicas"] = 0
        case "VirtualMachinePool":
            spec["paused"] = True  # Scaling it to zero would delete its machines and their disks.
        case _ if spec.get("running") is not None:
            spec["running"] = False
        case _:
            spec["runStrategy"] = "Halted"
    restore.note("it is paused")
    if restore.updates_existing and dig(restore.existing, "status", "ready"):
        restore.warn("it is running, and pausing it shuts it down")
