"""The metadata that belongs to the server, and the mark of an unfinished restore."""

from kbackup._kube.identity import is_builtin_group, split_api_version
from kbackup._kube.manifests import Manifest, dig, drop
from kbackup._kube.metadata import DEFAULT_MANAGER

PENDING = "kbackup.io/pending"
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
_NOT_CONTENTS = SERVER_FIELDS | {"ownerReferences"}


def without_server_fields(manifest: Manifest, keep_status: bool = False) -> Manifest:
    """Return a shallow copy without what the server or a restore put there, and without owners.

    A custom resource keeps its nulls, because its schema may require a field and allow null in it.
    """
    metadata = {n: v for n, v in manifest["metadata"].items() if v and n not in _NOT_CONTENTS}
    if PENDING in metadata.get("annotations", ()):
        others = {name: v for name, v in metadata.pop("annotations").items() if name != PENDING}
        metadata |= {"annotations": others} if others else {}
    rest = {**manifest, "metadata": metadata}
    if not keep_status or rest.get("status") is None:
        rest.pop("status", None)
    if None in rest.values() and is_builtin_group(
        split_api_version(rest.get("apiVersion") or "")[0]
    ):
        return without_nulls(rest)
    return rest


def without_nulls(manifest: Manifest) -> Manifest:
    """Return a shallow copy without the nulls beside `metadata`."""
    return {name: value for name, value in manifest.items() if value is not None}


def mark_pending(body: Manifest, mark: str) -> str:
    """Mark an object as unfinished, and return the field manager to write it with.

    Controllers copy a workload's annotations into its history, where no later patch would remove
    them. So whatever has a template is marked by the manager's name alone.
    """
    if dig(body, "spec", "template") is not None:
        return _PENDING_MANAGER + mark
    metadata = body["metadata"]
    metadata["annotations"] = {**(metadata.get("annotations") or {}), PENDING: mark}
    return DEFAULT_MANAGER


def pending_for(live: Manifest) -> str | None:
    """Return the mark of the restore that left this object unfinished, if one did."""
    if (marked := dig(live, "metadata", "annotations", PENDING)) is not None:
        return str(marked)
    for entry in live["metadata"].get("managedFields") or ():
        if entry.get("manager", "").startswith(_PENDING_MANAGER):
            return str(entry["manager"].removeprefix(_PENDING_MANAGER))
    return None


def unmark(manifest: Manifest) -> None:
    """Remove the mark of an unfinished restore."""
    drop(manifest, "metadata", "annotations", PENDING)
    for entry in manifest["metadata"].get("managedFields") or ():
        if entry.get("manager", "").startswith(_PENDING_MANAGER):
            entry["manager"] = DEFAULT_MANAGER
