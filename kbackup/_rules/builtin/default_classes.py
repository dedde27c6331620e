"""Rules for default classes. A default applies to every namespace, so none is made in passing."""

from kbackup._kube.identity import STORAGE_CLASS
from kbackup._kube.references import INGRESS_CLASS, PRIORITY_CLASS
from kbackup._kube.snapshots import SNAPSHOT_CLASS
from kbackup.rules import Manifest, RestoreContext, dig, drop, rule


def _annotation(prefix: str) -> tuple[str, ...]:
    return "metadata", "annotations", f"{prefix}.kubernetes.io/is-default-class"


# For each kind, the paths of the fields that make a class the default.
_MARKS: dict[str, list[tuple[str, ...]]] = {
    STORAGE_CLASS: [_annotation("storageclass"), _annotation("storageclass.beta")],
    INGRESS_CLASS: [_annotation("ingressclass")],
    PRIORITY_CLASS: [("globalDefault",)],
    SNAPSHOT_CLASS: [_annotation("snapshot.storage")],
    "VolumeGroupSnapshotClass.groupsnapshot.storage.k8s.io": [_annotation("groupsnapshot.storage")],
}


@rule(*_MARKS, stage="rewrite")
def keep_the_targets_default(manifest: Manifest, restore: RestoreContext) -> None:
    """Unmark a default class that only came along, or if the target may have another default.

    The newest of two defaults wins, and a second default PriorityClass is refused.
    """
    kind = restore.source.qualified_kind
    if not is_default(kind, manifest) or is_default(kind, restore.existing):
        return
    if not restore.is_asked_for:
        why = "it only came along, and a default applies to every namespace"
    elif not restore.may_read(kind):
        why = "the target may have another, and its classes cannot be listed with these rights"
    elif others := _defaults_that_stay(kind, manifest, restore):
        why = f"the target's default is {', '.join(others)}"
    else:
        return
    for path in _MARKS[kind]:
        drop(manifest, *path)
    if restore.is_asked_for or restore.existing is None:
        restore.warn(f"it is restored, but not as the default: {why}")


def _defaults_that_stay(kind: str, manifest: Manifest, restore: RestoreContext) -> list[str]:
    """Name the target's other defaults, and wait for those that this restore changes back."""
    staying = []
    for live in restore.all_live(kind):
        name = live["metadata"]["name"]
        # Snapshot classes have a default for each driver. The other kinds have no driver.
        is_rival = is_default(kind, live) and live.get("driver") == manifest.get("driver")
        if not is_rival or name == manifest["metadata"]["name"]:
            continue
        if (
            restore.updates_existing
            and restore.selected(kind, name, for_itself=True)
            and restore.name(kind, name) == name
            and not is_default(kind, restore.saved(kind, name))
        ):
            restore.needs(kind, name)
        else:
            staying.append(name)
    return staying


def is_default(kind: str, manifest: Manifest | None) -> bool:
    return any(dig(manifest, *path) in ("true", True) for path in _MARKS[kind])
