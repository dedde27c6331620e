"""Views as coloured text. Without a width, rows are whole lines, so that grep works on them."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from kbackup._base.text import counted, some_of
from kbackup._display.findings import fair_shares
from kbackup._display.terminal_table import STYLES, table_lines, toned, wrapped
from kbackup._display.timeline import AuthorTimeline, gravest
from kbackup._display.tree import Branch, Tree
from kbackup._display.view import TONES, View, printable, wave_part

_MOST_WAVES = 20
_BARS = "·▁▂▃▄▅▆▇█"
_LABEL_EVERY = 12
_LONGEST_AUTHOR = 28
_MOST_BRANCHES = 15
_MOST_TWIGS = 30


def lines_of(view: View, width: int | None = None) -> Iterator[Text]:
    blocks = [
        _heading(view, width),
        *([_timeline(view.timeline)] if view.timeline else []),
        *(
            table_lines(table, view.limit is not None, width)
            for table in (*view.opening, *view.summaries)
        ),
        _waves(view, width),
        *(table_lines(table, view.limit is not None, width) for table in view.tables),
        *([_tree(view.tree)] if view.tree and view.tree.in_terminal else []),
        _notices(view, width),
    ]
    started = False
    for block in blocks:
        for position, line in enumerate(block):
            if started and position == 0:
                yield Text()
            started = True
            yield line


def _heading(view: View, width: int | None) -> Iterator[Text]:
    if view.title:
        status = (Text("  "), toned(view.status)) if view.status else ()
        yield from wrapped(Text(), Text.assemble((printable(view.title), "bold"), *status), width)
    longest = max((len(name) for name, _ in view.facts), default=0)
    for name, value in view.facts:
        yield from wrapped(Text(f"  {name:{longest}}  ", "dim"), Text(printable(value)), width)


def _timeline(timeline: AuthorTimeline) -> Iterator[Text]:
    names = [Text(printable(lane.author)) for lane in timeline.lanes]
    width = min(max(name.cell_len for name in names), _LONGEST_AUTHOR)
    yield Text(timeline.title, "bold")
    for name, lane in zip(names, timeline.lanes, strict=True):
        name.truncate(width, overflow="ellipsis", pad=True)
        bars = (
            (
                _BARS[timeline.height_of(period, len(_BARS) - 1)],
                STYLES[TONES[gravest(period)] if period else "quiet"],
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
        line += Text(", ").join(Text(f"{n:,} {w}", STYLES[TONES[w]]) for w, n in each.counts)
        yield line + Text(each.remark and f"  ({printable(each.remark)})", "dim")
    if more := len(tree.root.branches) - len(branches):
        yield Text(f"… and {counted(more, 'more namespace')}", "dim")
    yield Text("-v or -o json lists every object.", "dim")


def _waves(view: View, width: int | None) -> Iterator[Text]:
    for number, wave in enumerate(view.waves[:_MOST_WAVES], 1):
        parts = (wave_part(*part) for part in wave)
        start = Text(f"  wave {number:<2} ", "dim")
        yield from wrapped(start, Text(printable(some_of(parts, 8))), width)
    if len(view.waves) > _MOST_WAVES:
        yield Text(f"  … {len(view.waves) - _MOST_WAVES:,} more waves", "dim")


def _notices(view: View, width: int | None) -> Iterator[Text]:
    for notice in view.notices:
        yield from wrapped(Text("! ", "yellow"), Text(printable(notice)), width)
