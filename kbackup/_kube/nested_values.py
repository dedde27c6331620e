"""Reading and removing the values at a path that may lead through lists and JSON text."""

import json
from collections.abc import Collection
from typing import Any

Path = tuple[str, ...]

ANY = "<any key>"
JSON = "<parsed as JSON>"


def values_at(node: Any, path: Path) -> set[str]:
    """Return the values at a path. Lists are split into items, and texts at their commas."""
    if not node:
        return set()
    if isinstance(node, list):
        return {value for item in node for value in values_at(item, path)}
    if not path:
        if isinstance(node, dict):  # An address with its type or its gateway.
            return values_at(node.get("value") or node.get("address"), ())
        if (items := _parsed(node)) and isinstance(items, list):
            return values_at(items, ())
        return {part.strip() for part in str(node).split(",")} - {""}
    step, rest = path[0], path[1:]
    if step == JSON:
        return values_at(_parsed(node), rest)
    if not isinstance(node, dict):
        return set()
    return values_at(list(node.values()) if step == ANY else node.get(step), rest)


def without(node: Any, path: Path, unwanted: Collection[str]) -> Any:
    """Return the node without the unwanted values at the path, or None if nothing is left."""
    if values_at(node, path).isdisjoint(unwanted):
        return node
    if isinstance(node, list):
        items = (without(item, path, unwanted) for item in node)
        return [item for item in items if item is not None] or None
    if isinstance(node, str) and (path or isinstance(_parsed(node), list)):
        left = without(_parsed(node), path[1:], unwanted)
        ending = "\n" if node.endswith("\n") else ""
        return None if left is None else json.dumps(left, separators=(",", ":")) + ending
    if not path:
        parts = node.split(",") if isinstance(node, str) else ()
        return ",".join(p for p in map(str.strip, parts) if p and p not in unwanted) or None
    result = dict(node)
    for key in node if path[0] == ANY else path[:1]:
        result[key] = without(node[key], path[1:], unwanted)
        # The server omits empty annotations, and a workload's old revisions must match its
        # template.
        if result[key] is None or (key == "annotations" and not result[key]):
            del result[key]
    return result


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return None
