"""The items of diffs, logs, plans and reports, in one shape."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from kbackup._model.results import Action, Change, FieldChange, ObjectResult

GRAVEST_FIRST = (
    *("fail", "untried", "delete", "replace", "removed", "update", "changed"),
    *("create", "added", "skip", "unchanged"),
)
UNKNOWN_AUTHOR = "(author unknown)"


class Finding(NamedTuple):
    """What happened to one object, or is to happen."""

    item: ObjectResult
    word: str
    """Its change or action, such as "removed" or "update"."""
    fields: Sequence[FieldChange] = ()
    application: str = ""
    author: str = ""
    time: datetime | None = None
    note: str = ""
    is_event: bool = False
    """Whether `time` is that of the change. Otherwise it is only the author's last write."""

    @property
    def is_namespace(self) -> bool:
        return self.item.kind == "Namespace" and not self.item.group

    @property
    def place(self) -> str:
        """Its namespace. A Namespace goes with its contents."""
        return self.item.name if self.is_namespace else self.item.namespace or ""


def of_change(item: Change) -> Finding:
    application, manager = item.application or "", item.manager or ""
    return Finding(item, item.change, item.fields, application, manager, item.time)


def of_action(item: Action) -> Finding:
    return Finding(item, item.action, item.fields, note=item.reason)


def word_counts(findings: Iterable[Finding]) -> list[tuple[str, int]]:
    """Count the findings of each sort, the gravest first."""
    found = Counter(finding.word for finding in findings)
    return [(word, found[word]) for word in GRAVEST_FIRST if found[word]]


def counts_text(findings: Iterable[Finding]) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in word_counts(findings))


def fair_shares(sizes: Sequence[int], room: int) -> list[int]:
    """Divide room so that no large part crowds out a small one. If it is scarce, the first win."""
    if room < len(sizes):
        return [min(size, int(at < room)) for at, size in enumerate(sizes)]
    shares = [0] * len(sizes)
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[at] = min(sizes[at], room // (len(sizes) - done))
        room -= shares[at]
    return shares
