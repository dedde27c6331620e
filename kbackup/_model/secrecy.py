"""Keeping Secret values out of what people read."""

import base64
import binascii
import json
from collections.abc import Iterable, Iterator
from typing import Any

from kbackup._model.fields import differences
from kbackup._model.identity import Key
from kbackup._model.manifests import Manifest
from kbackup._model.results import FieldChange

HIDDEN = "(hidden)"

# Any annotation may hold a copy of the data: kubectl's, kapp's and OpenShift's do.
_SENSITIVE_PATHS = ("data", "stringData", "metadata.annotations")

# Blanking shorter values would shred a message and so reveal them.
_SHORTEST_SCRUBBED = 4


def is_secret(key: Key) -> bool:
    return key.kind == "Secret" and not key.group


def field_changes(
    key: Key, before: Manifest, after: Manifest, show_secrets: bool = False
) -> tuple[FieldChange, ...]:
    hide = is_secret(key) and not show_secrets
    return tuple(
        FieldChange(path=path, before=_hidden(old), after=_hidden(new))
        if hide and path.startswith(_SENSITIVE_PATHS)
        else FieldChange(path=path, before=old, after=new)
        for path, old, new in differences(before, after)
    )


def _hidden(value: Any) -> str | None:
    return None if value is None else HIDDEN


def scrubbed(text: str, manifests: Iterable[Manifest | None]) -> str:
    """A server's or a transform's message, without the values of the Secrets that it is about."""
    values = {
        form
        for manifest in manifests
        if manifest and manifest.get("kind") == "Secret"
        for value in _values(manifest)
        for form in (value, value.strip(), json.dumps(value)[1:-1], repr(value)[1:-1])
    }
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_SCRUBBED:
            text = text.replace(value, HIDDEN)
    return text


def _values(secret: Manifest) -> Iterator[str]:
    for field in ("data", "stringData"):
        values = secret.get(field)
        for value in values.values() if isinstance(values, dict) else ():
            yield str(value)
            yield decoded(str(value))


def decoded(value: str) -> str:
    """The text in a Secret's value, or nothing if it is not base64."""
    try:
        return base64.b64decode(value).decode(errors="replace")
    except (binascii.Error, ValueError):
        return ""
