"""Views as HTML for notebooks: no script, all text escaped, and a bounded size."""

import html
from collections.abc import Sequence
from importlib.resources import files

from kbackup._base.text import counted
from kbackup._display.field_lines import field_lines
from kbackup._display.view import DEFAULT_ROWS, TONES, Row, Table, View, printable, wave_part

_MOST_WAVES = 12
_MOST_KINDS_IN_A_WAVE = 6
_LONGEST_TEXT = 1000
_OPEN_DETAILS = 5
# Even of deletions, failures and warnings, since more would freeze a browser.
_MOST_ROWS = 5000

# JupyterLab aligns cells to the right by a rule that outranks ours, and in a notebook that is not
# trusted it drops our style sheet.
_LEFT = 'style="text-align:left"'

_STYLE = files(__package__).joinpath("notebook.css").read_text("utf-8").partition("*/")[2]


def _text(text: str) -> str:
    shown = text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
    return html.escape(printable(shown))


def _pill(word: str, text: str = "") -> str:
    return f'<span class="pill {TONES.get(word, "plain")}">{_text(text or word)}</span>'


def to_html(view: View) -> str:
    facts = "".join(
        f'<span class="faint">{_text(name)}</span><span>{_text(value)}</span>'
        for name, value in view.facts
    )
    status = view.status and _pill(view.status)
    parts = [
        f'<div><span class="title">{_text(view.title)}</span>{status}</div>',
        facts and f'<div class="facts">{facts}</div>',
        _notices(view.notices),
        *map(_table, view.opening),
        f'<div class="summaries">{"".join(map(_table, view.summaries))}</div>',
        _waves(view),
        *map(_table, view.tables),
    ]
    # The two "ignore" classes keep MathJax from reading a pair of dollar signs as a formula.
    classes = "kb tex2jax_ignore mathjax_ignore"
    return f'<style>{_STYLE}</style><div class="{classes}">{"".join(parts)}</div>'


def _notices(notices: Sequence[str]) -> str:
    if len(notices) > _MOST_ROWS:
        notices = [*notices[:_MOST_ROWS], f"… and {len(notices) - _MOST_ROWS:,} more"]
    return "".join(f'<div class="notice">{_text(notice)}</div>' for notice in notices)


def _waves(view: View) -> str:
    boxes = []
    for number, wave in enumerate(view.waves[:_MOST_WAVES], 1):
        pills = [
            _pill(verb, wave_part(verb, kind, count))
            for verb, kind, count in wave[:_MOST_KINDS_IN_A_WAVE]
        ]
        if rest := wave[_MOST_KINDS_IN_A_WAVE:]:
            pills.append(_pill("", f"{sum(count for _, _, count in rest):,} of other kinds"))
        boxes.append(
            f'<div class="wave"><span class="faint">wave {number}</span>{"".join(pills)}</div>'
        )
    if len(view.waves) > _MOST_WAVES:
        boxes.append(f'<div class="wave faint">{len(view.waves) - _MOST_WAVES:,} more waves</div>')
    arrow = '<span class="faint">→</span>'
    return f'<div class="waves">{arrow.join(boxes)}</div>' if boxes else ""


def _table(table: Table) -> str:
    columns = [*table.columns, *([f"timeline, {table.period} a mark"] if table.period else [])]
    head = "".join(f"<th {_LEFT}>{_text(name)}</th>" for name in columns)
    rows = "".join(_row(table, row, at) for at, row in enumerate(table.rows[:_MOST_ROWS]))
    style = ' class="timeline"' if table.timeline else ""
    body = f"<table{style}><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    if omitted := table.omitted + len(table.rows[_MOST_ROWS:]):
        body += f'<div class="faint">… and {omitted:,} more; to_dataframe() has all.</div>'
    if not table.title:
        return body
    return _folding(_text(table.title), body, not table.folded)


def _folding(summary: str, body: str, unfolded: bool) -> str:
    return f"<details{' open' * unfolded}><summary>{summary}</summary>{body}</details>"


def _row(table: Table, row: Row, position: int) -> str:
    toned = table.toned_column
    cells = "".join(
        f"<td {_LEFT}>{_pill(cell) if at == toned else _text(cell)}</td>"
        for at, cell in enumerate(row.cells)
    )
    if table.period:
        cells += f'<td {_LEFT} class="periods">{"".join(map(_period, row.periods))}</td>'
    details = row.note and f'<div class="faint">{_text(row.note)}</div>'
    details += _notices(row.warnings)
    if row.fields and position < DEFAULT_ROWS:
        lines = "".join(
            f'<div class="line {tone}">{_text(text)}</div>'
            for tone, text in field_lines(row.fields, bounded=True)
        )
        details += _folding(counted(len(row.fields), "field"), lines, position < _OPEN_DETAILS)
    tone = "plain" if toned is None else TONES.get(row.cells[toned], "plain")
    more = (
        details and f'<tr class="more"><td {_LEFT} colspan="{len(row.cells)}">{details}</td></tr>'
    )
    return f'<tr class="row {tone}">{cells}</tr>{more}'


def _period(word: str) -> str:
    """Return a period's mark, whose character shows the state even without the style sheet."""
    mark = {"complete": "\N{BLACK SQUARE}", "partial": "\N{WHITE SQUARE}"}.get(word, "·")
    return f'<span class="{TONES.get(word, "quiet")}" title="{_text(word)}">{mark}</span>'
