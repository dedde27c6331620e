"""The objects in one file, and whether a file is meant to hold any."""

import base64
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kbackup._base.errors import UsageError
from kbackup._importing.dumps.support_bundles import implied_type
from kbackup._importing.pages import ListPage
from kbackup._kube.builtin_kinds import BUILTIN_KINDS
from kbackup._kube.identity import is_builtin_group, split_api_version
from kbackup._kube.manifests import Manifest, dig, key_of

_MOST_NESTED_LISTS = 8
# A group has up to 253 characters and a version 63. A list's items each get a copy of its type.
_LONGEST_TYPE_NAME = 320
_API_VERSION = re.compile("(?:[a-z0-9.-]+/)?[a-z][a-z0-9-]*")
_TOOL_GROUPS = ("kustomize.config.k8s.io/",)
_TYPE_FIELD = re.compile(rb"""\b(?:apiVersion|kind)["']?\s*:""")


class FoundObject(NamedTuple):
    """A manifest, and where it was read."""

    manifest: Manifest
    where: str
    path: str


@dataclass
class Documents:
    """Takes the objects out of one file's documents. Anything else among them is an error."""

    path: str = ""
    found: list[FoundObject] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pages: list[ListPage] = field(default_factory=list)

    def add(self, document: Any, where: str) -> None:
        if isinstance(document, dict) and not {"apiVersion", "kind"} & document.keys():
            document = implied_type(document, self.path) | document
        if isinstance(document, list):
            self._add_items(document, {}, where)
        elif _is_list(document):
            # The items of a server's own list lack their kind.
            kind = document["kind"].removesuffix("List")
            implied = {"apiVersion": document.get("apiVersion"), "kind": kind}
            self._add_items(document["items"] or [], implied, where)
            self.pages.append(ListPage.of(document, where))
        elif _is_untyped_list(document):
            # In YAML the kind follows the items, so a cut takes it away.
            if "apiVersion" in document:
                raise UsageError(f"{where}: this list has no kind, so it may be cut short.")
            self._add_items(document["items"], {}, where)
            self.pages.append(ListPage.of(document, where))
        elif str(dig(document, "apiVersion")).startswith(_TOOL_GROUPS):
            self.ignored.append(where)
        elif dig(document, "metadata", "generateName") and not dig(document, "metadata", "name"):
            prefix = document["metadata"]["generateName"]
            self.warnings.append(
                f"{where}: the {document.get('kind')} {prefix!r} is left out. It has only a "
                "generateName, so each restore would make another; use `kubectl create` for it."
            )
        else:
            self.found.append(FoundObject(_checked(document, where), where, self.path))

    def _add_items(self, items: Any, implied: Manifest, where: str) -> None:
        if not isinstance(items, list) or where.count(", item ") > _MOST_NESTED_LISTS:
            raise UsageError(f"{where}: this is not a list of Kubernetes objects.")
        for number, item in enumerate(items, 1):
            self.add(implied | item if isinstance(item, dict) else item, f"{where}, item {number}")


def is_meant_as_object(document: Any) -> bool:
    """Return whether a document is an object or a list of them, however faulty.

    Many tools' own settings have an apiVersion and a kind too, but no metadata.
    """
    if isinstance(document, list):
        return any(isinstance(item, dict) and is_meant_as_object(item) for item in document)
    if not isinstance(document, dict):
        return False
    if _is_list(document) or _is_untyped_list(document):
        return True
    api_version, kind, metadata = map(document.get, ("apiVersion", "kind", "metadata"))
    is_versioned = isinstance(api_version, str) and (api_version == "v1" or "/" in api_version)
    has_metadata = isinstance(metadata, dict) and any(metadata.values())
    if is_versioned and kind:
        is_builtin = is_builtin_group(split_api_version(str(api_version))[0])
        return has_metadata or (is_builtin and str(kind).removesuffix("List") in BUILTIN_KINDS)
    is_stored = dig(metadata, "uid") and dig(metadata, "resourceVersion")
    return is_versioned or bool(is_stored or (has_metadata and (kind or "spec" in document)))


def is_empty_list(content: bytes, documents: list[Any]) -> bool:
    """Return whether a file is one of Go's ways to write a list with no type and no items."""
    match documents:
        case [] | [None]:
            return content.strip() == b"null"
        case [[]] | [{"metadata": _, "items": None | []}]:
            return True
    return False


def looks_like_manifest(content: bytes) -> bool:
    """Return whether a file that cannot be parsed has a manifest's fields, in any encoding."""
    return bool(_TYPE_FIELD.search(content.replace(b"\0", b"")))


def _is_untyped_list(document: Any) -> bool:
    if not isinstance(dig(document, "items"), list) or "kind" in document:
        return False
    return "resourceVersion" in str(document.get("metadata")) or any(
        dig(item, "metadata", "uid") for item in document["items"]
    )


def _is_list(document: Any) -> bool:
    """Return whether the document only holds other objects.

    A custom AccessList can have `items` of its own.
    """
    kind = dig(document, "kind")
    if not (isinstance(kind, str) and kind.endswith("List") and "items" in document):
        return False
    group, _ = split_api_version(str(document.get("apiVersion") or ""))
    if not dig(document, "metadata", "name") or is_builtin_group(group):
        return True
    items = document["items"]
    if not (isinstance(items, list) and items):
        return False
    return all(dig(item, "kind") == kind.removesuffix("List") for item in items)


def _checked(document: Any, where: str) -> Manifest:
    if not isinstance(document, dict):
        raise UsageError(f"{where}: this is not a Kubernetes object.")
    for path in (("apiVersion",), ("kind",), ("metadata", "name")):
        value = dig(document, *path)
        if not (value and isinstance(value, str)):
            problem = "is missing" if value in (None, "") else "must be text; put it in quotes"
            raise UsageError(f"{where}: {'.'.join(path)} {problem}.")
    if max(len(document["apiVersion"]), len(document["kind"])) > _LONGEST_TYPE_NAME:
        raise UsageError(f"{where}: its apiVersion or kind is longer than Kubernetes allows.")
    if not _API_VERSION.fullmatch(document["apiVersion"]):
        raise UsageError(f"{where}: {document['apiVersion']!r} is no apiVersion, as apps/v1 is.")
    # A YAML anchor may share the document or its metadata.
    metadata = dict(document["metadata"])
    manifest: Manifest = document | {"metadata": metadata}
    if not isinstance(metadata.get("namespace") or "", str):
        raise UsageError(f"{where}: metadata.namespace must be text; put it in quotes.")
    _require_texts(metadata, "labels", where)
    _require_texts(metadata, "annotations", where)
    kind = key_of(manifest).qualified_kind
    if kind in ("Secret", "ConfigMap"):
        _require_texts(manifest, "data", where)
        _require_texts(manifest, "stringData", where)
    if kind == "Secret" and (texts := manifest.pop("stringData", None)):
        encoded = {name: base64.b64encode(text.encode()).decode() for name, text in texts.items()}
        manifest["data"] = (manifest.get("data") or {}) | encoded
    return manifest


def _require_texts(holder: Manifest, name: str, where: str) -> None:
    values = holder.get(name)
    if values is None:
        return
    if not isinstance(values, dict):
        raise UsageError(f"{where}: {name} must be a mapping.")
    for key, value in values.items():
        if not isinstance(value, str | None):
            raise UsageError(
                f"{where}: the value of {key!r} in {name} is not text to kubectl; put it in quotes."
            )
    holder[name] = {key: value or "" for key, value in values.items()}
