"""Giving each manifest its type and namespace, with no cluster to ask."""

import re
from collections import defaultdict
from collections.abc import Iterator

from kbackup._base.errors import DamagedError, UsageError, suggestion
from kbackup._base.text import counted
from kbackup._importing.documents import FoundObject
from kbackup._importing.dumps.rancher import rancher_file
from kbackup._kube.catalog import MIRRORS, Catalog
from kbackup._kube.identity import (
    CRD,
    Entry,
    ResourceType,
    is_builtin_group,
    qualified,
    split_api_version,
)
from kbackup._kube.manifests import Manifest, check_depth, encode, index_items, key_of
from kbackup._kube.types.builtin import builtin_catalog, builtin_successor, plural_of, why_unserved
from kbackup._kube.types.definitions import defined_by
from kbackup._kube.types.versions import newest

_KIND = re.compile("[A-Za-z][A-Za-z0-9-]*")


class Placer:
    """Finds the types of manifests among Kubernetes' own and their CRDs, and guesses the rest."""

    def __init__(self, found: list[FoundObject], default_namespace: str) -> None:
        self._found, self._default_namespace = found, default_namespace
        self.warnings: list[str] = []
        manifests = [each.manifest for each in found]
        self._placed = {key_of(m)[:2] for m in manifests if m["metadata"].get("namespace")}
        self._versions: dict[tuple[str, str], set[str]] = defaultdict(set)
        for manifest in manifests:
            self._versions[key_of(manifest)[:2]].add(split_api_version(manifest["apiVersion"])[1])
        definitions = (m for m in manifests if key_of(m).qualified_kind == CRD)
        self.catalog = builtin_catalog().joined(filter(None, map(self._defined_by, definitions)))

    def _defined_by(self, definition: Manifest) -> ResourceType | None:
        """Return a CRD's type in the version of its manifests. Subresources differ by version."""
        type = defined_by(definition)
        versions = type and self._versions.get((type.group, type.kind))
        return defined_by(definition, newest(versions)) if versions else type

    def placed(self) -> Iterator[tuple[FoundObject, Entry, bytes]]:
        types: dict[tuple[str, str], ResourceType] = {}
        defaulted = 0
        for found in self._found:
            key, metadata = key_of(found.manifest), found.manifest["metadata"]
            if key[:2] not in types:
                known = self.catalog.by_kind(key.group, key.kind) or self._guessed(found)
                # A backup names one version of each type. Each manifest keeps its own as well.
                types[key[:2]] = known.at(newest(self._versions[key[:2]]))
                self.catalog = Catalog([*self.catalog, types[key[:2]]])
            type = types[key[:2]]
            defaulted += type.namespaced and not key.namespace
            metadata.pop("namespace", None)
            if type.namespaced:
                metadata["namespace"] = key.namespace or self._default_namespace
            yield found, *indexed(type, found.manifest, found.where)
        if defaulted:
            self.warnings.append(
                f"{counted(defaulted, 'object')} named no namespace, "
                f"and went into {self._default_namespace!r}."
            )

    def _guessed(self, found: FoundObject) -> ResourceType:
        manifest, in_rancher = found.manifest, rancher_file(found.path)
        group, version = split_api_version(manifest["apiVersion"])
        kind = manifest["kind"]
        resource = in_rancher.resource if in_rancher else plural_of(kind)
        # A dump from a cluster always names the namespace. A hand-written manifest may not.
        is_placed = (group, kind) in self._placed
        is_certain = is_placed or "uid" in manifest["metadata"]
        namespaced = is_placed or not (is_certain or kind.startswith("Cluster"))
        original = self.catalog.by_id(MIRRORS.get(qualified(resource, group), ""))
        if alike := builtin_successor(group, kind) or original:
            namespaced, is_certain = alike.namespaced, True
        if is_builtin_group(group):
            why = why_unserved(group, kind)
            self.warnings.append(
                f"A cluster may not serve {kind} in {manifest['apiVersion']}: {why}."
            )
        elif not is_certain:
            scope = "namespaced" if namespaced else "cluster-scoped"
            self.warnings.append(
                f"No CRD defines {kind}.{group}, so it is taken to be {scope}. Import its CRD too."
            )
        guess = ResourceType(group, version, resource, kind, namespaced)
        _refuse_misspelt(guess, self.catalog, found.where)
        return guess


def _refuse_misspelt(guess: ResourceType, catalog: Catalog, where: str) -> None:
    known = [type.kind for type in catalog if type.group == guess.group]
    same = catalog.by_id(guess.id)
    hint = f" Did you mean {same.kind!r}?" if same else suggestion(guess.kind, known)
    # The core group's kinds are all known, but others may have newer ones.
    if same or not _KIND.fullmatch(guess.kind) or (hint and not guess.group):
        raise UsageError(f"{where}: {guess.api_version!r} has no kind {guess.kind!r}.{hint}")


def indexed(type: ResourceType, manifest: Manifest, where: str) -> tuple[Entry, bytes]:
    try:
        check_depth(manifest)
        return index_items(type, [encode(manifest)])[0]
    except (DamagedError, UnicodeError) as error:
        cause = (
            error if isinstance(error, DamagedError) else "it holds text that is not valid Unicode."
        )
        raise UsageError(f"{where}: {cause}") from None
