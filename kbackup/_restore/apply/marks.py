"""Setting and removing a mark on a live object, whatever admission says of annotations."""

from kbackup._base.retry import with_retries
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import ResourceType
from kbackup._kube.manifests import Manifest, dig
from kbackup._model.marks import hidden_marks, managers_with, mark_of
from kbackup._restore.apply.owners import on_conflict
from kbackup._restore.apply.writer import Writer, key_in


def set_mark(
    writer: Writer, type: ResourceType, live: Manifest, name: str, value: str | None
) -> Manifest:
    """Give a mark this value, or remove it for None. Return the object."""
    try:
        live = writer.patch_live(type, live, {"metadata": {"annotations": {name: value}}})
    except ApiError as error:
        if not error.is_denial:
            raise
    else:
        if mark_of(live, name) == value or not writer.takes_effect:
            return live
    return set_hidden_mark(writer, type, live, name, value)


def set_hidden_mark(
    writer: Writer, type: ResourceType, live: Manifest, name: str, value: str | None
) -> Manifest:
    """Do the same in `managedFields` alone."""
    return with_retries(lambda: _set_hidden(writer, type, live, name, value), on_conflict)


def _set_hidden(
    writer: Writer, type: ResourceType, live: Manifest, name: str, value: str | None
) -> Manifest:
    current = writer.read(type, key_in(type, live)) or live
    marks = hidden_marks(current) | {name: value or ""}
    if dig(current, "metadata", "annotations", name) == value:
        del marks[name]
    patch = {
        "managedFields": managers_with(current, marks) or [{}],  # An empty list changes nothing.
        "resourceVersion": current["metadata"]["resourceVersion"],
    }
    # An object that has taken the name since must not get the mark.
    current["metadata"]["uid"] = live["metadata"]["uid"]
    return writer.patch_live(type, current, {"metadata": patch})
