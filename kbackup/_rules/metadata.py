"""The metadata that belongs to the server, to field managers and to an unfinished restore."""

from collections.abc import Mapping

from kbackup._kube.manifests import Manifest, dig, drop

PENDING = "kbackup.io/pending"
DEFAULT_MANAGER = "kbackup"
_PENDING_MANAGER = "kbackup-pending-"

SERVER_FIELDS = frozenset(
    {
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "selfLink",
        "managedFields",
    }
)


def without_server_fields(manifest: Manifest) -> Manifest:
    """A shallow copy without what the server or a restore put there, and without owners."""
    metadata = {
        name: value
        for name, value in manifest["metadata"].items()
        if value and name not in SERVER_FIELDS and name != "ownerReferences"
    }
    if PENDING in metadata.get("annotations", ()):
        others = {name: v for name, v in metadata.pop("annotations").items() if name != PENDING}
        metadata |= {"annotations": others} if others else {}
    rest = {name: v for name, v in manifest.items() if name != "status" and v is not None}
    return rest | {"metadata": metadata}


def mark_pending(body: Manifest, saved_uid: str, patch: Manifest | None = None) -> str:
    """Mark an object as unfinished, and return the field manager to write it with.

    Controllers copy a workload's annotations into its history, where no later patch would remove
    them. So whatever has a template is marked by the manager's name alone.
    """
    if dig(body, "spec", "template") is not None:
        return _PENDING_MANAGER + saved_uid
    metadata = (body if patch is None else patch).setdefault("metadata", {})
    metadata["annotations"] = {**(metadata.get("annotations") or {}), PENDING: saved_uid}
    return DEFAULT_MANAGER


def pending_for(live: Manifest) -> str | None:
    """The saved UID of the object whose restore left this one unfinished."""
    if (marked := dig(live, "metadata", "annotations", PENDING)) is not None:
        return str(marked)
    for entry in live["metadata"].get("managedFields") or ():
        if entry.get("manager", "").startswith(_PENDING_MANAGER):
            return str(entry["manager"].removeprefix(_PENDING_MANAGER))
    return None


def unmark(manifest: Manifest) -> None:
    """For an object that was backed up in the middle of a restore."""
    drop(manifest, "metadata", "annotations", PENDING)
    for entry in manifest["metadata"].get("managedFields") or ():
        if entry.get("manager", "").startswith(_PENDING_MANAGER):
            entry["manager"] = DEFAULT_MANAGER


def lone_manager(managed_fields: list[Manifest]) -> str | None:
    """The manager with which one write gives the saved ownership, if there is one."""
    entries = [entry for entry in managed_fields if entry.get("subresource") != "status"]
    if not entries:
        return DEFAULT_MANAGER
    only, *others = entries
    plain = only.get("operation") == "Update" and not only.get("subresource")
    return (only.get("manager") or DEFAULT_MANAGER) if plain and not others else None


def with_owner_uids(managed_fields: list[Manifest], uids: Mapping[str, str]) -> list[Manifest]:
    """Managers own references by UID, in keys like k:{"uid":"..."}."""
    keys = {f'k:{{"uid":"{old}"}}': f'k:{{"uid":"{new}"}}' for old, new in uids.items()}
    for entry in managed_fields:
        if owned := dig(entry, "fieldsV1", "f:metadata", "f:ownerReferences"):
            mapped = {keys.get(key, key): v for key, v in owned.items() if key in (".", *keys)}
            entry["fieldsV1"]["f:metadata"]["f:ownerReferences"] = mapped
    return managed_fields
