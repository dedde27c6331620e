"""Merging two sets of changes to a manifest, field by field."""

from typing import Any, NamedTuple

from kbackup._kube.fields import child_path, keyed, list_key, same

ABSENT: Any = object()

# Two writers who each begin one of these maps do not collide, as they do in a probe or a volume.
_OPEN_MAPS = ("labels", "annotations", "data", "binaryData", "nodeSelector", "limits", "requests")


class KeyedItem(NamedTuple):
    """A step of a path that picks a list's item by its keys."""

    names: tuple[str, ...]
    text: str


Path = tuple[str | KeyedItem, ...]


class Collision(NamedTuple):
    """A field that both sides have changed, each in its own way."""

    path: Path
    base: Any
    ours: Any


def merge(base: Any, ours: Any, theirs: Any, found: list[Collision], path: Path = ()) -> Any:
    """Return `ours` with the changes from `base` to `theirs`. In a collision, theirs wins.

    Lists are matched by their items' keys. A list without keys is one value.
    """
    if same(base, theirs) or same(ours, theirs):
        return ours
    if same(base, ours):
        return theirs
    present = [side for side in (base, ours, theirs) if side is not ABSENT]
    is_open = bool(path) and (path[-1] in _OPEN_MAPS or "managedFields" in path)
    if all(isinstance(side, dict) for side in present) and (is_open or len(present) == 3):
        merged: Any = _merge_maps(_or(base, {}), _or(ours, {}), _or(theirs, {}), found, path)
    elif all(isinstance(side, list) for side in present) and (names := list_key(*present)):
        base_items, our_items, their_items = (
            keyed(_or(s, []), names) for s in (base, ours, theirs)
        )
        merged = _merge_lists(base_items, our_items, their_items, found, path, names)
    else:
        found.append(Collision(path, base, ours))
        return theirs
    return merged if merged or ABSENT not in (ours, theirs) else ABSENT


def _or(value: Any, empty: Any) -> Any:
    return empty if value is ABSENT else value


def _merge_maps(
    base: dict[str, Any],
    ours: dict[str, Any],
    theirs: dict[str, Any],
    found: list[Collision],
    path: Path,
    names: tuple[str, ...] = (),
) -> dict[str, Any]:
    merged = {}
    for name in ours | theirs:
        old, our, their = (side.get(name, ABSENT) for side in (base, ours, theirs))
        value = merge(old, our, their, found, (*path, KeyedItem(names, name) if names else name))
        if value is not ABSENT:
            merged[name] = value
    return merged


def _merge_lists(
    base: dict[str, Any],
    ours: dict[str, Any],
    theirs: dict[str, Any],
    found: list[Collision],
    path: Path,
    names: tuple[str, ...],
) -> list[Any]:
    merged = _merge_maps(base, ours, theirs, found, path, names)
    is_reordered = [key for key in base if key in theirs] != [key for key in theirs if key in base]
    first, second = (theirs, ours) if is_reordered else (ours, theirs)
    order = [key for key in first if key in merged]
    # An item that only the other side has goes before the one that it preceded there.
    position = len(order)
    for key in reversed([key for key in second if key in merged]):
        if key in order:
            position = order.index(key)
        else:
            order.insert(position, key)
    return [merged[key] for key in order]


def value_at(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, KeyedItem) and isinstance(value, list):
            items = [item for item in value if isinstance(item, dict)]
            value = keyed(items, step.names).get(step.text, ABSENT)
        elif isinstance(step, str) and isinstance(value, dict):
            value = value.get(step, ABSENT)
        else:
            return ABSENT
    return value


def path_text(path: Path) -> str:
    """Write a path as a diff does."""
    text = ""
    for step in path:
        text = f"{text}[{step.text}]" if isinstance(step, KeyedItem) else child_path(text, step)
    return text
