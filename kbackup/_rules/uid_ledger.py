"""What a plan remembers of UIDs, to find those that objects hold of each other."""

from array import array
from collections.abc import Collection, Iterator
from typing import NamedTuple

from kbackup._kube.identity import Entry, Key


class NewUid(NamedTuple):
    """A reference that holds the UID of a saved object."""

    source: Key
    saved: str
    planned: str
    """What the manifest holds instead: the live object's UID, or a stand-in until it has one."""
    target: Key | None = None
    """The object in the target. None if the reference is left as it was saved."""

    @property
    def is_stand_in(self) -> bool:
        return self.planned.startswith("(")


class UidLedger:
    """The saved UIDs that the target does not have, and the objects that hold any UID."""

    def __init__(self, has_custom_resources: bool) -> None:
        self._notes_lost = has_custom_resources  # Nothing else is searched for them.
        self.references: dict[Key, tuple[NewUid, ...]] = {}
        """The certain references of each saved object that has some."""
        self.held: dict[Key, tuple[str, ...]] = {}
        """Whatever else looks like a UID in each saved object."""
        # A plan may have 200,000 objects, and hardly any of their UIDs is asked for.
        self._hashes = array("q")
        self._entries: list[Entry] = []

    def note_lost(self, entry: Entry, uid: str) -> None:
        if self._notes_lost:
            self._hashes.append(hash(uid))
            self._entries.append(entry)

    def lost_among(self, uids: Collection[str]) -> Iterator[tuple[str, Key]]:
        """Yield those of the UIDs that the target does not have, each with its saved object."""
        wanted = {hash(uid): uid for uid in uids}
        for digest, entry in zip(self._hashes, self._entries, strict=True):
            if digest in wanted:
                yield wanted[digest], entry.key
