"""Turning YAML nodes into values and back, so that each scalar keeps its meaning to Helm."""

import re
from typing import Any

import yaml

UNTAGGED = "untagged"

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_DECIMAL = re.compile("0|-?[1-9][0-9]{0,17}")


class _AsWritten(str):
    """A scalar that is written again as it was, whatever YAML makes of it, such as 0644 or yes."""

    tag: str
    style: str | None


def scalar_value(node: yaml.ScalarNode) -> Any:
    if not node.style and node.tag == UNTAGGED:
        if node.value in _WORDS:
            return _WORDS[node.value]
        if _DECIMAL.fullmatch(node.value):
            return int(node.value)
    return as_written(node)


def as_written(node: yaml.ScalarNode) -> str:
    text = _AsWritten(node.value)
    text.tag, text.style = node.tag, node.style
    return text


def node_of(value: Any) -> yaml.Node:
    if isinstance(value, dict):
        return yaml.MappingNode("tag:yaml.org,2002:map", [*map(_pair, value.items())])
    if isinstance(value, list):
        return yaml.SequenceNode("tag:yaml.org,2002:seq", [*map(node_of, value)])
    if isinstance(value, _AsWritten):
        return yaml.ScalarNode(value.tag, str(value), style=value.style)
    if isinstance(value, str):
        return yaml.ScalarNode(UNTAGGED, value, style='"')
    return yaml.ScalarNode(UNTAGGED, "null" if value is None else str(value).lower())


def _pair(field: tuple[Any, Any]) -> tuple[yaml.Node, yaml.Node]:
    name, value = field
    is_word = type(name) is str and name.isalpha()
    return yaml.ScalarNode(UNTAGGED, name) if is_word else node_of(name), node_of(value)
