"""A diff as a result."""

from collections.abc import Iterable
from typing import Any

from pydantic import computed_field

from kbackup._base.schema import Frozen
from kbackup._display.displayed import Displayed
from kbackup._display.object_tables import (
    CHANGES,
    add_changes,
    add_gaps,
    add_problems,
    add_summary,
    change_counts,
)
from kbackup._display.view import View
from kbackup._model.results import Change, FieldChange, Gap, Problem, all_accepted


class DiffInfo(Displayed, Frozen):
    """What a diff found."""

    first: str
    second: str
    items: tuple[Change, ...]
    unknown: tuple[Problem, ...] = ()
    """Objects on one side that lie in a gap of the other."""
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return all_accepted(self.gaps)

    def _summary(self) -> str:
        parts = change_counts(self.items)
        parts += [f"{len(self.unknown):,} unknown"] if self.unknown else []
        return f"{self.first} to {self.second}: {', '.join(parts) or 'no differences'}"

    def _view(self, limit: int | None) -> View:
        view = View(f"From {self._summary()}", "" if self.complete else "partial", limit=limit)
        view.add_notices(self.warnings)
        if limit is not None and len(self.items) > limit:
            add_summary(view, [(item, item.change) for item in self.items], CHANGES)
        add_changes(view, "", self.items)
        add_problems(view, "Unknown", self.unknown)
        add_gaps(view, self.gaps)
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        rows = (
            (i.group, i.kind, i.namespace, i.name, i.change, f.path or None, f.before, f.after)
            for i in self.items
            for f in i.fields or [FieldChange(path="")]
        )
        return ("group", "kind", "namespace", "name", "change", "path", "before", "after"), rows
