"""The changes of a continuous backup, as a result."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Any, cast

from pydantic import computed_field

import kbackup
from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._calls.public import public
from kbackup._display.displayed import Displayed
from kbackup._display.findings import Finding
from kbackup._display.grouping import (
    Group,
    authors_cell,
    explanation,
    grouped,
    object_cells,
    shared_fields,
    shared_note,
    size_of,
)
from kbackup._display.object_tables import change_counts, kinds_among
from kbackup._display.pickable import Pickable
from kbackup._display.timeline import timeline_of
from kbackup._display.tree import Tree, by_author, by_namespace, tree_of
from kbackup._display.view import Row, Table, View
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import KindNames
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
    def _event_time(self) -> datetime:
        return self.time

    @property
    def author(self) -> str | None:
        """The most exact name that is known: the restore's, the user's or the field manager's."""
        return self.restore or self.user or self.manager


class Log(Displayed, Pickable, Frozen):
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
        findings = self._findings()
        if len(findings) > 1:
            view.timeline = timeline_of(findings, self.since, self.until)
        groups = _largest_and_latest(grouped(findings, limit), findings, limit)
        if earlier := len(findings) - size_of(groups):
            view.notices.append(f"Not shown: {counted(earlier, 'earlier change')}. -v shows all.")
        if len(groups) < len(findings):
            title = "Every change, by author and namespace"
            view.tree = tree_of(title, findings, by_author, by_namespace)
        if self.left_out:
            view.notices.append(
                f"Left out: {counted(self.left_out, 'change')} to what the cluster and its "
                "controllers make, such as a Deployment's Pods."
            )
        view.add_notices(self.warnings)
        kinds = kinds_among(self.items)
        columns = ("time", "change", "kind", "namespace", "name", "by", "note")
        if rows := [_row(group, kinds) for group in groups]:
            view.tables.append(Table("", columns, rows, toned_column=1, timeline=True))
        view.add_table(
            "Not covered", ("what",), self.gaps, lambda gap: Row((str(gap),)), always=len(self.gaps)
        )
        return view

    def _findings(self) -> list[Finding]:
        return [
            Finding(
                i, i.change, i.fields, i.application or "", i.author or "", i.time, i.note, True
            )
            for i in self.items
        ]

    def _choices(self) -> Tree:
        return tree_of("Tick what to revert", self._findings(), by_author, by_namespace)

    def _plan_of_picked(self, **arguments: Any) -> Any:
        return kbackup.plan_revert(self, **arguments)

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


def _largest_and_latest(
    groups: list[Group], findings: list[Finding], limit: int | None
) -> list[Group]:
    """Choose the rows, oldest first. Up to half go to large groups, which may be incidents."""
    positions = {id(finding): at for at, finding in enumerate(findings)}
    ordered = sorted(groups, key=lambda group: positions[id(group.first)])
    if limit is None or len(ordered) <= limit:
        return ordered
    latest_first = range(len(ordered))[::-1]
    largest = sorted(latest_first, key=lambda at: -len(ordered[at].members))[: limit // 2]
    kept = list(dict.fromkeys([*largest, *latest_first]))[:limit]
    return [ordered[at] for at in sorted(kept)]


def _row(group: Group, kinds: KindNames) -> Row:
    first, last = (cast(datetime, each.time) for each in (group.first, group.members[-1]))
    took = f"within {math.ceil((last - first).total_seconds()) or 1:,}s" * (len(group.members) > 1)
    note = "; ".join(filter(None, (took, shared_note(group))))
    what = group.first.word, *object_cells(group, kinds)
    cells = timestamp(first, precise=True), *what, authors_cell(group), note
    return Row(cells, fields=shared_fields(group), note=explanation(group, kinds))
