"""Keeping Secret values and passwords out of what people read."""

import base64
import binascii
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any
from urllib.parse import quote, quote_plus

from kbackup._kube.fields import Difference, differences, lone_nulls
from kbackup._kube.identity import Key, is_builtin_group, split_api_version
from kbackup._kube.manifests import Manifest, dig, encode
from kbackup._kube.releases import is_config_map_record
from kbackup._model.passwords.names import Meaning, meaning_of
from kbackup._model.passwords.patterns import Span
from kbackup._model.passwords.values import (
    NAME_FIELDS,
    VALUE_FIELDS,
    below,
    replacing,
    secret_spans,
    secrets_in,
)
from kbackup._model.results import FieldChange

HIDDEN = "(hidden)"
CHANGED = "(hidden, changed)"

# Any annotation may hold a copy of the data: kubectl's, kapp's and OpenShift's do.
_SENSITIVE_PATHS = ("data", "stringData", "metadata.annotations")
# In a path: a quoted name, a list's item, or a plain name.
_STEP = re.compile(r"""\[("(?:[^"\\]|\\.)*")\]|\[(.+?)\](?=[.\[]|\Z)|([\w-]+)""", re.DOTALL)

# Blanking shorter values would shred a message and so reveal them.
_SHORTEST_SCRUBBED = 4
# Any part of a value is blanked from this length on, so that it does not matter how it was cut.
_SHORTEST_PART = 12
# What could be a password within a URL or a configuration file, unless it is all letters.
_WORD = re.compile(r"""[^\s=:,;@/\\"'(){}\[\]]{6,}""")
_BYTE_LIST = re.compile(r"\[\d+ \d+ ")


def is_secret(key: Key) -> bool:
    """Return whether this is a Secret, or a Helm record, which holds its chart's Secrets."""
    return (key.kind == "Secret" and not key.group) or is_config_map_record(key)


def field_changes(
    key: Key, before: Manifest, after: Manifest, show_secrets: bool = False
) -> tuple[FieldChange, ...]:
    found = list(differences(before, after))
    if not is_builtin_group(key.group):  # In a custom resource, a null may be data.
        found += [each for each in lone_nulls(before, after) if each not in found]
    return shown_changes(key, found, show_secrets, (before, after))


def shown_changes(
    key: Key,
    found: Iterable[Difference],
    show_secrets: bool = False,
    manifests: tuple[Manifest, ...] = (),
) -> tuple[FieldChange, ...]:
    """Make differences fit to be shown, with a Secret's values and any password hidden.

    Without the `manifests`, a value whose name is not in its path is hidden as well.
    """
    known = cache(lambda: set(secrets_in(list(manifests))))

    def shown(path: str, old: Any, new: Any) -> Difference:
        if show_secrets:
            return path, old, new
        if is_secret(key) and path.startswith(_SENSITIVE_PATHS):
            return path, _hidden(old), _hidden(new)
        steps = _steps(path)
        meanings = [_meaning_at(steps, value) for value in (old, new)]
        if _depends_on_neighbours(steps) and max(meanings) < Meaning.TOKEN:
            values = (part for value in (old, new) for part in secrets_in(value, Meaning.ALL))
            if manifests:
                is_hidden = not known().isdisjoint(values)
            else:  # Only an item such as [name=MODE] tells that its value is harmless.
                is_hidden = not steps[-2].startswith("name=")
            if is_hidden:
                meanings = [Meaning.ALL] * 2
        return _masked_path(path), *_masked_pair(old, new, *meanings)

    changes = (shown(*each) for each in found)
    return tuple(FieldChange(path=path, before=old, after=new) for path, old, new in changes)


def _hidden(value: Any) -> str | None:
    return None if value is None else HIDDEN


class _ListStep(str):
    """A step of a path that chooses from a list, such as `name=web` or `0`."""


def _steps(path: str) -> list[str]:
    return [
        json.loads(quoted) if quoted else _ListStep(item) if item else name
        for quoted, item, name in _STEP.findall(path)
    ]


def _meaning_at(steps: list[str], value: Any) -> Meaning:
    meaning, named = Meaning.NOTHING, Meaning.NOTHING
    for step in steps:
        if isinstance(step, _ListStep):
            field, _, name = step.partition("=")
            named = meaning_of(name) if field in NAME_FIELDS else Meaning.NOTHING
            meaning = Meaning.HARMLESS if step == "order" else meaning
        else:
            meaning = below(meaning, step, value)
            meaning, named = (
                max(meaning, named) if step in VALUE_FIELDS else meaning,
                Meaning.NOTHING,
            )
    return meaning


def _depends_on_neighbours(steps: list[str]) -> bool:
    """Return whether a neighbouring `name`, or a Secret's `kind`, may make the value secret."""
    return any(step in VALUE_FIELDS or step == "data" for step in steps[1:])


def _masked_path(path: str) -> str:
    """Hide the secrets in a path. A list's item may be identified by a URL with a password."""

    def masked(step: re.Match[str]) -> str:
        if not step[2]:
            return step[0]
        return f"[{_masked(step[2], secret_spans(step[2]), lambda _: HIDDEN)}]"

    return _STEP.sub(masked, path)


def _masked_pair(old: Any, new: Any, of_old: Meaning, of_new: Meaning) -> tuple[Any, Any]:
    """Hide the secrets in both values. Changed ones are marked, so that a diff shows them."""
    were, are = secrets_in(old, of_old), secrets_in(new, of_new)
    earlier, in_order = set(were), iter(were)
    are_swapped = sorted(were) == sorted(are)

    def mark(secret: str) -> str:
        is_same = next(in_order) == secret if are_swapped else secret in earlier
        return HIDDEN if is_same or not were else CHANGED

    if were:
        old = replacing(old, of_old, partial(_masked, mark=lambda _: HIDDEN))
    if are:
        new = replacing(new, of_new, partial(_masked, mark=mark))
    return old, HIDDEN if new == CHANGED else new


def _masked(value: Any, spans: list[Span], mark: Callable[[str], str]) -> str:
    text, parts, at = str(value), [], 0
    for start, end in spans:
        parts += [text[at:start], mark(text[start:end])]
        at = end
    return "".join(parts) + text[at:]


def scrubbed(text: str, manifests: Iterable[Manifest | None]) -> str:
    """Blank secrets in a message: whole, line by line, escaped or cut short.

    Those are all the values of a Secret, and the passwords of any other object.
    """
    values = {value for manifest in manifests if manifest for value in _secret_values(manifest)}
    if not values:
        return text
    forms = {form for value in values for form in _forms(value)}
    if _BYTE_LIST.search(text):  # How Go prints bytes.
        forms |= {" ".join(map(str, value)) for value in values}
    hidden = bytearray(len(text))
    for start, end in (*_long_parts(text, forms), *_short_parts(text, forms)):
        hidden[start:end] = b"\1" * (end - start)
    runs = re.finditer(b"\0+|\1+", hidden)
    return "".join(HIDDEN if hidden[run.start()] else text[run.start() : run.end()] for run in runs)


def _secret_values(manifest: Manifest) -> Iterator[bytes]:
    if _is_secret_manifest(manifest):
        return _values(manifest)
    return (value.encode(errors="replace") for value in secrets_in(manifest))


def _is_secret_manifest(manifest: Manifest) -> bool:
    group, _ = split_api_version(str(manifest.get("apiVersion", "")))
    name = str(dig(manifest, "metadata", "name"))
    return is_secret(Key(group, str(manifest.get("kind")), "", name))


def _values(secret: Manifest) -> Iterator[bytes]:
    """Yield a Secret's values, and those of the possibly older copies in its annotations."""
    for holder in (secret, *_annotated_copies(secret)):
        for field in ("data", "stringData"):
            values = holder.get(field)
            for value in values.values() if isinstance(values, dict) else ():
                yield str(value).encode(errors="replace")
                if field == "data":
                    yield _decoded_bytes(str(value))


def _annotated_copies(secret: Manifest) -> Iterator[Manifest]:
    annotations = dig(secret, "metadata", "annotations")
    for annotation in annotations.values() if isinstance(annotations, dict) else ():
        try:
            copy = json.loads(str(annotation))
        except (ValueError, RecursionError):
            continue
        if isinstance(copy, dict):
            yield copy


def _forms(value: bytes) -> set[str]:
    """Return the forms in which a message may quote a value or its short lines.

    Each is quoted up to twice, because an annotation is JSON within JSON.
    """
    text = value.decode(errors="replace")
    lines = (line.strip() for line in text.splitlines())
    forms = {text, text.strip(), *(line for line in lines if len(line) < _SHORTEST_PART)}
    for _ in range(2):
        forms |= {quoted for form in forms for quoted in _quoted(form)}
    forms |= {repr(value)[2:-1], quote(value), quote(value, safe=""), quote_plus(value)}
    return forms | set(_within_base64(value))


def _within_base64(value: bytes) -> Iterator[str]:
    """Yield how a value looks within longer text in base64, as in `user:password` of a header."""
    for shift in range(3):
        # The characters at either end also depend on the neighbouring bytes.
        start, end = (0, 2, 3)[shift], (shift + len(value)) * 8 // 6
        yield base64.b64encode(bytes(shift) + value).decode()[start:end]


def _quoted(text: str) -> Iterator[str]:
    yield repr(text)[1:-1]
    yield repr(text + '"')[1:-2]  # Beside a double quote, Python escapes the single ones.
    yield json.dumps(text)[1:-1]
    yield json.dumps(text, ensure_ascii=False)[1:-1]
    yield encode(text).decode()[1:-1]


def _long_parts(text: str, forms: set[str]) -> Iterator[tuple[int, int]]:
    """Yield each span of _SHORTEST_PART characters that the text shares with a form."""

    def parts(whole: str) -> Iterator[str]:
        return (whole[at : at + _SHORTEST_PART] for at in range(len(whole) - _SHORTEST_PART + 1))

    of_text = set(parts(text))
    common = {part for form in forms for part in of_text.intersection(parts(form))}
    for at, part in enumerate(parts(text)):
        if part in common:
            yield at, at + _SHORTEST_PART


def _short_parts(text: str, forms: set[str]) -> Iterator[tuple[int, int]]:
    """Yield each span where the text holds a short form, or a word of any form."""
    for form in forms:
        if _SHORTEST_SCRUBBED <= len(form) < _SHORTEST_PART and form in text:
            yield from (found.span() for found in re.finditer(re.escape(form), text))
    words = {word.rstrip(".") for form in forms for word in _WORD.findall(form)}
    for found in _WORD.finditer(text):
        word = found[0].rstrip(".")
        if word in words and not word.isalpha():
            yield found.start(), found.start() + len(word)


def decoded(value: str) -> str:
    """Return the text in a Secret's value, or nothing if it is not base64."""
    return _decoded_bytes(value).decode(errors="replace")


def _decoded_bytes(value: str) -> bytes:
    try:
        return base64.b64decode(value)
    except (binascii.Error, ValueError):
        return b""
