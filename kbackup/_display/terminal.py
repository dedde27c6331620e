"""Views as coloured text. Rows are whole lines, so that grep works on them."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from kbackup._base.text import counted, some_of
from kbackup._display.field_lines import field_lines
from kbackup._display.findings import fair_shares
from kbackup._display.timeline import AuthorTimeline, gravest
from kbackup._display.tree import Branch, Tree
from kbackup._display.view import TONES, Row, Table, View, printable, wave_part

_STYLES = {"good": "green", "change": "yellow", "bad": "red", "quiet": "dim", "plain": ""}
_MOST_WAVES = 20
_BARS = "·▁▂▃▄▅▆▇█"
_LABEL_EVERY = 12
_LONGEST_AUTHOR = 28
_MOST_BRANCHES = 15
_MOST_TWIGS = 30


def lines_of(view: View) -> Iterator[Text]:
    blocks = [
        _heading(view),
        *([_timeline(view.timeline)] if view.timeline else []),
        *(_table(table, view) for table in (*view.opening, *view.summaries)),
        _waves(view),
        *(_table(table, view) for table in view.tables),
        *([_tree(view.tree)] if view.tree and view.tree.in_terminal else []),
        _notices(view),
    ]
    started = False
    for block in blocks:
        for position, line in enumerate(block):
            if started and position == 0:
                yield Text()
            started = True
            yield line


def _toned(word: str) -> Text:
    return Text(printable(word), _STYLES[TONES.get(word.strip(), "plain")])


def _heading(view: View) -> Iterator[Text]:
    if view.title:
        status = (Text("  "), _toned(view.status)) if view.status else ()
        yield Text.assemble((printable(view.title), "bold"), *status)
    width = max((len(name) for name, _ in view.facts), default=0)
    for name, value in view.facts:
        yield Text.assemble((f"  {name:{width}}  ", "dim"), printable(value))


def _timeline(timeline: AuthorTimeline) -> Iterator[Text]:
    names = [Text(printable(lane.author)) for lane in timeline.lanes]
    width = min(max(name.cell_len for name in names), _LONGEST_AUTHOR)
    yield Text(timeline.title, "bold")
    for name, lane in zip(names, timeline.lanes, strict=True):
        name.truncate(width, overflow="ellipsis", pad=True)
        bars = (
            (
                _BARS[timeline.height_of(period, len(_BARS) - 1)],
                _STYLES[TONES[gravest(period)] if period else "quiet"],
            )
            for period in lane.periods
        )
        yield Text.assemble(name, "  ", *bars, "  ", lane.summary)
    margin = " " * (width + 2)
    if burst := timeline.burst:
        yield Text(margin + " " * burst.start + "^" * len(burst), "bold")
    starts = range(0, timeline.length, _LABEL_EVERY)
    axis = "".join(f"|{timeline.label_of(at)}".ljust(_LABEL_EVERY) for at in starts)
    yield Text(margin + axis.rstrip(), "dim")
    if burst:
        yield Text(printable(timeline.burst_text))


def _tree(tree: Tree) -> Iterator[Text]:
    """Yield the first two levels, with their counts."""
    branches = tree.root.branches[:_MOST_BRANCHES]
    shares = fair_shares([len(each.branches) for each in branches], _MOST_TWIGS)
    lines: list[tuple[str, Branch]] = []
    for branch, share in zip(branches, shares, strict=True):
        lines.append((branch.label, branch))
        lines += [(f"  {twig.label}", twig) for twig in branch.branches[:share]]
        rest = [*branch.leaves, *(f for twig in branch.branches[share:] for f in twig.findings)]
        if share and (rest := [each for each in rest if not each.is_namespace]):
            lines.append(("  (others)", Branch("", rest, ())))
    width = max(cell_len(printable(label)) for label, _ in lines)
    yield Text(tree.title, "bold")
    for label, each in lines:
        line = Text(printable(label))
        line.pad_right(width + 2 - line.cell_len)
        line += Text(", ").join(Text(f"{n:,} {w}", _STYLES[TONES[w]]) for w, n in each.counts)
        yield line + Text(each.remark and f"  ({printable(each.remark)})", "dim")
    if more := len(tree.root.branches) - len(branches):
        yield Text(f"… and {counted(more, 'more namespace')}", "dim")
    yield Text("-v or -o json lists every object.", "dim")


def _waves(view: View) -> Iterator[Text]:
    for number, wave in enumerate(view.waves[:_MOST_WAVES], 1):
        parts = (wave_part(*part) for part in wave)
        yield Text.assemble((f"  wave {number:<2} ", "dim"), printable(some_of(parts, 8)))
    if len(view.waves) > _MOST_WAVES:
        yield Text(f"  … {len(view.waves) - _MOST_WAVES:,} more waves", "dim")


def _notices(view: View) -> Iterator[Text]:
    for notice in view.notices:
        yield Text.assemble(("! ", "yellow"), printable(notice))


def _table(table: Table, view: View) -> Iterator[Text]:
    grid = [
        [name.upper() for name in table.columns],
        *([*map(printable, r.cells)] for r in table.rows),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]

    def padded(cells: list[str]) -> list[str]:
        spaced = (
            cell + " " * (width - cell_len(cell) + 2)
            for cell, width in zip(cells[:-1], widths, strict=False)
        )
        return [*spaced, cells[-1]]

    if table.title:
        yield Text(printable(table.title), "bold")
    yield Text("".join(padded(grid[0])), "dim")
    for row, cells in zip(table.rows, grid[1:], strict=True):
        parts = (
            _toned(cell) if at == table.toned_column else cell
            for at, cell in enumerate(padded(cells))
        )
        yield Text.assemble(*parts)
        yield from _details(row, bounded=view.limit is not None)
    if table.omitted:
        yield Text(f"… and {table.omitted:,} more (-v or -o json shows all)", "dim")


def _details(row: Row, bounded: bool) -> Iterator[Text]:
    if row.note:
        yield Text(f"    {printable(row.note)}", "dim")
    for warning in row.warnings:
        yield Text.assemble(("    ! ", "yellow"), printable(warning))
    for tone, text in field_lines(row.fields, bounded):
        yield Text(f"    {printable(text)}", _STYLES[tone])
