"""The metadata that belongs to the server, and the mark of an unfinished restore."""

from kbackup._kube.identity import is_builtin_group, split_api_version
from kbackup._kube.manifests import Manifest, dig, drop
from kbackup._kube.metadata import DEFAULT_MANAGER
from kbackup._model.marks import marking_entry, reveal_marks

PENDING = "kbackup.io/pending"
"""The annotation that the pending mark owns. Only earlier releases gave it to the object."""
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

    The mark is an entry in `managedFields`. Controllers would copy an annotation into their
    history, and admission may refuse to let one go again.
    """
    metadata = body["metadata"]
    entry = marking_entry(body, _PENDING_MANAGER + mark, PENDING)
    metadata["managedFields"] = [*_unmarked(metadata.get("managedFields") or []), entry]
    return DEFAULT_MANAGER


def pending_for(live: Manifest) -> str | None:
    """Return the mark of the restore that left this object unfinished, if one did."""
    for entry in live["metadata"].get("managedFields") or ():
        if entry.get("manager", "").startswith(_PENDING_MANAGER):
            return str(entry["manager"].removeprefix(_PENDING_MANAGER))
    marked = dig(live, "metadata", "annotations", PENDING)
    return None if marked is None else str(marked)


def unmark(manifest: Manifest) -> None:
    """Remove the mark of an unfinished restore, and turn kbackup's other marks into annotations."""
    drop(manifest, "metadata", "annotations", PENDING)
    metadata = manifest["metadata"]
    for entry in metadata.get("managedFields") or ():
        if entry.get("manager", "").startswith(DEFAULT_MANAGER):
            metadata["managedFields"] = _unmarked(metadata["managedFields"])
            reveal_marks(manifest)
            return


def _unmarked(managers: list[Manifest]) -> list[Manifest]:
    kept = []
    for entry in managers:
        if not entry.get("manager", "").startswith(_PENDING_MANAGER):
            kept.append(entry)
        elif dig(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{PENDING}") is None:
            # Earlier releases wrote a whole workload under this name.
            kept.append(entry | {"manager": DEFAULT_MANAGER})
    return kept
