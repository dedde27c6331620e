"""Finding the live objects that deletions could reach, when planning and again when applying."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from kbackup._cluster.client import Client
from kbackup._cluster.listing import scan
from kbackup._kube.catalog import Catalog
from kbackup._kube.controllers import MAKES
from kbackup._kube.finalizers import foreign_finalizers
from kbackup._kube.identity import CRD, NAMESPACE, Key, ResourceType
from kbackup._kube.manifests import Manifest, controller_of, dig, kind_of
from kbackup._kube.snapshots import SNAPSHOT, SNAPSHOT_CONTENT
from kbackup._model.volumes import MOVER_LABEL
from kbackup._restore.types import LiveObject
from kbackup._rules.engine import RuleEngine

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"
HOLD_DATA = (
    CLAIM,
    VOLUME,
    SNAPSHOT,
    SNAPSHOT_CONTENT,
    "VolumeGroupSnapshot.groupsnapshot.storage.k8s.io",
    "VolumeGroupSnapshotContent.groupsnapshot.storage.k8s.io",
)
"""The kinds that stand for data, which a safety backup does not hold."""
HOLD_OBJECTS = (NAMESPACE, CRD)
"""The kinds whose contents are deleted with them, whatever the propagation policy."""


class Item(NamedTuple):
    """What a survey knows of one object."""

    live: LiveObject
    owner_uids: tuple[str, ...]
    controller: str
    """Its controller's kind, or ""."""
    created: str
    is_finalized: bool = False
    """Whether it has a finalizer that Kubernetes itself does not remove."""


class Survey:
    """The owners and the place of every object in some namespaces, or with "" in the cluster."""

    def __init__(
        self,
        client: Client,
        catalog: Catalog,
        places: Collection[str],
        types: Iterable[ResourceType] | None = None,
    ) -> None:
        self.items: dict[str, Item] = {}
        """The objects by UID, except those that are already being deleted."""
        self.dependents: dict[str, list[Item]] = defaultdict(list)
        self.contents: dict[Key, list[Item]] = defaultdict(list)
        """The objects in each Namespace, and of each CRD."""
        self.tied: dict[Key, list[Item]] = defaultdict(list)
        """What Kubernetes deletes with a Service or an account, although it names no owner."""
        self._catalog = catalog
        found, self._unread = scan(client, catalog if types is None else Catalog(types), places)
        for type, manifest in found:
            item = _item_of(type, manifest)
            if manifest["metadata"].get("deletionTimestamp") or item.live.uid in self.items:
                continue
            self.items[item.live.uid] = item
            for uid in item.owner_uids:
                self.dependents[uid].append(item)
            if holder := _tied_to(item.live.key, manifest["metadata"]):
                self.tied[holder].append(item)
            self.contents[Key.of(NAMESPACE, item.live.key.namespace)].append(item)
            self.contents[Key.of(CRD, type.id)].append(item)

    def unread_in(self, namespace: str) -> list[str]:
        """Name what could not be listed in a namespace, or with "" in the whole cluster."""
        # The metrics APIs store nothing.
        down = (g for g in self._catalog.unavailable if not g.endswith("metrics.k8s.io"))
        types = (unread.type.id for unread in self._unread if unread.namespace == namespace)
        return sorted([*types, *(f"*.{group}" for group in down)])

    def unread_contents(self, holder: Key) -> list[str]:
        """Name what a Namespace or CRD may hold unseen."""
        if holder.qualified_kind == NAMESPACE:
            return self.unread_in(holder.name)
        is_unread = holder.name in self.unread_in("") or not self._catalog.by_id(holder.name)
        return [holder.name] if is_unread else []


def places_of(keys: Collection[Key]) -> list[str]:
    """Name the places that deleting these objects could reach."""
    contents = (key.name for key in keys if key.qualified_kind == NAMESPACE)
    return sorted({*(key.namespace for key in keys), *contents})


def is_made_by(owner: LiveObject, item: Item) -> bool:
    """Return whether Kubernetes' own controller for this owner has made the item."""
    is_controller = item.controller == owner.key.qualified_kind
    return is_controller and item.live.type.id in MAKES.get(owner.type.id, ())


def is_ephemeral_claim(owner: LiveObject, item: Item) -> bool:
    """Return whether the item is the claim of a Pod's ephemeral volume, and so ends with it."""
    key = item.live.key
    is_of_pod = item.controller == "Pod" and key.name.startswith(f"{owner.key.name}-")
    return key.qualified_kind == CLAIM and is_of_pod


def is_cluster_made(item: Item, live: Manifest, engine: RuleEngine) -> bool:
    """Return whether the cluster or a mover has put this object into its Namespace."""
    key = item.live.key
    if MOVER_LABEL in (live["metadata"].get("labels") or {}):
        return True
    is_unowned = not (item.controller or key.qualified_kind == "Pod")
    return is_unowned and engine.is_left_to_the_cluster(key, live)


def tied_type(holder: Key, live: Manifest | None) -> str:
    """Return the type of the objects that Kubernetes deletes with `holder`, or "".

    Only objects that no controller makes again count.
    """
    if holder.qualified_kind == "Service":
        return "" if dig(live, "spec", "selector") else "endpoints"
    return "secrets" if holder.qualified_kind == "ServiceAccount" else ""


def _tied_to(key: Key, metadata: Manifest) -> Key | None:
    if key.qualified_kind == "Endpoints":
        return Key.of("Service", key.name, key.namespace)
    account = dig(metadata, "annotations", "kubernetes.io/service-account.name")
    # Kubernetes before 1.24, and OpenShift, generate these for each account.
    is_generated = re.fullmatch(
        rf"{re.escape(account or '')}-(token|dockercfg)-[bcdfghj-np-tv-xz24-9]{{5}}", key.name
    )
    if key.qualified_kind == "Secret" and account and not is_generated:
        return Key.of("ServiceAccount", account, key.namespace)
    return None


def _item_of(type: ResourceType, found: Manifest) -> Item:
    metadata = found["metadata"]
    key = Key(type.group, type.kind, metadata.get("namespace") or "", metadata["name"])
    owners = tuple(each["uid"] for each in metadata.get("ownerReferences") or ())
    return Item(
        LiveObject(type, key, metadata.get("uid", "")),
        owners,
        kind_of(controller_of(found)),
        metadata.get("creationTimestamp") or "",
        bool(foreign_finalizers(found)),
    )
