"""Changing a manifest in which `null` stands for a field that is not set."""

from typing import Any

from kbackup._kube.manifests import Manifest


def part(holder: Manifest, name: str) -> Manifest:
    """Return the mapping in a field, which is added if it is not set."""
    if holder.get(name) is None:
        holder[name] = {}
    found: Manifest = holder[name]
    return found


def fill(holder: Manifest, **defaults: Any) -> list[str]:
    """Give each field that is not set its default, and return the names of those fields."""
    unset = [name for name in defaults if holder.get(name) in (None, "", [])]
    holder.update({name: defaults[name] for name in unset})
    return unset


def without_unset(**fields: Any) -> Manifest:
    return {name: value for name, value in fields.items() if value is not None}


def kept_defaults(names: list[str]) -> list[str]:
    """Return the note for the fields that were given the old version's defaults, if any were."""
    return [f"it keeps the old defaults of {', '.join(dict.fromkeys(names))}"] if names else []
