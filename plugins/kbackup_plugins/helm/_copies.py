"""A release that is restored into another namespace must not reach back to the original."""

import json
import re

from kbackup.rules import Key, Manifest, RestoreContext, dig, rule
from kbackup_plugins.helm._manifests import edit, rendered_objects
from kbackup_plugins.helm._records import UNREADABLE, history_of, is_record, pack
from kbackup_plugins.helm._versions import converted_release

_OWNER_NAMESPACE = "meta.helm.sh/release-namespace"
_NAMESPACE_KEYS = ("namespace", "kubernetes.io/metadata.name")


@rule("*", stage="rewrite")
def map_owning_release(manifest: Manifest, restore: RestoreContext) -> None:
    old = dig(manifest, "metadata", "annotations", _OWNER_NAMESPACE)
    if old and (new := restore.namespace(old)) != old:
        manifest["metadata"]["annotations"][_OWNER_NAMESPACE] = new
        restore.note(f"it belongs to the release in {new}")


@rule("Secret", "ConfigMap", stage="rewrite")
def move_release_record(record: Manifest, restore: RestoreContext) -> None:
    """Left as it is, `helm upgrade` in the copy would change or delete the original's objects."""
    old, new = restore.source.namespace, record["metadata"]["namespace"]
    if not is_record(record) or old == new:
        return
    try:
        release, shared = moved_release(record, restore)
    except UNREADABLE:
        restore.skip("this revision cannot be rewritten, and as it is would act on the original")
    record["data"]["release"] = pack(release, record["kind"])
    restore.note(f"the release and its manifests now name {new}")
    for key in shared:
        restore.warn(f"{key} stays with the original release, so an upgrade must not render it")
    rendered = re.sub(r"(?m)^#.*$", "", release["manifest"]) + json.dumps(release.get("config"))
    if re.search(rf"(?<![\w-]){re.escape(old)}\.svc\b", rendered):
        restore.warn(f"its values or data name Services in {old}, and a rollback brings those back")


def moved_release(record: Manifest, restore: RestoreContext) -> tuple[Manifest, list[Key]]:
    """Return a saved record's release as the target needs it, and the objects taken out of it."""
    release, shared = converted_release(record, restore), []
    namespace = restore.namespace(restore.source.namespace)
    if namespace == restore.source.namespace:
        return release, []

    def keep(key: Key) -> bool:
        if _stays_with_original(key, record, restore):
            shared.append(key)
            return False
        return True

    def rename(field: str, value: str) -> str:
        if field in _NAMESPACE_KEYS:
            return restore.namespace(value)
        return restore.subject(value) if field == "name" else value

    release["namespace"] = namespace
    hooks = release.get("hooks") or []
    for part in (release, *hooks):
        part["manifest"] = edit(part.get("manifest") or "", keep, rename)
    # Helm fails on a hook that has no object.
    hooks[:] = [hook for hook in hooks if rendered_objects(hook["manifest"])]
    return release, shared


def _stays_with_original(key: Key, record: Manifest, restore: RestoreContext) -> bool:
    """Whether it is a live object outside the copy, which two releases would otherwise claim."""
    kind, home = key.qualified_kind, restore.source.namespace
    saved_namespace = key.namespace or home
    namespace = restore.namespace(saved_namespace)
    moves = namespace != saved_namespace
    if moves and dig(restore.saved(kind, key.name, saved_namespace), "metadata", "namespace"):
        return False
    if not restore.may_read(kind, key.name, namespace):
        return not (moves and key.namespace)  # It may well be there, and be the original's.
    live = restore.live(kind, key.name, namespace)
    if live is None:
        return False
    if owner := dig(live, "metadata", "annotations", _OWNER_NAMESPACE):
        return bool(owner != restore.namespace(home))
    # Helm does not mark what hooks make, so that is the original's wherever the original runs.
    is_outside = not (moves and live["metadata"].get("namespace"))
    may_run = not restore.may_read(record["kind"], namespace=home)
    return is_outside and bool(
        may_run or history_of(record, restore.all_live(record["kind"], home))
    )
