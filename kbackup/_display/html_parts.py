"""The small parts of a page: escaped text, pills, folds and changed fields.

In a notebook that is not trusted, JupyterLab drops style sheets but keeps plain inline styles. So
whatever carries meaning is styled inline, and notebook.css only adds polish.
"""

import html
from collections.abc import Sequence

from kbackup._base.text import some_of
from kbackup._display.field_lines import field_lines, without_last_applied
from kbackup._display.view import TONES, Tone, printable
from kbackup._model.results import FieldChange

_LONGEST_TEXT = 1000
_TINTS = {"good": "46,160,67", "change": "210,153,34", "bad": "248,81,73"}

# JupyterLab aligns cells to the right by a rule that outranks our style sheet.
LEFT = 'style="text-align:left"'


def text(plain: str) -> str:
    shown = plain if len(plain) <= _LONGEST_TEXT else f"{plain[:_LONGEST_TEXT]}…"
    return html.escape(printable(shown))


def faint(plain: str) -> str:
    return plain and f'<span class="faint">{text(plain)}</span>'


def tint(tone: Tone, opacity: float) -> str:
    """Return a translucent background, which suits light and dark themes."""
    return f"background-color:rgba({_TINTS.get(tone, '136,136,136')},{opacity})"


def pill(word: str, label: str = "") -> str:
    style = tint(TONES.get(word, "plain"), 0.25)
    return f'<span class="pill" style="{style}">{text(label or word)}</span>'


def notice(plain: str) -> str:
    return f'<div class="notice" style="{tint("change", 0.12)}">{text(plain)}</div>'


def folding(summary: str, body: str, unfolded: bool) -> str:
    return f"<details{' open' * unfolded}><summary>{summary}</summary>{body}</details>"


def field_names(fields: Sequence[FieldChange]) -> str:
    return some_of((field.path[-100:] for field in without_last_applied(fields)), 2)


def changed_fields(fields: Sequence[FieldChange]) -> str:
    lines = []
    for tone, line in field_lines(fields, bounded=True):
        style = f' style="{tint(tone, 0.18)}"' if tone in ("good", "bad") else ""
        lines.append(f'<div class="line {tone}"{style}>{text(line)}</div>')
    style = "font-family:monospace;white-space:pre-wrap"
    return f'<div class="lines" style="{style}">{"".join(lines)}</div>'
