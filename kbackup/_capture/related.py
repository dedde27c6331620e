"""Tracking which cluster-scoped objects the selected ones need."""

from collections import defaultdict

from kbackup._capture.scope import Scope
from kbackup._kube.identity import CRD, NAMESPACE, Entry, Key, ResourceType, is_builtin_group
from kbackup._kube.manifests import decode
from kbackup._kube.references import (
    GRANT_KINDS,
    REFERRING_KINDS,
    SHARED_KINDS,
    granted_accounts,
    references,
)
from kbackup._kube.snapshots import SNAPSHOT_CONTENT

_WITH_CLASSES = ("PersistentVolume", SNAPSHOT_CONTENT)
# Each round can only add to the needs of later ones.
ROUNDS = (
    (NAMESPACE, *_WITH_CLASSES, *GRANT_KINDS),
    tuple(kind for kind in SHARED_KINDS if kind not in _WITH_CLASSES),
    (CRD,),
)


def related_rounds(scope: Scope) -> list[list[ResourceType]]:
    """Return the types from which needed objects may be added, in rounds."""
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
    """The cluster-scoped objects that the objects noted so far need.

    Threads may add at once, because each step is one set operation.
    """

    def __init__(self) -> None:
        self.names: dict[str, set[str]] = defaultdict(set, {k: set() for r in ROUNDS for k in r})
        self._accounts: set[Key] = set()

    def note(self, entry: Entry, body: bytes) -> list[tuple[str, str]]:
        """Add what an object needs, and return the kinds and names that are new."""
        kind = entry.type.qualified_kind
        needed = [(NAMESPACE, entry.namespace)] if entry.namespace else []
        if not is_builtin_group(entry.type.group):
            needed.append((CRD, entry.type.id))
        if kind == "ServiceAccount":
            self._accounts.add(entry.key)
        elif kind in REFERRING_KINDS:
            targets = (reference.target for reference in references(kind, decode(body)))
            needed += [(key.qualified_kind, key.name) for key in targets if not key.namespace]
        new = [(kind, name) for kind, name in needed if name not in self.names[kind]]
        for kind, name in new:
            self.names[kind].add(name)
        return new

    def joined(self, earlier: "Needs | None") -> "Needs":
        if earlier:
            for kind, names in earlier.names.copy().items():
                self.names[kind] |= names
            self._accounts |= earlier._accounts
        return self

    def any_of(self, kind: str) -> bool:
        return bool(self._accounts if kind in GRANT_KINDS else self.names[kind])

    def includes(self, entry: Entry, body: bytes) -> bool:
        kind = entry.type.qualified_kind
        if kind in GRANT_KINDS:
            return not self._accounts.isdisjoint(granted_accounts(decode(body)))
        return entry.name in self.names[kind]
