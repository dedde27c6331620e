"""Finding where two sequences differ."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Hunk(NamedTuple):
    """A stretch of the old sequence, and what stands in its place in the new one."""

    old: slice
    new: slice


def hunks(old: Sequence[Hashable], new: Sequence[Hashable], bridged: int = 0) -> list[Hunk]:
    """The stretches that differ. Two with at most `bridged` items between them are one."""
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
