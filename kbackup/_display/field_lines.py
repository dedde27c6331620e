"""Changed fields as the lines of a diff."""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from kbackup._display.view import Tone
from kbackup._model.results import FieldChange

_MOST_FIELDS = 20
_MOST_LINES = 16
_WIDEST = 200
# Beyond this, difflib's search for the shortest diff can take minutes.
_MOST_LINES_COMPARED = 2000

Line = tuple[Tone, str]
_TONES: dict[str, Tone] = {"-": "bad", "+": "good"}


def field_lines(fields: Sequence[FieldChange], bounded: bool) -> Iterator[Line]:
    for change in fields[: _MOST_FIELDS if bounded else None]:
        yield "plain", change.path[: _WIDEST if bounded else None]
        lines = list(_value_lines(change.before, change.after))
        for tone, text in lines[: _MOST_LINES if bounded else None]:
            yield tone, f"  {text[:_WIDEST]}…" if bounded and len(text) > _WIDEST else f"  {text}"
        if bounded and len(lines) > _MOST_LINES:
            yield "quiet", f"  … {len(lines) - _MOST_LINES:,} more lines"
    if bounded and len(fields) > _MOST_FIELDS:
        yield "quiet", f"… {len(fields) - _MOST_FIELDS:,} more fields"


def _value_lines(before: Any, after: Any) -> Iterator[Line]:
    if isinstance(before, str) and isinstance(after, str) and "\n" in before and "\n" in after:
        old, new = before.split("\n"), after.split("\n")
        if max(len(old), len(new)) <= _MOST_LINES_COMPARED:
            for line in list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]:
                tone = _TONES.get(line[0], "quiet")
                yield tone, line if line[0] == "@" else f"{line[0]} {line[1:]}"
            return
    if before is not None:
        yield "bad", f"- {json.dumps(before, ensure_ascii=False)}"
    if after is not None:
        yield "good", f"+ {json.dumps(after, ensure_ascii=False)}"
