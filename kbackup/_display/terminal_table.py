"""Tables and sentences that fit a terminal's width. No word is split, and nothing is left out."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from kbackup._display.field_lines import field_lines
from kbackup._display.view import TONES, Row, Table, printable

STYLES = {"good": "green", "change": "yellow", "bad": "red", "quiet": "dim", "plain": ""}
_GAP = 2
_INDENT = "    "
# A last column with less room would have a word or two on each line.
_LEAST_ROOM = 30
# A line break within a command would break it for whoever copies it.
_COMMAND = re.compile(r"`[^`]*`|\S* -m kbackup .*|--store \S+")


def toned(word: str) -> Text:
    return Text(printable(word), STYLES[TONES.get(word.strip(), "plain")])


def wrapped(start: Text, text: Text, width: int | None) -> Iterator[Text]:
    """Yield a text after its start, broken between words, with further lines below the first."""
    breaks, room = [], (width or 0) - start.cell_len
    if width and text.cell_len > room:
        begun = 0
        words = _COMMAND.sub(lambda found: found[0].replace(" ", "_"), text.plain)
        for word in re.finditer(r"\S+", words):
            if word.start() > begun and cell_len(words[begun : word.end()]) > room:
                breaks.append(begun := word.start())
    for number, line in enumerate(text.divide(breaks)):
        if breaks:
            line.rstrip()
        yield Text.assemble(" " * start.cell_len if number else start, line)


def table_lines(table: Table, bounded: bool, width: int | None) -> Iterator[Text]:
    """Yield a table. The columns that do not fit go below each row, with their names."""
    names = [name.upper() for name in table.columns]
    grid = [[*map(printable, row.cells)] for row in table.rows]
    columns = list(zip(names, *grid, strict=True))
    shown = _columns_that_fit(columns, width)
    widths = [max(map(cell_len, column)) + _GAP for column in columns[: shown - 1]]

    def start_of(cells: Sequence[str]) -> Text:
        pairs = enumerate(zip(cells, widths, strict=False))
        return Text.assemble(
            *(_cell(c + " " * (n - cell_len(c)), at, table) for at, (c, n) in pairs)
        )

    if table.title:
        yield from wrapped(Text(), Text(printable(table.title), "bold"), width)
    yield Text(start_of(names).plain + names[shown - 1], "dim")
    for row, cells in zip(table.rows, grid, strict=True):
        yield from wrapped(start_of(cells), _cell(cells[shown - 1], shown - 1, table), width)
        pairs = zip(table.columns[shown:], cells[shown:], strict=True)
        if rest := [f"{name}: {cell}" for name, cell in pairs if cell not in ("", "-")]:
            yield from wrapped(Text(_INDENT), Text("  ".join(rest), "dim"), width)
        yield from _details(row, bounded, width)
    if table.omitted:
        yield Text(f"… and {table.omitted:,} more (-v or -o json shows all)", "dim")


def _cell(text: str, position: int, table: Table) -> Text:
    return toned(text) if position == table.toned_column else Text(text)


def _columns_that_fit(columns: list[tuple[str, ...]], width: int | None) -> int:
    """Return how many columns stand side by side. The last of those may be wrapped."""
    if width is None:
        return len(columns)
    used, fitting = 0, 1
    for number, column in enumerate(columns, 1):
        widest = max(map(cell_len, column))
        longest_word = max(cell_len(word) for cell in column for word in cell.split() or [""])
        if used + min(widest, max(longest_word, _LEAST_ROOM)) > width:
            break
        used, fitting = used + widest + _GAP, number
    return fitting


def _details(row: Row, bounded: bool, width: int | None) -> Iterator[Text]:
    if row.note:
        yield from wrapped(Text(_INDENT), Text(printable(row.note), "dim"), width)
    for warning in row.warnings:
        yield from wrapped(Text(f"{_INDENT}! ", "yellow"), Text(printable(warning)), width)
    for tone, text in field_lines(row.fields, bounded):
        yield Text(f"{_INDENT}{printable(text)}", STYLES[tone])
