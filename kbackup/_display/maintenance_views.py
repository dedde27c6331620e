"""Views of what prune and verify found."""

from collections.abc import Sequence

from kbackup._base.text import counted
from kbackup._base.times import timestamp
from kbackup._display.view import Row, View
from kbackup._model.results import Pruned, Verified


def pruning_view(items: Sequence[Pruned], summary: str, limit: int | None) -> View:
    def row(item: Pruned) -> Row:
        created = timestamp(item.created) if item.created else "-"
        return Row((item.action, item.name, created, item.series[:8] or "-", item.reason))

    view = View(f"Prune: {summary}", limit=limit)
    changes_first = sorted(items, key=lambda item: item.action == "keep")
    columns = ("action", "name", "created", "series", "reason")
    changes = sum(item.action != "keep" for item in items)
    view.add_table("", columns, changes_first, row, toned_column=0, always=changes)
    if hidden := sum(item.hidden_versions for item in items):
        view.notices.append(
            f"The bucket keeps versions: {counted(hidden, 'deleted file')} remain, hidden, "
            "until a lifecycle rule removes them."
        )
    return view


def verification_view(items: Sequence[Verified], limit: int | None) -> View:
    def row(item: Verified) -> Row:
        if item.archived:
            return Row((item.name, "archived", "no"), item.problems)
        checked = "checksums and objects" if item.decoded else "checksums"
        checked += f", and {counted(item.volumes, 'volume')}" if item.volumes else ""
        status = "partial" if item.unchecked else "ok" if item.ok else "damaged"
        return Row((item.name, status, checked), item.problems)

    view = View("", limit=limit)
    worst_first = sorted(items, key=lambda item: item.ok)
    failed = sum(not item.ok for item in items)
    columns = ("name", "status", "checked")
    view.add_table("", columns, worst_first, row, toned_column=1, always=failed)
    return view
