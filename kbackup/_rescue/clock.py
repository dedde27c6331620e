"""Telling the time of a revision, and the revision of a time.

Kubernetes dates no revision. But an object has both the revision and the second of its last write,
and the control plane writes its Leases every few seconds.
"""

import itertools
import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from kbackup._base.errors import ClusterError
from kbackup._base.threads import map_each
from kbackup._base.times import now
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import ResourceType
from kbackup._kube.metadata import Metadata
from kbackup._kube.types.constants import LEASES
from kbackup._rescue.history import Revisions
from kbackup._rescue.search import first_where, spread

_SECOND = timedelta(seconds=1)
# The API server renews its Lease every 10 s, and a leader its own every 2 s.
_LEASES_STALE_AFTER = timedelta(minutes=1)
# Each look lists every selected type, while compaction comes nearer.
_MOST_LOOKS = 24
_LOOK_SECONDS = 3


class Write(NamedTuple):
    """A revision, and the second in which it was made."""

    revision: int
    time: datetime


class Bracket:
    """Narrows down the last revision that was made before a moment."""

    def __init__(self, moment: datetime, present: int) -> None:
        self._moment, self._before = moment, list[Write]()
        self.high = present
        """The highest revision that can precede the moment."""

    def add(self, objects: Iterable[Metadata]) -> None:
        for each in objects:
            if (written := each.written) and each.resource_version.isdecimal():
                write = Write(int(each.resource_version), written)
                # A write in the moment's own second may be the mistake, so it counts as later.
                if write.time + _SECOND <= self._moment:
                    self._before.append(write)
                else:
                    self.high = min(self.high, write.revision - 1)

    @property
    def last(self) -> Write | None:
        """The last write that is known to precede the moment."""
        writes = (each for each in self._before if each.revision <= self.high)
        # A write that only removes a field keeps its old time, so it looks older than it is.
        return max(writes, key=lambda each: (each.time, each.revision), default=None)


class Clock:
    """Dates the revisions of one history."""

    def __init__(self, history: Revisions) -> None:
        self._history = history

    def time_of(self, revision: int) -> datetime | None:
        """Return a time up to 10 s before the revision was made.

        Return None without the control plane's Leases.
        """
        return _newest(self._leases(revision)) if self._has_leases else None

    def bracket(self, moment: datetime) -> Bracket:
        """Find the writes on both sides of a moment."""
        history = self._history
        bracket = Bracket(moment, history.present)

        def is_later(revision: int) -> bool:
            leases = self._leases(revision)
            bracket.add(leases)
            return bool((newest := _newest(leases)) and newest + _SECOND > moment)

        if self._has_leases and not is_later(history.oldest):
            first_where(is_later, history.oldest, history.present)
        looked, deadline = set[int](), time.monotonic() + _LOOK_SECONDS
        while len(looked) < _MOST_LOOKS and time.monotonic() < deadline:
            low = max(history.oldest, bracket.last.revision + 1 if bracket.last else 0)
            revision = next((at for at in spread(low, bracket.high) if at not in looked), None)
            if revision is None:
                break
            looked.add(revision)
            bracket.add(self._selected(revision))
        return bracket

    @cached_property
    def _has_leases(self) -> bool:
        is_readable = self._history.shares_counter(LEASES)
        newest = _newest(self._leases(self._history.present)) if is_readable else None
        return newest is not None and now() - newest < _LEASES_STALE_AFTER

    def _leases(self, revision: int) -> list[Metadata]:
        try:
            return self._history.metadata(LEASES, revision, places=["kube-system"])
        except ClusterError:
            return []

    def _selected(self, revision: int) -> Iterable[Metadata]:
        history = self._history

        def some_of_type(type: ResourceType) -> list[Metadata]:
            try:
                return history.metadata(type, revision, most_pages=1)
            except ApiError:
                return []

        types = filter(history.shares_counter, history.scope.types)
        return itertools.chain(*map_each(some_of_type, types, history.scope.client.concurrency))


def _newest(objects: Iterable[Metadata]) -> datetime | None:
    return max(filter(None, (each.written for each in objects)), default=None)
