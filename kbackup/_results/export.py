"""An export as a result."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import Field, computed_field

from kbackup._base.schema import Frozen
from kbackup._base.text import counted, some_of
from kbackup._display.displayed import Displayed
from kbackup._display.object_tables import add_gaps, add_problems, add_skipped
from kbackup._display.view import Row, View
from kbackup._kube.identity import Key
from kbackup._model.containers import refuse_truth
from kbackup._model.results import Gap, Problem, all_accepted


class Export(Displayed, Frozen):
    """What an export wrote, and what it left out."""

    folder: str
    files: tuple[str, ...]
    removed: tuple[str, ...]
    """Files of an earlier export whose objects are gone, or are no longer to be applied."""
    kept: dict[str, str] = Field(default_factory=dict)
    """Files of an earlier export that were neither written nor removed, each with the reason."""
    left_out: tuple[Problem, ...]
    failures: tuple[Problem, ...] = ()
    """Objects that a rule failed on, or that are damaged."""
    warnings: tuple[Problem, ...] = ()
    """Objects for which applying the file differs from a restore."""
    gaps: tuple[Gap, ...]
    backup_warnings: tuple[str, ...] = ()
    """The warnings about the backup as a whole."""
    _secrets: frozenset[Key] = frozenset()
    """The objects in `left_out` that only `show_secrets` exports."""

    __pickled__ = ("_secrets",)
    # It has several lists, and none of them stands for the whole.
    __iter__: ClassVar[Any] = None
    __len__: ClassVar[Any] = None
    __contains__: ClassVar[Any] = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return not self.failures and all_accepted(self.gaps)

    def __bool__(self) -> bool:
        refuse_truth(self, "`.complete`")

    def _summary(self) -> str:
        return f"{counted(len(self.files), 'file')} in {self.folder}"

    def _view(self, limit: int | None) -> View:
        view = View(f"Exported {self._summary()}", "" if self.complete else "partial", limit=limit)
        if self.removed:
            view.facts = [("removed", some_of(self.removed))]
        add_problems(view, "Check before applying", self.warnings, whole=True)
        add_problems(view, "Secrets left out", [p for p in self.left_out if p.key in self._secrets])
        add_skipped(view, [p for p in self.left_out if p.key not in self._secrets])
        kept = list(self.kept.items())
        view.add_table("Kept from an earlier export", ("file", "because"), kept, Row)
        add_problems(view, "Failures", self.failures, whole=True)
        add_gaps(view, self.gaps, "Gaps: not in the backup")
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return ("file",), ((path,) for path in self.files)
