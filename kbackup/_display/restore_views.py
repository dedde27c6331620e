"""Views of plans and reports."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kbackup._base.text import some_of
from kbackup._display.backup_views import add_gaps
from kbackup._display.object_tables import (
    MOST_ALIKE,
    add_grouped,
    add_problems,
    add_summary,
    kinds_among,
)
from kbackup._display.view import Row, View
from kbackup._model.results import Action, Actions, Problem, ReportInfo, identify

_COLUMNS = ("action", "kind", "namespace", "name", "reason")
_GRAVEST_FIRST = ("fail", "delete", "replace", "update", "create", "skip", "unchanged")
_MOST_WARNED_ALIKE = 5


def counts_text(actions: Actions) -> str:
    return ", ".join(f"{count:,} {verb}" for verb, count in actions.counts.items()) or "no objects"


def plan_view(plan: Actions, limit: int | None) -> View:
    title = f"Plan to undo {plan.undoes}" if plan.undoes else f"Plan to restore {plan.backup}"
    view = _view(title, plan, limit, done=False)
    view.status = "" if plan.complete else view.status  # "complete" would read as "done".
    waves: dict[int, Counter[tuple[str, str]]] = defaultdict(Counter)
    kinds = kinds_among(plan.items)
    for item in plan.items:
        if item.wave:
            waves[item.wave][item.action, kinds[item.group, item.kind]] += 1
    view.waves = [[(*what, n) for what, n in waves[at].most_common()] for at in sorted(waves)]
    return view


def report_view(report: ReportInfo, limit: int | None) -> View:
    if report.dry_run:
        view = plan_view(report, limit)
        view.facts.append(("dry run", f"nothing was changed ({report.dry_run} side)"))
    else:
        title = f"Undo of {report.undoes}" if report.undoes else f"Restore of {report.backup}"
        view = _view(title, report, limit, done=True)
        view.facts.append(("took", f"{report.duration:.1f} s after planning"))
    if report.undo_command:
        view.facts.append(("to undo", report.undo_command))
    add_problems(view, "Not ready", report.not_ready, whole=True)
    add_problems(view, "Could not be checked by the server", report.unchecked)
    return view


def _view(title: str, actions: Actions, limit: int | None, done: bool) -> View:
    kinds = kinds_among(actions.items)
    parts: dict[str, list[Action]] = defaultdict(list)
    for item in actions.items:
        parts[_part_for(item)].append(item)
    listed = sum(len(parts[name]) for name in ("written", "left", "deleted", "failed"))
    large = limit is not None and listed > limit

    def row(item: Action) -> Row:
        kind = kinds[item.group, item.kind]
        cells = (item.action, kind, item.namespace or "-", item.name, item.reason)
        return Row(cells, () if large else item.warnings, item.fields)

    view = View(title, "complete" if actions.complete else "partial", limit=limit)
    view.facts = [("cluster", actions.cluster), ("objects", counts_text(actions))]
    if actions.source:
        view.facts.insert(1, ("saved from", f"another cluster, {actions.source}"))
    view.add_notices(actions.warnings)
    if large:
        add_summary(view, [(item, item.action) for item in actions.items], _GRAVEST_FIRST)
        # What does not fit should be the unremarkable.
        parts["written"].sort(key=lambda item: item.action == "create")
    written, deleted = ("Written", "Deleted") if done else ("To be written", "To be deleted")
    view.add_table(written, _COLUMNS, parts["written"], row, toned_column=0, folded=large)
    view.add_table("Left as they are", _COLUMNS, parts["left"], row, toned_column=0, folded=large)
    if limit is None:
        rest = parts["skipped"] + parts["unchanged"]
        view.add_table("Not written", _COLUMNS, rest, row, toned_column=0)
    else:
        add_skipped(view, parts["skipped"])
    add_problems(view, "Added since the backup, and left", actions.added, whole=True)
    if large:
        _add_warnings(view, actions.items)
    if any(item.action == "replace" for item in parts["deleted"]):
        deleted += " or replaced"
    deletions = parts["deleted"]
    view.add_table(deleted, _COLUMNS, deletions, row, toned_column=0, always=len(deletions))
    add_grouped(view, "Failures", _COLUMNS, parts["failed"], row, MOST_ALIKE, toned_column=0)
    add_gaps(view, actions.gaps, "Gaps: not in the backup")
    return view


def _part_for(item: Action) -> str:
    """Which table an action belongs in."""
    if item.action in ("create", "update"):
        return "written"
    if item.action in ("delete", "replace"):
        return "deleted"
    if item.action == "fail":
        return "failed"
    if item.warnings or item.fields or " differs in " in item.reason:
        return "left"
    return "skipped" if item.action == "skip" else "unchanged"


def _add_warnings(view: View, items: Sequence[Action]) -> None:
    """Gather the objects' warnings in one table, since not every object has a row."""
    kinds = kinds_among(items)
    warnings = [
        Problem(**identify(item.key), reason=text) for item in items for text in item.warnings
    ]

    def row(item: Problem) -> Row:
        return Row((kinds[item.group, item.kind], item.namespace or "-", item.name, item.reason))

    columns = ("kind", "namespace", "name", "warning")
    add_grouped(view, f"Warnings ({len(warnings):,})", columns, warnings, row, _MOST_WARNED_ALIKE)


def add_skipped(view: View, skipped: Sequence[Action | Problem]) -> None:
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    names = kinds_among(skipped)
    for item in skipped:
        kinds[item.reason][names[item.group, item.kind]] += 1
    view.add_table(
        f"Skipped ({len(skipped):,})",
        ("because", "objects"),
        list(kinds.items()),
        lambda item: Row((item[0], some_of(f"{n:,} {kind}" for kind, n in item[1].most_common()))),
        folded=True,
    )
