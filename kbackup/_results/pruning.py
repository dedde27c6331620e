"""What prune did, as a result."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import Row, View
from kbackup._model.containers import has_named, refuse_truth


class Pruned(Frozen):
    """What prune did with one backup, and why."""

    name: str
    action: Literal["keep", "delete", "locked", "fail"]
    reason: str
    series: str = ""
    created: datetime | None = None
    hidden_versions: int = 0
    """Files that a versioned bucket still keeps, and bills for."""
    locked_until: datetime | None = None
    """The new end of its lock, if this run has extended that."""


class Pruning(Displayed, Frozen):
    """What prune did with each backup, and why."""

    items: tuple[Pruned, ...]
    dry_run: bool

    def __contains__(self, wanted: object) -> bool:
        return has_named(self.items, wanted, "name")

    def __bool__(self) -> bool:
        refuse_truth(self, "the `action` of its items")

    def _summary(self) -> str:
        found = Counter(item.action for item in self.items)
        counts = ", ".join(f"{count:,} {action}" for action, count in sorted(found.items()))
        summary = counts or "no backups"
        return f"{summary} (dry run)" if self.dry_run else summary

    def _view(self, limit: int | None) -> View:
        def row(item: Pruned) -> Row:
            created = timestamp(item.created) if item.created else "-"
            return Row((item.action, item.name, created, item.series[:8] or "-", item.reason))

        view = View(f"Prune: {self._summary()}", limit=limit)
        changes_first = sorted(self.items, key=lambda item: item.action == "keep")
        columns = ("action", "name", "created", "series", "reason")
        changes = sum(item.action != "keep" for item in self.items)
        view.add_table("", columns, changes_first, row, toned_column=0, always=changes)
        if hidden := sum(item.hidden_versions for item in self.items):
            view.notices.append(
                f"The bucket keeps versions: {counted(hidden, 'deleted file')} remain, hidden, "
                "until a lifecycle rule removes them."
            )
        if ends := [item.locked_until for item in self.items if item.locked_until]:
            view.notices.append(
                f"The locks of {counted(len(ends), 'backup')} that prune keeps now last until "
                f"{timestamp(min(ends))}."
            )
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, *Pruned.model_fields)
