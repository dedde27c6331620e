"""How rules look up other objects."""

from collections.abc import Iterable
from typing import Protocol

from kbackup._base.errors import DamagedError
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, clone, key_of
from kbackup._model.objects import ObjectSet


class Lookup(Protocol):
    """Finds objects in a backup or a cluster. The caller may change what it gets."""

    @property
    def catalog(self) -> Catalog: ...
    def get(self, key: Key) -> Manifest | None: ...
    def all(self, kind: str, namespace: str) -> list[Manifest]: ...


class TargetLookup(Lookup, Protocol):
    """A lookup in a cluster, where it finds nothing that the caller may not read."""

    def is_forbidden(self, key: Key) -> bool: ...
    def may_list(self, kind: str, namespace: str) -> bool: ...


class SavedLookup:
    """Finds objects in an ObjectSet. With `salvage`, a damaged one counts as absent."""

    def __init__(self, objects: ObjectSet, salvage: bool = False) -> None:
        self.catalog = objects.catalog
        self._objects, self._salvage = objects, salvage

    def get(self, key: Key) -> Manifest | None:
        entry = self._objects.find(key)
        try:
            return self._objects.manifest(entry) if entry else None
        except DamagedError:
            if not self._salvage:
                raise
            return None

    def all(self, kind: str, namespace: str) -> list[Manifest]:
        type = self.catalog.named(kind)
        if type is None:
            return []
        only = None if namespace == "*" or not type.namespaced else namespace
        entries = self._objects.entries(type, only)
        return list(filter(None, (self.get(entry.key) for entry in entries)))


class FixedLookup:
    """Finds objects among the given manifests."""

    def __init__(self, manifests: Iterable[Manifest] = (), catalog: Catalog | None = None) -> None:
        self.catalog = catalog or Catalog(())
        self._manifests = {key_of(manifest): manifest for manifest in manifests}

    def get(self, key: Key) -> Manifest | None:
        return clone(self._manifests[key]) if key in self._manifests else None

    def all(self, kind: str, namespace: str) -> list[Manifest]:
        return [
            clone(manifest)
            for key, manifest in self._manifests.items()
            if key.qualified_kind == kind
            if namespace == "*" or key.namespace in ("", namespace)
        ]

    def is_forbidden(self, key: Key) -> bool:
        return False

    def may_list(self, kind: str, namespace: str) -> bool:
        return True
