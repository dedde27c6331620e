"""Finding where a mapped object still names its old namespace."""

import re
from collections.abc import Collection, Iterator

from kbackup._base.text import some_of
from kbackup._kube.fields import child_path
from kbackup._kube.manifests import LAST_APPLIED, Manifest, encode, kind_of
from kbackup._model.redaction import decoded

# The old namespace in last-applied is harmless, and an object's own name is not a reference.
_IGNORED = {"metadata.name", "metadata.namespace", child_path("metadata.annotations", LAST_APPLIED)}


def leftover_mentions(body: Manifest, old_names: Collection[str]) -> list[str]:
    """Warn of each old name that the body still holds, by path and never by value."""
    encoded = kind_of(body) == "Secret"
    raw = b"" if encoded else encode(body)
    warnings = []
    for name in old_names:
        if encoded or name.encode() in raw:
            word = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])")
            paths = [
                path
                for path, text in _texts(body, "")
                if word.search(decoded(text) if encoded and path.startswith("data") else text)
            ]
            if paths:
                warnings.append(f"it still mentions {name!r} at {some_of(paths, 10)}")
    return warnings


def _texts(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _texts(child, child_path(path, name))
    elif isinstance(value, list):
        for position, child in enumerate(value):
            yield from _texts(child, f"{path}[{position}]")
    elif isinstance(value, str) and path not in _IGNORED:
        yield path, value
