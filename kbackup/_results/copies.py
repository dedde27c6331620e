"""What copying a whole store did, as a result."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import computed_field

from kbackup._base.schema import Frozen
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.view import Row, View
from kbackup._model.containers import has_named, refuse_truth

_OUTCOMES = {"copy": "copied", "present": "already there", "skip": "skipped", "fail": "failed"}


class Copied(Frozen):
    """What became of one backup, or of the record of one restore."""

    name: str
    """It is `restores/NAME/` for the record of a restore."""
    action: Literal["copy", "present", "skip", "fail"]
    """`present` means that an earlier run has copied it."""
    reason: str = ""


def named_reason(item: Copied) -> str:
    """Return an item's reason, after its name unless the reason has that already."""
    return item.reason if repr(item.name) in item.reason else f"{item.name}: {item.reason}"


class Copies(Displayed, Frozen):
    """What copying a store did with each backup."""

    store: str
    """The store that has the copies."""
    items: tuple[Copied, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return all(item.action != "fail" for item in self.items)

    def __contains__(self, wanted: object) -> bool:
        return has_named(self.items, wanted, "name")

    def __bool__(self) -> bool:
        refuse_truth(self, "`.complete`")

    def _summary(self) -> str:
        counts: Counter[str] = Counter(item.action for item in self.items)
        return ", ".join(f"{counts[a]:,} {word}" for a, word in _OUTCOMES.items() if counts[a])

    def _view(self, limit: int | None) -> View:
        def row(item: Copied) -> Row:
            return Row((item.action, item.name, item.reason))

        title, outcome = f"Copy to {self.store}: {self._summary()}", "complete"
        view = View(title, outcome if self.complete else "partial", limit=limit)
        told_first = sorted(self.items, key=lambda item: (item.action != "fail", not item.reason))
        told = sum(bool(item.reason) and item.action != "skip" for item in self.items)
        view.add_table(
            "", ("action", "name", "reason"), told_first, row, toned_column=0, always=told
        )
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        return attribute_rows(self.items, *Copied.model_fields)
