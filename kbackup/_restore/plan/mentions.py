"""Finding where a mapped object still has an old namespace, image, class, host or name."""

import base64
import contextlib
import re
import zlib
from collections.abc import Collection, Iterator
from functools import lru_cache

from kbackup._base.text import some_of
from kbackup._kube.fields import child_path
from kbackup._kube.identity import NAMESPACE, Key
from kbackup._kube.manifests import LAST_APPLIED, Manifest, encode, kind_of
from kbackup._restore.plan.old_values import (
    Leftover,
    Text,
    class_leftover,
    host_leftover,
    image_leftover,
    name_leftover,
)
from kbackup._rules.context import RuleInputs

# An old value in last-applied is harmless, and an object's own name is not a reference.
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
_FREE_FORM = {"annotations", "binaryData", "data", "stringData"}
_ABOUT_NAMESPACES = re.compile(r"namespace|project|metadata\.name|\bns\b", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"[\w-]+")

_DOMAIN = r"(?<![\w./@-])[a-z0-9-]+(?:\.[a-z0-9-]+)+"
_IMAGE = re.compile(rf"{_DOMAIN}(?::\d+)?/[\w./-]+[:@]\w[\w.:-]*")
# As in monitoring.coreos.com/v1, or the key monitoring.example.com/scrape.
_PREFIX = re.compile(rf"{_DOMAIN}/")

_LONGEST_UNPACKED = 16 << 20


def missed_rewrites(body: Manifest, source: Key, inputs: RuleInputs) -> tuple[str, ...]:
    """Warn of what the mappings have left in a body, by path and never by value."""
    options, names = inputs.options, inputs.renames.names
    mappings = options.image_map, options.storage_class_map, options.host_map
    if not (options.namespace_map or names or any(mappings)):
        return ()
    # After a swap of two names, a mention of either is no leftover.
    namespaces = options.namespace_map.keys() - set(options.namespace_map.values())
    warnings = leftover_mentions(body, namespaces)
    leftovers = list(_leftovers(*(tuple(mapping.items()) for mapping in mappings)))
    for kind, old in names.keys() - {(kind, new) for (kind, _), new in names.items()}:
        if inputs.saved.get(inputs.key(kind, old, source.namespace)):
            leftovers.append(name_leftover(kind, old))
    raw = _searchable(body) if leftovers else b""
    for leftover in sorted(leftovers, key=lambda each: each[:2]):
        if (raw is None or leftover.needle.encode() in raw) and (paths := paths_of(leftover, body)):
            where = some_of(paths, 10)
            warnings.append(f"it still mentions {leftover.what} {leftover.name!r} at {where}")
    return tuple(warnings)


def paths_of(leftover: Leftover, body: Manifest) -> list[str]:
    """Return the paths at which a body mentions the old side of a mapping."""
    texts = (t._replace(value=_plain(body, t.path, t.value)) for t in _all_texts(body, "", "", {}))
    return [text.path for text in texts if leftover.is_in(text)]


def leftover_mentions(body: Manifest, old_names: Collection[str]) -> list[str]:
    """Warn of each old namespace that the body still holds."""
    raw = _searchable(body) if old_names else b""
    warnings = []
    for name in sorted(old_names):
        if raw is None or name.encode() in raw:
            texts = _texts(body, "", False)
            if paths := [p for p, text in texts if _mentions(_plain(body, p, text), name)]:
                warnings.append(f"it still mentions {name!r} at {some_of(paths, 10)}")
    return warnings


_Pairs = tuple[tuple[str, str], ...]


@lru_cache(8)
def _leftovers(images: _Pairs, classes: _Pairs, hosts: _Pairs) -> tuple[Leftover, ...]:
    return (
        *(image_leftover(old, dict(images).values()) for old, _ in images),
        *(class_leftover(old) for old, _ in classes if old not in dict(classes).values()),
        *(host_leftover(old, dict(hosts)) for old, _ in hosts),
    )


def _searchable(body: Manifest) -> bytes | None:
    """Return bytes that have every mention, or None if some of the body is encoded."""
    return None if kind_of(body) == "Secret" or body.get("binaryData") else encode(body)


def _plain(body: Manifest, path: str, value: str) -> str:
    """Return the text in a value, which may be encoded and compressed."""
    if not path.startswith("data" if kind_of(body) == "Secret" else "binaryData"):
        return value
    try:
        raw = base64.b64decode(value)
    except ValueError:
        return value
    if raw.startswith(b"\x1f\x8b"):
        with contextlib.suppress(zlib.error):
            raw = zlib.decompressobj(wbits=31).decompress(raw, _LONGEST_UNPACKED)
    return raw.decode(errors="replace")


def _all_texts(value: object, path: str, field: str, holder: Manifest) -> Iterator[Text]:
    if path in _IGNORED:
        return
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _all_texts(child, child_path(path, name), name, value)
    elif isinstance(value, list):
        for position, child in enumerate(value):
            yield from _all_texts(child, f"{path}[{position}]", field, holder)
    elif isinstance(value, str):
        yield Text(path, value, field, holder)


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
