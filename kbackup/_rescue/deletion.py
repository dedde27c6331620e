"""Finding the last revision before an object's deletion began. No I/O but through `look`."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

from kbackup._base.threads import map_each
from kbackup._kube.metadata import Metadata
from kbackup._rescue.search import AT_ONCE, backwards, first_where, spread

Look = Callable[[int], list[Metadata] | None]
"""The objects of one name at a revision, or None if that revision was compacted."""

# An object that came and went within the server's history is looked for by trying revisions.
_MOST_TRIES = 1024
# Where the name is in use now, it has most likely never been deleted.
_MOST_TRIES_IF_LIVE = 32


@dataclass(frozen=True)
class Deletion:
    """The last revision at which a deleted object was whole."""

    revision: int
    time: datetime | None
    """When its deletion began. It is known only for an object that did not go at once."""
    namespaces: tuple[str, ...]
    """Each namespace in which an object of the name was seen to be deleted."""


class DeletionSearch:
    """Looks for an object of one name that was whole at some revision, and is not now."""

    def __init__(self, look: Look, present: int, *, is_unique: bool) -> None:
        """Set up the search. `is_unique` says that only one object can have the name at a time."""
        self._look, self._present, self._is_unique = look, present, is_unique
        self._seen: dict[int, list[Metadata] | None] = {}
        self.live = {each.uid for each in self._at(present) or () if not each.deleted}

    def among(self, revisions: list[int]) -> Deletion | None:
        """Return the last deletion, given the revision before each one that a watch reported."""
        map_each(self._at, revisions, AT_ONCE)
        found = max(filter(self._lost, revisions), default=None)
        return None if found is None else self._last_from(found)

    def find(self, oldest: Callable[[], int]) -> Deletion | None:
        map_each(self._at, itertools.islice(backwards(self._present), AT_ONCE), AT_ONCE)
        recent = itertools.takewhile(lambda at: self._at(at) is not None, backwards(self._present))
        found = next(filter(self._lost, recent), None) or self._anywhere(oldest())
        if found is None and not self.was_always_there(oldest()):
            found = self._before_birth(oldest())
        return None if found is None else self._last_from(found)

    def was_always_there(self, oldest: int) -> bool:
        """Return whether the live object has had the name since the oldest revision."""
        if oldest >= self._present:
            return True
        return self._is_unique and self._holds_live(self._at(oldest) or ())

    def _before_birth(self, oldest: int) -> int | None:
        """Return a revision just before the live object was made at which a namesake was whole.

        The live object has often replaced another at once.
        """
        if not (self.live and self._is_unique):
            return None
        birth = first_where(
            lambda at: self._holds_live(self._at(at) or ()), oldest, self._present, AT_ONCE
        )
        tries = itertools.takewhile(lambda at: at >= oldest, backwards(birth))
        return next(filter(self._lost, tries), None)

    def _at(self, revision: int) -> list[Metadata] | None:
        if revision not in self._seen:
            self._seen[revision] = self._look(revision)
        return self._seen[revision]

    def _lost(self, revision: int) -> list[Metadata]:
        return [m for m in self._at(revision) or () if not m.deleted and m.uid not in self.live]

    def _anywhere(self, oldest: int) -> int | None:
        if oldest > self._present:
            return None
        self._at(oldest)
        # No other object has had the name since the live one took it.
        held = (at for at, found in self._seen.items() if self._holds_live(found or ()))
        newest = min(held, default=self._present) if self._is_unique else self._present
        tries = itertools.islice(
            spread(oldest, newest), _MOST_TRIES_IF_LIVE if self.live else _MOST_TRIES
        )
        batch = [oldest]
        while batch:
            lost = map_each(self._lost, batch, AT_ONCE)
            if found := [at for at, each in zip(batch, lost, strict=True) if each]:
                return max(found)
            batch = list(itertools.islice(tries, AT_ONCE))
        return None

    def _holds_live(self, found: Iterable[Metadata]) -> bool:
        return any(each.uid in self.live for each in found)

    def _last_from(self, whole: int) -> Deletion | None:
        def is_gone(revision: int) -> bool:
            return self._at(revision) is not None and not self._lost(revision)

        known = min((at for at in self._seen if at > whole and is_gone(at)), default=self._present)
        gone = first_where(is_gone, whole + 1, known, AT_ONCE)
        if not (lost := self._lost(gone - 1)):
            return None  # The revision was compacted meanwhile.
        uids = {each.uid for each in lost}
        after = self._at(gone) if gone <= self._present else None
        time = next((each.deleted for each in after or () if each.uid in uids), None)
        if not self._is_unique:
            # Namesakes in other namespaces may have gone a little earlier.
            written = [int(m.resource_version) for m in lost if m.resource_version.isdecimal()]
            map_each(self._at, {*written, *backwards(gone)}, AT_ONCE)
        namespaces = {each.namespace for at in list(self._seen) for each in self._lost(at)}
        return Deletion(gone - 1, time, tuple(sorted(namespaces)))
