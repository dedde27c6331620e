"""Finding where a mapped object still names its old namespace."""

import re
from collections.abc import Collection, Iterator

from kbackup._base.text import some_of
from kbackup._kube.fields import child_path
from kbackup._kube.identity import NAMESPACE
from kbackup._kube.manifests import LAST_APPLIED, Manifest, encode, kind_of
from kbackup._model.redaction import decoded

# The old namespace in last-applied is harmless, and an object's own name is not a reference.
_IGNORED = {
    "metadata.name",
    "metadata.namespace",
    "metadata.managedFields",
    "metadata.ownerReferences",
    child_path("metadata.annotations", LAST_APPLIED),
}
# Fields that hold an API group, a type, an image, a label's key or a path in a container.
_NEVER_A_NAMESPACE = {
    "apiGroup",
    "apiGroups",
    "apiVersion",
    "finalizers",
    "image",
    "kind",
    "mountPath",
    "subPath",
    "topologyKey",
}
_LABELS = {"labels", "matchLabels", "nodeSelector", "selector"}
# The user chooses the keys of these fields, so a key says nothing about its value.
_FREE_FORM = {"annotations", "data", "stringData"}
_ABOUT_NAMESPACES = re.compile(r"namespace|project|metadata\.name|\bns\b", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"[\w-]+")

_DOMAIN = r"(?<![\w./@-])[a-z0-9-]+(?:\.[a-z0-9-]+)+"
_IMAGE = re.compile(rf"{_DOMAIN}(?::\d+)?/[\w./-]+[:@]\w[\w.:-]*")
# As in monitoring.coreos.com/v1, or the key monitoring.example.com/scrape.
_PREFIX = re.compile(rf"{_DOMAIN}/")


def leftover_mentions(body: Manifest, old_names: Collection[str]) -> list[str]:
    """Warn of each old name that the body still holds, by path and never by value."""
    encoded = kind_of(body) == "Secret"
    raw = b"" if encoded else encode(body)
    warnings = []
    for name in sorted(old_names):
        if encoded or name.encode() in raw:
            paths = [
                path
                for path, text in _texts(body, "", False)
                if _mentions(decoded(text) if encoded and path.startswith("data") else text, name)
            ]
            if paths:
                warnings.append(f"it still mentions {name!r} at {some_of(paths, 10)}")
    return warnings


def _mentions(text: str, name: str) -> bool:
    if name not in text:
        return False
    word = re.escape(name)
    in_address = rf"\.{word}(?:\.svc|\.pod|:\d|/)|/namespaces/{word}"
    for pattern in (_IMAGE, _PREFIX):
        text = pattern.sub(lambda found: found[0] if re.search(in_address, found[0]) else " ", text)
    return bool(re.search(rf"(?<![\w-]){word}(?![\w-])", text))


def _texts(
    value: object, path: str, of_namespaces: bool, field: str = ""
) -> Iterator[tuple[str, str]]:
    """Return the strings that could refer to a namespace.

    With `of_namespaces`, the value describes or selects namespaces, so names and labels count too.
    """
    if path in _IGNORED:
        return
    if isinstance(value, dict):
        of_namespaces = of_namespaces or value.get("kind") == NAMESPACE
        for name, child in value.items():
            telling = of_namespaces or bool(_ABOUT_NAMESPACES.search(name))
            if field in _FREE_FORM or not _is_something_else(field, name, child, telling):
                yield from _texts(child, child_path(path, name), telling, name)
    elif isinstance(value, list):
        for position, child in enumerate(value):
            yield from _texts(child, f"{path}[{position}]", of_namespaces, field)
    elif isinstance(value, str):
        yield path, value


def _is_something_else(parent: str, field: str, value: object, of_namespaces: bool) -> bool:
    """Return whether a field names something that may well be called like the namespace."""
    if field in _NEVER_A_NAMESPACE:
        return True
    if of_namespaces or not isinstance(value, str):
        return False
    if field == "group":
        return "." in value
    is_name = field in ("name", "serviceAccount") or field.endswith("Name") or parent in _LABELS
    return is_name and bool(_PLAIN_NAME.fullmatch(value))
