"""Objects from files of manifests, as people and kubectl write them."""

import base64
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from kbackup._base.errors import DamagedError, UsageError, suggestion
from kbackup._base.limited_reading import TooLargeError, read_limited
from kbackup._base.text import counted, some_of
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import (
    CRD,
    Entry,
    Key,
    ResourceType,
    is_builtin_group,
    split_api_version,
)
from kbackup._kube.manifests import Manifest, check_depth, dig, encode, index_items, key_of
from kbackup._kube.types.builtin import builtin_catalog, builtin_successor, plural_of, why_unserved
from kbackup._kube.types.definitions import defined_by
from kbackup._kube.types.versions import is_promoted, newest
from kbackup._kube.yaml.reading import AliasBudget, read_documents

MAX_FILE_BYTES = 1 << 30

_MOST_NESTED_LISTS = 8
# A group has up to 253 characters and a version 63. A list's items each get a copy of its type.
_LONGEST_TYPE_NAME = 320
_API_VERSION = re.compile("(?:[a-z0-9.-]+/)?[a-z][a-z0-9-]*")
_KIND = re.compile("[A-Za-z][A-Za-z0-9-]*")
_ENDINGS = (".yaml", ".yml", ".json")
# Common neighbours of manifests that are no objects of a cluster.
_TOOL_FILES = ("chart.yaml", "values.yaml", "kustomization.yaml", "kustomization.yml")
_TOOL_GROUPS = ("kustomize.config.k8s.io/",)


@dataclass
class Manifests:
    """Collects manifests from files, and then resolves their types and namespaces."""

    default_namespace: str
    warnings: list[str] = field(default_factory=list)
    _found: list[tuple[str, Manifest]] = field(default_factory=list)
    _ignored: list[str] = field(default_factory=list)
    _budget: AliasBudget = field(default_factory=AliasBudget)

    def read_path(self, path: Path) -> None:
        try:
            for file in self._files_in(path) if path.is_dir() else [path]:
                with file.open("rb") as stream:
                    self.read(stream, str(file))
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}.") from None

    def _files_in(self, folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            name = path.name.lower()
            if name.startswith((".", "__macosx")) or name in _TOOL_FILES:
                self._ignored.append(str(path))
            elif path.is_dir() and not path.is_symlink():
                yield from self._files_in(path)
            elif name.endswith(_ENDINGS) and not path.is_dir():
                yield path
            else:
                self._ignored.append(f"{path}{os.sep}" if path.is_dir() else str(path))

    def read(self, stream: IO[bytes], where: str) -> None:
        try:
            content = read_limited(stream, MAX_FILE_BYTES)
        except TooLargeError as error:
            raise UsageError(f"{where} {error}.") from None
        self._budget.add_input(content)
        for line, document in read_documents(content, where, self._budget):
            self._add(document, f"{where}, line {line}")

    def _add(self, document: Any, where: str) -> None:
        if isinstance(document, list):
            self._add_items(document, {}, where)
        elif _is_list(document):
            # The items of a server's own list lack their kind.
            kind = document["kind"].removesuffix("List")
            implied = {"apiVersion": document.get("apiVersion"), "kind": kind}
            self._add_items(document["items"] or [], implied, where)
        elif str(dig(document, "apiVersion")).startswith(_TOOL_GROUPS):
            self._ignored.append(where)
        elif dig(document, "metadata", "generateName") and not dig(document, "metadata", "name"):
            prefix = document["metadata"]["generateName"]
            self.warnings.append(
                f"{where}: the {document.get('kind')} {prefix!r} is left out. It has only a "
                "generateName, so each restore would make another; use `kubectl create` for it."
            )
        else:
            self._found.append((where, _checked(document, where)))

    def _add_items(self, items: Any, implied: Manifest, where: str) -> None:
        if not isinstance(items, list) or where.count(", item ") > _MOST_NESTED_LISTS:
            raise UsageError(f"{where}: this is not a list of Kubernetes objects.")
        for number, item in enumerate(items, 1):
            self._add(implied | item if isinstance(item, dict) else item, f"{where}, item {number}")

    def objects(self) -> tuple[list[tuple[Entry, bytes]], Catalog]:
        definitions = (m for _, m in self._found if key_of(m).qualified_kind == CRD)
        catalog = builtin_catalog().joined(filter(None, map(defined_by, definitions)))
        placed = {key_of(m)[:2] for _, m in self._found if m["metadata"].get("namespace")}
        unique: dict[Key, tuple[str, Entry, bytes]] = {}
        seen: dict[str, ResourceType] = {}
        versions = self._names_by_version()
        defaulted = 0
        for where, manifest in self._found:
            key, metadata = key_of(manifest), manifest["metadata"]
            if (type := catalog.by_kind(key.group, key.kind)) is None:
                type = self._guessed(manifest, key[:2] in placed)
                _refuse_misspelt(type, catalog, where)
            # A backup has one version of each type, in which a diff reads the cluster.
            if type.id not in seen:
                type = seen[type.id] = type.at(newest(versions[key[:2]]))
                catalog = Catalog([*catalog, type])
                self._warn_of_other_versions(type, versions[key[:2]])
            defaulted += type.namespaced and not key.namespace
            metadata.pop("namespace", None)
            if type.namespaced:
                metadata["namespace"] = key.namespace or self.default_namespace
            entry, body = _indexed(type, manifest, where)
            first = unique.setdefault(entry.key, (where, entry, body))
            if first[2] != body:
                raise UsageError(
                    f"{entry.key} is defined twice, and differently: in {first[0]}, and in {where}."
                )
        if defaulted:
            self.warnings.append(
                f"{counted(defaulted, 'object')} named no namespace, "
                f"and went into {self.default_namespace!r}."
            )
        if self._ignored:
            self.warnings.append(
                f"Ignored, as they are not manifests: {some_of(self._ignored, 200)}."
            )
        ordered = sorted(unique.values(), key=lambda found: (found[1].type.id, found[1].key))
        return [(entry, body) for _, entry, body in ordered], catalog

    def _names_by_version(self) -> dict[tuple[str, str], dict[str, list[str]]]:
        """Map each group and kind to the names of the objects that are written in each version."""
        found: dict[tuple[str, str], dict[str, list[str]]] = {}
        for _, manifest in self._found:
            key, (_, version) = key_of(manifest), split_api_version(manifest["apiVersion"])
            found.setdefault(key[:2], {}).setdefault(version, []).append(key.name)
        return found

    def _warn_of_other_versions(self, type: ResourceType, names: dict[str, list[str]]) -> None:
        for version in names:
            if version != type.version and not is_promoted(type.id, version, type.version):
                self.warnings.append(
                    f"{type.kind} is compared by diff as {type.api_version}, without "
                    f"converting what is written as {version}: {some_of(names[version], 10)}. "
                    "A restore writes each in its own version."
                )

    def _guessed(self, manifest: Manifest, seen_in_a_namespace: bool) -> ResourceType:
        group, version = split_api_version(manifest["apiVersion"])
        kind = manifest["kind"]
        # A dump from a cluster always names the namespace. A hand-written manifest may not.
        namespaced = seen_in_a_namespace or not (
            "uid" in manifest["metadata"] or kind.startswith("Cluster")
        )
        if is_builtin_group(group):
            if successor := builtin_successor(group, kind):
                namespaced = successor.namespaced
            why = why_unserved(group, kind)
            self.warnings.append(
                f"A cluster may not serve {kind} in {manifest['apiVersion']}: {why}."
            )
        elif not seen_in_a_namespace and "uid" not in manifest["metadata"]:
            scope = "namespaced" if namespaced else "cluster-scoped"
            self.warnings.append(
                f"No CRD defines {kind}.{group}, so it is taken to be {scope}. Import its CRD too."
            )
        return ResourceType(group, version, plural_of(kind), kind, namespaced)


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


def _refuse_misspelt(guess: ResourceType, catalog: Catalog, where: str) -> None:
    known = [type.kind for type in catalog if type.group == guess.group]
    same = catalog.by_id(guess.id)
    hint = f" Did you mean {same.kind!r}?" if same else suggestion(guess.kind, known)
    # The core group's kinds are all known, but others may have newer ones.
    if same or not _KIND.fullmatch(guess.kind) or (hint and not guess.group):
        raise UsageError(f"{where}: {guess.api_version!r} has no kind {guess.kind!r}.{hint}")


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


def _indexed(type: ResourceType, manifest: Manifest, where: str) -> tuple[Entry, bytes]:
    try:
        check_depth(manifest)
        return index_items(type, [encode(manifest)])[0]
    except (DamagedError, UnicodeError) as error:
        cause = (
            error if isinstance(error, DamagedError) else "it holds text that is not valid Unicode."
        )
        raise UsageError(f"{where}: {cause}") from None
