"""Views as HTML for notebooks: no script, all text escaped, and a bounded size."""

from collections.abc import Sequence
from importlib.resources import files

from kbackup._base.text import counted
from kbackup._display.field_lines import without_last_applied
from kbackup._display.html_parts import (
    LEFT,
    changed_fields,
    faint,
    field_names,
    folding,
    notice,
    pill,
    text,
)
from kbackup._display.html_timeline import timeline_html
from kbackup._display.html_tree import tree_html
from kbackup._display.view import DEFAULT_ROWS, TONES, Row, Table, View, wave_part

_MOST_WAVES = 12
_MOST_KINDS_IN_A_WAVE = 6
_OPEN_DETAILS = 5
_LONGEST_UNBROKEN = 26
# Even of deletions, failures and warnings, since more would freeze a browser.
_MOST_ROWS = 5000

_STYLE = files(__package__).joinpath("notebook.css").read_text("utf-8").partition("*/")[2]


def to_html(view: View) -> str:
    facts = "".join(
        f"<div>{faint(name) or '<span></span>'} <span>{text(value)}</span></div>"
        for name, value in view.facts
    )
    status = view.status and pill(view.status)
    parts = [
        f'<div><b class="title">{text(view.title)}</b> {status}</div>',
        facts and f'<div class="facts">{facts}</div>',
        timeline_html(view.timeline) if view.timeline else "",
        _notices(view.notices),
        *map(_table, view.opening),
        f'<div class="summaries">{"".join(map(_table, view.summaries))}</div>',
        _waves(view),
        *map(_table, view.tables),
        tree_html(view.tree) if view.tree else "",
    ]
    # The two "ignore" classes keep MathJax from reading a pair of dollar signs as a formula.
    classes = "kb tex2jax_ignore mathjax_ignore"
    return f'<style>{_STYLE}</style><div class="{classes}">{"".join(parts)}</div>'


def _notices(notices: Sequence[str]) -> str:
    if len(notices) > _MOST_ROWS:
        notices = [*notices[:_MOST_ROWS], f"… and {len(notices) - _MOST_ROWS:,} more"]
    return "".join(map(notice, notices))


def _waves(view: View) -> str:
    boxes = []
    for number, wave in enumerate(view.waves[:_MOST_WAVES], 1):
        pills = [
            pill(verb, wave_part(verb, kind, count))
            for verb, kind, count in wave[:_MOST_KINDS_IN_A_WAVE]
        ]
        if rest := wave[_MOST_KINDS_IN_A_WAVE:]:
            pills.append(pill("", f"{sum(count for _, _, count in rest):,} of other kinds"))
        boxes.append(
            f'<div class="wave"><span class="faint">wave {number}</span> {" ".join(pills)}</div>'
        )
    if len(view.waves) > _MOST_WAVES:
        boxes.append(f'<div class="wave faint">{len(view.waves) - _MOST_WAVES:,} more waves</div>')
    arrow = '<span class="arrow"></span>'
    return f'<div class="waves">{arrow.join(boxes)}</div>' if boxes else ""


def _table(table: Table) -> str:
    columns = [*table.columns, *([f"timeline, {table.period} a mark"] if table.period else [])]
    head = "".join(f"<th {LEFT}>{text(name)}</th>" for name in columns)
    with_fields = [at for at, row in enumerate(table.rows) if row.fields]
    # A row with a note stands for many objects.
    unfolded = sorted(with_fields, key=lambda at: not table.rows[at].note)[:_OPEN_DETAILS]
    rows = "".join(
        _row(table, row, at < DEFAULT_ROWS, at in unfolded)
        for at, row in enumerate(table.rows[:_MOST_ROWS])
    )
    style = ' class="timeline"' if table.timeline else ""
    body = f"<table{style}><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    if omitted := table.omitted + len(table.rows[_MOST_ROWS:]):
        body += f'<div class="faint">… and {omitted:,} more; to_dataframe() has all.</div>'
    if not table.title:
        return body
    return folding(f"<b>{text(table.title)}</b>", body, not table.folded)


def _row(table: Table, row: Row, has_fields: bool, unfolded: bool) -> str:
    toned = table.toned_column
    cells = "".join(
        f"<td {LEFT}>{pill(cell) if at == toned else _cell(cell)}</td>"
        for at, cell in enumerate(row.cells)
    )
    if table.period:
        cells += f'<td {LEFT} class="periods">{"".join(map(_period, row.periods))}</td>'
    details = row.note and f'<div class="faint">{text(row.note)}</div>'
    details += _notices(row.warnings)
    if row.fields and has_fields:
        count = counted(len(without_last_applied(row.fields)), "field")
        summary = count if unfolded else f"{count} {faint(field_names(row.fields))}"
        details += folding(summary, changed_fields(row.fields), unfolded)
    tone = "plain" if toned is None else TONES.get(row.cells[toned], "plain")
    more = details and f'<tr class="more"><td {LEFT} colspan="{len(row.cells)}">{details}</td></tr>'
    return f'<tr class="row {tone}">{cells}</tr>{more}'


def _cell(plain: str) -> str:
    """Return a cell's text. A short one, such as a time, is not broken at its hyphens."""
    is_short = "-" in plain and 1 < len(plain) <= _LONGEST_UNBROKEN
    return f'<span style="white-space:nowrap">{text(plain)}</span>' if is_short else text(plain)


def _period(word: str) -> str:
    """Return a period's mark, whose character shows the state even without the style sheet."""
    mark = {"complete": "\N{BLACK SQUARE}", "partial": "\N{WHITE SQUARE}"}.get(word, "·")
    return f'<span class="{TONES.get(word, "quiet")}" title="{text(word)}">{mark}</span>'
