"""Changed fields as the lines of a diff."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kbackup._base.text import counted
from kbackup._display.list_items import hunks, narrowed
from kbackup._display.view import Tone
from kbackup._kube.fields import child_path
from kbackup._kube.manifests import LAST_APPLIED
from kbackup._model.results import FieldChange

_MOST_FIELDS = 20
_MOST_LINES = 40
_LINES_AROUND = 3
# The lines shown of each side of a rewritten passage, so the old leave room for the new.
_MOST_LINES_OF_A_SIDE = 8
_WIDEST = 200
# A longer value is taken apart, because the eye no longer finds what differs in it.
_SHORT = 120
_CHARACTERS_AROUND = 40
_WORDS_BRIDGED = 8
# A word or one other character. A long word is split, so that a difference is near its start.
_WORD = re.compile(r"\w{1,32}|\W")
_LAST_APPLIED = child_path("metadata.annotations", LAST_APPLIED)

Line = tuple[Tone, str]


def without_last_applied(fields: Sequence[FieldChange]) -> Sequence[FieldChange]:
    """Leave out kubectl's copy of the manifest, unless nothing else changed."""
    return [field for field in fields if field.path != _LAST_APPLIED] or fields


def field_lines(fields: Sequence[FieldChange], bounded: bool) -> Iterator[Line]:
    shown = without_last_applied(fields) if bounded else fields
    changes = list(narrowed((each.path, each.before, each.after) for each in shown))
    for path, before, after in changes[: _MOST_FIELDS if bounded else None]:
        yield "plain", f"…{path[-_WIDEST:]}" if bounded and len(path) > _WIDEST else path
        lines = list(_value_lines(before, after, bounded))
        for tone, text in _first(lines, _MOST_LINES if bounded else None):
            yield tone, f"  {text[:_WIDEST]}…" if bounded and len(text) > _WIDEST else f"  {text}"
    if bounded and len(changes) > _MOST_FIELDS:
        yield "quiet", f"… {counted(len(changes) - _MOST_FIELDS, 'more field')}"
    if len(shown) < len(fields):
        yield "quiet", "… and kubectl's last-applied-configuration"


def _first(lines: list[Line], most: int | None) -> list[Line]:
    if most is None or len(lines) <= most:
        return lines
    return [*lines[:most], ("quiet", f"… {counted(len(lines) - most, 'more line')}")]


def _value_lines(before: Any, after: Any, bounded: bool) -> Iterator[Line]:
    if isinstance(before, str) and isinstance(after, str):
        if "\n" in before or "\n" in after:
            return _changed_lines(before.split("\n"), after.split("\n"), "line", bounded)
        if _is_long(before, after):
            return _replacement([before], [after], bounded)
    if isinstance(before, list) and isinstance(after, list) and _is_long(before, after):
        return _changed_lines([*map(_json, before)], [*map(_json, after)], "item", bounded)
    return _replacement(_written_out(before), _written_out(after), bounded)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_long(*values: Any) -> bool:
    return any(len(_json(value)) > _SHORT for value in values)


def _written_out(value: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str) and _is_long(value):
        return value.split("\n")
    if isinstance(value, dict | list) and _is_long(value):
        from kbackup._kube.yaml.writing import to_yaml

        return to_yaml(value).removesuffix("\n").split("\n")
    return [_json(value)]


def _changed_lines(old: list[str], new: list[str], unit: str, bounded: bool) -> Iterator[Line]:
    """Yield each passage that differs, between the lines before and after it."""
    for hunk in hunks(old, new, bridged=2 * _LINES_AROUND):
        start, stop = hunk.old.start, hunk.old.stop
        yield "quiet", f"@@ {unit} {max(start - _LINES_AROUND, 0) + 1:,}"
        yield from _unchanged(old[max(start - _LINES_AROUND, 0) : start])
        removed, added, shown = old[hunk.old], new[hunk.new], 0
        for part in hunks(removed, added):
            yield from _unchanged(removed[shown : part.old.start])
            yield from _replacement(removed[part.old], added[part.new], bounded)
            shown = part.old.stop
        yield from _unchanged(old[stop : stop + _LINES_AROUND])


def _unchanged(lines: list[str]) -> Iterator[Line]:
    for line in lines:
        yield "quiet", f"  {line[:_SHORT]}…" if len(line) > _SHORT else f"  {line}"


def _replacement(old: list[str], new: list[str], bounded: bool) -> Iterator[Line]:
    if old and new and any(len(line) > _SHORT for line in old + new):
        # A line that is cut at its end could look the same on both sides.
        if len(old) == len(new):
            for pair in zip(old, new, strict=True):
                yield from _excerpts(*pair)
            return
        if all(any(len(line) > _SHORT for line in side) for side in (old, new)):
            yield from _excerpts("\n".join(old), "\n".join(new))
            return
    if old != new and [line.rstrip() for line in old] == [line.rstrip() for line in new]:
        old, new = [*map(_json, old)], [*map(_json, new)]  # Quotes show the trailing space.
    most = _MOST_LINES_OF_A_SIDE if bounded and old and new else None
    yield from _first([("bad", f"- {line}") for line in old], most)
    yield from _first([("good", f"+ {line}") for line in new], most)


def _excerpts(before: str, after: str) -> Iterator[Line]:
    """Yield each place at which two long lines differ, with the text around it."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    for hunk in hunks(old, new, _WORDS_BRIDGED):
        yield "bad", f"- {_excerpt(old, hunk.old)}"
        yield "good", f"+ {_excerpt(new, hunk.new)}"


def _excerpt(words: list[str], part: slice) -> str:
    most = _CHARACTERS_AROUND
    head = "".join(words[max(part.start - most - 1, 0) : part.start])
    tail = "".join(words[part.stop : part.stop + most + 1])
    head = f"…{head[-most:]}" if len(head) > most else head
    tail = f"{tail[:most]}…" if len(tail) > most else tail
    return head + "".join(words[part]) + tail
