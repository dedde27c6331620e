"""Views of diffs and of one object's history."""

from collections import Counter
from collections.abc import Sequence

from kbackup._base.times import timestamp
from kbackup._display.backup_views import add_gaps
from kbackup._display.object_tables import add_problems, add_summary, kinds_among
from kbackup._display.view import Row, View
from kbackup._model.results import Change, DiffInfo, Gap, Version

# What is missing is what people come to look for.
_ORDER = ("removed", "changed", "added")


def changes_text(diff: DiffInfo) -> str:
    found = Counter(item.change for item in diff.items)
    parts = [f"{count:,} {name}" for name, count in sorted(found.items(), reverse=True)]
    parts += [f"{len(diff.unknown):,} unknown"] if diff.unknown else []
    return ", ".join(parts) or "no differences"


def add_changes(view: View, title: str, changes: Sequence[Change]) -> None:
    kinds = kinds_among(changes)
    view.add_table(
        title,
        ("change", "kind", "namespace", "name"),
        sorted(changes, key=lambda item: _ORDER.index(item.change)),
        lambda item: Row(
            (item.change, kinds[item.group, item.kind], item.namespace or "-", item.name),
            fields=item.fields,
        ),
        toned_column=0,
    )


def diff_view(diff: DiffInfo, limit: int | None) -> View:
    title = f"From {diff.first} to {diff.second}: {changes_text(diff)}"
    view = View(title, "" if diff.complete else "partial", limit=limit)
    view.add_notices(diff.warnings)
    if limit is not None and len(diff.items) > limit:
        add_summary(view, [(item, item.change) for item in diff.items], _ORDER)
    add_changes(view, "", diff.items)
    add_problems(view, "Unknown", diff.unknown)
    add_gaps(view, diff.gaps)
    return view


def history_view(
    subject: str,
    versions: Sequence[Version],
    gaps: Sequence[Gap],
    warnings: Sequence[str],
    limit: int | None,
) -> View:
    def row(version: Version) -> Row:
        cells = (timestamp(version.time, precise=True), version.change, version.manager or "-")
        return Row((*cells, version.backup, version.cluster, version.note), fields=version.fields)

    view = View(f"History of {subject}", limit=limit)
    view.add_notices(warnings)
    if limit is not None and len(versions) > limit:
        notable = [version for version in versions if version.change != "unchanged"][-limit:]
        view.notices.append(
            f"{len(versions) - len(notable):,} unchanged or earlier versions are not shown."
        )
        versions = notable
    columns = ("time", "change", "manager", "backup", "cluster", "note")
    view.add_table("", columns, versions, row, toned_column=1, timeline=True)
    view.add_table("Not covered", ("what",), gaps, lambda gap: Row((gap.reason,)))
    return view
