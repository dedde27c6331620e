"""Tracking which objects the selected ones need."""

from collections import defaultdict
from collections.abc import Iterable

from kbackup._capture.scope import Scope
from kbackup._kube.controllers import REVISION, held_revision
from kbackup._kube.grants import (
    CONSTRAINTS,
    GRANT_KINDS,
    as_grantee,
    grantees,
    needed_feeders,
    usable_constraints,
)
from kbackup._kube.identity import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    CRD,
    NAMESPACE,
    ROLE,
    Entry,
    Key,
    ResourceType,
    is_builtin_group,
)
from kbackup._kube.manifests import decode
from kbackup._kube.references import (
    INGRESS_PARAMETERS,
    REFERRING_KINDS,
    SHARED_KINDS,
    references,
)
from kbackup._kube.selectors import Selector
from kbackup._kube.snapshots import SNAPSHOT_CONTENT

_WITH_CLASSES = ("PersistentVolume", SNAPSHOT_CONTENT)
# Each round can only add to the needs of later ones, except that roles can need other roles.
ROUNDS = (
    (NAMESPACE, *_WITH_CLASSES, CLUSTER_ROLE_BINDING),
    tuple(kind for kind in SHARED_KINDS if kind not in (*_WITH_CLASSES, *INGRESS_PARAMETERS)),
    (*INGRESS_PARAMETERS, CONSTRAINTS),
    (CRD,),
)
SEARCHED_KINDS = (*GRANT_KINDS, CLUSTER_ROLE)
"""The kinds whose objects can be needed for their subjects or labels, and not for their name."""

_Objects = list[tuple[Entry, bytes]]


def related_rounds(scope: Scope) -> list[list[ResourceType]]:
    """Return the cluster-scoped types from which needed objects may be added, in rounds."""
    selection = scope.selection
    return [
        [
            type
            for type in filter(None, map(scope.catalog.named, kinds))
            if selection.may_add(type) and not selection.takes_all_of(type)
        ]
        for kinds in ROUNDS
    ]


class Needs:
    """What the objects noted so far need: cluster-scoped objects, and a few revisions.

    Threads may add at once, because each step is one set operation.
    """

    def __init__(self) -> None:
        self.names: dict[str, set[str]] = defaultdict(set, {k: set() for r in ROUNDS for k in r})
        self.revisions: set[Key] = set()
        """The ControllerRevisions at which partitions hold Pods."""
        self._grantees: set[Key] = set()
        self._feeders: set[Selector] = set()

    def note(self, entry: Entry, body: bytes) -> list[Key]:
        """Add what an object needs, and return what is new.

        A key without a name stands for whatever a search of its kind finds.
        """
        kind, new = entry.type.qualified_kind, list[Key]()
        needed = [(NAMESPACE, entry.namespace)] if entry.namespace else []
        if not is_builtin_group(entry.type.group):
            needed.append((CRD, entry.type.id))
        if kind in SEARCHED_KINDS:  # So that a watch also records the change that unties it.
            self.names[kind].add(entry.name)
        if kind in (ROLE, CLUSTER_ROLE) and b"securitycontextconstraints" in body:
            needed += [(CONSTRAINTS, name) for name in usable_constraints(decode(body))]
        if kind == "ServiceAccount" and entry.key not in self._grantees:
            self._grantees |= as_grantee(entry.key)
            new += [Key.of(grant, "") for grant in GRANT_KINDS]
        elif kind == CLUSTER_ROLE:
            if selectors := set(needed_feeders(decode(body))) - self._feeders:
                self._feeders |= selectors
                new.append(Key.of(kind, ""))
        elif kind in REFERRING_KINDS:
            manifest = decode(body)
            targets = (reference.target for reference in references(kind, manifest))
            needed += [(key.qualified_kind, key.name) for key in targets if not key.namespace]
            if (revision := held_revision(manifest)) and revision not in self.revisions:
                self.revisions.add(revision)
                new.append(revision)
        for kind, name in needed:
            if kind in self.names and name not in self.names[kind]:
                self.names[kind].add(name)
                new.append(Key.of(kind, name))
        return new

    def joined(self, earlier: "Needs | None") -> "Needs":
        if earlier:
            for kind, names in earlier.names.copy().items():
                self.names[kind] |= names
            self.revisions |= earlier.revisions
            self._grantees |= earlier._grantees
            self._feeders |= earlier._feeders
        return self

    def any_of(self, kind: str) -> bool:
        if kind == REVISION:
            return bool(self.revisions)
        return self.searches(kind) or (kind not in GRANT_KINDS and bool(self.names.get(kind)))

    def searches(self, kind: str) -> bool:
        """Return whether only a list of the kind can tell which of its objects are needed."""
        if kind in GRANT_KINDS:
            return bool(self._grantees)
        return kind == CLUSTER_ROLE and bool(self._feeders)

    def includes(self, entry: Entry, body: bytes) -> bool:
        kind = entry.type.qualified_kind
        if entry.namespace:
            return entry.key in self.revisions
        if entry.name in self.names.get(kind, ()):
            return True
        if kind in GRANT_KINDS:
            return not self._grantees.isdisjoint(grantees(decode(body)))
        return kind == CLUSTER_ROLE and any(s.matches(entry.labels) for s in self._feeders.copy())

    def take_from(self, objects: Iterable[tuple[Entry, bytes]]) -> _Objects:
        """Note and return the needed ones among these objects, and those that they need in turn."""
        found: _Objects = []
        rest = {entry.key: (entry, body) for entry, body in objects}
        while more := [pair for pair in rest.values() if self.includes(*pair)]:
            for entry, body in more:
                self.note(entry, body)
                del rest[entry.key]
            found += more
        return found
