"""The backup and the target, as the planner and the rules see them."""

import threading
from collections import Counter

from kbackup._base.errors import DamagedError
from kbackup._cluster.client import Client
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import pages
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.manifests import Manifest, decode
from kbackup._model.objects import ObjectSet

# After this many single reads of one cluster-scoped type, such as volumes, list it instead.
_READS_BEFORE_LISTING = 8


class SavedObjects:
    def __init__(self, snapshot: ObjectSet, salvage: bool = False) -> None:
        self.catalog = snapshot.catalog
        self._snapshot, self._salvage = snapshot, salvage

    def get(self, key: Key) -> Manifest | None:
        entry = self._snapshot.find(key)
        try:
            return self._snapshot.manifest(entry) if entry else None
        except DamagedError:
            if not self._salvage:
                raise
            return None

    def all(self, kind: str, namespace: str) -> list[Manifest]:
        type = self.catalog.named(kind)
        entries = self._snapshot.entries(type, namespace if type.namespaced else "") if type else []
        return list(filter(None, (self.get(entry.key) for entry in entries)))


class NoObjects:
    """The target, where there is none."""

    catalog = Catalog(())

    def get(self, key: Key) -> Manifest | None:
        return None

    def all(self, kind: str, namespace: str) -> list[Manifest]:
        return []


class LiveObjects:
    """Answers are remembered, so that the rules decide at apply as they did in the plan."""

    def __init__(self, client: Client, catalog: Catalog) -> None:
        self.catalog = catalog
        self._client = client
        self._objects: dict[Key, bytes | None] = {}
        self._lists: dict[tuple[str, str], dict[str, bytes] | None] = {}
        self._reads: Counter[str] = Counter()
        self._lock = threading.Lock()

    def get(self, key: Key) -> Manifest | None:
        type = self.catalog.by_kind(key.group, key.kind)
        if type is None or not key.name:
            return None
        if key not in self._objects:
            self._objects[key] = self._read(type, key)
        raw = self._objects[key]
        return None if raw is None else decode(raw)

    def all(self, kind: str, namespace: str) -> list[Manifest]:
        type = self.catalog.named(kind)
        listed = type and self._list(type, namespace if type.namespaced else "")
        return [decode(raw) for raw in (listed or {}).values()]

    def _read(self, type: ResourceType, key: Key) -> bytes | None:
        self._reads[type.id] += 1
        many = not type.namespaced and self._reads[type.id] > _READS_BEFORE_LISTING
        if many and (listed := self._list(type, "")) is not None:
            return listed.get(key.name)
        try:
            return self._client.get_raw(type, key.namespace, key.name)
        except ApiError as refusal:
            if refusal.status != 403:
                raise
            return None

    def _list(self, type: ResourceType, namespace: str) -> dict[str, bytes] | None:
        with self._lock:
            if (type.id, namespace) not in self._lists:
                try:
                    listed = pages(self._client.transport, type, namespace)
                    found = {entry.name: raw for page in listed for entry, raw in page.objects}
                except ApiError as refusal:
                    if refusal.status != 403:
                        raise
                    found = None
                self._lists[type.id, namespace] = found
            return self._lists[type.id, namespace]
