"""Reading YAML and JSON files as kubectl does."""

import base64
import io
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from kbackup._model.errors import UsageError
from kbackup._model.manifests import MAX_DEPTH

# Anchors can multiply a small file into billions of values.
MAX_VALUES = 5_000_000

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


def read_documents(content: bytes, where: str) -> list[tuple[int, Any]]:
    """Each document that is not empty, with the line on which it starts."""
    try:
        # This honours a byte order mark, and knows UTF-16 and UTF-32.
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{where}, line {line}: the text is neither UTF-8 nor UTF-16.") from None
    if text.lstrip().startswith(("{", "[")) and (documents := _json_documents(text)):
        return documents
    builder = _Builder(yaml.parse(io.StringIO(text), _Loader))
    try:
        return list(builder.documents())
    except yaml.MarkedYAMLError as error:
        # The error's own text would quote the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else builder.line
        raise UsageError(f"{where}, line {line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{where}: it holds control characters, so it is not YAML.") from None
    except ValueError as error:
        raise UsageError(f"{where}, line {builder.line}: {error}.") from None


def _json_documents(text: str) -> list[tuple[int, Any]]:
    """None if it is not JSON after all; YAML in flow style starts alike."""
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


class _Builder:
    """Builds values from parser events, which is where depth and size can still be bounded."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.line = 1
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def documents(self) -> Iterator[tuple[int, Any]]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                self._values = 0
                if (value := self._value(event, 0)) is not None:
                    yield event.start_mark.line + 1, value  # type: ignore[union-attr]

    def _value(self, event: Any, depth: int) -> Any:
        self.line = event.start_mark.line + 1
        before = self._values
        self._values += 1
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(each, depth + 1) for each in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _alias(self, anchor: str | None) -> Any:
        if anchor not in self._anchors:
            raise ValueError("an alias has no anchor before it")
        value, size = self._anchors[anchor]
        self._values += size + (len(value) // 16 if isinstance(value, str) else 0)
        if self._values > MAX_VALUES:
            raise ValueError(f"its aliases expand beyond the limit of {MAX_VALUES:,} values")
        return value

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
                raise ValueError(f"the key {name!r} has two values; is a --- missing above?")
            own[name] = value
        return inherited | own

    def _until(self, end: type) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, end):
                return
            yield event


def _scalar(event: Any) -> Any:
    if event.tag == f"{_TAG}binary":
        return base64.b64decode(event.value).decode(errors="replace")
    typed = event.tag in (f"{_TAG}{name}" for name in ("int", "float", "bool", "null"))
    return (
        plain_scalar(event.value) if typed or (event.implicit[0] and not event.tag) else event.value
    )


def _key_text(key: Any) -> str:
    if key is None or isinstance(key, dict | list):
        raise ValueError("a key must be text; is this a template that was not rendered?")
    return key if isinstance(key, str) else json.dumps(key)
