"""A drill as a result, and the drills of a whole store."""

import os
from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar

from pydantic import computed_field

from kbackup._archive.drills import Scope
from kbackup._base.schema import Frozen
from kbackup._base.text import counted, some_of
from kbackup._base.times import now
from kbackup._calls.public import public
from kbackup._display.change_table import add_changes
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.object_tables import add_gaps, add_problems
from kbackup._display.view import Row, View
from kbackup._model.containers import has_named
from kbackup._model.results import Change, Gap, Problem, all_accepted
from kbackup._results.drill_report import ReportRow, write_page
from kbackup._results.recorded_drill import SCOPES, never_tried_text, seconds_text


class Drill(Displayed, Frozen):
    """What came back, and what did not, when a backup was restored as a rehearsal.

    It is true if it is complete.
    """

    backup: str
    source_version: str
    sandbox_version: str
    """The Kubernetes version that it was restored into."""
    restored: int
    duration: float
    restore_duration: float
    failures: tuple[Problem, ...]
    differences: tuple[Change, ...]
    """The differences, read from the backup to the sandbox."""
    not_exercised: tuple[Problem, ...]
    gaps: tuple[Gap, ...]
    warnings: tuple[str, ...] = ()
    live: bool = False
    """True if it ran in a real cluster, and False in a sandbox."""
    checked: bool = False
    """Whether a check was run against its copy."""
    exercised: tuple[str, ...] = ()
    """What it tried, in short phrases such as "42 objects"."""
    never_tried: tuple[str, ...] = ()
    """What it says nothing about, such as "running Pods"."""
    problems: tuple[str, ...] = ()
    """Why it failed, where that is not about one object, such as "the backup is damaged"."""
    time_to_recover: float | None = None
    """The seconds from the start of planning until all was back, if it got that far."""
    data_age: float | None = None
    """How many seconds old the restored data was when the drill began."""
    digest: str = ""
    """The SHA-256 of the backup's commit record, which holds the digest of each of its files."""
    date: datetime | None = None
    """When the drill began."""
    record: str | None = None
    """The key of its record in the store, or None if none could be stored."""
    signed_by: str | None = None
    """The key that signed the record: a cluster's name, "(identity)" or "(passphrase)"."""
    scope: Scope = "whole"
    """What it was of. Only "whole" stands for the series, and not a part or an old backup."""
    store: str = ""
    cluster: str = ""
    """The name of the cluster that the backup is of."""
    series: str = ""

    # It has several lists, and none of them stands for the whole.
    __iter__: ClassVar[Any] = None
    __len__: ClassVar[Any] = None
    __contains__: ClassVar[Any] = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return not (self.failures or self.differences or self.problems) and all_accepted(self.gaps)

    def __bool__(self) -> bool:
        return self.complete

    @public
    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page for an auditor. It holds no object's contents.

        Example:
            kbackup.drill(backup, allow_partial=True).write_report("drill.html")

        Args:
            path: The file to write. One that exists is replaced.
        """
        write_page(path, self.store, self.date or now(), [_report_row(self)])

    def _summary(self) -> str:
        if self.problems and not self.sandbox_version:  # It did not get as far as a restore.
            return f"{self.backup!r}: {'; '.join(self.problems)}"
        lost = f"{len(self.failures):,} would not, {len(self.differences):,} differ"
        counts = f"{counted(self.restored, 'object')} came back, {lost}"
        return f"{self.backup!r}: {'; '.join([counts, *self.problems])}"

    def _view(self, limit: int | None) -> View:
        status = "complete" if self.complete else "partial"
        view = View(
            f"Drill of {self._summary()}", "failed" if self.problems else status, limit=limit
        )
        versions = f"{self.sandbox_version} (saved from {self.source_version or 'unknown'})"
        recovery = self.restore_duration if self.time_to_recover is None else self.time_to_recover
        took = f"{recovery:.1f} s to recover, {self.duration:.1f} s in all"
        limited = f"{SCOPES[self.scope]}, so it does not stand for the series"
        signer = f"signed by {self.signed_by}" if self.signed_by else "not signed"
        facts = {
            "cluster" if self.live else "sandbox": self.sandbox_version and versions,
            "took": self.sandbox_version and took,
            "data age": "" if self.data_age is None else seconds_text(self.data_age),
            "exercised": ", ".join(self.exercised),
            "never tried": ", ".join(self.never_tried),
            "scope": "" if self.scope == "whole" else limited,
            "record": f"{self.record}, {signer}" if self.record else "none",
        }
        view.facts = [(name, value) for name, value in facts.items() if value]
        view.add_notices(self.warnings)
        add_problems(view, "Would not come back", self.failures, whole=True)
        add_changes(view, "Came back different", self.differences)
        add_problems(view, "Not exercised", self.not_exercised)
        add_gaps(view, self.gaps, "Gaps: not in the backup")
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.failures, *Problem.model_fields)


def why_short(drill: Drill) -> str:
    gaps = f" The backup has {counted(len(drill.gaps), 'gap')}." if drill.gaps else ""
    return f"The drill fell short. {drill._summary()}.{gaps}"


class Drills(Displayed, Frozen):
    """The drill of each series' latest backup. It is true if it is complete."""

    store: str
    date: datetime
    items: tuple[Drill, ...]
    problems: tuple[str, ...] = ()
    """What may hide a series or its latest backup, such as a record that cannot be read."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return bool(self.items) and all(self.items) and not self.problems

    def __bool__(self) -> bool:
        return self.complete

    def __contains__(self, wanted: object) -> bool:
        return has_named(self.items, getattr(wanted, "name", wanted), "backup")

    @public
    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page for an auditor. It holds no object's contents.

        Example:
            kbackup.drill_all(store, allow_partial=True).write_report("drills.html")

        Args:
            path: The file to write. One that exists is replaced.
        """
        write_page(path, self.store, self.date, map(_report_row, self.items), self.problems)

    def _summary(self) -> str:
        passed = f"{sum(map(bool, self.items)):,} of {len(self.items):,} passed"
        return f"{passed}, {counted(len(self.problems), 'problem')}" if self.problems else passed

    def _view(self, limit: int | None) -> View:
        def row(drill: Drill) -> Row:
            cells = (
                "passed" if drill else "failed",
                drill.cluster or "-",
                drill.series,
                drill.backup,
                f"{drill.restored:,}",
                seconds_text(drill.time_to_recover),
                seconds_text(drill.data_age),
            )
            return Row(cells, drill.warnings, note=_why_failed(drill))

        status = "complete" if self.complete else "failed"
        view = View(f"Drills of {self.store}: {self._summary()}", status, limit=limit)
        untried = dict.fromkeys(phrase for each in self.items for phrase in each.never_tried)
        view.facts = [("never tried", ", ".join(untried))] if untried else []
        columns = ("result", "cluster", "series", "backup", "objects", "recovery", "data age")
        failed = sum(not each for each in self.items)
        view.add_table(
            "", columns, sorted(self.items, key=bool), row, toned_column=0, always=failed
        )
        view.add_notices(self.problems)
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        names = ("backup", "cluster", "series", "complete", "scope", "restored", "date", "digest")
        return attribute_rows(self.items, *names, "time_to_recover", "data_age", "record")


def shortfalls(drill: Drill) -> tuple[str, ...]:
    """Say why a drill failed, in phrases that name no object."""
    gaps = sum(not gap.accepted for gap in drill.gaps)
    counts = (
        (len(drill.failures), "object", "{} would not come back"),
        (len(drill.differences), "object", "{} came back different"),
        (gaps, "gap", "the backup has {}"),
    )
    found = (phrase.format(counted(number, noun)) for number, noun, phrase in counts if number)
    return (*drill.problems, *found)


def _why_failed(drill: Drill) -> str:
    named = some_of((each.key for each in (*drill.failures, *drill.differences)), 3)
    return ", ".join(shortfalls(drill)) + (f" ({named})" if named else "")


def why_some_fell_short(drills: Drills) -> str:
    failed = [f"{each.backup} ({', '.join(shortfalls(each))})" for each in drills if not each]
    start = [f"Not every drill passed: {some_of(failed)}."] if failed else []
    return " ".join([*start, *drills.problems])


def _report_row(drill: Drill) -> ReportRow:
    kind = "live cluster" if drill.live else "sandbox"
    return ReportRow(
        passed=drill.complete,
        cluster=drill.cluster,
        series=drill.series,
        backup=drill.backup,
        date=drill.date,
        exercised=", ".join(drill.exercised),
        target=f"{kind} {drill.sandbox_version}" if drill.sandbox_version else "",
        time_to_recover=drill.time_to_recover,
        data_age=drill.data_age,
        why_failed=_why_failed(drill),
        limit="" if drill.scope == "whole" else SCOPES[drill.scope],
        warnings=drill.warnings,
        never_tried=drill.never_tried,
        untested=never_tried_text((), len(drill.not_exercised)),
        digest=drill.digest,
        record=drill.record,
        signed_by=drill.signed_by,
    )
