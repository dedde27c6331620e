"""How well each series of a store is kept up."""

import shlex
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
from kbackup._model.containers import has_named
from kbackup._results.recorded_drill import RecordedDrill, add_drills

State = Literal["ok", "stale", "partial", "damaged", "missing", "undrilled", "drill failed"]
DRILL_STATES = ("undrilled", "drill failed")
"""The states of a series whose backups are in order."""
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


class HiddenBackup(Frozen):
    """A locked backup whose record or files were deleted or overwritten, as kbackup never does."""

    name: str
    cluster: str
    what: str
    as_of: datetime
    """A time at which it was whole."""
    store: str
    """The URL of the store at that time."""

    def __str__(self) -> str:
        return (
            f"The locked backup {self.name!r} was tampered with: {self.what}. "
            f"It is whole in --store {shlex.quote(self.store)}"
        )


class SeriesStatus(Frozen):
    """One cluster's backups with the same filters, or its watcher. It is true if it is ok."""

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
    drill: RecordedDrill | None = None
    """The last drill that passed and stands for the series. Its backup may be pruned by now."""
    failed_drill: RecordedDrill | None = None
    """The last drill that failed, unless a later pass of its kind has covered the same."""
    drill_ok: bool | None = None
    """Whether its drills satisfy `max_drill_age`, or None if that was not asked."""

    def __bool__(self) -> bool:
        return self.state == "ok"


class Status(Displayed, Frozen):
    """The state of each cluster and series in a store, the worst first. It is true if ok."""

    store: str
    time: datetime
    max_age: float | None
    period: float
    """The seconds of each period of the timelines."""
    items: tuple[SeriesStatus, ...]
    problems: tuple[str, ...] = ()
    """Records that cannot be read or are not trusted, and so belong to no known series."""
    excluded: int = 0
    owed_hooks: tuple[OwedHook, ...] = ()
    hidden: tuple[HiddenBackup, ...] = ()
    """The locked backups that only the bucket's older versions have whole, newest first."""
    notices: tuple[str, ...] = ()
    """What could not be checked. It does not count against `ok`."""
    max_drill_age: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not (self.problems or self.owed_hooks or self.hidden) and all(
            item.state == "ok" for item in self.items
        )

    def __contains__(self, wanted: object) -> bool:
        return has_named(self.items, wanted, "cluster", "series")

    def __bool__(self) -> bool:
        return self.ok

    def _summary(self) -> str:
        states = Counter(item.state for item in self.items)
        parts = [f"{count:,} {state}" for state, count in states.items()]
        parts += [counted(len(self.problems), "problem")] if self.problems else []
        parts += [counted(len(self.owed_hooks), "owed post hook")] if self.owed_hooks else []
        parts += [counted(len(self.hidden), "hidden backup")] if self.hidden else []
        return ", ".join([*parts, *([f"{self.excluded:,} left out"] if self.excluded else [])])

    def _view(self, limit: int | None) -> View:
        title, period = f"Status of {self.store}: {self._summary()}", timedelta(seconds=self.period)
        view = _series_view(title, self.items, period, limit)
        drills = [
            ((item.cluster, item.series, drill.backup or "?"), drill)
            for item in self.items
            for drill in (item.failed_drill, item.drill)
            if drill
        ]
        add_drills(view, drills, "cluster", "series", "backup")
        _add_owed_hooks(view, self.owed_hooks)
        _add_hidden(view, self.hidden)
        view.add_notices(self.problems)
        view.notices += self.notices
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


def _add_hidden(view: View, hidden: Sequence[HiddenBackup]) -> None:
    def row(backup: HiddenBackup) -> Row:
        as_of = backup.store.rpartition("as_of=")[2]
        return Row((backup.name, backup.cluster, as_of), note=backup.what)

    title = "Locked backups that were deleted or overwritten"
    view.add_table(title, ("backup", "cluster", "as_of"), hidden, row)
    if hidden:
        view.notices.append(
            f"The bucket still has them, and `kbackup copy --all` brings them all into a clean "
            f"store. Or read {hidden[0].name} with "
            f"--store {shlex.quote(hidden[0].store)}"
        )


def _duration(seconds: float | None) -> str:
    return "-" if seconds is None else rough_duration(timedelta(seconds=seconds))
