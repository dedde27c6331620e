"""What a result shows, in terms that both the terminal and HTML can render."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeVar

from kbackup._model.results import FieldChange

if TYPE_CHECKING:
    from kbackup._display.timeline import AuthorTimeline
    from kbackup._display.tree import Tree

Tone = Literal["good", "change", "bad", "quiet", "plain"]
T = TypeVar("T")

# Rows in one table. People read no more, and a page of 200,000 would freeze a browser.
DEFAULT_ROWS = 50

TONES: dict[str, Tone] = {
    "create": "good",
    "added": "good",
    "complete": "good",
    "ok": "good",
    "keep": "good",
    "passed": "good",
    "update": "change",
    "replace": "bad",
    "changed": "change",
    "partial": "change",
    "interrupted": "change",
    "unfinished": "change",
    "untried": "change",
    "locked": "change",
    "archived": "change",
    "fail": "bad",
    "failed": "bad",
    "not ready": "bad",
    "stale": "bad",
    "undrilled": "bad",
    "drill failed": "bad",
    "unproven": "bad",
    "missing": "bad",
    "removed": "bad",
    "damaged": "bad",
    "untrusted": "bad",
    "delete": "bad",
    "unchanged": "quiet",
    "skip": "quiet",
}

# Control characters, and those that reorder text, could make a name lie about itself.
# A surrogate, which stands for a stray byte in a path or an argument, cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def wave_part(verb: str, kind: str, count: int) -> str:
    return f"{count:,} {kind}" + ("" if verb == "create" else f" ({verb})")


@dataclass
class Row:
    """One line of a table, with the warnings, field changes and note shown below it."""

    cells: Sequence[str]
    warnings: Sequence[str] = ()
    fields: Sequence[FieldChange] = ()
    note: str = ""
    periods: Sequence[str] = ()
    """A word for each period of a timeline, oldest first. Only HTML draws it."""


@dataclass
class Table:
    """Rows under a title, and how many more were left out."""

    title: str
    columns: Sequence[str]
    rows: list[Row]
    omitted: int = 0
    toned_column: int | None = None
    """The column whose words are coloured by TONES."""
    folded: bool = False
    timeline: bool = False
    period: str = ""
    """How long each of its rows' periods is."""


@dataclass
class View:
    """A result's title, facts, notices and tables, ready to render."""

    title: str
    status: str = ""
    facts: list[tuple[str, str]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    timeline: "AuthorTimeline | None" = None
    opening: list[Table] = field(default_factory=list)
    """Tables that come before all else."""
    summaries: list[Table] = field(default_factory=list)
    """Narrow tables of counts, which come next."""
    waves: list[list[tuple[str, str, int]]] = field(default_factory=list)
    """For each wave: action, kind and how many."""
    tables: list[Table] = field(default_factory=list)
    tree: "Tree | None" = None
    """Every finding, for when the tables gather some or leave some out."""
    limit: int | None = DEFAULT_ROWS

    def add_table(
        self,
        title: str,
        columns: Sequence[str],
        items: Sequence[T],
        row: Callable[[T], Row],
        *,
        toned_column: int | None = None,
        folded: bool = False,
        timeline: bool = False,
        always: int = 0,
    ) -> None:
        """Add a table of as many items as the limit allows, but of at least the first `always`."""
        if items:
            most = None if self.limit is None else max(self.limit, always)
            rows = [row(item) for item in items[:most]]
            omitted = len(items) - len(rows)
            self.tables.append(Table(title, columns, rows, omitted, toned_column, folded, timeline))

    def add_notices(self, notices: Iterable[str]) -> None:
        """Add every notice, whatever the limit, and a repeated one once."""
        for notice, count in Counter(notices).items():
            self.notices.append(notice if count == 1 else f"{notice} ({count:,} times)")
