"""Tables of objects that stay readable when there are thousands."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from kbackup._base.text import counted, some_of
from kbackup._display.view import Row, Table, View
from kbackup._kube.identity import KindNames, kind_names
from kbackup._model.results import Action, Change, Gap, ObjectResult, Problem

T = TypeVar("T", bound=Action | Problem)

MOST_ALIKE = 200
"""When more objects than this fail for one reason, they share a row."""

CHANGES = ("removed", "changed", "added")
"""The sorts of change in display order. Removals come first, because people look for them."""

_MOST_SUMMARY_ROWS = 15
_MOST_NAMED = 10
_NAME = re.compile(r"[\w.-]*\w")


def kinds_among(items: Iterable[ObjectResult]) -> KindNames:
    return kind_names((item.group, item.kind) for item in items)


def add_problems(view: View, title: str, problems: Sequence[Problem], whole: bool = False) -> None:
    """Add a table of problems. With `whole`, the view's limit leaves none out."""
    kinds = kinds_among(problems)

    def row(item: Problem) -> Row:
        return Row((kinds[item.group, item.kind], item.namespace or "-", item.name, item.reason))

    columns = ("kind", "namespace", "name", "reason")
    if whole:
        add_grouped(view, title, columns, problems, row, MOST_ALIKE)
    else:
        view.add_table(title, columns, problems, row)


def add_grouped(
    view: View,
    title: str,
    columns: Sequence[str],
    items: Sequence[T],
    row: Callable[[T], Row],
    most_alike: int,
    toned_column: int | None = None,
) -> None:
    """Add a table with every reason. More than `most_alike` objects with one reason share a row.

    The last four columns are the kind, namespace, name and reason.
    """
    groups: dict[str, list[T]] = defaultdict(list)
    for item in items:
        groups[_without_names(item) if view.limit else ""].append(item)
    rows: list[Row] = []
    for reason, alike in groups.items():
        if view.limit and len(alike) > most_alike:
            rows.append(_shared_row(alike, reason, row(alike[0]).cells[:-4]))
        else:
            rows += map(row, alike)
    if rows:
        view.tables.append(Table(title, columns, rows, toned_column=toned_column))


def _without_names(item: Action | Problem) -> str:
    """Return the reason, with placeholders for the object's namespace and name."""
    marks = {item.namespace: "NAMESPACE", item.name: "NAME"}
    return _NAME.sub(lambda found: marks.get(found[0], found[0]), item.reason)


def _shared_row(alike: Sequence[T], reason: str, first_cells: Sequence[str]) -> Row:
    kinds = {*kinds_among(alike).values()}
    namespaces = {item.namespace or "-" for item in alike}
    cells = (
        min(kinds) if len(kinds) == 1 else counted(len(kinds), "kind"),
        min(namespaces) if len(namespaces) == 1 else counted(len(namespaces), "namespace"),
        counted(len(alike), "object"),
        alike[0].reason if len({item.reason for item in alike}) == 1 else reason,
    )
    together = len(kinds) == len(namespaces) == 1
    names = (item.name if together else item.key for item in alike)
    return Row((*first_cells, *cells), note=some_of(names, _MOST_NAMED))


def add_summary(
    view: View, items: Iterable[tuple[ObjectResult, str]], words: Sequence[str]
) -> None:
    """Open the view with counts by namespace and by kind.

    Each object comes with one of the `words`, which are the columns, the gravest first.
    """
    by_namespace: dict[str, Counter[str]] = defaultdict(Counter)
    by_type: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for item, word in items:
        by_namespace[item.namespace or "(cluster)"][word] += 1
        by_type[item.group, item.kind][word] += 1
    by_kind = {name: by_type[pair] for pair, name in kind_names(by_type).items()}
    used = sorted({word for counts in by_type.values() for word in counts}, key=words.index)
    view.summaries += [_counts("namespace", by_namespace, used), _counts("kind", by_kind, used)]


def _counts(subject: str, counts: dict[str, Counter[str]], words: Sequence[str]) -> Table:
    lines = sorted(counts.items(), key=lambda line: ([-line[1][word] for word in words], line[0]))
    if len(lines) > _MOST_SUMMARY_ROWS:
        lines, rest = lines[: _MOST_SUMMARY_ROWS - 1], lines[_MOST_SUMMARY_ROWS - 1 :]
        lines.append((f"({len(rest):,} others)", sum((found for _, found in rest), Counter())))
    rows = [
        Row((name, *(f"{found[word]:,}" if found[word] else "-" for word in words)))
        for name, found in lines
    ]
    return Table(f"By {subject}", (subject, *words), rows)


def add_gaps(view: View, gaps: Sequence[Gap], title: str = "Gaps: could not be read") -> None:
    def row(gap: Gap) -> Row:
        reason = f"{gap.reason} (accepted)" if gap.accepted else gap.reason
        return Row((gap.type_id, gap.namespace or "-", reason))

    worst_first = sorted(gaps, key=lambda gap: gap.accepted)
    unaccepted = sum(not gap.accepted for gap in gaps)
    view.add_table(title, ("type", "namespace", "reason"), worst_first, row, always=unaccepted)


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


def change_counts(items: Iterable[Change]) -> list[str]:
    """Count the changes of each sort, as in "2 removed"."""
    found = Counter[str](item.change for item in items)
    return [f"{found[name]:,} {name}" for name in CHANGES if found[name]]
