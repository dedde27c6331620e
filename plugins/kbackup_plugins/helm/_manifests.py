"""Reading and editing the YAML that Helm rendered.

It is never loaded and dumped, because PyYAML and Helm disagree on what some scalars mean.
"""

import itertools
import json
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from kbackup.rules import Key, Manifest, dig
from kbackup_plugins.helm._values import UNTAGGED, as_written, node_of, scalar_value

Keep = Callable[[Key], bool]
Rename = Callable[[str, str], str]
"""Gets a field's name and value, and returns the value that it should have."""

_DOCUMENT_START = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_HEADING = re.compile(r"(?:---[ \t]*\n)?(?:#.*\n)*")
_LINE_END = re.compile("(?<=[\n\x85\u2028\u2029])|(?<=\r)(?!\n)")
# With its aliases expanded. An object that fits in etcd has fewer.
_MAX_NODES = 1_000_000


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    DEFAULT_SCALAR_TAG = UNTAGGED


class _Dumper(yaml.BaseDumper):
    """Writes each scalar with the quotes and the tag that it was read with."""

    DEFAULT_SCALAR_TAG = UNTAGGED  # type: ignore[misc]


def rendered_objects(text: str) -> dict[Key, Manifest]:
    """The objects of a manifest, with every scalar as text. A key may lack its namespace."""
    found: dict[Key, Manifest] = {}
    for document in _DOCUMENT_START.split(text):
        root, _ = _parse(document)
        found |= {key: _plain(node) for key, node in _objects(root)}
    return found


def edit(text: str, keep: Keep, rename: Rename) -> str:
    """Return a manifest with only the objects to keep, and with their fields renamed."""
    documents = (_with_only(document, keep) for document in _DOCUMENT_START.split(text))
    return "".join(_renamed(document, rename) for document in documents)


def replace_objects(text: str, replace: Callable[[Manifest], Manifest | None]) -> str:
    """Return a manifest with each object replaced, or taken out for None.

    A document keeps its text if `replace` returns each of its objects as it is.
    """
    return "".join(_replaced(document, replace) for document in _DOCUMENT_START.split(text))


def _replaced(document: str, replace: Callable[[Manifest], Manifest | None]) -> str:
    root, _ = _parse(document)
    unwanted, has_changed = set(), False
    for _, node in list(_objects(root)):
        old = _typed(node)
        if (new := replace(old)) is None:
            unwanted.add(node)
        elif new is not old:
            node.value, has_changed = node_of(new).value, True
    if root is None or not (unwanted or has_changed):
        return document
    return _written(root, document) if _prune(root, unwanted) else ""


def _typed(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        # A name such as "on" or "1" must keep its quotes too.
        names = {key.value: as_written(key) for key, _ in node.value}
        return {names.get(name, name): _typed(value) for name, value in _fields(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_typed(item) for item in node.value]
    assert isinstance(node, yaml.ScalarNode)
    return scalar_value(node)


def _parse(document: str) -> tuple[yaml.Node | None, bool]:
    """Return the document's tree with its aliases expanded, and whether it had any."""
    root = yaml.compose(document, _Loader)
    if root is None:
        return None, False
    nodes = list(itertools.islice(_walk(root), _MAX_NODES))
    if len(nodes) == _MAX_NODES:
        raise ValueError("the document is too large")
    if len(set(nodes)) == len(nodes):
        return root, False
    return _copy(root), True


def _walk(root: yaml.Node) -> Iterator[yaml.Node]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, yaml.MappingNode):
            waiting += itertools.chain.from_iterable(node.value)
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value


def _copy(node: yaml.Node) -> yaml.Node:
    """Copy a tree into block style, in which no plain scalar needs quotes."""
    if isinstance(node, yaml.MappingNode):
        return yaml.MappingNode(node.tag, [(_copy(key), _copy(v)) for key, v in node.value])
    if isinstance(node, yaml.SequenceNode):
        return yaml.SequenceNode(node.tag, [_copy(item) for item in node.value])
    assert isinstance(node, yaml.ScalarNode)
    return yaml.ScalarNode(node.tag, node.value, style=node.style)


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    """A mapping's values by name, with those that `<<` merges in."""
    fields: dict[str, yaml.Node] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value != "<<":
            fields[key.value] = value
            continue
        for merged in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
            fields |= _fields(merged)
    return fields


def _plain(node: yaml.Node | None) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {name: _plain(value) for name, value in _fields(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item) for item in node.value]
    return node.value if node else ""


def _items(node: yaml.Node | None) -> list[yaml.Node] | None:
    """The items of a list. For Helm, that is whatever has `items`, of any kind."""
    items = _fields(node).get("items")
    return items.value if isinstance(items, yaml.SequenceNode) else None


def _objects(node: yaml.Node | None, implied_kind: str = "") -> Iterator[tuple[Key, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode):
        return
    fields = _fields(node)
    kind = _plain(fields.get("kind"))
    group = _plain(fields.get("apiVersion")).rpartition("/")[0]
    items = _items(node)
    if items is None:
        metadata = _plain(fields.get("metadata"))
        name, namespace = dig(metadata, "name") or "", dig(metadata, "namespace") or ""
        yield Key.of(f"{kind}.{group}" if kind else implied_kind, name, namespace), node
    for item in items or ():
        yield from _objects(item, f"{kind.removesuffix('List')}.{group}")


def _with_only(document: str, keep: Keep) -> str:
    """Take the other objects out, and expand aliases, so that an edit changes only one field."""
    root, has_aliases = _parse(document)
    unwanted = {node for key, node in _objects(root) if not keep(key)}
    if root is None or not (unwanted or has_aliases):
        return document
    return _written(root, document) if _prune(root, unwanted) else ""


def _written(root: yaml.Node, document: str) -> str:
    """Return the text of a changed tree, under the comments that its document began with."""
    heading = _HEADING.match(document)
    assert heading
    body = yaml.serialize(_copy(root), Dumper=_Dumper, allow_unicode=True, width=sys.maxsize)
    return (heading[0] or "---\n") + body


def _prune(node: yaml.Node, unwanted: set[yaml.Node]) -> bool:
    """Remove the unwanted objects from a list, and return whether anything is left of it."""
    items = _items(node)
    if items is None:
        return node not in unwanted
    items[:] = [item for item in items if _prune(item, unwanted)]
    return bool(items)


def _renamed(document: str, rename: Rename) -> str:
    lines = _LINE_END.split(document)
    edits = {
        (node.end_mark.line, node.end_mark.column): (node, new)
        for node, new in _edits(yaml.compose(document, _Loader), rename)
    }
    for (line, end), (node, new) in sorted(edits.items(), reverse=True):
        start = lines[line].rindex(node.value, 0, end)
        text = new if node.style else json.dumps(new)
        lines[line] = lines[line][:start] + text + lines[line][start + len(node.value) :]
    return "".join(lines)


def _edits(node: yaml.Node | None, rename: Rename) -> Iterator[tuple[yaml.ScalarNode, str]]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _edits(item, rename)
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(value, yaml.ScalarNode):
            if (new := rename(key.value, value.value)) != value.value:
                yield value, new
        elif key.value not in ("data", "stringData"):
            yield from _edits(value, rename)
