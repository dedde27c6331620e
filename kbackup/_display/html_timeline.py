"""A timeline as HTML. Its bars are boxes with inline styles, since SVG needs a trusted notebook."""

import math
from collections import Counter

from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._display.html_parts import LEFT, faint, folding, notice, text, tint
from kbackup._display.timeline import AuthorTimeline, Lane, gravest
from kbackup._display.view import TONES

_WIDTH = 528
_WIDEST_BAR = 22
_HEIGHT = 30
_LABEL_WIDTH = 88
_LONGEST_AUTHOR = 40


def timeline_html(timeline: AuthorTimeline) -> str:
    width = min(_WIDTH // timeline.length, _WIDEST_BAR)
    every = math.ceil(_LABEL_WIDTH / width)
    labels = "".join(
        f'<span style="display:inline-block;width:{every * width}px">'
        f"|{timeline.label_of(at)}</span>"
        for at in range(0, max(timeline.length - every + 1, 1), every)
    )
    rows = [_lane(timeline, lane, width) for lane in timeline.lanes]
    rows.append(_row("", f'<span class="faint">{labels}</span>', ""))
    body = f'<table class="lanes"><tbody>{"".join(rows)}</tbody></table>'
    body += timeline.burst_text and notice(timeline.burst_text)
    return folding(f"<b>{text(timeline.title)}</b>", body, True)


def _row(author: str, bars: str, summary: str) -> str:
    cells = author, f'<div style="white-space:nowrap">{bars}</div>', summary
    return f"<tr>{''.join(f'<td {LEFT}>{cell}</td>' for cell in cells)}</tr>"


def _lane(timeline: AuthorTimeline, lane: Lane, width: int) -> str:
    bars = "".join(_bar(timeline, at, period, width) for at, period in enumerate(lane.periods))
    name = lane.author[:_LONGEST_AUTHOR] + "…" * (len(lane.author) > _LONGEST_AUTHOR)
    return _row(f'<span title="{text(lane.author)}">{text(name)}</span>', bars, faint(lane.summary))


def _bar(timeline: AuthorTimeline, at: int, period: Counter[str], width: int) -> str:
    height = max(timeline.height_of(period, _HEIGHT), 3) if period else 1
    color = tint(TONES[gravest(period)], 1) if period else tint("quiet", 0.4)
    bar = f"height:{height}px;margin-top:{_HEIGHT + 2 - height}px;margin-right:1px;{color}"
    slot = f"display:inline-block;vertical-align:bottom;width:{width}px"
    slot += f";{tint('change', 0.15)}" if at in timeline.burst else ""
    hint = f"{counted(period.total(), 'change')} from {timestamp(timeline.start_of(at))}"
    title = f' title="{hint}"' if period else ""
    return f'<div style="{slot}"{title}><div style="{bar}"></div></div>'
