"""Working out what each deletion would take along, and holding back those that take too much."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from kbackup._base.text import some_of
from kbackup._cluster.client import Client
from kbackup._cluster.inventory import Found, scan
from kbackup._kube.identity import CRD, NAMESPACE, Key, ResourceType
from kbackup._kube.manifests import Manifest, controller_of, dig, kind_of
from kbackup._model.volumes import MOVER_LABEL
from kbackup._restore.types import ADOPTED, Decision, Delete, Fail, LiveObject, Relations, Skip
from kbackup._rules.engine import RuleEngine
from kbackup.rules import Phase

CLAIM = "PersistentVolumeClaim"
HOLD_DATA = (CLAIM, "PersistentVolume", NAMESPACE, CRD)
"""The kinds that are deleted only on request."""

# These go first, because they can hold a port that is needed, or refuse the other writes.
_IN_THE_WAY = ("Service", "ResourceQuota", "LimitRange")
_ADOPTERS = ("deployments.apps", "statefulsets.apps", "daemonsets.apps", "replicasets.apps")
# Beyond this many namespaces, one scan of the whole cluster is cheaper.
_FEW_NAMESPACES = 3


class _Item(NamedTuple):
    live: LiveObject
    owner_uids: tuple[str, ...]
    controller: str
    """Its controller's kind, or ""."""
    created: str


@dataclass
class _Cascade:
    """What the garbage collector would reach from one deletion."""

    along: list[LiveObject] = field(default_factory=list)
    follows: list[Key] = field(default_factory=list)
    """What the plan writes first."""
    kept: list[_Item] = field(default_factory=list)
    """What must not be lost, and so holds the deletion back."""
    freed: list[Key] = field(default_factory=list)
    """What stays without an owner."""
    alone: set[str] = field(default_factory=set)
    """The UIDs of the owners that must be deleted without their dependents."""


class Checked(NamedTuple):
    """Deletions that are safe to order, and the UIDs of everything that they remove."""

    decisions: list[Decision]
    going: set[str]


def check_deletions(
    deletions: list[Delete],
    others: Mapping[Key, Decision],
    is_wanted: Callable[[Key], bool],
    client: Client,
    engine: RuleEngine,
) -> Checked:
    """Complete each deletion with what it takes along, or turn it into a failure.

    `others` are the plan's other decisions, by key in the target. `is_wanted` tells the objects
    that must stay even though a controller has them.
    """
    if not deletions:
        return Checked([], set())
    checker = _Checker(deletions, others, is_wanted, client, engine)
    # A Namespace or CRD depends on what becomes of its contents, so it is judged after them.
    ordered = sorted(deletions, key=lambda d: d.key.qualified_kind in (NAMESPACE, CRD))
    return Checked([checker.check(deletion) for deletion in ordered], checker.going)


class _Checker:
    """Knows every live object that the deletions could reach."""

    def __init__(
        self,
        deletions: list[Delete],
        others: Mapping[Key, Decision],
        is_wanted: Callable[[Key], bool],
        client: Client,
        engine: RuleEngine,
    ) -> None:
        self._others, self._is_wanted, self._engine = others, is_wanted, engine
        writes = [each for each in others.values() if each.writes]
        self._gain_adopters = {d.key.namespace for d in writes if d.type.id in _ADOPTERS}
        self._gain_orphans = {
            d.key.namespace for d in writes if d.type.id in ADOPTED and not d.relations.owners
        }
        self._created: dict[str, str] = {}
        self._deleted = {deletion.live_uid: deletion.key for deletion in deletions}
        self.going: set[str] = set()
        self._dependents: dict[str, list[_Item]] = defaultdict(list)
        self._contents: dict[Key, list[_Item]] = defaultdict(list)
        """Of each Namespace and CRD."""
        self._controllers: dict[Key, Key] = {}
        """For each deletion whose controller is deleted too."""
        self._unread: set[ResourceType] = set()
        self._scan(client, {deletion.key.namespace for deletion in deletions})

    def _scan(self, client: Client, namespaces: set[str]) -> None:
        catalog = self._engine.inputs.live.catalog
        found: list[Found] = []
        if "" in namespaces or len(namespaces) > _FEW_NAMESPACES:
            found, unread = scan(client, catalog, "")
            self._unread.update(unread)
            if not unread:
                namespaces = set()
        for namespace in sorted(namespaces - {""}):
            found += scan(client, catalog, namespace).found
        items = (
            _item_of(*each) for each in found if not each[1]["metadata"].get("deletionTimestamp")
        )
        for item in {item.live.uid: item for item in items}.values():
            self._created[item.live.uid] = item.created
            for uid in item.owner_uids:
                self._dependents[uid].append(item)
                if item.controller and uid in self._deleted:
                    self._controllers[item.live.key] = self._deleted[uid]
            self._contents[Key.of(NAMESPACE, item.live.key.namespace)].append(item)
            self._contents[Key.of(CRD, item.live.type.id)].append(item)

    def check(self, deletion: Delete) -> Decision:
        cascade = self._cascade(deletion)
        along, follows, kept = cascade.along, cascade.follows, cascade.kept
        key, phase = deletion.key, Phase.CUSTOM_RESOURCES
        if key.qualified_kind in (NAMESPACE, CRD):
            if unread := [t.id for t in self._unread if _holds_type(key, t)]:
                return _held(
                    deletion, f"it may hold {some_of(sorted(unread), 3)}, which cannot be read"
                )
            phase, contents = Phase.ADMISSION, self._contents[key]
            follows += [item.live.key for item in contents if item.live.uid in self._deleted]
            kept += [item for item in contents if not self._goes_anyway(item)]
        elif self._is_in_the_way(deletion):
            phase = Phase.DEFINITIONS
        if kept:
            reason = f"deleting it would delete {some_of((item.live.key for item in kept), 3)} too"
            return _held(
                deletion,
                reason,
                by_design=key.qualified_kind == NAMESPACE and all(map(_is_claim, kept)),
            )
        self.going.update([deletion.live_uid or "", *(each.uid for each in along)])
        warnings = [*deletion.warnings, *self._volume_warnings(deletion, along)]
        if along:
            warnings.append(f"it takes along {some_of((each.key for each in along), 5)}")
        if cascade.freed:
            warnings.append(f"{some_of(cascade.freed, 5)} will stay, unowned")
        if key in self._controllers:  # Deleted before its controller, it would be made again.
            follows.append(self._controllers[key])
        order = tuple(follows)
        return replace(
            deletion,
            warnings=tuple(warnings),
            relations=Relations(phase, needs=order, follows=order),
            takes_along=tuple(along),
            alone=frozenset(cascade.alone),
        )

    def _is_in_the_way(self, deletion: Delete) -> bool:
        """Whether it could hinder a write, adopt what is written, or be adopted by it."""
        key, type = deletion.key, deletion.type.id
        return (
            key.qualified_kind in _IN_THE_WAY
            or key.group == "admissionregistration.k8s.io"
            or (type in _ADOPTERS and key.namespace in self._gain_orphans)
            or (type in ADOPTED and key.namespace in self._gain_adopters)
        )

    def _cascade(self, deletion: Delete) -> _Cascade:
        found, first = _Cascade(), deletion.live_uid or ""
        gone: dict[str, tuple[str, ...]] = {first: (first,)}  # With the chain of owners to each.
        owners = [first]
        while owners:
            owner = owners.pop()
            for item in self._dependents.get(owner, ()):
                live, planned = item.live, self._others.get(item.live.key)
                if live.uid in gone or not all(
                    o in gone or o in self._deleted for o in item.owner_uids
                ):
                    continue
                if live.uid in self._deleted:
                    if not item.controller:
                        found.follows.append(live.key)
                elif planned and planned.live_owners and not isinstance(planned, Fail):
                    found.follows.append(live.key)  # Ordering takes its owner references away.
                    if item.controller and live.type.id in ADOPTED:
                        found.alone.update(gone[owner])  # It would be adopted again at once.
                    continue
                elif owner in self._deleted and self._is_freed(item, owner, deletion):
                    found.freed.append(live.key)
                    found.alone.update(gone[owner])
                    continue
                elif self._is_disposable(item):
                    found.along.append(live)
                else:
                    found.kept.append(item)
                    continue
                gone[live.uid] = (*gone[owner], live.uid)
                owners.append(live.uid)
        return found

    def _is_freed(self, item: _Item, owner: str, deletion: Delete) -> bool:
        if _is_claim(item):
            return not self._is_disposable(item)
        is_adopted = item.controller and item.created < self._created.get(owner, "")
        return bool(deletion.frees_adopted and is_adopted)

    def _is_disposable(self, item: _Item) -> bool:
        key = item.live.key
        if key.qualified_kind in HOLD_DATA:
            return _is_claim(item) and item.controller == "Pod"  # It lasts as long as its Pod.
        return bool(item.controller) and (key.qualified_kind == "Pod" or not self._is_wanted(key))

    def _goes_anyway(self, item: _Item) -> bool:
        """Whether an object is deleted by the plan, or is only what the cluster made."""
        if item.live.uid in self.going:
            return True
        live = self._engine.inputs.live.get(item.live.key)
        if live is None or item.live.type.id == "leases.coordination.k8s.io":
            return True
        if MOVER_LABEL in (live["metadata"].get("labels") or {}):
            return True
        if item.live.key.qualified_kind == "ServiceAccount" and item.live.key.name == "default":
            return True
        is_unowned = not (item.controller or item.live.key.qualified_kind == "Pod")
        return is_unowned and self._engine.is_left_to_the_cluster(item.live.key, live)

    def _volume_warnings(self, deletion: Delete, along: list[LiveObject]) -> Iterable[str]:
        live = self._engine.inputs.live
        for key in (deletion.key, *(each.key for each in along)):
            name = dig(live.get(key), "spec", "volumeName") if key.qualified_kind == CLAIM else None
            volume = live.get(Key.of("PersistentVolume", name)) if name else None
            if name and dig(volume, "spec", "persistentVolumeReclaimPolicy") != "Retain":
                yield f"the volume {name} and its DATA are deleted too, unless its policy is Retain"


def _item_of(type: ResourceType, found: Manifest) -> _Item:
    metadata = found["metadata"]
    key = Key(type.group, type.kind, metadata.get("namespace") or "", metadata["name"])
    owners = tuple(each["uid"] for each in metadata.get("ownerReferences") or ())
    return _Item(
        LiveObject(type, key, metadata.get("uid", "")),
        owners,
        kind_of(controller_of(found)),
        metadata.get("creationTimestamp") or "",
    )


def _is_claim(item: _Item) -> bool:
    return item.live.key.qualified_kind == CLAIM


def _holds_type(holder: Key, type: ResourceType) -> bool:
    return type.namespaced if holder.qualified_kind == NAMESPACE else type.id == holder.name


def _held(deletion: Delete, why: str, by_design: bool = False) -> Decision:
    candidate, reason = deletion.candidate, f"it is not deleted, because {why}"
    if by_design:
        return Skip(
            candidate=candidate, reason=reason, warnings=("it remains",), live_uid=deletion.live_uid
        )
    return Fail(candidate=candidate, reason=reason, live_uid=deletion.live_uid, cause="dependency")
