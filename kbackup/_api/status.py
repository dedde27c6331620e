"""Telling whether every cluster in a store is being backed up."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any

from pydantic import computed_field

from kbackup._archive.hints import Brief
from kbackup._archive.overview import Overview, Wanted
from kbackup._base.arguments import checked
from kbackup._base.errors import NotFoundError, UsageError
from kbackup._base.schema import Frozen, OneOrMany, listed
from kbackup._base.text import counted
from kbackup._base.times import Duration, parse_duration
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.status_views import status_view
from kbackup._display.view import View
from kbackup._maintenance.status import StatusReader
from kbackup._model.cluster_names import cluster_name_from
from kbackup._model.status import SeriesStatus
from kbackup.stores import StoreLike, open_store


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

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.problems and all(item.state == "ok" for item in self.items)

    def _summary(self) -> str:
        states = Counter(item.state for item in self.items)
        parts = [f"{count:,} {state}" for state, count in states.items()]
        parts += [counted(len(self.problems), "unreadable record")] if self.problems else []
        return ", ".join([*parts, *([f"{self.excluded:,} left out"] if self.excluded else [])])

    def _view(self, limit: int | None) -> View:
        title, period = f"Status of {self.store}: {self._summary()}", timedelta(seconds=self.period)
        view = status_view(title, self.items, period, limit)
        view.add_notices(self.problems)
        if self.max_age is None:
            view.notices.append("Without --max-age, no age counts as stale.")
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, *SeriesStatus.model_fields)


@checked
def status(
    store: StoreLike | None = None,
    *,
    max_age: Duration | None = None,
    cluster_name: str | None = None,
    labels: Mapping[str, str] | None = None,
    exclude: OneOrMany | None = None,
    expect: OneOrMany | None = None,
) -> Status:
    """Judge each cluster and series by its last complete backup. It needs no key and no cluster.

    `exclude` leaves out clusters or series, by name, id or glob. A cluster in `expect` that has no
    backup is missing. A store with nothing to judge raises NotFoundError.
    """
    limit = None if max_age is None else parse_duration(max_age)
    if limit == timedelta(0):
        raise UsageError("--max-age must be more than zero.")
    wanted = Wanted(cluster_name_from(cluster_name), labels or {})
    overview = Overview(open_store(store))
    reader = StatusReader(overview, wanted, limit)
    rows = reader.rows()

    def is_excluded(brief: Brief, row: SeriesStatus) -> bool:
        names = (overview.name_of(brief) or brief.source_name, row.series)
        return any(
            overview.is_of(brief, each) or any(fnmatchcase(name, each) for name in names)
            for each in _words(exclude)
        )

    included = [(brief, row) for brief, row in rows if not is_excluded(brief, row)]
    items, excluded = reader.worst_of_each(included), len(rows) - len(included)
    items += [
        SeriesStatus(cluster=name, series="", state="missing", reason="it has no backup")
        for name in _words(expect)
        if not any(overview.is_of(brief, name) for brief, _ in rows)
    ]
    problems = [str(each.error) for each in overview.unreadable if not each.is_archived]
    if not (items or problems):
        why = f" {counted(excluded, 'series', 'series')} left out." if excluded else ""
        raise NotFoundError(
            f"No backup{wanted} in {overview.store.url} tells of a cluster's state."
            f"{why or overview.other_clusters(wanted) or ' Is that the right bucket and prefix?'}"
        )
    return Status(
        store=overview.store.url,
        time=overview.present,
        max_age=None if limit is None else limit.total_seconds(),
        period=reader.period.total_seconds(),
        items=tuple(sorted(items, key=lambda row: (row.state == "ok", row.cluster, row.contents))),
        problems=tuple(problems),
        excluded=excluded,
    )


def _words(given: OneOrMany | None) -> list[str]:
    return [word for each in listed(given) for word in each.split(",") if word]
