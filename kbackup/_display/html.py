"""Views as HTML for notebooks: no script, all text escaped, and a bounded size."""

import html

from kbackup._display.field_lines import field_lines
from kbackup._display.view import TONES, Row, Table, View, printable

_MOST_WAVES = 12
_MOST_KINDS_IN_A_WAVE = 6
_LONGEST_TEXT = 1000
_OPEN_DETAILS = 5

# Text takes the page's own colour and tints are translucent, so light and dark themes both work.
_STYLE = """
.kb{font:13px/1.5 system-ui,sans-serif;color:inherit;margin:4px 0;--line:#8885}
.kb .good{--tint:46,160,67}.kb .change{--tint:210,153,34}.kb .bad{--tint:248,81,73}
.kb .quiet,.kb .plain{--tint:136,136,136}
.kb .title{font-size:15px;font-weight:600;margin-right:8px}
.kb .pill{background:rgba(var(--tint),.25);border-radius:9px;padding:1px 8px;white-space:nowrap}
.kb .facts{display:grid;grid-template-columns:max-content 1fr;gap:0 14px;margin:6px 0}
.kb .faint{opacity:.7}
.kb .notice{border-left:3px solid rgb(210,153,34);background:rgba(210,153,34,.12);padding:2px 8px;margin:4px 0}
.kb summary{cursor:pointer;display:list-item}.kb>details{margin-top:8px}
.kb>details>summary{font-weight:600}
.kb table{border-collapse:collapse;margin:4px 0;color:inherit;font:inherit;table-layout:auto}
.kb table tbody tr,.kb table tbody tr:nth-child(odd){background:none}
.kb table th,.kb table td{text-align:left;vertical-align:top;padding:3px 14px 3px 0;border:0}
.kb table th{font-weight:500;opacity:.7}.kb table tr.row td{border-top:1px solid var(--line)}
.kb table tr.more td{padding:0 0 6px 16px}
.kb .line{font:12px/1.5 ui-monospace,monospace;white-space:pre-wrap;overflow-wrap:anywhere;padding:0 6px}
.kb .line.good,.kb .line.bad{background:rgba(var(--tint),.18)}.kb .line.quiet{opacity:.7}
.kb .waves{display:flex;flex-wrap:wrap;align-items:center;gap:6px;margin:8px 0}
.kb .wave{border:1px solid var(--line);border-radius:8px;padding:4px 8px 6px}
.kb .wave .pill{display:block;margin-top:3px}
.kb table.timeline tr td:first-child{border-left:2px solid #888;padding-left:14px;position:relative}
.kb table.timeline{margin-left:6px}
.kb table.timeline tr.row td:first-child:before{content:"";position:absolute;left:-6px;top:8px;width:10px;height:10px;border-radius:5px;background:rgb(var(--tint))}
""".replace("\n", "")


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
    parts = [
        f'<div><span class="title">{_text(view.title)}</span>{view.status and _pill(view.status)}</div>',
        facts and f'<div class="facts">{facts}</div>',
        *(f'<div class="notice">{_text(notice)}</div>' for notice in view.notices),
        _waves(view),
        *map(_table, view.tables),
    ]
    # The two "ignore" classes keep MathJax from reading a pair of dollar signs as a formula.
    return f'<style>{_STYLE}</style><div class="kb tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _waves(view: View) -> str:
    boxes = []
    for number, wave in enumerate(view.waves[:_MOST_WAVES], 1):
        pills = [
            _pill(verb, f"{count:,} {kind}") for verb, kind, count in wave[:_MOST_KINDS_IN_A_WAVE]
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
    head = "".join(f"<th>{_text(name)}</th>" for name in table.columns)
    rows = "".join(_row(table, row, at < _OPEN_DETAILS) for at, row in enumerate(table.rows))
    style = ' class="timeline"' if table.timeline else ""
    body = f"<table{style}><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    if table.omitted:
        body += f'<div class="faint">… and {table.omitted:,} more; to_dataframe() has all.</div>'
    if not table.title:
        return body
    return f"<details{'' if table.folded else ' open'}><summary>{_text(table.title)}</summary>{body}</details>"


def _row(table: Table, row: Row, unfolded: bool) -> str:
    toned = table.toned_column
    cells = "".join(
        f"<td>{_pill(cell) if at == toned else _text(cell)}</td>"
        for at, cell in enumerate(row.cells)
    )
    details = "".join(
        f'<div class="notice">{_text(warning)}</div>' for warning in row.warnings[:10]
    )
    if row.fields:
        lines = "".join(
            f'<div class="line {tone}">{_text(text)}</div>'
            for tone, text in field_lines(row.fields, bounded=True)
        )
        summary = f"{len(row.fields):,} field{'s' * (len(row.fields) > 1)}"
        details += f'<details{" open" * unfolded}><summary class="faint">{summary}</summary>{lines}</details>'
    tone = "plain" if toned is None else TONES.get(row.cells[toned], "plain")
    more = details and f'<tr class="more"><td colspan="{len(row.cells)}">{details}</td></tr>'
    return f'<tr class="row {tone}">{cells}</tr>{more}'
