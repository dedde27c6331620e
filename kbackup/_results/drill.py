"""A drill as a result."""

from collections.abc import Iterable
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
    """What came back, and what did not, when a backup was restored into a sandbox.

    It is true if it is complete.
    """

    backup: str
    source_version: str
    sandbox_version: str
    restored: int
    duration: float
    restore_duration: float
    failures: tuple[Problem, ...]
    differences: tuple[Change, ...]
    """The differences, read from the backup to the sandbox."""
    not_exercised: tuple[Problem, ...]
    gaps: tuple[Gap, ...]
    warnings: tuple[str, ...] = ()

    # It has several lists, and none of them stands for the whole.
    __iter__: ClassVar[Any] = None
    __len__: ClassVar[Any] = None
    __contains__: ClassVar[Any] = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return not (self.failures or self.differences) and all_accepted(self.gaps)

    def __bool__(self) -> bool:
        return self.complete

    def _summary(self) -> str:
        lost = f"{len(self.failures):,} would not, {len(self.differences):,} differ"
        return f"{self.backup!r}: {counted(self.restored, 'object')} came back, {lost}"

    def _view(self, limit: int | None) -> View:
        view = View(
            f"Drill of {self._summary()}", "complete" if self.complete else "partial", limit=limit
        )
        view.facts = [
            (
                "sandbox",
                f"{self.sandbox_version} (saved from {self.source_version or 'unknown'})",
            ),
            ("took", f"{self.restore_duration:.1f} s to restore, {self.duration:.1f} s in all"),
            ("never tried", "running Pods, volume data, operators, the real cluster's admission"),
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
