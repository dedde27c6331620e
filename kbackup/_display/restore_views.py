"""Views of plans and reports."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from kbackup._base.text import some_of
from kbackup._display.backup_views import add_gaps
from kbackup._display.view import Row, View
from kbackup._kube.identity import KindNames, kind_names
from kbackup._model.results import Action, Actions, ObjectResult, Problem, ReportInfo

_COLUMNS = ("action", "kind", "namespace", "name", "reason")


def kinds_among(items: Iterable[ObjectResult]) -> KindNames:
    return kind_names((item.group, item.kind) for item in items)


def counts_text(actions: Actions) -> str:
    return ", ".join(f"{count:,} {verb}" for verb, count in actions.counts.items()) or "no objects"


def plan_view(plan: Actions, limit: int | None) -> View:
    view = _view(f"Plan to restore {plan.backup}", plan, "To be written", limit)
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
        view = _view(f"Restore of {report.backup}", report, "Written", limit)
        view.facts.append(("took", f"{report.duration:.1f} s"))
    if report.undo_command:
        view.facts.append(("to undo", report.undo_command))
    add_problems(view, "Not ready", report.not_ready)
    add_problems(view, "Could not be checked by the server", report.unchecked)
    return view


def add_problems(view: View, title: str, problems: Sequence[Problem]) -> None:
    kinds = kinds_among(problems)

    def row(item: Problem) -> Row:
        return Row((kinds[item.group, item.kind], item.namespace or "-", item.name, item.reason))

    view.add_table(title, _COLUMNS[1:], problems, row)


def _view(title: str, actions: Actions, written: str, limit: int | None) -> View:
    kinds = kinds_among(actions.items)

    def row(item: Action) -> Row:
        kind = kinds[item.group, item.kind]
        cells = (item.action, kind, item.namespace or "-", item.name, item.reason)
        return Row(cells, item.warnings, item.fields)

    view = View(title, "complete" if actions.complete else "partial", limit=limit)
    view.facts = [("cluster", actions.cluster), ("objects", counts_text(actions))]
    view.add_notices(actions.warnings)
    writes = [item for item in actions.items if item.action in ("create", "update", "replace")]
    if limit is not None and len(writes) > limit:
        # What does not fit should be the unremarkable.
        writes.sort(key=lambda item: (item.action == "create", not item.warnings))
    skipped = [item for item in actions.items if item.action == "skip"]
    differing = [item for item in skipped if " differs in " in item.reason or item.warnings]
    differing += [item for item in actions.items if item.action == "unchanged" and item.warnings]
    view.add_table(written, _COLUMNS, writes, row, toned_column=0)
    view.add_table("Left as they are", _COLUMNS, differing, row, toned_column=0)
    shown = set(map(id, differing))
    rest = [item for item in skipped if id(item) not in shown]
    if limit is None:
        rest += [item for item in actions.items if item.action == "unchanged" and not item.warnings]
        view.add_table("Not written", _COLUMNS, rest, row, toned_column=0)
    else:
        add_skipped(view, rest)
    view.add_table("Failures", _COLUMNS, actions.failures, row, toned_column=0)
    add_gaps(view, actions.gaps, "Gaps: not in the backup")
    return view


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
