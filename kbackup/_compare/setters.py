"""Who set the values that a diff shows, as far as `managedFields` tells.

Whoever sets a value owns it afterwards. Removing a field or an object leaves no name.
"""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from kbackup._kube.fields import LIST_KEYS, child_path
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._model.marks import MARKS_MANAGER
from kbackup._model.results import FieldChange

_Owned = dict[int, Manifest]
"""What each entry of `managedFields` owns below one field, by the entry's position."""


class Setters(NamedTuple):
    """Field managers, and when the last of them wrote to the object."""

    manager: str | None = None
    time: datetime | None = None


def setters_of(manifest: Manifest, fields: Sequence[FieldChange] | None = None) -> Setters:
    """Name the managers that set the new values of these fields, or without fields any value."""
    entries = [
        entry
        for entry in each(manifest, "metadata", "managedFields")
        if entry.get("manager") and entry["manager"] != MARKS_MANAGER
    ]
    if fields is None:
        entries = [entry for entry in entries if entry.get("subresource") != "status"]
    else:
        owned = {at: e["fieldsV1"] for at, e in enumerate(entries) if e.get("fieldsV1")}
        found = {at for field in fields for at in _owners(field, owned, manifest, "")}
        entries = [entries[at] for at in found]
    names = ", ".join(sorted({str(entry["manager"]) for entry in entries}))
    times = [time for entry in entries if (time := _moment(entry.get("time")))]
    # A write through /scale has no time, and may be the last.
    return Setters(names or None, max(times) if times and len(times) == len(entries) else None)


def deletion_time(manifest: Manifest | None) -> datetime | None:
    """Return when the deletion of an object began, if it is still going on."""
    end = _moment(dig(manifest, "metadata", "deletionTimestamp"))
    grace = dig(manifest, "metadata", "deletionGracePeriodSeconds")
    return end and end - timedelta(seconds=grace if isinstance(grace, int) else 0)


def _moment(text: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        return None
    return moment if moment.tzinfo else None


def _owners(field: FieldChange, owned: _Owned, value: Any, path: str) -> list[int]:
    """Follow a field's path down from `path`, and return the entries that own its new value."""
    if field.path == path:
        return [] if field.after is None else list(owned)
    steps = {step for below in owned.values() if isinstance(below, dict) for step in below}
    if not steps:
        # The value is owned as a whole. An emptied map looks the same, but is still its maker's.
        return list(owned) if value and (field.after is not None or isinstance(value, list)) else []
    for step in steps:
        for child, child_value in _children(step, value, path):
            if field.path == child or field.path.startswith((f"{child}.", f"{child}[")):
                below = {
                    at: o[step] for at, o in owned.items() if isinstance(o, dict) and step in o
                }
                return _owners(field, below, child_value, child)
    return []


def _children(step: str, value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield each path by which a diff may name one step of FieldsV1, with the value there."""
    sort, _, name = step.partition(":")
    if sort == "f" and isinstance(value, dict):
        yield child_path(path, name), value.get(name)
    elif sort == "k" and isinstance(value, list):
        try:
            keys = json.loads(name).items()
        except (ValueError, AttributeError):
            return
        for item in (one for one in each(value) if keys <= one.items()):
            for names in (names for names in LIST_KEYS if item.keys() >= set(names)):
                yield f"{path}[{','.join(f'{key}={item[key]}' for key in names)}]", item
