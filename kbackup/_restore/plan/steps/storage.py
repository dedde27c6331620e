"""Checking that the target has the storage classes and drivers that the restored objects need."""

from functools import cached_property

from kbackup._base.text import some_of
from kbackup._kube.identity import STORAGE_CLASS, Key
from kbackup._kube.manifests import Manifest, dig, each, release_of
from kbackup._kube.prerequisites import Prerequisite, driver_of
from kbackup._restore.plan.steps.outlook import Outlook
from kbackup._rules.builtin.default_classes import is_default
from kbackup._rules.context import RuleInputs

_DRIVER = "CSIDriver.storage.k8s.io"


class StorageCheck:
    """Says what is lacking for a claim, a class or a volume, and what to do about it."""

    def __init__(self, outlook: Outlook, inputs: RuleInputs) -> None:
        self._outlook, self._inputs = outlook, inputs

    def judge(self, needed: Prerequisite) -> str:
        name = needed.name
        if needed.sort == "storage class":
            return self._about_class(name) if name else self._about_default()
        if needed.sort == "provisioner":
            lacking = self._lacking_provisioner(name)
            return lacking and f"{lacking}, so it makes no volumes. Install it"
        if not self._inputs.is_another_cluster or self._has_driver(name):
            return ""
        finding = (
            f"the target lacks the CSI driver {name}, so no Pod can mount the volume. Install it"
        )
        if needed.sort == "driver":
            return finding
        return (
            f"{finding}, or give its claim a new volume with --exclude-kind pv --empty-volumes "
            f"--map-storage-class OLD:{self._other_class}"
        )

    def _about_class(self, name: str) -> str:
        if self._outlook.lacks(Key.of(STORAGE_CLASS, name)):
            lacking = f"the target lacks the storage class {name}"
        elif lacking := self._lacking_provisioner(name):
            lacking += f" for the storage class {name}"
        if not lacking or name in self._classes_of_volumes:
            return ""
        # If the class is a mapping's result, the mapping is what must change.
        mapped = (old for old, new in self._inputs.options.storage_class_map.items() if new == name)
        advice = f"Pass --map-storage-class {next(mapped, name)}:{self._other_class}"
        choice = f" (the target has {some_of(self._live_classes)})" * (len(self._live_classes) > 1)
        return f"{lacking}, so a new claim stays Pending. {advice}{choice}"

    def _about_default(self) -> str:
        classes = self._outlook.all(STORAGE_CLASS)
        if not self._inputs.live.may_list(STORAGE_CLASS, "") or "" in self._classes_of_volumes:
            return ""
        if default := next((each for each in classes if is_default(STORAGE_CLASS, each)), None):
            lacking = self._lacking_provisioner(default["metadata"]["name"])
            return lacking and f"{lacking} of the default class, so a new claim stays Pending"
        return (
            "the target has no default storage class, so a new claim stays Pending. Make one the "
            "default, or set a class with --transform"
        )

    def _lacking_provisioner(self, class_name: str) -> str:
        """Name the provisioner of a restored class, if nothing in the target is known to be it."""
        key, outlook = Key.of(STORAGE_CLASS, class_name), self._outlook
        if not (self._inputs.is_another_cluster and outlook.is_missing(key)):
            return ""
        restored = outlook.get(key) or {}
        name = driver_of(restored)
        if not name or self._has_driver(name) or self._comes_with_its_workload(restored):
            return ""
        return f"the target lacks the provisioner {name}"

    def _has_driver(self, name: str) -> bool:
        """Return whether a driver may be there. One that is not CSI shows only in its classes."""
        outlook = self._outlook
        nodes = outlook.all_live("CSINode.storage.k8s.io")
        return (
            not outlook.lacks(Key.of(_DRIVER, name))
            or any(driver.get("name") == name for driver in each(nodes, "spec", "drivers"))
            or ("csi" not in name and any(driver_of(each) == name for each in self._live))
            or outlook.is_mentioned(name)
        )

    def _comes_with_its_workload(self, storage_class: Manifest) -> bool:
        release, writes = release_of(storage_class), self._outlook.writes("Deployment.apps")
        return bool(release) and any(each.candidate.entry.release == release for each in writes)

    @cached_property
    def _live(self) -> list[Manifest]:
        return self._outlook.all_live(STORAGE_CLASS)

    @cached_property
    def _live_classes(self) -> list[str]:
        """The names of the target's own classes, the default first."""
        ordered = sorted(self._live, key=lambda each: not is_default(STORAGE_CLASS, each))
        return [each["metadata"]["name"] for each in ordered]

    @property
    def _other_class(self) -> str:
        return next(iter(self._live_classes), "CLASS")

    @cached_property
    def _classes_of_volumes(self) -> set[str]:
        """The classes of the volumes that people made, which need no class object."""
        volumes = self._outlook.all("PersistentVolume")
        made_by = ("metadata", "annotations", "pv.kubernetes.io/provisioned-by")
        return {dig(v, "spec", "storageClassName") or "" for v in volumes if not dig(v, *made_by)}
