"""The view of a continuous backup's changes."""

from collections import Counter

from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._display.object_tables import kinds_among
from kbackup._display.view import Row, View
from kbackup._model.results import Gap, LoggedChange, LogInfo


def log_text(log: LogInfo) -> str:
    found = Counter(item.change for item in log.items)
    parts = (f"{count:,} {name}" for name, count in sorted(found.items(), reverse=True))
    return ", ".join(parts) or "no changes"


def log_view(log: LogInfo, limit: int | None) -> View:
    span = f"from {timestamp(log.since)} to {timestamp(log.until)}"
    view = View(f"{log.backup} {span}: {log_text(log)}", "" if log.complete else "partial")
    view.limit = limit
    shown = log.items if limit is None else log.items[-limit:]
    if earlier := len(log.items) - len(shown):
        view.notices.append(f"Not shown: {counted(earlier, 'earlier change')}. -v shows all.")
    if log.left_out:
        view.notices.append(
            f"Left out: {counted(log.left_out, 'change')} to what the cluster and its "
            "controllers make, such as a Deployment's Pods."
        )
    view.add_notices(log.warnings)
    kinds = kinds_among(shown)

    def row(item: LoggedChange) -> Row:
        what = kinds[item.group, item.kind], item.namespace or "-", item.name
        time = timestamp(item.time, precise=True)
        return Row((time, item.change, *what, item.manager or "-", item.note), fields=item.fields)

    columns = ("time", "change", "kind", "namespace", "name", "manager", "note")
    view.add_table("", columns, shown, row, toned_column=1, timeline=True)
    view.add_table(
        "Not covered", ("what",), log.gaps, lambda gap: Row((gap_text(gap),)), always=len(log.gaps)
    )
    return view


def gap_text(gap: Gap) -> str:
    return gap.reason if gap.group == "*" and not gap.namespace else str(gap)
