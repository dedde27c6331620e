"""Selecting from a backup, with the claims that Helm releases' StatefulSets made."""

from kbackup._archive.objects import StoredObjects
from kbackup._base.errors import DamagedError
from kbackup._kube.identity import Entry
from kbackup._kube.releases import STATEFUL_SETS, ReleaseClaims, claim_stem
from kbackup._model.filters import Filters
from kbackup._model.selection import Selection


def selection_in(snapshot: StoredObjects, filters: Filters, salvage: bool = False) -> Selection:
    return snapshot.selection(filters).with_claims(SavedReleaseClaims(snapshot, salvage=salvage))


class SavedReleaseClaims(ReleaseClaims):
    """Reads a namespace's StatefulSets when it is first asked about a claim there."""

    def __init__(self, *snapshots: StoredObjects, salvage: bool = False) -> None:
        super().__init__()
        self._snapshots, self._salvage = snapshots, salvage
        self._read: set[str] = set()

    def release_of(self, entry: Entry) -> str:
        if claim_stem(entry) and entry.namespace not in self._read:
            for snapshot in self._snapshots:
                self._read_sets(snapshot, entry.namespace)
            self._read.add(entry.namespace)
        return super().release_of(entry)

    def _read_sets(self, snapshot: StoredObjects, namespace: str) -> None:
        for entry in snapshot.entries(STATEFUL_SETS, namespace):
            if not entry.release:
                continue
            try:
                self.add_set(entry, snapshot.manifest(entry))
            except DamagedError:
                if not self._salvage:
                    raise
