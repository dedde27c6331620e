"""A diff as a result."""

from collections.abc import Iterable
from typing import Any

from pydantic import computed_field

from kbackup._base.schema import Frozen
from kbackup._display.change_table import add_changes
from kbackup._display.displayed import Displayed
from kbackup._display.findings import of_change
from kbackup._display.object_tables import (
    CHANGES,
    add_gaps,
    add_problems,
    add_summary,
    change_counts,
)
from kbackup._display.pickable import Pickable
from kbackup._display.tree import Tree, by_application, by_namespace, tree_of
from kbackup._display.view import View
from kbackup._model.results import Change, FieldChange, Gap, Problem, all_accepted

_FEWEST_IN_A_TREE = 10
_ABOUT = ("application", "manager", "time")


class DiffInfo(Displayed, Pickable, Frozen):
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
        is_whole = add_changes(view, "", self.items)
        if limit is not None and not (is_whole and len(self.items) < _FEWEST_IN_A_TREE):
            view.tree = _tree("By namespace and application", self.items)
            view.tree.in_terminal = True
        if any(table.omitted for table in view.tables):
            add_summary(view, [(item, item.change) for item in self.items], CHANGES)
        add_problems(view, "Unknown", self.unknown)
        add_gaps(view, self.gaps)
        return view

    def _choices(self) -> Tree:
        # A plan leaves what was added, so there is nothing to tick about it.
        return _tree("Tick what to bring back", [i for i in self.items if i.change != "added"])

    def _plan_of_picked(self: Any, **arguments: Any) -> Any:
        return self.plan(**arguments)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        rows = (
            (
                *(i.group, i.kind, i.namespace, i.name, i.change),
                *(f.path or None, f.before, f.after),
                *(getattr(i, name) for name in _ABOUT),
            )
            for i in self.items
            for f in i.fields or [FieldChange(path="")]
        )
        names = ("group", "kind", "namespace", "name", "change", "path", "before", "after")
        return (*names, *_ABOUT), rows


def _tree(title: str, items: Iterable[Change]) -> Tree:
    return tree_of(title, [of_change(item) for item in items], by_namespace, by_application)
