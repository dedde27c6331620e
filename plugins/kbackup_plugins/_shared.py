"""What several rule packs have in common."""

from copy import deepcopy
from typing import Any

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, drop

CLAIM = "PersistentVolumeClaim"
TAKE_OVER = "kbackup.io/take-over"
OFFER_TAKE_OVER = (
    f"If the original is gone for good, let a --transform annotate it {TAKE_OVER}=true"
)


def kind_of(reference: Manifest | None) -> str:
    """Return the kind of an object or a reference, as in `Deployment.apps`, or "" for None."""
    group = (dig(reference, "apiVersion") or "").rpartition("/")[0]
    kind = dig(reference, "kind") or ""
    return f"{kind}.{group}" if group else kind


def controller_kind(manifest: Manifest) -> str:
    return kind_of(controller_of(manifest))


def annotation(manifest: Manifest | None, name: str) -> Any:
    return dig(manifest, "metadata", "annotations", name)


def label(manifest: Manifest | None, name: str) -> Any:
    return dig(manifest, "metadata", "labels", name)


def put(manifest: Manifest, *path: str, value: Any) -> None:
    """Set the value at a path, and make the mappings on the way."""
    for name in path[:-1]:
        manifest[name] = manifest.get(name) or {}
        manifest = manifest[name]
    manifest[path[-1]] = value


def as_saved(restore: RestoreContext) -> Manifest:
    """Return the rule's object as it is in the backup, before the mappings and transforms."""
    return restore.saved(restore.source.qualified_kind, restore.source.name) or {}


def live_original(restore: RestoreContext) -> Manifest | None:
    """Return the live original of a copy, or the saved one if the live one may not be read."""
    place = restore.source.qualified_kind, restore.source.name, restore.source.namespace
    return restore.live(*place) if restore.may_read(*place) else as_saved(restore)


def is_updated(restore: RestoreContext) -> bool:
    """Return whether the manifest is the saved object, and is used to update the live one."""
    return restore.comparing and restore.side == "saved" and restore.updates_existing


def will_exist(restore: RestoreContext, kind: str, name: str, namespace: str | None = None) -> bool:
    """Return whether a saved object is restored, or is or may be in the target."""
    if restore.selected(kind, name, namespace) and restore.rewritten(kind, name, namespace):
        return True
    place = kind, restore.name(kind, name, namespace), namespace and restore.namespace(namespace)
    return not restore.may_read(*place) or restore.live(*place) is not None


def keep_live(manifest: Manifest, restore: RestoreContext, *path: str) -> None:
    """Give the saved object the live one's value, so that an update leaves that alone.

    A diff still shows it.
    """
    if not (restore.comparing and restore.side == "saved" and restore.existing):
        return
    value = dig(restore.existing, *path)
    if value is None:
        drop(manifest, *path)
    else:
        put(manifest, *path, value=deepcopy(value))


def takes_over(manifest: Manifest) -> bool:
    """Remove the user's word that the original is gone, and return whether it was given.

    Left on the object, it would speak for every later restore too.
    """
    return bool(drop(manifest, "metadata", "annotations", TAKE_OVER) == "true")


def starts_empty(claim: Manifest, restore: RestoreContext) -> bool:
    """Return whether `--empty-volumes` took this claim's volume. Call it in the clean stage."""
    if restore.comparing or not restore.options.empty_volumes or dig(claim, "spec", "volumeName"):
        return False
    # A claim that gets saved data has lost its volume before the clean stage.
    return bool(dig(restore.rewritten(CLAIM, restore.source.name), "spec", "volumeName"))
