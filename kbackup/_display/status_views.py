"""The view of a store's status."""

from collections.abc import Sequence
from datetime import timedelta

from kbackup._base.text import size_text
from kbackup._base.times import rough_duration, timestamp
from kbackup._display.view import Row, View
from kbackup._model.status import OwedHook, SeriesStatus


def status_view(
    title: str, items: Sequence[SeriesStatus], period: timedelta, limit: int | None
) -> View:
    def row(item: SeriesStatus) -> Row:
        trend = f" ({item.trend:+,})" if item.trend else ""
        cells = (
            item.cluster,
            item.state,
            item.backup or "-",
            _duration(item.age),
            "-" if item.objects is None else f"{item.objects:,}{trend}",
            "-" if item.size is None else size_text(item.size),
            "?" if item.gaps is None else str(item.gaps),
            _duration(item.lag),
            item.series or "-",
            item.contents,
        )
        return Row(cells, item.warnings, note=item.reason, periods=item.timeline)

    view = View(title, limit=limit)
    columns = ("cluster", "state", "last complete", "age", "objects", "size", "gaps", "lag")
    failing = sum(item.state != "ok" for item in items)
    view.add_table("", (*columns, "series", "contents"), items, row, toned_column=1, always=failing)
    for table in view.tables:
        table.period = rough_duration(period)
    return view


def add_owed_hooks(view: View, owed: Sequence[OwedHook]) -> None:
    def row(hook: OwedHook) -> Row:
        pod = hook.pod or "(encrypted)"
        return Row((hook.id, hook.cluster, pod, hook.backup, timestamp(hook.since)))

    title, columns = "Owed post hooks: these Pods may be frozen", ("id", "cluster", "pod", "backup")
    view.add_table(title, (*columns, "since"), owed, row, always=len(owed))


def _duration(seconds: float | None) -> str:
    return "-" if seconds is None else rough_duration(timedelta(seconds=seconds))
