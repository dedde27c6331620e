"""Choosing the revision to save."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from kbackup._base.errors import ClusterError, NotFoundError, UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._base.threads import in_background, map_each
from kbackup._base.times import now, rough_duration, timestamp
from kbackup._cluster.errors import ApiError
from kbackup._kube.catalog import is_glob
from kbackup._kube.identity import Key, ResourceType
from kbackup._kube.metadata import Metadata
from kbackup._kube.types.constants import NAMESPACES
from kbackup._model.results import Gap
from kbackup._rescue.clock import Clock
from kbackup._rescue.deletion import Deletion, DeletionSearch
from kbackup._rescue.endings import PastVersion, Watched
from kbackup._rescue.history import Revisions

RUN_UP = timedelta(minutes=5)
SNAPSHOT_ADVICE = "What is older can be had from an etcd snapshot: kbackup import snapshot.db"


@dataclass(frozen=True)
class PastMoment:
    """A revision, and why it was chosen."""

    revision: int
    chosen: str
    time: datetime | None = None
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()
    is_guess: bool = False
    """Whether nothing shows that the revision precedes the loss."""
    namespaces: Mapping[str, int] = field(default_factory=dict)
    """The named namespaces that were deleted, each with the last revision before that."""
    goes_on: bool = False
    """Whether one of those namespaces exists again, so that deletions up to now count."""
    named: Key | None = None
    """The object whose deletion was asked for."""


class Chooser:
    """Finds the revision that the arguments ask for, or raises that it is too late."""

    def __init__(self, history: Revisions) -> None:
        self._history, self._scope, self.clock = history, history.scope, Clock(history)

    def too_late(self, problem: str) -> NotFoundError:
        self._history.forget_oldest()
        oldest = self._history.oldest
        if oldest == 1:
            return NotFoundError(f"{problem} The API server still has its whole history.")
        if time := self.clock.time_of(oldest):
            limit = f"about {timestamp(time)}, {rough_duration(now() - time)} ago"
        else:
            limit = f"revision {oldest}, which with etcd is usually five to ten minutes ago"
        return NotFoundError(
            f"{problem} It may be too late: the API server goes back only to {limit}. "
            f"{SNAPSHOT_ADVICE}"
        )

    def before(self, type: ResourceType, name: str) -> PastMoment:
        what = f"{type.kind} {name}"
        search = self._search(type, name)
        # Trying revisions can miss a brief life, and then finds no deletion or an earlier one.
        deletion = search.among(self._replayed(type, name)) or search.find(self._oldest_of(type))
        if deletion is None:
            state = (
                "exists, and no deletion of it" if search.live else "is gone, and no trace of it"
            )
            raise self.too_late(f"The {what} {state} was found.{self._similar(type, name)}")
        if len(deletion.namespaces) > 1:
            places = some_of(deletion.namespaces)
            raise UsageError(f"A {what} was deleted in each of: {places}. Name one with -n.")
        named = Key.of(type.qualified_kind, name, *deletion.namespaces)
        chosen = f"just before the {what} was deleted"
        return PastMoment(deletion.revision, chosen, deletion.time, named=named)

    def at(self, wanted: datetime) -> PastMoment:
        asked = timestamp(wanted)
        bracket, oldest = self.clock.bracket(wanted), self._history.oldest
        if bracket.high < oldest:
            raise self.too_late(f"The state at {asked} is not to be had.")
        if (last := bracket.last) and last.revision >= oldest:
            return PastMoment(last.revision, f"the last write known to precede {asked}", last.time)
        if time := self.clock.time_of(oldest):
            return PastMoment(oldest, f"the nearest to {asked}", time)
        reason = (
            f"whatever was deleted between {asked} and the oldest revision that the server has. "
            "Without the Leases in kube-system, it cannot be told which came first"
        )
        gap = Gap(group="*", resource="*", reason=reason)
        return replace(self.oldest(), gaps=(gap,))

    def oldest(self) -> PastMoment:
        if self._history.oldest >= self._history.present:
            raise self.too_late("The API server has nothing but the present.")
        return PastMoment(self._history.oldest, "the oldest that the server has", is_guess=True)

    def for_namespaces(self) -> PastMoment:
        """Return the moment before a named namespace was first deleted, or else the oldest."""
        if not self._scope.selection.filters.namespaces:
            return self.oldest()
        if not self._history.shares_counter(NAMESPACES):
            warning = (
                "You may not list namespaces, so this is the oldest moment that the server has. "
                "--before KIND/NAME gives the last moment before one object was deleted."
            )
            return replace(self.oldest(), warnings=(warning,))
        names = self._named_namespaces()
        oldest = self._oldest_of(NAMESPACES)
        searched = map_each(lambda name: self._deletion_of(name, oldest), names, 4)
        results = dict(zip(names, searched, strict=True))
        deleted = {name: found for name, (found, _) in results.items() if found}
        lost = [name for name, (found, is_live) in results.items() if not (found or is_live)]
        if lost and not deleted:
            hint = self._similar(NAMESPACES, lost[0])
            raise self.too_late(f"No trace of the namespace {some_of(lost)} was found.{hint}")
        if not deleted:
            return self.oldest()
        firsts = map_each(
            lambda name: self._first_of_loop(name, deleted[name], oldest()), deleted, 4
        )
        deleted = dict(zip(deleted, firsts, strict=True))
        name, first = min(deleted.items(), key=lambda pair: pair[1].revision)
        chosen = f"just before the Namespace {name} was deleted"
        if later := [other for other in deleted if other != name]:
            chosen += f", and likewise for {some_of(later)}"
        revisions = {name: each.revision for name, each in deleted.items()}
        goes_on = any(results[name][1] for name in deleted)
        return PastMoment(first.revision, chosen, first.time, namespaces=revisions, goes_on=goes_on)

    def _first_of_loop(self, namespace: str, deletion: Deletion, low: int) -> Deletion:
        """Return the first of a namespace's deletions that followed closely on each other.

        Where a sync deletes and creates it in a loop, the first held what cannot be made again.
        """
        endings = self._endings(NAMESPACES, namespace, low, deletion.revision)
        for earlier in sorted((each.revision for each in endings), reverse=True):
            if earlier < self._history.oldest:
                break
            start, end = map(self.clock.time_of, (earlier, deletion.revision))
            if start and end and end - start >= RUN_UP:
                break
            deletion = replace(deletion, revision=earlier, time=None)
        return deletion

    def _endings(self, type: ResourceType, name: str, low: int, high: int) -> list[PastVersion]:
        """Return the objects of a name, or of any for "", deleted between two revisions."""
        history, transport = self._history, self._scope.client.transport
        places = [Watched(transport, type, namespace, name) for namespace in history.places(type)]

        def endings(place: Watched) -> list[PastVersion]:
            return place.endings(low, high) if low < high else []

        try:
            return [each for found in map_each(endings, places, 8) for each in found]
        except ApiError:  # Compacted meanwhile. The run-up makes a gap of what it lacks.
            return []

    def _named_namespaces(self) -> list[str]:
        """Return the namespaces that -n names, and those that match a glob and may be gone."""
        patterns, history = self._scope.selection.filters.namespaces, self._history
        names = {name for name in patterns if not is_glob(name)}
        if any(map(is_glob, patterns)):
            present = history.metadata(NAMESPACES, None)
            live = {each.uid for each in present if not each.deleted}
            earlier = self._look(NAMESPACES, "", min(history.oldest, history.present)) or ()
            whole = (each for each in earlier if not each.deleted)
            # A namespace that was terminating at the oldest revision is no recent loss.
            stuck = {each.uid for each in earlier if each.deleted}
            ended = self._endings(NAMESPACES, "", history.oldest, history.present)
            since = (each.metadata for each in ended)
            for each in (*whole, *since, *present):
                wanted = self._scope.selection.wants_namespace(each.name)
                if wanted and each.uid not in live | stuck:
                    names.add(each.name)
        return sorted(names)

    def _deletion_of(
        self, namespace: str, oldest: Callable[[], int]
    ) -> tuple[Deletion | None, bool]:
        search = self._search(NAMESPACES, namespace)
        found = search.find(oldest)
        if found is None and not search.was_always_there(oldest()):
            found = search.among(self._replayed(NAMESPACES, namespace))
        return found, bool(search.live)

    def _oldest_of(self, type: ResourceType) -> Callable[[], int]:
        """Begin to find how far back one type goes. Asking every type would delay the reading."""
        return in_background(lambda: self._history.oldest_of(type))

    def _replayed(self, type: ResourceType, name: str) -> list[int]:
        ended = self._endings(type, name, self._history.oldest, self._history.present)
        return [each.revision for each in ended]

    def _search(self, type: ResourceType, name: str) -> DeletionSearch:
        places = self._history.places(type)
        return DeletionSearch(
            lambda revision: self._look(type, name, revision),
            self._history.present,
            is_unique=not type.namespaced or (len(places) == 1 and places != [""]),
        )

    def _look(self, type: ResourceType, name: str, revision: int) -> list[Metadata] | None:
        try:
            found = self._history.metadata(type, revision, name)
        except ApiError as error:
            if error.is_compacted:
                return None
            raise ClusterError(f"The past of {type.id} cannot be listed: {error}") from error
        selection = self._scope.selection
        if selection.filters.namespace_selector:  # A deleted namespace's labels are not known yet.
            return found
        return [m for m in found if not m.namespace or selection.wants_namespace(m.namespace)]

    def _similar(self, type: ResourceType, name: str) -> str:
        history = self._history
        revisions = (history.present, min(history.oldest, history.present))
        names = {each.name for at in revisions for each in self._look(type, "", at) or ()}
        return "" if name in names else suggestion(name, names)
