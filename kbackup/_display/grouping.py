"""Findings that belong together as one row: a whole namespace, or one edit of many objects."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from kbackup._base.text import counted, some_of
from kbackup._display.field_lines import without_last_applied
from kbackup._display.findings import Finding, fair_shares
from kbackup._kube.identity import KindNames
from kbackup._model.redaction import CHANGED, HIDDEN
from kbackup._model.results import FieldChange

_FEWEST = 3
_MOST_NAMED = 8
# Changes in a log that lie further apart than this are separate rows.
_LONGEST_PAUSE = timedelta(minutes=1)
_OF_WHOLE_OBJECTS = ("removed", "added", "create")

Bond = Literal["none", "namespace", "edit", "fields", "application", "place"]
_KeyOf = Callable[[Finding], Hashable | None]


class Group(NamedTuple):
    """Findings of one sort that share a row, and what they have in common."""

    members: Sequence[Finding]
    bond: Bond = "none"

    @property
    def first(self) -> Finding:
        return self.members[0]


def singly(findings: Iterable[Finding]) -> list[Group]:
    return [Group((finding,)) for finding in findings]


def grouped(findings: Sequence[Finding], limit: int | None) -> list[Group]:
    """Put each finding into one group. Without a limit, each is its own.

    Whole namespaces and equal edits are always gathered, and looser groups only to save rows.
    """
    if limit is None:
        return singly(findings)
    namespaces, rest = _whole_namespaces(findings)
    equal, edits = _gather([each for each in rest if each.fields], "edit", _EditKeys())
    others = [each for each in rest if not each.fields]
    edit_groups, other_groups = singly(edits), singly(others)
    room = limit - len(namespaces) - len(equal)
    for bond, key_of in _LOOSER_BONDS:
        if len(other_groups) > max(room - len(edit_groups), room // 2):
            found, alone = _gather(others, bond, key_of)
            other_groups = found + singly(alone)
    if len(edit_groups) > max(room - len(other_groups), room // 2):
        found, alone = _gather(edits, "fields", _fields_key)
        edit_groups = found + singly(alone)
    return [*namespaces, *equal, *edit_groups, *other_groups]


def within_limit(groups: Sequence[Group], limit: int | None) -> list[Group]:
    """Keep the first groups of each sort, so that many removals cannot crowd out the edits."""
    if limit is None or len(groups) <= limit:
        return list(groups)
    sizes = Counter(group.first.word for group in groups)
    left = dict(zip(sizes, fair_shares(list(sizes.values()), limit), strict=True))
    kept = []
    for group in groups:
        if left[group.first.word]:
            left[group.first.word] -= 1
            kept.append(group)
    return kept


def size_of(groups: Iterable[Group]) -> int:
    return sum(len(group.members) for group in groups)


def _whole_namespaces(findings: Sequence[Finding]) -> tuple[list[Group], list[Finding]]:
    whole = {(f.word, f.place) for f in findings if f.is_namespace and f.word in _OF_WHOLE_OBJECTS}
    return _gather(
        findings,
        "namespace",
        lambda each: key if (key := (each.word, each.place)) in whole else None,
        lambda run: len({each.is_namespace for each in run}) == 2,
    )


def _gather(
    findings: Sequence[Finding],
    bond: Bond,
    key_of: _KeyOf,
    is_group: Callable[[list[Finding]], bool] = lambda run: len(run) >= _FEWEST,
) -> tuple[list[Group], list[Finding]]:
    """Return the groups of findings with one key, and the other findings in their order."""
    alike: dict[Hashable, list[Finding]] = defaultdict(list)
    for finding in findings:
        if (key := key_of(finding)) is not None:
            alike[key].append(finding)
    groups = [Group(run, bond) for one in alike.values() for run in _runs(one) if is_group(run)]
    taken = {id(member) for group in groups for member in group.members}
    return groups, [each for each in findings if id(each) not in taken]


def _runs(findings: list[Finding]) -> Iterator[list[Finding]]:
    start = 0
    for at, (one, other) in enumerate(pairwise(findings) if findings[0].is_event else (), 1):
        if one.time and other.time and other.time - one.time > _LONGEST_PAUSE:
            yield findings[start:at]
            start = at
    yield findings[start:]


class _EditKeys:
    """Gives equal keys to the same edit by the same author."""

    def __init__(self) -> None:
        self._texts: dict[int, str] = {}

    def __call__(self, finding: Finding) -> Hashable:
        texts = map(self._text, without_last_applied(finding.fields))
        return finding.word, finding.author, finding.note, *texts

    def _text(self, field: FieldChange) -> str:
        if id(field) not in self._texts:
            self._texts[id(field)] = _as_text(field)
        return self._texts[id(field)]


def _as_text(field: FieldChange) -> str:
    return json.dumps([field.path, field.before, field.after], sort_keys=True, default=str)


def _fields_key(finding: Finding) -> Hashable:
    return finding.word, finding.author, *(f.path for f in without_last_applied(finding.fields))


_LOOSER_BONDS: tuple[tuple[Bond, _KeyOf], ...] = (
    (
        "application",
        lambda f: (f.word, f.author, f.place, f.application) if f.application else None,
    ),
    ("place", lambda f: (f.word, f.author, f.place or (f.item.group, f.item.kind))),
)


def _one_or_count(values: Iterable[str], noun: str) -> str:
    found = set(values)
    return found.pop() if len(found) == 1 else counted(len(found), noun)


def object_cells(group: Group, kinds: KindNames) -> tuple[str, str, str]:
    """Return what stands for a group's kind, namespace and name."""
    items = [member.item for member in group.members]
    objects = len({(item.group, item.kind, item.namespace, item.name) for item in items})
    if group.bond == "namespace":
        return "Namespace", "-", f"{group.first.place}, with {counted(objects - 1, 'object')}"
    name = items[0].name if objects == 1 else counted(objects, "object")
    name += f" of {group.first.application}" if group.bond == "application" else ""
    return (
        _one_or_count((kinds[item.group, item.kind] for item in items), "kind"),
        _one_or_count((item.namespace or "-" for item in items), "namespace"),
        name if objects == len(items) else f"{name}, {counted(len(items), 'change')}",
    )


def authors_cell(group: Group) -> str:
    names = sorted({member.author for member in group.members})
    if names == [""]:
        return "-"
    return some_of([*filter(None, names), *(["unknown"] if "" in names else [])], 3)


def shared_note(group: Group) -> str:
    """Return the clauses of a note or a reason that hold for every member."""
    first, *others = (note.split("; ") for note in dict.fromkeys(m.note for m in group.members))
    return "; ".join(clause for clause in first if all(clause in other for other in others))


def shared_fields(group: Group) -> Sequence[FieldChange]:
    """Return the changed fields that hold for every member."""
    if group.bond == "edit":
        return without_last_applied(group.first.fields)
    return group.first.fields if group.bond == "none" else ()


def explanation(group: Group, kinds: KindNames) -> str:
    """Say what a group's members are, and claim no more likeness than is known."""
    if group.bond == "none":
        return ""
    keys = list(dict.fromkeys(member.item.key for member in group.members))
    if group.bond == "namespace":
        found = Counter(kinds[key.group, key.kind] for key in keys if key.namespace)
        return some_of((f"{n:,} {kind}" for kind, n in found.most_common()), _MOST_NAMED)
    one_kind, one_place = (len({key[part] for key in keys}) == 1 for part in (slice(2), 2))
    names = some_of(
        (
            ("" if one_kind else f"{kinds[key.group, key.kind]} ")
            + (key.name if one_place or not key.namespace else f"{key.namespace}/{key.name}")
            for key in keys
        ),
        _MOST_NAMED,
    )
    fields = without_last_applied(group.first.fields)
    if group.bond == "fields":
        return f"Different edits of {some_of((field.path for field in fields), 3)} in: {names}"
    if group.bond != "edit":
        return names
    if any(mark in _as_text(field) for field in fields for mark in (HIDDEN, CHANGED)):
        return f"The same fields, whose hidden values may differ, in: {names}"
    return f"The same edit in: {names}"
