"""One page about drills for an auditor. It has no script, and loads nothing."""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from importlib.resources import files
from typing import NamedTuple

from kbackup._base.arguments import expand_path
from kbackup._base.errors import Error, UsageError
from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._display.html_parts import text
from kbackup._results.recorded_drill import seconds_text
from kbackup._version import __version__

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_COLUMNS = ("Result", "Cluster", "Backup", "Began", "Exercised", "Time to recover", "Age of data")
_HOW_TO_READ = (
    "A drill restores a backup, and compares what came back with what was saved. A sandbox is a "
    "throwaway Kubernetes control plane that runs no application. The time to recover runs from "
    "planning the restore until all that was exercised was back, and does not include building a "
    "cluster. The age of the data is what a recovery at that time would have lost."
)
_HOW_TO_CHECK = (
    "This page is not signed. The evidence is each drill's record in the store: "
    "given a trust file, <code>kbackup show</code> and <code>kbackup status</code> check its "
    "signature. The digest is the SHA-256 of <code>commits/BACKUP.json</code>, which holds the "
    "digests of the backup's files."
)


class ReportRow(NamedTuple):
    """What the page says of one drill. It holds no field of any object."""

    passed: bool
    cluster: str
    series: str
    backup: str
    date: datetime | None
    exercised: str
    target: str
    time_to_recover: float | None
    data_age: float | None
    why_failed: str
    limit: str
    """Why it does not stand for its series, if it does not."""
    warnings: Sequence[str]
    never_tried: Sequence[str]
    untested: str
    digest: str
    record: str | None
    signed_by: str | None


def check_report_path(path: str) -> None:
    """Refuse a file that could not be written, before the drills take their time."""
    file = expand_path(path)
    is_writable = os.access(file if file.exists() else file.parent, os.W_OK)
    if not path or file.is_dir() or not (file.parent.is_dir() and is_writable):
        raise UsageError(f"Cannot write the report to {path!r}. Name a file in a writable folder.")


def write_page(
    path: str | os.PathLike[str],
    store: str,
    date: datetime,
    rows: Iterable[ReportRow],
    problems: Sequence[str] = (),
) -> None:
    page = _page(store, date, sorted(rows, key=lambda row: row.passed), problems)
    try:
        expand_path(path).write_text(page, "utf-8")
    except OSError as error:
        raise Error(f"Cannot write the report to {path}: {error.strerror}.") from None


def _page(store: str, date: datetime, rows: list[ReportRow], problems: Sequence[str]) -> str:
    style = files(__package__).joinpath("drill_report.css").read_text("utf-8")
    passed = sum(row.passed for row in rows)
    is_good = bool(rows) and passed == len(rows) and not problems
    verdict = f"{passed:,} of {counted(len(rows), 'drill')} passed" if rows else "No drill was run"
    verdict += f", and the store has {counted(len(problems), 'problem')}" if problems else ""
    untried = dict.fromkeys(phrase for row in rows for phrase in row.never_tried)
    head = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>Restore drill report, {date:%Y-%m-%d}</title><style>{style}</style>",
        "<h1>Restore drill report</h1>",
        f'<p class="faint">{text(store)} · {timestamp(date)} · kbackup {__version__}</p>',
        f'<p class="verdict {"passed" if is_good else "failed"}">{verdict}.</p>',
        *(f'<p class="failed">{text(each)}</p>' for each in problems),
        f"<p><b>Never tried:</b> {text(', '.join(untried))}.</p>" if untried else "",
        f"<table><thead><tr>{head}</tr></thead>{''.join(map(_row, rows))}</table>" if rows else "",
        f'<footer class="faint"><p>{_HOW_TO_READ}</p><p>{_HOW_TO_CHECK}</p></footer></html>\n',
    ]
    return "\n".join(filter(None, parts))


def _row(row: ReportRow) -> str:
    outcome = "passed" if row.passed else "failed"
    series = f' <span class="faint">{text(row.series)}</span>'
    cells = (
        text(row.cluster or "-") + series,
        text(row.backup),
        f"<time>{timestamp(row.date)}</time>" if row.date else "-",
        text(" in a ".join(filter(None, (row.exercised, row.target))) or "nothing"),
        seconds_text(row.time_to_recover),
        seconds_text(row.data_age),
    )
    more = len(row.warnings) - 1
    notes = [
        row.why_failed and f'<b class="failed">Why: {text(row.why_failed)}.</b>',
        row.limit and f"<b>It does not stand for its series: it was {row.limit}.</b>",
        row.untested and f"Not exercised: {text(row.untested)}.",
        *(text(each) for each in row.warnings[:1]),
        f"({counted(more, 'more warning')})" if more > 0 else "",
    ]
    signer = f"signed by {row.signed_by}" if row.signed_by else "not signed"
    record = f"{text(row.record)}, {text(signer)}" if row.record else "<b>none was stored</b>"
    digest = row.digest and f"digest {text(row.digest)}<br>"
    return (
        f'<tbody><tr><td rowspan="2"><b class="{outcome}">{outcome}</b></td>'
        f"{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
        f'<tr><td colspan="{len(cells)}">{" ".join(filter(None, notes))}'
        f'<div class="proof faint">{digest}record {record}</div></td></tr></tbody>'
    )
