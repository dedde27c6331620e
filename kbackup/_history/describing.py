"""Describing the step from one version of an object to the next: its fields, and who made it."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._model.results import FieldChange
from kbackup._rules.changes import changes_between
from kbackup._rules.engine import RuleEngine


class Description(NamedTuple):
    """What differs between two versions of an object."""

    fields: tuple[FieldChange, ...]
    manager: str | None
    note: str
    """A note that is set if the versions are different objects of one name."""


def describe_change(
    key: Key, before: Manifest | None, after: Manifest, engine: RuleEngine, show_secrets: bool
) -> Description:
    if before is None:
        return Description((), managers_of(None, after), "")
    fields = changes_between(key, before, after, engine, show_secrets)
    if dig(before, "metadata", "uid") != dig(after, "metadata", "uid"):
        return Description(fields, managers_of(None, after), "it was deleted and made again")
    return Description(
        fields, managers_of(before, after) if fields else _writers(before, after), ""
    )


def _writers(before: Manifest, after: Manifest) -> str | None:
    """Name the managers that wrote between two versions, even if only to fields such as status."""
    earlier = list(each(before, "metadata", "managedFields"))
    entries = list(each(after, "metadata", "managedFields"))
    # An entry's time has whole seconds, so a second write can leave the entry as it was.
    everyones = [entry.get("fieldsV1") or {} for entry in entries]
    return _names(
        entry
        for entry, fields in zip(entries, everyones, strict=True)
        if entry not in earlier or _owns_a_change(fields, everyones, before, after)
    )


def _names(entries: Iterable[Manifest]) -> str | None:
    return ", ".join(sorted({entry.get("manager", "") for entry in entries} - {""})) or None


def managers_of(before: Manifest | None, after: Manifest) -> str | None:
    """Name the field managers that set what differs, or None if the object does not tell.

    Whoever sets a value owns it afterwards. One who only removes fields may leave no trace.
    """
    earlier = list(each(before, "metadata", "managedFields"))
    entries = list(each(after, "metadata", "managedFields"))
    everyones = [_without_status(entry) for entry in entries]
    owners = [e for e in entries if _owns_a_change(_without_status(e), everyones, before, after)]
    found = [entry for entry in owners if entry not in earlier] or owners
    if not found:
        writes = [_write(entry) for entry in earlier]
        found = [e for e in entries if _write(e) not in writes and e.get("subresource") != "status"]
    return _names(found)


def _write(entry: Manifest) -> list[object]:
    return [entry.get(name) for name in ("manager", "operation", "subresource", "time")]


def _without_status(entry: Manifest) -> Manifest:
    fields = entry.get("fieldsV1") or {}
    return {step: below for step, below in fields.items() if step != "f:status"}


def _owns_a_change(fields: Manifest, everyones: list[Manifest], before: Any, after: Any) -> bool:
    for step, below in fields.items():
        old, new = _child(before, step), _child(after, step)
        if new is None or new == {} or old == new:
            continue
        parts = [other[step] for other in everyones if other.get(step)]
        # Whoever made a map goes on owning it, but not the keys that others set.
        owns_the_value = not below and (old is None or not parts)
        if owns_the_value or _owns_a_change(below, parts, old, new):
            return True
    return False


def _child(value: Any, step: str) -> Any:
    """Follow one step of FieldsV1: a field, a list's item by its keys, or a member of a set."""
    kind, _, name = step.partition(":")
    if kind == "f" and isinstance(value, dict):
        return value.get(name)
    if kind == "k" and isinstance(value, list):
        keys = json.loads(name).items()
        return next((item for item in each(value) if keys <= item.items()), None)
    if kind == "v" and isinstance(value, list):
        return next((item for item in value if item == json.loads(name)), None)
    return None
