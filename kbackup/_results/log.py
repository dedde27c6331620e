"""The changes of a continuous backup, as a result."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic import computed_field

from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._calls.public import public
from kbackup._display.displayed import Displayed
from kbackup._display.object_tables import change_counts, kinds_among
from kbackup._display.view import Row, View
from kbackup._kube.catalog import Catalog
from kbackup._model.picking import Pick, picked
from kbackup._model.results import Change, FieldChange, Gap, all_accepted

_COLUMNS = (
    "time",
    "group",
    "kind",
    "namespace",
    "name",
    "change",
    "manager",
    "user",
    "restore",
    "note",
)


class LoggedChange(Change):
    """One change that a continuous backup recorded."""

    time: datetime
    manager: str | None = None
    """The field manager that made it. Kubernetes records none for a deletion."""
    user: str | None = None
    """Who made it, if an audit log tells."""
    restore: str | None = None
    """The restore, revert or undo that made it."""
    note: str = ""

    @property
    def author(self) -> str | None:
        """The most exact name that is known: the restore's, the user's or the field manager's."""
        return self.restore or self.user or self.manager


class Log(Displayed, Frozen):
    """The changes in a span of a continuous backup, oldest first."""

    backup: str
    since: datetime
    until: datetime
    items: tuple[LoggedChange, ...]
    left_out: int = 0
    """How many changes were to objects that the cluster or a controller makes."""
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()
    _catalog: Catalog | None = None
    _opened: Any = None
    """The backup, from which `revert` reads the changes."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        return all_accepted(self.gaps)

    @public
    def only(self, *picks: Pick) -> "Log":
        """Return a log of only these changes.

        Example:
            log.only(lambda change: change.manager == "cleanup-script")
        """
        return self.model_copy(update={"items": picked(self.items, picks, True, self._catalog)})

    @public
    def without(self, *picks: Pick) -> "Log":
        """Return a log of everything except these changes.

        Example:
            log.without("secret/db")
        """
        return self.model_copy(update={"items": picked(self.items, picks, False, self._catalog)})

    def _summary(self) -> str:
        return f"{self.backup!r}: {self._counts_text()}"

    def _counts_text(self) -> str:
        return ", ".join(change_counts(self.items)) or "no changes"

    def _view(self, limit: int | None) -> View:
        span = f"from {timestamp(self.since)} to {timestamp(self.until)}"
        view = View(
            f"{self.backup} {span}: {self._counts_text()}", "" if self.complete else "partial"
        )
        view.limit = limit
        shown = self.items if limit is None else self.items[-limit:]
        if earlier := len(self.items) - len(shown):
            view.notices.append(f"Not shown: {counted(earlier, 'earlier change')}. -v shows all.")
        if self.left_out:
            view.notices.append(
                f"Left out: {counted(self.left_out, 'change')} to what the cluster and its "
                "controllers make, such as a Deployment's Pods."
            )
        view.add_notices(self.warnings)
        kinds = kinds_among(shown)

        def row(item: LoggedChange) -> Row:
            what = kinds[item.group, item.kind], item.namespace or "-", item.name
            time = timestamp(item.time, precise=True)
            return Row(
                (time, item.change, *what, item.author or "-", item.note), fields=item.fields
            )

        columns = ("time", "change", "kind", "namespace", "name", "by", "note")
        view.add_table("", columns, shown, row, toned_column=1, timeline=True)
        view.add_table(
            "Not covered", ("what",), self.gaps, lambda gap: Row((str(gap),)), always=len(self.gaps)
        )
        return view

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        rows = (
            (
                *(getattr(item, name) for name in _COLUMNS),
                field.path or None,
                field.before,
                field.after,
            )
            for item in self.items
            for field in item.fields or [FieldChange(path="")]
        )
        return (*_COLUMNS, "path", "before", "after"), rows
