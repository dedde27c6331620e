"""The state of a tree of tick boxes. The browser gets only the rows that are open."""

from collections.abc import Iterator
from typing import Any

from kbackup._display.field_lines import field_lines
from kbackup._display.findings import Finding
from kbackup._display.html_parts import field_names
from kbackup._display.tree import Branch, Tree, about
from kbackup._display.view import TONES, printable

_PAGE = 100
_LONGEST_TEXT = 300

_Path = tuple[str | int, ...]
"""The labels of a branch and those above it. A leaf's ends with its finding's position."""


class Ticks:
    """Which findings are ticked, which branches are open, and what is searched for."""

    def __init__(self, tree: Tree) -> None:
        self.findings = tree.root.findings
        self.ticked: set[int] = set()
        self.search = ""
        self._tree, self._root = tree, tree.root
        self._positions = {id(finding): at for at, finding in enumerate(self.findings)}
        self._open: dict[_Path, int] = {(): _PAGE}
        # A row keeps its number for one search only, so a late click cannot tick something else.
        self._numbers: dict[tuple[str, _Path], int] = {}
        self._rows: dict[int, tuple[_Path, Branch | Finding]] = {}

    def handle(self, message: Any) -> None:
        """Follow one message of the browser. One that makes no sense is ignored."""
        match message:
            case {"search": str(text)}:
                self._find(text)
            case {"tick": int(number), "on": bool(on)} if number in self._rows:
                change = self.ticked.update if on else self.ticked.difference_update
                change(self._positions_in(self._rows[number][1]))
            case {"open": int(number), "on": bool(on)} if number in self._rows:
                self._open[self._rows[number][0]] = _PAGE if on else 0
            case {"more": int(number)} if number in self._rows:
                path = self._rows[number][0]
                self._open[path] = self._open.get(path, 0) + _PAGE

    def _find(self, text: str) -> None:
        words = text.lower().split()

        def matches(f: Finding) -> bool:
            parts = f.word, f.place, f.item.kind, f.item.name, f.application, f.author
            whole = " ".join([*parts, *(field.path for field in f.fields)]).lower()
            return all(word in whole for word in words)

        self.search = " ".join(words)
        self._root = Branch("", list(filter(matches, self.findings)), self._tree.root.levels)

    def _positions_in(self, node: Branch | Finding) -> list[int]:
        findings = node.findings if isinstance(node, Branch) else [node]
        return [self._positions[id(finding)] for finding in findings]

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows to draw, from the top. All their text is to be drawn as text."""
        return list(self._branch_rows(self._root, ()))

    def _row(self, node: Branch | Finding, path: _Path, label: str, remark: str) -> dict[str, Any]:
        number = self._numbers.setdefault((self.search, path), len(self._numbers))
        self._rows[number] = path, node
        positions = self._positions_in(node)
        ticked = len(self.ticked.intersection(positions))
        return {
            "id": number,
            "depth": len(path),
            "label": printable(label[:_LONGEST_TEXT]),
            "remark": printable(remark[:_LONGEST_TEXT]),
            "ticked": "none" if not ticked else "all" if ticked == len(positions) else "some",
            "open": bool(self._open.get(path)),
        }

    def _branch_rows(self, branch: Branch, path: _Path) -> Iterator[dict[str, Any]]:
        whole = "Everything that matches" if self.search else "Everything"
        row = self._row(branch, path, branch.label or whole, branch.remark if path else "")
        pills = [(TONES[word], f"{count:,} {word}") for word, count in branch.counts]
        yield row | {"pills": pills, "branch": True, "opens": True}
        if most := self._open.get(path):
            first = [leaf for leaf in branch.leaves if leaf.is_namespace]
            last = [leaf for leaf in branch.leaves if not leaf.is_namespace]
            children: list[Branch | Finding] = [*first, *branch.branches, *last]
            for child in children[:most]:
                if isinstance(child, Branch):
                    yield from self._branch_rows(child, (*path, child.label))
                else:
                    yield self._leaf_row(child, (*path, self._positions[id(child)]))
            if len(children) > most:
                label = f"Show more ({len(children) - most:,} left)"
                yield {"id": row["id"], "depth": len(path) + 1, "more": label}

    def _leaf_row(self, finding: Finding, path: _Path) -> dict[str, Any]:
        item = finding.item
        label = f"{self._tree.kinds[item.group, item.kind]} {item.name}"
        remark = "; ".join(filter(None, (field_names(finding.fields), about(finding))))
        row = self._row(finding, path, label, remark)
        lines = field_lines(finding.fields, bounded=True) if row["open"] else ()
        return row | {
            "pills": [(TONES[finding.word], finding.word)],
            "opens": bool(finding.fields),
            "lines": [(tone, printable(line)) for tone, line in lines],
        }
