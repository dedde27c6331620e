"""Narrowing a change of a whole list to the items that differ.

A result holds a list whole where nothing identifies its items, as with the rules of a Role.
"""

import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kbackup._kube.fields import Difference, differences

# How far ahead an item's edited version is looked for, so that the work stays linear.
_FARTHEST = 20


class Hunk(NamedTuple):
    """A stretch of the old sequence, and what stands in its place in the new one."""

    old: slice
    new: slice


def narrowed(found: Iterable[Difference]) -> Iterator[Difference]:
    """Yield the same differences, with lists of objects split into their items.

    An added item has its position in the new list, and any other that in the old one.
    """
    for path, before, after in found:
        if _holds_objects(before) and _holds_objects(after) and (before or after):
            old, new = before or [], after or []
            for hunk in hunks(_texts(old), _texts(new)):
                yield from _item_differences(path, old, new, hunk)
        else:
            yield path, before, after


def _holds_objects(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, dict) for item in value)
    return value is None


def _texts(items: list[Any]) -> list[str]:
    return [json.dumps(item, sort_keys=True) for item in items]


def _item_differences(
    path: str, old: list[Any], new: list[Any], hunk: Hunk
) -> Iterator[Difference]:
    left, right = range(len(old))[hunk.old], range(len(new))[hunk.new]
    while left and right:
        likeness = _likeness(old[left[0]], new[right[0]])
        if any(_likeness(old[at], new[right[0]]) > likeness for at in left[1:_FARTHEST]):
            yield f"{path}[{left[0]}]", old[left[0]], None
            left = left[1:]
        elif likeness < 0.5 or any(
            _likeness(old[left[0]], new[at]) > likeness for at in right[1:_FARTHEST]
        ):
            yield f"{path}[{right[0]}]", None, new[right[0]]
            right = right[1:]
        else:
            yield from narrowed(differences(old[left[0]], new[right[0]], f"{path}[{left[0]}]"))
            left, right = left[1:], right[1:]
    yield from ((f"{path}[{at}]", old[at], None) for at in left)
    yield from ((f"{path}[{at}]", None, new[at]) for at in right)


def _likeness(first: dict[str, Any], second: dict[str, Any]) -> float:
    """Return the share of two items' fields that are equal."""
    names = first.keys() | second.keys()
    return sum(first.get(name) == second.get(name) for name in names) / max(len(names), 1)


def hunks(old: Sequence[Hashable], new: Sequence[Hashable], bridged: int = 0) -> list[Hunk]:
    """Return the stretches that differ. Two with at most `bridged` items between them are one."""
    from rapidfuzz.distance import Levenshtein

    found: list[Hunk] = []
    # difflib takes minutes over a dashboard's thousands of repeated lines.
    for step in Levenshtein.opcodes(old, new, score_hint=64):
        if step.tag == "equal":
            continue
        starts = step.src_start, step.dest_start
        if found and step.src_start - found[-1].old.stop <= bridged:
            last = found.pop()
            starts = last.old.start, last.new.start
        found.append(Hunk(slice(starts[0], step.src_end), slice(starts[1], step.dest_end)))
    return found
