"""A tree of findings as nested folds, which need no script."""

from kbackup._display.findings import Finding, fair_shares
from kbackup._display.html_parts import changed_fields, faint, field_names, folding, pill, text
from kbackup._display.tree import Branch, Tree, about

# A tree has all findings up to this number. More would freeze a browser, so it then has a sample.
_MOST_LEAVES = 5000
_SAMPLE = 1000
_MOST_BRANCHES_IN_A_SAMPLE = 200
# The characters that changed fields may take: in any tree, and more for each leaf.
_ROOM_FOR_FIELDS = 300_000
_ROOM_FOR_EACH = 500


def tree_html(tree: Tree) -> str:
    return folding(f"<b>{text(tree.title)}</b>", _Drawing(tree).body(), not tree.folded)


class _Drawing:
    """Draws one tree, within a number of leaves and of characters."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        total = len(tree.root.findings)
        self._is_sample = total > _MOST_LEAVES
        self._leaves = _SAMPLE if self._is_sample else total
        self._room = _ROOM_FOR_FIELDS + (0 if self._is_sample else _ROOM_FOR_EACH * total)
        self._lacks_fields = False

    def body(self) -> str:
        body = self._inside(self._tree.root, self._leaves)
        if self._is_sample or self._lacks_fields:
            advice = 'Too much for one page. only("ns/NAME") shows a part, and to_dataframe() all.'
            body += f"<div>{faint(advice)}</div>"
        return body

    def _inside(self, branch: Branch, room: int) -> str:
        branches = branch.branches[: _MOST_BRANCHES_IN_A_SAMPLE if self._is_sample else None]
        sizes = [len(branch.leaves), *(len(each.findings) for each in branches)]
        for_leaves, *shares = fair_shares(sizes, room + (not branch.leaves and room < len(sizes)))
        leaves = branch.leaves[:for_leaves]
        shown = [(each, share) for each, share in zip(branches, shares, strict=True) if share]
        parts = [self._leaf(leaf) for leaf in leaves if leaf.is_namespace]
        parts += [self._branch(each, share) for each, share in shown]
        parts += [self._leaf(leaf) for leaf in leaves if not leaf.is_namespace]
        if rest := len(branch.findings) - len(leaves) - sum(len(b.findings) for b, _ in shown):
            parts.append(f"<div>{faint(f'… and {rest:,} more')}</div>")
        return f'<div class="branch" style="margin-left:18px">{"".join(parts)}</div>'

    def _branch(self, branch: Branch, room: int) -> str:
        pills = " ".join(pill(word, f"{count:,} {word}") for word, count in branch.counts)
        summary = f"<b>{text(branch.label)}</b> {pills} {faint(branch.remark)}"
        return folding(summary, self._inside(branch, room), False)

    def _leaf(self, finding: Finding) -> str:
        item = finding.item
        name = text(f"{self._tree.kinds[item.group, item.kind]} {item.name}")
        line = f"{pill(finding.word)} {name} {faint(about(finding))}"
        if not finding.fields:
            return f'<div class="leaf">{line}</div>'
        if self._room <= 0:
            self._lacks_fields = True
            return f'<div class="leaf">{line} {faint(field_names(finding.fields))}</div>'
        fields = changed_fields(finding.fields)
        self._room -= len(fields)
        return folding(line, fields, False)
