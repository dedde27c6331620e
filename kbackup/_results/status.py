"""How well each series of a store is kept up."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import computed_field

from kbackup._base.schema import Frozen
from kbackup._base.text import counted, size_text
from kbackup._base.times import rough_duration, timestamp
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import Row, View

State = Literal["ok", "stale", "partial", "damaged", "missing"]
Period = Literal["complete", "partial", "none"]


class OwedHook(Frozen):
    """A post hook that a backup has left undone, so that its Pod may still be frozen."""

    id: str
    """The start of the SHA-256 of the Pod's UID."""
    cluster: str
    backup: str
    since: datetime
    pod: str | None = None
    """Its namespace and name, unless the backup is encrypted."""


class SeriesStatus(Frozen):
    """One cluster's backups with the same filters, or its watcher."""

    cluster: str
    """The cluster's name, or else its context and id."""
    series: str
    continuous: bool = False
    contents: str = ""
    """The series' filters, unless they are encrypted, and its labels."""
    state: State
    reason: str = ""
    """Why the state is not ok."""
    backup: str | None = None
    """The last complete backup, which the fields up to `size` describe."""
    created: datetime | None = None
    age: float | None = None
    """That backup's age in seconds."""
    objects: int | None = None
    trend: int | None = None
    """How many more objects it has than the complete backup before it."""
    size: int | None = None
    gaps: int | None = None
    """The number of gaps in the newest backup. None if it is partial and its gaps are encrypted."""
    lag: float | None = None
    """The seconds since the last moment that its watcher is known to have stored."""
    shrunk: bool = False
    """True if the last complete backup has lost most of the objects that a recent one has."""
    backups: int = 0
    timeline: tuple[Period, ...] = ()
    """The best backup of each of the latest periods, oldest first."""
    warnings: tuple[str, ...] = ()


class Status(Displayed, Frozen):
    """The state of each cluster and series in a store, the worst first."""

    store: str
    time: datetime
    max_age: float | None
    period: float
    """The seconds of each period of the timelines."""
    items: tuple[SeriesStatus, ...]
    problems: tuple[str, ...] = ()
    """Records that cannot be read, and so belong to no known series."""
    excluded: int = 0
    owed_hooks: tuple[OwedHook, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not (self.problems or self.owed_hooks) and all(
            item.state == "ok" for item in self.items
        )

    def _summary(self) -> str:
        states = Counter(item.state for item in self.items)
        parts = [f"{count:,} {state}" for state, count in states.items()]
        parts += [counted(len(self.problems), "unreadable record")] if self.problems else []
        parts += [counted(len(self.owed_hooks), "owed post hook")] if self.owed_hooks else []
        return ", ".join([*parts, *([f"{self.excluded:,} left out"] if self.excluded else [])])

    def _view(self, limit: int | None) -> View:
        title, period = f"Status of {self.store}: {self._summary()}", timedelta(seconds=self.period)
        view = _series_view(title, self.items, period, limit)
        _add_owed_hooks(view, self.owed_hooks)
        view.add_notices(self.problems)
        if self.max_age is None:
            view.notices.append("Without --max-age, no age counts as stale.")
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, *SeriesStatus.model_fields)


def _series_view(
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


def _add_owed_hooks(view: View, owed: Sequence[OwedHook]) -> None:
    def row(hook: OwedHook) -> Row:
        pod = hook.pod or "(encrypted)"
        return Row((hook.id, hook.cluster, pod, hook.backup, timestamp(hook.since)))

    title, columns = "Owed post hooks: these Pods may be frozen", ("id", "cluster", "pod", "backup")
    view.add_table(title, (*columns, "since"), owed, row, always=len(owed))


def _duration(seconds: float | None) -> str:
    return "-" if seconds is None else rough_duration(timedelta(seconds=seconds))
