"""Field-by-field differences between two manifests."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kbackup._kube.manifests import Manifest

# What identifies an item in Kubernetes' lists, best first. A choice counts only where every item
# has it and no two are alike.
LIST_KEYS = (
    ("name",),
    ("mountPath",),
    ("containerPort",),
    ("port",),
    ("containerPort", "protocol"),
    ("port", "protocol"),
    ("kind", "name"),
    ("kind", "namespace", "name"),
    ("host",),
    ("path",),
    ("key",),
    ("type",),
    ("ip",),
    ("topologyKey",),
)
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w-]*")

Difference = tuple[str, Any, Any]
NULL = "(null)"
"""Stands for a null in a difference, where None is an absent field."""


def child_path(path: str, name: str) -> str:
    if _PLAIN_NAME.fullmatch(name):
        return f"{path}.{name}" if path else name
    return f"{path}[{json.dumps(name, ensure_ascii=False)}]"


def differences(before: Any, after: Any, path: str = "") -> Iterator[Difference]:
    """Yield each path whose value differs, with both values. None stands for an absent field."""
    if same(before, after):
        return
    if isinstance(before, dict | None) and isinstance(after, dict | None) and (before or after):
        whole_item = path.endswith("]") and None in (before, after)
        if not whole_item:
            before, after = before or {}, after or {}
            for name in sorted(before.keys() | after.keys()):
                yield from differences(before.get(name), after.get(name), child_path(path, name))
            return
    if isinstance(before, list) and isinstance(after, list):
        yield from _list_differences(before, after, path)
    else:
        yield path, before, after


def lone_nulls(before: Manifest, after: Manifest) -> list[Difference]:
    """Return the fields that are null on one side and absent on the other.

    `differences` takes the two for the same, as Kubernetes' own kinds do.
    """
    found = differences(_with_named_nulls(before), _with_named_nulls(after))
    return [each for each in found if each[1:] in ((NULL, None), (None, NULL))]


def _with_named_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: NULL if v is None else _with_named_nulls(v) for name, v in value.items()}
    return [_with_named_nulls(item) for item in value] if isinstance(value, list) else value


def same(first: Any, second: Any) -> bool:
    """Return whether two values are equal as JSON, where true is not 1."""
    if first != second:
        return False
    if isinstance(first, dict):
        return all(same(value, second[name]) for name, value in first.items())
    if isinstance(first, list):
        return all(map(same, first, second))
    return isinstance(first, bool) == isinstance(second, bool)


def _list_differences(before: list[Any], after: list[Any], path: str) -> Iterator[Difference]:
    if indexed := by_key(before, after):
        old, new = indexed
        for key in {**old, **new}:
            yield from differences(old.get(key), new.get(key), f"{path}[{key}]")
        # Order matters: init containers run in it, and a variable sees only earlier ones.
        orders = [key for key in old if key in new], [key for key in new if key in old]
        if orders[0] != orders[1]:
            yield f"{path}[order]", *orders
    elif len(before) == len(after) and all(isinstance(item, dict) for item in before + after):
        for position, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(*pair, f"{path}[{position}]")
    else:
        yield path, before, after


def by_key(before: list[Any], after: list[Any]) -> tuple[Manifest, Manifest] | None:
    """Index both lists by the fields that identify their items, or return None if none do."""
    names = list_key(before, after)
    return (keyed(before, names), keyed(after, names)) if names else None


def list_key(*lists: list[Any]) -> tuple[str, ...] | None:
    """Return the fields that identify the items in each of these lists, or None if none do."""
    items = [item for each in lists for item in each]
    for names in LIST_KEYS:
        has_them = all(isinstance(item, dict) and all(n in item for n in names) for item in items)
        if has_them and all(len(keyed(each, names)) == len(each) for each in lists):
            return names
    return None


def keyed(items: list[Manifest], names: tuple[str, ...]) -> Manifest:
    """Index a list's items by texts such as `name=web`."""
    return {",".join(f"{name}={item.get(name)}" for name in names): item for item in items}
