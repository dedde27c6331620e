"""One object's history as a result."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._display.displayed import Displayed
from kbackup._display.view import Row, View
from kbackup._model.results import FieldChange, Gap


class Version(Frozen):
    """One object, as one backup or one recorded change has it."""

    time: datetime
    backup: str
    cluster: str
    change: Literal["added", "changed", "unchanged", "removed", "unknown"]
    manager: str | None = None
    """The field manager that wrote it last."""
    fields: tuple[FieldChange, ...] = ()
    note: str = ""


class History(Displayed, Frozen):
    """One object through time, oldest first."""

    subject: str
    items: tuple[Version, ...]
    gaps: tuple[Gap, ...] = ()
    """The stretches of continuous backups from which versions may be missing."""
    warnings: tuple[str, ...] = ()

    def __contains__(self, wanted: object) -> bool:
        if not isinstance(wanted, Version):
            raise TypeError(f"A History holds Versions, and no {type(wanted).__name__}.")
        return wanted in self.items

    def _summary(self) -> str:
        return (
            f"{self.subject}: {counted(len(self.items), 'version')}, last {self.items[-1].change}"
        )

    def _view(self, limit: int | None) -> View:
        def row(version: Version) -> Row:
            cells = (timestamp(version.time, precise=True), version.change, version.manager or "-")
            return Row(
                (*cells, version.backup, version.cluster, version.note), fields=version.fields
            )

        versions: Sequence[Version] = self.items
        view = View(f"History of {self.subject}", limit=limit)
        view.add_notices(self.warnings)
        if limit is not None and len(versions) > limit:
            notable = [version for version in versions if version.change != "unchanged"][-limit:]
            view.notices.append(
                f"{len(versions) - len(notable):,} unchanged or earlier versions are not shown."
            )
            versions = notable
        columns = ("time", "change", "manager", "backup", "cluster", "note")
        view.add_table("", columns, versions, row, toned_column=1, timeline=True)
        view.add_table("Not covered", ("what",), self.gaps, lambda gap: Row((gap.reason,)))
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        """Give a row to each changed field, and to each version that has none."""
        names = ("time", "change", "manager", "backup", "cluster", "note")
        rows = (
            (*(getattr(item, name) for name in names), f.path or None, f.before, f.after)
            for item in self.items
            for f in item.fields or [FieldChange(path="")]
        )
        return (*names, "path", "before", "after"), rows
