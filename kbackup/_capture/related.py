"""Tracking which cluster-scoped objects the selected ones need."""

from collections import defaultdict

from kbackup._model.identity import CRD, NAMESPACE, Entry, Key, is_builtin_group
from kbackup._model.manifests import decode
from kbackup._model.references import (
    GRANT_KINDS,
    REFERRING_KINDS,
    SHARED_KINDS,
    granted_accounts,
    references,
)

# Each round can only add to the needs of later ones.
ROUNDS = (
    (NAMESPACE, CRD, "PersistentVolume", *GRANT_KINDS),
    tuple(kind for kind in SHARED_KINDS if kind != "PersistentVolume"),
)


class Needs:
    """Threads may add at once, because each step is one set operation."""

    def __init__(self) -> None:
        self.names: dict[str, set[str]] = defaultdict(set, {k: set() for r in ROUNDS for k in r})
        self._accounts: set[Key] = set()

    def note(self, entry: Entry, body: bytes) -> None:
        kind = entry.type.qualified_kind
        if entry.namespace:
            self.names[NAMESPACE].add(entry.namespace)
        if not is_builtin_group(entry.type.group):
            self.names[CRD].add(entry.type.id)
        if kind == "ServiceAccount":
            self._accounts.add(entry.key)
        elif kind in REFERRING_KINDS:
            for target, _, _ in references(kind, decode(body)):
                if not target.namespace:
                    self.names[target.qualified_kind].add(target.name)

    def any_of(self, kind: str) -> bool:
        return bool(self._accounts if kind in GRANT_KINDS else self.names[kind])

    def includes(self, entry: Entry, body: bytes) -> bool:
        kind = entry.type.qualified_kind
        if kind in GRANT_KINDS:
            return not self._accounts.isdisjoint(granted_accounts(decode(body)))
        return entry.name in self.names[kind]
