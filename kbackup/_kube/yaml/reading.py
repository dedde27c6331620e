"""Reading YAML and JSON files as kubectl does."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from kbackup._base.errors import UsageError
from kbackup._base.text import decode_text
from kbackup._kube.manifests import MAX_DEPTH, encode

# Aliases can multiply a small file into gigabytes. They may add this much to any input, and this
# many bytes for each byte of it.
ALIAS_ALLOWANCE = 32 << 20
ALIAS_RATIO = 20
# What a value counts for, besides its text.
_VALUE_BYTES = 16

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

# kubectl's scalars are those of go-yaml 2, which differ from PyYAML's: `n` is false, `1e3` and
# `089` are numbers, and `1:30`, `=` and dates are strings.
_CONSTANTS: dict[str, Any] = {
    **dict.fromkeys("y Y yes Yes YES true True TRUE on On ON".split(), True),
    **dict.fromkeys("n N no No NO false False FALSE off Off OFF".split(), False),
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
}
_INTEGER = re.compile(r"([-+]?)(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|0[0-7]*|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_JSON = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TAG = "tag:yaml.org,2002:"
_MERGE = object()
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_JSON_NAME = re.compile(r"\.json(?:\.\w+)?(?:$| in )", re.IGNORECASE)
# Files that were joined keep their byte order marks, beside the `---` between them.
_JOINED_MARK = re.compile(r"^(---[^\n]*\n|(?=\ufeff---))\ufeff", re.MULTILINE)


def plain_scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "+-.0123456789" or len(text) > 400:
        return text
    if _NOT_JSON.fullmatch(text):
        raise ValueError("infinity and NaN cannot be sent as JSON; put the value in quotes")
    digits = text if text[0] == "." else text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        octal = found[2][0] == "0" and found[2].isdigit()
        number = int(digits, 8 if octal else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and abs(value := float(digits)) != float("inf"):
        return int(value) if value.is_integer() and abs(value) < 2**63 else value
    return text


class AliasBudget:
    """How many bytes aliases may add, over all the documents and files that share it."""

    def __init__(self, allowance: int = ALIAS_ALLOWANCE) -> None:
        self._limit, self._spent = allowance, 0

    def add_input(self, content: bytes) -> None:
        self._limit += ALIAS_RATIO * len(content)

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise ValueError(
                f"the aliases expand beyond the limit of {self._limit >> 20} MiB "
                "for input of this size"
            )


def read_documents(
    content: bytes, where: str, budget: AliasBudget | None = None
) -> list[tuple[int, Any]]:
    """Return each document that is not empty, with the line on which it starts.

    A caller that passes a budget must have added the input to it.
    """
    if budget is None:
        budget = AliasBudget()
        budget.add_input(content)
    text = decode_text(content, where)
    if "\ufeff" in text:
        text = _JOINED_MARK.sub(r"\1", text)
    if text.lstrip().startswith(("{", "[")) and (documents := _json_documents(text)):
        return documents
    syntax = "JSON" if _JSON_START.match(text) or _JSON_NAME.search(where) else "YAML"
    builder = _Builder(yaml.parse(text, _Loader), budget)
    try:
        return list(builder.documents())
    except yaml.MarkedYAMLError as error:
        # The error's own text would quote the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else builder.line
        has_tab = re.match(r"[ -]*\t", "".join(text.split("\n", line)[line - 1 : line]))
        problem = "it is indented with a tab; use spaces" if has_tab else error.problem
        raise UsageError(f"{where}, line {line}: not valid {syntax}: {problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{where}: it holds control characters, so it is not {syntax}.") from None
    except ValueError as error:
        raise UsageError(f"{where}, line {builder.line}: {error}.") from None


def _json_documents(text: str) -> list[tuple[int, Any]]:
    """Return the JSON values in the text, or none if it is not JSON, such as flow-style YAML."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_duplicates, parse_constant=int)
    documents, position, line, counted_to = [], 0, 1, 0
    start = re.compile(r"\S")
    try:
        while found := start.search(text, position):
            line, counted_to = line + text.count("\n", counted_to, found.start()), found.start()
            value, position = decoder.raw_decode(text, found.start())
            documents.append((line, value))
    except (ValueError, RecursionError):
        return []
    return documents


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise ValueError
    return mapping


class _Anchor(NamedTuple):
    value: Any
    size: int
    levels: int


class _Builder:
    """Builds values from parser events, which is where depth and size can still be bounded.

    An alias may name an anchor of an earlier document, although kubectl refuses that.
    """

    def __init__(self, events: Iterator[Any], budget: AliasBudget) -> None:
        self.line = 1
        self._events, self._budget = events, budget
        self._anchors: dict[str, _Anchor] = {}
        self._size = 0
        """The size of all values so far, with their aliases expanded."""
        self._deepest = 0
        """The greatest depth within the value that is being built."""

    def documents(self) -> Iterator[tuple[int, Any]]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                yield event.start_mark.line + 1, value  # type: ignore[union-attr]

    def _value(self, event: Any, depth: int) -> Any:
        self.line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor, depth)
        if not event.anchor:
            return self._written_out(event, depth)
        size, deepest = self._size, self._deepest
        self._deepest = depth
        value = self._written_out(event, depth)
        self._anchors[event.anchor] = _Anchor(value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _written_out(self, event: Any, depth: int) -> Any:
        self._count(_VALUE_BYTES, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
            self._size += len(encode(value))  # Escapes can make a text six times as long.
            return value
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(each, depth + 1) for each in self._until(yaml.SequenceEndEvent)]
        return self._mapping(depth + 1)

    def _alias(self, name: str | None, depth: int) -> Any:
        if name not in self._anchors:
            raise ValueError("an alias has no anchor before it")
        anchor = self._anchors[name]
        self._budget.spend(anchor.size)
        self._count(anchor.size, depth + anchor.levels)
        return anchor.value

    def _count(self, size: int, depth: int) -> None:
        self._size += size
        if depth > self._deepest:
            self._deepest = depth
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self._until(yaml.MappingEndEvent):
            plain_merge = (
                isinstance(event, yaml.ScalarEvent) and event.implicit[0] and event.value == "<<"
            )
            key = _MERGE if plain_merge else self._value(event, depth)
            line, value = self.line, self._value(next(self._events), depth)
            if key is _MERGE:
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise ValueError("only mappings can be merged with <<")
                    inherited |= source
                continue
            name = _key_text(key)
            if name in own and own[name] != value:
                self.line = line
                raise ValueError(f"the key {name!r} has two values, as when a --- is missing above")
            own[name] = value
        return inherited | own

    def _until(self, end: type) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, end):
                return
            yield event


def _scalar(event: Any) -> Any:
    if event.tag == f"{_TAG}binary":
        # As in kubectl, bytes that are not UTF-8 become U+FFFD on their way into JSON.
        return base64.b64decode(event.value).decode(errors="replace")
    typed = event.tag in (f"{_TAG}{name}" for name in ("int", "float", "bool", "null"))
    return (
        plain_scalar(event.value) if typed or (event.implicit[0] and not event.tag) else event.value
    )


def _key_text(key: Any) -> str:
    if key is None or isinstance(key, dict | list):
        raise ValueError("a key must be text, so this may be a template that was not rendered")
    return key if isinstance(key, str) else json.dumps(key)
