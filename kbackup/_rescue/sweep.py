"""Finding the deletions around a moment. One command deletes many objects, one after another."""

import bisect
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cached_property

from kbackup._base.errors import ClusterError
from kbackup._base.threads import in_background, map_each
from kbackup._base.times import rough_duration
from kbackup._capture.listing import reason_of
from kbackup._capture.revision import read_counter
from kbackup._capture.scope import Scope
from kbackup._cluster.errors import ApiError
from kbackup._kube.identity import ResourceType
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.filters import Filters
from kbackup._model.results import Gap
from kbackup._model.selection import Selection
from kbackup._rescue.clock import Clock
from kbackup._rescue.endings import PastVersion, Watched
from kbackup._rescue.history import Revisions
from kbackup._rescue.moment import RUN_UP, PastMoment
from kbackup._rescue.search import first_where

_BRIEF_RUN_UP = timedelta(minutes=1)
# The API server's own Lease, which may be the only clock, is renewed every 10 s.
_SAME_SWEEP = timedelta(seconds=11)
# Each watch is idle for most of its second.
_WATCHES_AT_ONCE = 96


class Sweep:
    """The revisions around a moment in which deletions count, and the search for these."""

    def __init__(self, history: Revisions, clock: Clock, moment: PastMoment, scope: Scope) -> None:
        self._history, self._clock, self._moment, self._scope = history, clock, moment, scope
        self._times: dict[int, datetime | None] = {}
        self.gaps: list[Gap] = []
        self.repeats: list[tuple[str, int]] = []
        """Each further deletion of a named namespace, with the last revision before it."""
        self.high = max((moment.revision, *moment.namespaces.values()))
        if moment.is_guess or moment.goes_on:
            self.high = history.present

    @cached_property
    def low(self) -> int:
        """The revision at which the run-up begins."""
        revision = self._moment.revision
        if self._moment.is_guess:
            return revision
        low = self._first_with_a_namespace(min(self._history.oldest, revision))
        if end := self._time_of(revision):

            def is_recent(at: int) -> bool:
                return bool((time := self._time_of(at)) and end - time < RUN_UP)

            if not is_recent(low):
                return max(low, first_where(is_recent, low, revision) - 1)
        return low

    def warnings(self) -> list[str]:
        """Warn if the server's history may begin in the middle of the run-up."""
        moment, low = self._moment, self.low
        if moment.is_guess or low == 1 or low > self._history.oldest:
            return []
        start, end = self._time_of(low), self._time_of(moment.revision)
        if not (start and end) or end - start >= _BRIEF_RUN_UP:
            return []
        return [
            f"The API server's history begins only about {rough_duration(end - start)} before "
            "this moment. Whatever was deleted earlier is not saved."
        ]

    def shared_types(self) -> list[ResourceType]:
        """Return the unselected cluster-scoped types whose objects may come along."""
        scope, history = self._scope, self._history
        usual = Selection(Filters(), scope.catalog, {})
        types = [
            type
            for type in filter(usual.collects, scope.catalog)
            if not type.namespaced and scope.selection.may_add(type)
            if not scope.selection.collects(type)
        ]
        if not scope.selection.takes_whole_namespaces:
            return list(filter(history.shares_counter, types))
        counter = read_counter(history.scope, types, history.counter.reference)
        return [type for type in types if counter and type.id in counter.sharing]

    def endings(
        self, selected: Iterable[ResourceType], shared: Iterable[ResourceType] = ()
    ) -> list[PastVersion]:
        """Return the last whole version of each object that was deleted."""
        types, shared = dict.fromkeys(selected, 0), list(shared)
        # A namespace is seldom deleted twice, so the search starts before that is known.
        asking = in_background(self._further_deletions)
        found, self.repeats = self._search(types, shared), asking()
        if not self.repeats:
            return found
        self.high = self._history.present
        return self._search(types, shared)

    @property
    def _teardowns(self) -> list[tuple[str, int]]:
        return [*self._moment.namespaces.items(), *self.repeats]

    def _further_deletions(self) -> list[tuple[str, int]]:
        def of(name: str) -> list[PastVersion]:
            place = Watched(self._scope.client.transport, NAMESPACES, "", name)
            try:
                return place.endings(self._moment.namespaces[name] + 1, self._history.present)
            except ClusterError as error:
                self.lacks(place, error)
                return []

        results = map_each(of, self._moment.namespaces, _WATCHES_AT_ONCE)
        return [(each.entry.name, each.revision) for found in results for each in found]

    def endings_with_definitions(self, last_served: dict[ResourceType, int]) -> list[PastVersion]:
        """Return the endings of types whose CRD was deleted, given each one's last revision."""
        return self._search(last_served, ())

    def _search(
        self, selected: dict[ResourceType, int], shared: Iterable[ResourceType]
    ) -> list[PastVersion]:
        history, low = self._history, self.low
        marks = {self._moment.revision, *(at for _, at in self._teardowns)}

        def search(place: Watched) -> list[PastVersion]:
            # What a namespace needs may be deleted after it, in the same sweep.
            high = self.high if place.type.namespaced else history.present
            try:
                also_at = selected.get(place.type, 0)
                found = place.endings(low, high, also_at, marks) if low < high else []
                return found + self._in_later_namespaces(place)
            except ClusterError as error:
                if place.type in selected:
                    self.lacks(place, error)
                return []

        transport = history.scope.client.transport
        places = (
            Watched(transport, type, namespace)
            for type in (*selected, *shared)
            for namespace in history.places(type)
        )
        return [each for found in map_each(search, places, _WATCHES_AT_ONCE) for each in found]

    def lacks(self, place: Watched, error: ClusterError) -> None:
        reason = reason_of(error) if isinstance(error, ApiError) else str(error).rstrip(".")
        self.gaps.append(
            Gap(
                group=place.type.group,
                resource=place.type.resource,
                namespace=place.namespace or None,
                reason=f"what was deleted in the run-up: {reason}",
            )
        )

    def is_among(self, revision: int, deletions: list[int]) -> bool:
        """Return whether a revision is within seconds of one of the sorted `deletions`."""
        position = bisect.bisect(deletions, revision)
        if (time := self._time_of(revision)) is None:
            return 0 < position < len(deletions)
        nearest = map(self._time_of, deletions[max(position - 1, 0) : position + 1])
        return any(other and abs(other - time) <= _SAME_SWEEP for other in nearest)

    def _in_later_namespaces(self, place: Watched) -> list[PastVersion]:
        """Return the objects of the namespaces that were deleted after the moment.

        The namespace controller may not have reached them yet.
        """
        return [
            version
            for name, revision in self._teardowns
            if place.type.namespaced and place.namespace in ("", name)
            if revision > self._moment.revision
            for version in Watched(place.transport, place.type, name).at(revision).values()
            if version.is_whole
        ]

    def _first_with_a_namespace(self, low: int) -> int:
        """Raise `low` to the revision at which the first of the named namespaces was created.

        Nothing can have been deleted from them earlier.
        """
        history, scope, revision = self._history, self._scope, self._moment.revision
        if not (history.shares_counter(NAMESPACES) and history.scope.lists_one_by_one):
            return low

        def birth_of(name: str) -> int:
            place = Watched(scope.client.transport, NAMESPACES, "", name)
            birth = birth_before(place, revision)
            earlier = place.endings(low, birth - 1) if low < birth <= revision else []
            return birth_before(place, min(e.revision for e in earlier)) if earlier else birth

        def birth_before(place: Watched, last: int) -> int:
            uids = place.at(last).keys()

            def exists(at: int) -> bool:
                return not uids.isdisjoint(place.at(at))

            return low if exists(low) else first_where(exists, low, last)

        try:
            return min((revision, *map_each(birth_of, scope.wanted_namespaces, 8)))
        except ApiError:
            return low

    def _time_of(self, revision: int) -> datetime | None:
        if revision not in self._times:
            self._times[revision] = self._clock.time_of(revision)
        return self._times[revision]
