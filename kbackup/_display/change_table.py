"""The table of what differs between two sides."""

from collections.abc import Sequence

from kbackup._base.times import timestamp
from kbackup._display.findings import of_change
from kbackup._display.grouping import (
    Group,
    authors_cell,
    explanation,
    grouped,
    object_cells,
    shared_fields,
    size_of,
    within_limit,
)
from kbackup._display.object_tables import CHANGES, kinds_among
from kbackup._display.view import Row, Table, View
from kbackup._model.results import Change


def add_changes(view: View, title: str, changes: Sequence[Change]) -> bool:
    """Add a table of changes. Return whether each has a row of its own."""
    kinds = kinds_among(changes)
    groups = grouped([of_change(item) for item in changes], view.limit)
    groups.sort(key=lambda group: (CHANGES.index(group.first.word), -len(group.members)))
    shown = within_limit(groups, view.limit)
    is_known = any(each.author or each.time for group in shown for each in group.members)

    def row(group: Group) -> Row:
        cells = [group.first.word, *object_cells(group, kinds)]
        cells += [authors_cell(group), _last_write(group)] if is_known else []
        return Row(cells, fields=shared_fields(group), note=explanation(group, kinds))

    columns = ("change", "kind", "namespace", "name", *(("set by", "last write") * is_known))
    if shown:
        omitted = len(changes) - size_of(shown)
        view.tables.append(Table(title, columns, list(map(row, shown)), omitted, toned_column=0))
    return len(shown) == len(changes)


def _last_write(group: Group) -> str:
    members = group.members
    if group.bond == "namespace" and group.first.word == "removed":
        members = [each for each in members if each.is_namespace]
    times = [each.time for each in members if each.time]
    return timestamp(max(times)) if len(times) == len(members) else "-"
