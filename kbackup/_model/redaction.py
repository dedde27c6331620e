"""Keeping Secret values out of what people read."""

import base64
import binascii
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from kbackup._kube.fields import Difference, differences
from kbackup._kube.identity import Key, split_api_version
from kbackup._kube.manifests import Manifest, dig, encode
from kbackup._model.results import FieldChange

HIDDEN = "(hidden)"

# Any annotation may hold a copy of the data: kubectl's, kapp's and OpenShift's do.
_SENSITIVE_PATHS = ("data", "stringData", "metadata.annotations")

# Blanking shorter values would shred a message and so reveal them.
_SHORTEST_SCRUBBED = 4
# Any part of a value is blanked from this length on, so that it does not matter how it was cut.
_SHORTEST_PART = 12
# What could be a password within a URL or a configuration file, unless it is all letters.
_WORD = re.compile(r"""[^\s=:,;@/\\"'(){}\[\]]{6,}""")
_BYTE_LIST = re.compile(r"\[\d+ \d+ ")


def is_secret(key: Key) -> bool:
    return key.kind == "Secret" and not key.group


def field_changes(
    key: Key, before: Manifest, after: Manifest, show_secrets: bool = False
) -> tuple[FieldChange, ...]:
    return shown_changes(key, differences(before, after), show_secrets)


def shown_changes(
    key: Key, found: Iterable[Difference], show_secrets: bool = False
) -> tuple[FieldChange, ...]:
    """Make differences fit to be shown, with a Secret's values hidden."""
    hide = is_secret(key) and not show_secrets
    return tuple(
        FieldChange(path=path, before=_hidden(old), after=_hidden(new))
        if hide and path.startswith(_SENSITIVE_PATHS)
        else FieldChange(path=path, before=old, after=new)
        for path, old, new in found
    )


def _hidden(value: Any) -> str | None:
    return None if value is None else HIDDEN


def scrubbed(text: str, manifests: Iterable[Manifest | None]) -> str:
    """Blank the Secrets' values in a message: whole, line by line, escaped or cut short."""
    values = {
        value
        for manifest in manifests
        if manifest and _is_secret_manifest(manifest)
        for value in _values(manifest)
    }
    forms = {form for value in values for form in _forms(value)}
    if _BYTE_LIST.search(text):  # How Go prints bytes.
        forms |= {" ".join(map(str, value)) for value in values}
    hidden = bytearray(len(text))
    for start, end in (*_long_parts(text, forms), *_short_parts(text, forms)):
        hidden[start:end] = b"\1" * (end - start)
    runs = re.finditer(b"\0+|\1+", hidden)
    return "".join(HIDDEN if hidden[run.start()] else text[run.start() : run.end()] for run in runs)


def _is_secret_manifest(manifest: Manifest) -> bool:
    group, _ = split_api_version(str(manifest.get("apiVersion", "")))
    return manifest.get("kind") == "Secret" and not group


def _values(secret: Manifest) -> Iterator[bytes]:
    """Its values, and those of the copies in its annotations, which may be older."""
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
    """The value and its short lines, quoted up to twice: an annotation is JSON within JSON."""
    text = value.decode(errors="replace")
    lines = (line.strip() for line in text.splitlines())
    forms = {text, text.strip(), *(line for line in lines if len(line) < _SHORTEST_PART)}
    for _ in range(2):
        forms |= {quoted for form in forms for quoted in _quoted(form)}
    return forms | {repr(value)[2:-1]}


def _quoted(text: str) -> Iterator[str]:
    yield repr(text)[1:-1]
    yield repr(text + '"')[1:-2]  # Beside a double quote, Python escapes the single ones.
    yield json.dumps(text)[1:-1]
    yield json.dumps(text, ensure_ascii=False)[1:-1]
    yield encode(text).decode()[1:-1]


def _long_parts(text: str, forms: set[str]) -> Iterator[tuple[int, int]]:
    """Where the text has _SHORTEST_PART characters in a row in common with a form."""

    def parts(whole: str) -> Iterator[str]:
        return (whole[at : at + _SHORTEST_PART] for at in range(len(whole) - _SHORTEST_PART + 1))

    of_text = set(parts(text))
    common = {part for form in forms for part in of_text.intersection(parts(form))}
    for at, part in enumerate(parts(text)):
        if part in common:
            yield at, at + _SHORTEST_PART


def _short_parts(text: str, forms: set[str]) -> Iterator[tuple[int, int]]:
    """Where the text holds a short form, or a word of any form."""
    for form in forms:
        if _SHORTEST_SCRUBBED <= len(form) < _SHORTEST_PART and form in text:
            yield from (found.span() for found in re.finditer(re.escape(form), text))
    words = {word.rstrip(".") for form in forms for word in _WORD.findall(form)}
    for found in _WORD.finditer(text):
        word = found[0].rstrip(".")
        if word in words and not word.isalpha():
            yield found.start(), found.start() + len(word)


def decoded(value: str) -> str:
    """The text in a Secret's value, or nothing if it is not base64."""
    return _decoded_bytes(value).decode(errors="replace")


def _decoded_bytes(value: str) -> bytes:
    try:
        return base64.b64decode(value)
    except (binascii.Error, ValueError):
        return b""
