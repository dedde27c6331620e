"""Findings as a tree, such as by namespace and then by application."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from kbackup._base.text import some_of
from kbackup._base.times import timestamp
from kbackup._display.findings import GRAVEST_FIRST, UNKNOWN_AUTHOR, Finding, word_counts
from kbackup._kube.identity import KindNames, kind_name, kind_names

Level = Callable[[Finding], str]
"""Names the branch that a finding belongs in. With "", the finding is a leaf at that level."""


def by_namespace(finding: Finding) -> str:
    return finding.place or "(cluster)"


def by_application(finding: Finding) -> str:
    return "" if finding.is_namespace else finding.application


def by_kind(finding: Finding) -> str:
    return "" if finding.is_namespace else kind_name(finding.item.group, finding.item.kind)


def by_author(finding: Finding) -> str:
    return finding.author or UNKNOWN_AUTHOR


@dataclass
class Branch:
    """Some findings under a label. They are split further only when that is asked for."""

    label: str
    findings: Sequence[Finding]
    levels: Sequence[Level]

    @cached_property
    def counts(self) -> list[tuple[str, int]]:
        return word_counts(self.findings)

    @cached_property
    def _parts(self) -> dict[str, list[Finding]]:
        parts: dict[str, list[Finding]] = defaultdict(list)
        for finding in self.findings:
            parts[self.levels[0](finding) if self.levels else ""].append(finding)
        return parts

    @cached_property
    def branches(self) -> list["Branch"]:
        """Its branches, the gravest and then the largest first."""
        found = [Branch(name, one, self.levels[1:]) for name, one in self._parts.items() if name]
        return sorted(
            found, key=lambda b: (GRAVEST_FIRST.index(b.counts[0][0]), -b.counts[0][1], b.label)
        )

    @cached_property
    def leaves(self) -> list[Finding]:
        """The findings that are in none of its branches. Those of a log stay in their order."""
        return sorted(
            self._parts.get("", ()),
            key=lambda f: () if f.is_event else (not f.is_namespace, GRAVEST_FIRST.index(f.word)),
        )

    @property
    def remark(self) -> str:
        """Whether it is a namespace that came or went, and who is known to have set values."""
        parts = []
        if self.levels and self.levels[0] is not by_namespace:
            whole = (f.word for f in self.leaves if f.is_namespace)
            parts += ["the whole namespace" for word in whole if word in ("removed", "added")]
        if authors := sorted({f.author for f in self.findings if f.author and not f.is_event}):
            parts.append(f"values set by {some_of(authors, 3)}")
        return "; ".join(parts)


@dataclass
class Tree:
    """All findings of a result, under a title."""

    title: str
    root: Branch
    folded: bool = False
    in_terminal: bool = False

    @cached_property
    def kinds(self) -> KindNames:
        return kind_names((f.item.group, f.item.kind) for f in self.root.findings)


def tree_of(title: str, findings: Sequence[Finding], *levels: Level) -> Tree:
    return Tree(title, Branch("", findings, levels))


def about(finding: Finding) -> str:
    """Say who, when and why, as far as each is known."""
    time = timestamp(finding.time, precise=finding.is_event) if finding.time else ""
    if finding.is_event:
        return ", ".join(filter(None, (time, finding.note)))
    when = "deletion began" if finding.word == "removed" else "last write"
    parts = finding.author and f"set by {finding.author}", time and f"{when} {time}", finding.note
    return ", ".join(filter(None, parts))
