"""The view of an export."""

from collections.abc import Collection

from kbackup._base.text import some_of
from kbackup._display.backup_views import add_gaps
from kbackup._display.object_tables import add_problems
from kbackup._display.restore_views import add_skipped
from kbackup._display.view import Row, View
from kbackup._kube.identity import Key
from kbackup._model.results import ExportInfo


def export_view(
    export: ExportInfo, summary: str, secrets: Collection[Key], limit: int | None
) -> View:
    view = View(f"Exported {summary}", "" if export.complete else "partial", limit=limit)
    if export.removed:
        view.facts = [("removed", some_of(export.removed))]
    add_problems(view, "Check before applying", export.warnings, whole=True)
    add_problems(view, "Secrets left out", [p for p in export.left_out if p.key in secrets])
    add_skipped(view, [p for p in export.left_out if p.key not in secrets])
    kept = list(export.kept.items())
    view.add_table("Kept from an earlier export", ("file", "because"), kept, Row)
    add_problems(view, "Failures", export.failures, whole=True)
    add_gaps(view, export.gaps, "Gaps: not in the backup")
    return view
