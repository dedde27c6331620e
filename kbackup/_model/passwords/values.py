"""Passwords within a manifest's values, and within the YAML and JSON that those may hold."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kbackup._model.passwords.names import Meaning, is_secret_value, meaning_of
from kbackup._model.passwords.patterns import Span, spans_in

Replace = Callable[[Any, list[Span]], Any]
"""Takes a value that is or holds a secret, and the secret's spans in the value's `str`."""

NAME_FIELDS = ("name", "key")
VALUE_FIELDS = ("value", "values", "default", "stringValue", "string")
"""With these, one field of an object names what another holds, as in a container's `env`."""

# What a Secret's keys look like, and random keys do not.
_KEY_OF_A_SECRET = re.compile(r"[a-z._-]{1,40}\d?|[A-Z._-]{1,40}\d?|[a-z]+(?:[A-Z][a-z]+)+")
_FLAG = re.compile(r"--?[\w.-]+")
_NAME = re.compile(r"[\w.-]+")
_DEEPEST = 50
_MOST_TEXTS_WITHIN_TEXTS = 3


def below(outer: Meaning, name: str, value: object = None) -> Meaning:
    """Return the meaning of a field, given that of the object that has it."""
    own = meaning_of(name)
    if outer < Meaning.TOKEN:
        return own
    is_key_itself = name == "key" and not _KEY_OF_A_SECRET.fullmatch(str(value))
    return outer if outer is Meaning.ALL or own is Meaning.NOTHING or is_key_itself else own


def replacing(value: Any, meaning: Meaning, replace: Replace, nesting: int = 0) -> Any:
    """Return a copy of the value, with each secret passed through `replace`."""
    if isinstance(value, dict):
        return {
            name: replacing(item, _of_field(value, name, meaning), replace, nesting)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [
            replacing(item, own, replace, nesting)
            for item, own in zip(value, _of_items(value, meaning), strict=True)
        ]
    if is_secret_value(value, meaning):
        return replace(value, [(0, len(str(value)))])
    if isinstance(value, str) and (spans := secret_spans(value, nesting)):
        return replace(value, spans)
    return value


def secrets_in(value: Any, meaning: Meaning = Meaning.NOTHING) -> list[str]:
    found: list[str] = []
    replacing(value, meaning, lambda v, spans: found.extend(str(v)[a:b] for a, b in spans))
    return found


def _of_field(holder: dict[str, Any], name: str, outer: Meaning) -> Meaning:
    if name == "data" and holder.get("kind") == "Secret" and holder.get("apiVersion", "v1") == "v1":
        return Meaning.ALL
    own = below(outer, str(name), holder[name])
    if name not in VALUE_FIELDS:
        return own
    given = (holder.get(field) for field in NAME_FIELDS)
    return max([own, *(meaning_of(each) for each in given if isinstance(each, str))])


def _of_items(items: list[Any], outer: Meaning) -> Iterator[Meaning]:
    """Yield the meaning of each item of a list. In a command, a flag names the word after it."""
    program = str(items[0]).rpartition("/")[2] if items and isinstance(items[0], str) else ""
    earlier = ""
    for item in items:
        word = item if isinstance(item, str) else ""
        if _is_short_password(program, earlier, word):
            yield Meaning.PASSWORD
        elif _FLAG.fullmatch(earlier) and not word.startswith("--"):
            yield max(outer, meaning_of(earlier))
        else:
            yield outer
        earlier = word


def _is_short_password(program: str, earlier: str, word: str) -> bool:
    return (
        (program.startswith(("mysql", "mariadb")) and word.startswith("-p") and word != "-p")
        or (program, earlier) in (("redis-cli", "-a"), ("sshpass", "-p"))
        or (program == "curl" and earlier in ("-u", "--user"))
    )


def secret_spans(text: str, nesting: int = 0) -> list[Span]:
    """Return the spans of the secrets in a text, sorted and merged."""
    if len(text) < 20 and _NAME.fullmatch(text):  # Most values are such words.
        return []
    spans = list(spans_in(text))
    if nesting < _MOST_TEXTS_WITHIN_TEXTS and _may_be_settings(text):
        spans += _spans_in_documents(text, nesting + 1)
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _may_be_settings(text: str) -> bool:
    if "\n" not in text and not text.lstrip().startswith(("{", "[")):
        return False
    return any(meaning_of(name).may_hide for name in set(_NAME.findall(text)))


class _Scalar(str):
    """A value in a YAML text, and its place there."""

    span: Span


def _spans_in_documents(text: str, nesting: int) -> list[Span]:
    spans: list[Span] = []

    def note(scalar: _Scalar, inner: list[Span]) -> None:
        start, end = scalar.span
        source = text[start:end]
        for part in (scalar[a:b] for a, b in inner):
            written = next((f for f in (part, json.dumps(part)[1:-1]) if f in source), None)
            if written is None:  # It is folded or escaped, so all of the value goes.
                spans.append((start, start + len(source.rstrip())))
                return
            places = re.finditer(re.escape(written), source)
            spans.extend((start + each.start(), start + each.end()) for each in places)

    for document in _documents(text):
        if not isinstance(document, _Scalar):
            replacing(document, Meaning.NOTHING, note, nesting)
    return spans


def _documents(text: str) -> list[Any]:
    """Parse as much of the text as possible as YAML or JSON. Aliases are not followed."""
    import yaml

    # libyaml's versions count other characters in different ways, and it refuses tabs in JSON.
    plain = re.sub(r"[^ -~\r\n]", "_", text.replace("\t", " "))
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    open_ones: list[tuple[bool, list[Any]]] = [(False, [])]

    def close() -> None:
        is_mapping, items = open_ones.pop()
        open_ones[-1][1].append(_as_mapping(items) if is_mapping else items)

    with contextlib.suppress(yaml.YAMLError):
        for event in yaml.parse(plain, loader):
            if isinstance(event, yaml.CollectionStartEvent):
                if len(open_ones) > _DEEPEST:
                    break
                open_ones.append((isinstance(event, yaml.MappingStartEvent), []))
            elif isinstance(event, yaml.CollectionEndEvent):
                close()
            elif isinstance(event, yaml.ScalarEvent):
                assert event.start_mark
                assert event.end_mark
                scalar = _Scalar(event.value)
                scalar.span = event.start_mark.index, event.end_mark.index
                open_ones[-1][1].append(scalar)
            elif isinstance(event, yaml.AliasEvent):
                open_ones[-1][1].append(None)
    while len(open_ones) > 1:
        close()
    return open_ones[0][1]


def _as_mapping(items: Iterable[Any]) -> dict[str, Any]:
    parts = iter(items)
    return {name: value for name, value in zip(parts, parts, strict=False) if isinstance(name, str)}
