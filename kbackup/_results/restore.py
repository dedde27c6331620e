"""The plan and the report of a restore, as results."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import computed_field

from kbackup._base.errors import UsageError
from kbackup._base.schema import Frozen
from kbackup._base.text import counted
from kbackup._display.displayed import Displayed, attribute_rows
from kbackup._display.findings import GRAVEST_FIRST, of_action
from kbackup._display.grouping import (
    Group,
    explanation,
    grouped,
    object_cells,
    shared_fields,
    shared_note,
    singly,
    size_of,
    within_limit,
)
from kbackup._display.object_tables import (
    MOST_ALIKE,
    add_gaps,
    add_grouped,
    add_problems,
    add_skipped,
    add_summary,
    kinds_among,
)
from kbackup._display.pickable import Pickable
from kbackup._display.tree import Tree, by_kind, by_namespace, tree_of
from kbackup._display.view import Row, Table, View
from kbackup._kube.addons import ADDON_WORKLOADS
from kbackup._kube.identity import CRD, NAMESPACE, KindNames
from kbackup._model.results import (
    UNFINISHED,
    VERBS,
    Action,
    Conflict,
    Gap,
    Problem,
    all_accepted,
    identify,
)

_COLUMNS = ("action", "kind", "namespace", "name", "reason")
_MOST_UNGROUPED = 20
_MOST_UNGROUPED_UPDATES = 5
_WIDEST_VALUE = 40


class Actions(Displayed, Frozen):
    """What a plan and a report have in common."""

    backup: str
    cluster: str
    items: tuple[Action, ...]
    source: str | None = None
    """The cluster that the backup was taken from, if that is another."""
    undoes: str | None = None
    """For an undo, the restore that it takes back."""
    reverts: str | None = None
    """For a revert, the changes that it takes back."""
    conflicts: tuple[Conflict, ...] = ()
    """For a revert, the fields that were changed again since. They make it partial."""
    not_reverted: tuple[Problem, ...] = ()
    """For a revert, the changes of its span that it leaves, such as those with no known author."""
    added: tuple[Problem, ...] = ()
    """Selected objects that the backup lacks and that remain, for an update, replace or prune."""
    lacking: tuple[Problem, ...] = ()
    """What objects need and the target lacks. Each is also a warning or a failure of its object."""
    cluster_wide: tuple[Problem, ...] = ()
    """The written objects that act on the whole cluster, each with what it does."""
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[str, int]:
        found = Counter(item.action for item in self.items)
        return {verb: found[verb] for verb in VERBS if found[verb]}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete(self) -> bool:
        is_unfinished = any(item.action in UNFINISHED for item in self.items)
        return not (is_unfinished or self.conflicts) and all_accepted(self.gaps)

    @property
    def failures(self) -> tuple[Action, ...]:
        return tuple(item for item in self.items if item.action == "fail")

    def _summary(self) -> str:
        return f"{self.backup!r}: {_counts_text(self)}"

    def _view(self, limit: int | None) -> View:
        return _plan_view(self, limit)

    def _rows(self) -> tuple[Iterable[str], Iterable[Iterable[Any]]]:
        names = ("group", "kind", "namespace", "name", "action", "reason", "wave", "warnings")
        return attribute_rows(self.items, *names)


class PlanInfo(Actions, Pickable):
    """What a restore would do."""

    def _choices(self) -> Tree:
        writes = [of_action(i) for i in self.items if _part_for(i) in ("written", "deleted")]
        return tree_of("Tick what to write", writes, by_namespace, by_kind)

    def _plan_of_picked(self, **arguments: Any) -> Any:
        if arguments:
            raise UsageError("The picker of a plan takes no options. Give them to that plan.")
        return self


class ReportInfo(Actions):
    """What a restore did."""

    dry_run: Literal["client", "server"] | None = None
    duration: float = 0
    """Seconds to apply the plan and to wait. Planning is not counted."""
    safety_backup: str | None = None
    undo_command: str | None = None
    name: str | None = None
    """The name of this restore's record, if it wrote anything and the store took one."""
    interrupted: bool = False
    """Whether Ctrl-C or `cancel` ended the run, even if that was after its last write."""
    not_ready: tuple[Problem, ...] = ()
    unchecked: tuple[Problem, ...] = ()
    """The objects that a server-side dry run could not check."""

    def _view(self, limit: int | None) -> View:
        return _report_view(self, limit)


def why_partial(report: ReportInfo) -> str:
    """Say why a restore is partial."""
    causes = [f"{item.key}: {item.reason}" for item in report.failures]
    causes += [f"{i.key}: {i.reason}" for i in report.items if i.action == "untried"]
    causes += [f"{each.key}: {each.path} was changed again" for each in report.conflicts]
    causes += [f"The backup lacks {gap}" for gap in report.gaps if not gap.accepted]
    more = f", and {len(causes) - 1:,} more" if len(causes) > 1 else ""
    verb = "would be" if report.dry_run else "is"
    what = "undo" if report.undoes else "revert" if report.reverts else "restore"
    return f"The {what} {verb} partial ({_counts_text(report)}). {causes[0]}{more}."


def _counts_text(actions: Actions) -> str:
    return ", ".join(f"{count:,} {verb}" for verb, count in actions.counts.items()) or "no objects"


def _plan_view(plan: Actions, limit: int | None) -> View:
    title = f"Plan to undo {plan.undoes}" if plan.undoes else f"Plan to restore {plan.backup}"
    title = f"Plan to revert {plan.reverts}" if plan.reverts else title
    view = _view(title, plan, limit, done=False)
    view.status = "" if plan.complete else view.status  # "complete" would read as "done".
    waves: dict[int, Counter[tuple[str, str]]] = defaultdict(Counter)
    kinds = kinds_among(plan.items)
    for item in plan.items:
        if item.wave:
            waves[item.wave][item.action, kinds[item.group, item.kind]] += 1
    view.waves = [[(*what, n) for what, n in waves[at].most_common()] for at in sorted(waves)]
    return view


def _report_view(report: ReportInfo, limit: int | None) -> View:
    if report.dry_run:
        view = _plan_view(report, limit)
        view.facts.append(("dry run", f"nothing was changed ({report.dry_run} side)"))
    else:
        title = f"Undo of {report.undoes}" if report.undoes else f"Restore of {report.backup}"
        title = f"Revert of {report.reverts}" if report.reverts else title
        view = _view(title, report, limit, done=True)
        view.status = "not ready" if report.not_ready and report.complete else view.status
        view.status = "interrupted" if report.interrupted else view.status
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
    listed = sum(len(parts[name]) for name in ("written", "left", "deleted", "failed", "untried"))
    large = limit is not None and listed > limit

    def row(item: Action) -> Row:
        kind = kinds[item.group, item.kind]
        cells = (item.action, kind, item.namespace or "-", item.name, item.reason)
        return Row(cells, () if large else item.warnings, item.fields)

    view = View(title, "complete" if actions.complete else "partial", limit=limit)
    view.facts = [("cluster", actions.cluster), ("objects", _counts_text(actions))]
    if actions.source:
        view.facts.insert(1, ("saved from", f"another cluster, {actions.source}"))
    if actions.conflicts:
        count = counted(len(actions.conflicts), "field")
        view.facts.append(("conflicts", f"{count} changed again since, and not reverted"))
    view.add_notices(actions.warnings)
    _open_with_conflicts(view, actions.conflicts)
    if large:
        _open_with_findings(view, actions)
        add_summary(view, ((item, item.action) for item in actions.items), GRAVEST_FIRST)
    written, deleted = ("Written", "Deleted") if done else ("To be written", "To be deleted")
    if not _add_writes(view, written, parts["written"], kinds, large) or large:
        findings = [of_action(item) for item in actions.items]
        view.tree = tree_of("Every object, by namespace and kind", findings, by_namespace, by_kind)
        view.tree.folded = True
    view.add_table("Left as they are", _COLUMNS, parts["left"], row, toned_column=0, folded=large)
    if limit is None:
        rest = parts["skipped"] + parts["unchanged"]
        view.add_table("Not written", _COLUMNS, rest, row, toned_column=0)
    else:
        add_skipped(view, parts["skipped"])
    add_problems(view, "Added since the backup, and left", actions.added, whole=True)
    if large:
        _add_warnings(view, actions)
    if any(item.action == "replace" for item in parts["deleted"]):
        deleted += " or replaced"
    deletions = parts["deleted"]
    view.add_table(deleted, _COLUMNS, deletions, row, toned_column=0, always=len(deletions))
    add_grouped(view, "Failures", _COLUMNS, parts["failed"], row, MOST_ALIKE, toned_column=0)
    add_grouped(view, "Not tried", _COLUMNS, parts["untried"], row, 5, toned_column=0)
    add_problems(view, "Not reverted", actions.not_reverted, whole=True)
    add_gaps(view, actions.gaps, "Gaps: not in the backup")
    return view


def _add_writes(view: View, title: str, items: list[Action], kinds: KindNames, large: bool) -> bool:
    """Add the table of what is created or updated. Return whether each has a row of its own."""
    warned = {} if large else {id(item): item.warnings for item in items if item.warnings}
    updates = sum(item.action == "update" for item in items)
    is_long = large or len(items) > _MOST_UNGROUPED or updates > _MOST_UNGROUPED_UPDATES
    if view.limit is None or not is_long:
        groups = singly(map(of_action, items))
    else:
        groups = singly(of_action(item) for item in items if id(item) in warned)
        groups += grouped([of_action(i) for i in items if id(i) not in warned], view.limit)
        groups.sort(key=_interest)

    def row(group: Group) -> Row:
        cells = group.first.word, *object_cells(group, kinds), shared_note(group)
        warnings = warned.get(id(group.first.item), ())
        return Row(cells, warnings, shared_fields(group), explanation(group, kinds))

    if shown := within_limit(groups, view.limit):
        omitted, folded = len(items) - size_of(shown), large and len(shown) > _MOST_UNGROUPED
        view.tables.append(Table(title, _COLUMNS, list(map(row, shown)), omitted, 0, folded))
    return len(shown) == len(items)


def _open_with_conflicts(view: View, conflicts: Sequence[Conflict]) -> None:
    """Put conflicts first, since someone must decide about each."""
    kinds = kinds_among(conflicts)

    def row(item: Conflict) -> Row:
        cells = kinds[item.group, item.kind], item.namespace or "-", item.name, item.path
        values = [
            "(absent)" if value is None else json.dumps(value, ensure_ascii=False)
            for value in (item.before, item.after, item.now)
        ]
        return Row((*cells, *(_where_they_differ(values) if view.limit else values)))

    title = "Conflicts: changed again since, and left as they are now"
    columns = ("kind", "namespace", "name", "field", "before", "after", "now")
    if conflicts:
        view.opening.append(Table(title, columns, [row(item) for item in conflicts]))


def _where_they_differ(texts: list[str]) -> list[str]:
    """Shorten each long text to where it parts from the one most like it, so none read alike."""
    from rapidfuzz.distance import Prefix

    def shortened(text: str) -> str:
        if len(text) <= _WIDEST_VALUE:
            return text
        shared = (Prefix.similarity(text, other) for other in texts if other != text)
        start = max(max(shared, default=0) - _WIDEST_VALUE // 2, 0)
        stop = start + _WIDEST_VALUE
        return "…" * (start > 0) + text[start:stop] + "…" * (stop < len(text))

    return [shortened(text) for text in texts]


def _part_for(item: Action) -> str:
    """Return the name of the table that an action belongs in."""
    if item.action in ("create", "update"):
        return "written"
    if item.action in ("delete", "replace"):
        return "deleted"
    if item.action in UNFINISHED:
        return "failed" if item.action == "fail" else "untried"
    if item.warnings or item.fields or item.differs:
        return "left"
    return "skipped" if item.action == "skip" else "unchanged"


def _interest(group: Group) -> tuple[bool, bool, bool, int]:
    """Order the writes so that the limit cuts off the routine ones, and first of all CRDs."""
    kinds = {member.item.key.qualified_kind for member in group.members}
    is_routine, is_addon = kinds <= {CRD, NAMESPACE}, not kinds.isdisjoint(ADDON_WORKLOADS)
    return group.first.word == "create", is_routine, not is_addon, -len(group.members)


def _open_with_findings(view: View, actions: Actions) -> None:
    """Put what the target lacks, and what acts on all of it, before the counts."""
    opening = View("", limit=view.limit)
    _add_reasons(opening, "What the target lacks", "finding", actions.lacking, most_alike=1)
    _add_reasons(opening, "What acts on the whole cluster", "effect", actions.cluster_wide)
    view.opening += opening.tables


def _add_warnings(view: View, actions: Actions) -> None:
    """Gather the objects' other warnings in one table, since not every object has a row."""
    shown = {(each.key, each.reason) for each in actions.lacking}
    warnings = [
        Problem(**identify(item.key), reason=text)
        for item in actions.items
        for text in item.warnings
        if (item.key, text) not in shown
    ]
    _add_reasons(view, f"Warnings ({len(warnings):,})", "warning", warnings)


def _add_reasons(
    view: View, title: str, column: str, items: Sequence[Problem], most_alike: int = 5
) -> None:
    kinds = kinds_among(items)

    def row(item: Problem) -> Row:
        return Row((kinds[item.group, item.kind], item.namespace or "-", item.name, item.reason))

    add_grouped(view, title, ("kind", "namespace", "name", column), items, row, most_alike)
