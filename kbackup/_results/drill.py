"""A drill as a result."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar

from pydantic import computed_field

from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._display.change_table import add_changes
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.object_tables import add_gaps, add_problems
from kbackup._display.view import View
from kbackup._model.results import Change, Gap, Problem, all_accepted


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

    def _summary(self) -> str:
        lost = f"{len(self.failures):,} would not, {len(self.differences):,} differ"
        counts = f"{counted(self.restored, 'object')} came back, {lost}"
        return f"{self.backup!r}: {'; '.join([counts, *self.problems])}"

    def _view(self, limit: int | None) -> View:
        view = View(
            f"Drill of {self._summary()}", "complete" if self.complete else "partial", limit=limit
        )
        view.facts = [
            (
                "cluster" if self.live else "sandbox",
                f"{self.sandbox_version} (saved from {self.source_version or 'unknown'})",
            ),
            ("took", f"{self.restore_duration:.1f} s to restore, {self.duration:.1f} s in all"),
            ("exercised", ", ".join(self.exercised)),
            ("never tried", ", ".join(self.never_tried)),
        ]
        view.add_notices(self.warnings)
        add_problems(view, "Would not come back", self.failures, whole=True)
        add_changes(view, "Came back different", self.differences)
        add_problems(view, "Not exercised", self.not_exercised)
        add_gaps(view, self.gaps, "Gaps: not in the backup")
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.failures, *Problem.model_fields)


def why_short(drill: Drill) -> str:
    return f"The drill fell short. {drill._summary()}, {counted(len(drill.gaps), 'gap')}."
