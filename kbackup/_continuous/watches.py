"""Keeping a watch on every selected type, and taking a new base when one is needed."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial

from kbackup._archive.envelope import digest
from kbackup._archive.log.format import Base
from kbackup._archive.log.writer import LogWriter, Place
from kbackup._archive.records import Details
from kbackup._capture.capture import capture
from kbackup._capture.describe import describe
from kbackup._capture.listing import Listed, list_type
from kbackup._capture.related import related_rounds
from kbackup._capture.revision import choose_pin
from kbackup._capture.scope import Scope, survey
from kbackup._capture.sinks import CallbackSink
from kbackup._cluster.discovery import discover
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import current_revision
from kbackup._continuous.cluster_identity import ClusterIdentity, FatalWatchError
from kbackup._continuous.continuity import Continuity, Position, Rewound
from kbackup._continuous.events import EventRecorder
from kbackup._continuous.stream import Stream
from kbackup._continuous.witness import Newest
from kbackup._kube.catalog import is_glob
from kbackup._kube.identity import API_SERVICE, CRD, NAMESPACE, Entry, ResourceType
from kbackup._model.progress import Meter
from kbackup._model.selection import NamespaceLabels, opted_out

log = logging.getLogger("kbackup")

# A new base keeps replay short: hourly if anything changed, sooner after very many changes, and
# daily in any case, because a day's heartbeats are 1,440 records to read.
BASE_AFTER_CHANGES = 100_000
_IDLE_BASE_SECONDS = 24 * 3600
# For callers who may not watch CRDs, and because discovery lags a little behind them.
_REDISCOVER_SECONDS = 60
_REDISCOVER_AFTER_CHANGE_SECONDS = (0.3, 1.5, 6)
# Watches that catch up before a base is read do not replay over it, or need a second one.
_CATCH_UP_SECONDS = 5


class Watches:
    """Keeps a watch on every selected type, and takes a new base when changes were missed.

    Auxiliary watches follow definitions and shared objects, where that is allowed. They have no
    cursor, and are needed for coverage only while they run.
    """

    def __init__(
        self,
        scope: Scope,
        source_id: str,
        log_writer: LogWriter,
        base_every: float,
        skip_forbidden: bool,
    ) -> None:
        self._log_writer = log_writer
        self._base_every, self._skip_forbidden = base_every, skip_forbidden
        self._recorder = EventRecorder(_include_future_namespaces(scope), log_writer)
        self._streams: dict[Place, Stream] = {}
        self._selected: set[Place] = set()
        """The places that are not auxiliary."""
        self._unreadable: set[str] = set()
        self._based_at = time.monotonic()
        self._rediscover_at = [time.monotonic() + _REDISCOVER_SECONDS]
        self._needs_base = False
        self._known_types = {type.id for type in scope.catalog}
        """The ids of the served types that are followed, or need not be."""
        self._types_known_at, self._has_new_types = log_writer.now(), False
        self._defined_at: dict[str, datetime] = {}
        """When the first change to each CRD was received. Its name is its type's id."""
        self._continuity = Continuity(
            scope.client,
            ClusterIdentity(scope.client, source_id, log_writer),
            self._positions,
            lambda: self._scope.wanted_namespaces,
        )
        self._doubts_settled = 0
        self._base_at: float | None = None
        """The time at which a needed base is taken, even if the watches have not caught up."""

    @property
    def _scope(self) -> Scope:
        return self._recorder.scope

    @property
    def is_current(self) -> bool:
        return self.lag() == 0

    def lag(self) -> float | None:
        """Return how many seconds ago every watch was current, or None if coverage is broken."""
        lags = [stream.lag for stream in self.needed()]
        # A check notes its findings before it lets a watch become current, so they are read last.
        if self._continuity.failure or self._is_in_doubt or self._needs_base:
            return None
        if self._recorder.namespaces_changed.is_set() or None in lags:
            return None
        return max(filter(None, lags), default=0)

    def needed(self) -> list[Stream]:
        """Return the watches on which the coverage depends."""
        streams = list(self._streams.items())
        return [s for place, s in streams if place in self._selected or not s.ended_by]

    def check_continuity(self) -> None:
        self._continuity.check()

    def knows_every_type(self) -> bool:
        """Ask the server whether it has a new type. If so, `maintain` adopts that at once."""
        asked_at = self._log_writer.now()
        if self._served_types() <= self._known_types:
            self._types_known_at = asked_at
            return True
        self._has_new_types = True
        return False

    @property
    def _is_in_doubt(self) -> bool:
        return self._continuity.doubts > self._doubts_settled

    def _positions(self) -> list[Position]:
        return [each for stream in list(self._streams.values()) if (each := stream.position)]

    @property
    def is_quiet(self) -> bool:
        waiting = self._recorder.types_changed.is_set() or len(self._rediscover_at) > 2
        return not waiting and all(s.is_quiet or s.ended_by for s in list(self._streams.values()))

    def stop(self) -> None:
        for stream in list(self._streams.values()):
            stream.stop()

    def resume(self) -> None:
        """Go on from the log's cursors, to receive what was missed, and then take a base.

        The base is needed because etcd may have been restored meanwhile, and may have passed the
        cursors again.
        """
        namespaces = ("", *self._scope.wanted_namespaces)
        types = {(type.id, name): type for type in self._scope.types for name in namespaces}
        for place, revision in self._log_writer.keep_cursors(types).items():
            self._start_selected(types[place], place[1], revision)
        self._needs_base = True

    def take_base(self, meter: Meter) -> tuple[Details, Counter[str]]:
        """Take a base, and watch every type from it on. Returns its details, and counts by type.

        The watches go on meanwhile, so a routine base leaves no hole.
        """
        log_writer, recorder, continuity = self._log_writer, self._recorder, self._continuity
        continuity.check()
        doubts, witness, began = continuity.doubts, continuity.witness, time.monotonic()
        if self._is_in_doubt:
            log_writer.withdraw()
        if self._needs_base or self._is_in_doubt:
            log_writer.interrupt()
            recorder.forget()
        recorder.namespaces_changed.clear()
        dead = [place for place, stream in self._streams.items() if stream.ended_by]
        unseen_since = self._unfollowed_types() if self._selected else {}
        recorder.begin_base()
        writer, replay_from = log_writer.begin_base()
        scope, auxiliary, newest = self._scope, self._auxiliary_revisions(), Newest()
        pin = choose_pin(scope)
        captured = capture(scope, pin, writer.batch, meter, self._skip_forbidden, newest.note)
        continuity.check()  # A base must not be half of one history and half of another.
        continuity.based(newest.witness, replacing=witness, began=began)
        details = describe(scope, captured, writer.counts)
        contents = writer.finish(details, captured.catalog, point_in_time=not details.unpinned)
        recorder.adopt_base(captured)
        wanted = {(each.type.id, name) for each in captured.lists for name in each.revisions}
        with log_writer.adding_base(
            Base(contents=contents, replay_from=replay_from), self._shape()
        ):
            for place in {*dead, *(self._selected - wanted)}:
                self._drop(place)
            for listed in captured.lists:
                self._follow(listed)
            if unseen_since:
                log_writer.withdraw(min(unseen_since.values()))
        self._unreadable = {each.type.id for each in captured.lists if not each.revisions}
        for type, revision in auxiliary.items():
            if self._can_start(type, ""):
                self._start(type, "", revision, on_progress=lambda _: None)
        self._based_at, self._base_at = time.monotonic(), None
        self._needs_base, self._doubts_settled = False, doubts
        return details, writer.counts

    def maintain(self) -> None:
        """Do what is due: replace lost watches, take a base, or look for new types."""
        if isinstance(self._continuity.failure, Rewound):
            self._start_over()
        elif self._continuity.failure:
            raise self._continuity.failure
        if self._is_in_doubt and not self._needs_base:
            log.warning(
                "Lost contact with the cluster, and etcd may have been restored meanwhile. "
                "Taking a new base; the stretch before it is unknown."
            )
            self._needs_base = True
        for place, stream in list(self._streams.items()):
            self._handle_ended_watch(place, stream)
        now = time.monotonic()
        if self._recorder.types_changed.is_set():
            self._rediscover_at = [now + delay for delay in _REDISCOVER_AFTER_CHANGE_SECONDS]
            self._recorder.types_changed.clear()
        self._needs_base |= self._recorder.namespaces_changed.is_set()
        if self._needs_base and self._waits_for_watches(now):
            return
        if (self._needs_base or self._base_is_due(now)) and not self._log_writer.is_full:
            self._rediscover()
            with contextlib.suppress(Rewound):  # The next call starts over.
                self.take_base(Meter(None, "backup"))
        elif self._has_new_types or now >= self._rediscover_at[0]:
            served = self._served_types()
            if served != {type.id for type in self._scope.catalog}:
                self._rediscover()
            self._adopt_new_types()
            self._known_types = served & {type.id for type in self._scope.catalog}
            self._has_new_types = False
            if now >= self._rediscover_at[0]:
                self._rediscover_at = self._rediscover_at[1:] or [now + _REDISCOVER_SECONDS]

    def _waits_for_watches(self, now: float) -> bool:
        self._base_at = self._base_at or now + _CATCH_UP_SECONDS
        settled = all(s.is_current or s.ended_by for s in self._streams.values())
        return not settled and now < self._base_at

    def _start_over(self) -> None:
        """Drop every watch, so that nothing of the lost history is replayed over the next base."""
        self._needs_base = True
        self._log_writer.withdraw()
        if streams := list(self._streams.values()):
            log.warning(
                "etcd seems to have been restored: %s. Taking a new base; the stretch before it "
                "is unknown, and earlier moments stay readable.",
                self._continuity.failure,
            )
            self.stop()
            for stream in streams:
                stream.await_last_event()
            for place in list(self._streams):
                self._drop(place)
            self._log_writer.close_segment(rewound=True)
        self._continuity.start_over()

    def _served_types(self) -> set[str]:
        """Return the ids of the served types. It uses discovery, which is cheaper than `survey`."""
        return {type.id for type in discover(self._scope.client.transport)}

    def _base_is_due(self, now: float) -> bool:
        age, changes = now - self._based_at, self._log_writer.changes_since_base
        if not changes:
            return age >= max(self._base_every, _IDLE_BASE_SECONDS)
        return changes >= BASE_AFTER_CHANGES or age >= self._base_every

    def _handle_ended_watch(self, place: Place, stream: Stream) -> None:
        """Ask for a new base if a watch has ended, or raise if that cannot help."""
        cause = stream.ended_by
        if cause is None or self._needs_base or isinstance(cause, Rewound):
            return
        if not isinstance(cause, ApiError | RecursionError):
            raise cause
        if isinstance(cause, ApiError) and cause.status in (403, 405):
            if place not in self._selected:
                return
            if not stream.has_worked:
                raise FatalWatchError(
                    f"Cannot watch {place[0]}: {cause}. Grant `watch`, or exclude the kind."
                )
        # The next base records a type with such an object as a gap.
        too_deep = isinstance(cause, RecursionError)
        log.warning(
            "Lost track of %s (%s). Taking a new base; the stretch before it is unknown.",
            place[0],
            "an object is nested too deeply to be read" if too_deep else cause,
        )
        self._needs_base = True

    def _rediscover(self) -> None:
        old = self._scope
        scope = _include_future_namespaces(survey(old.client, old.selection.filters, lenient=True))
        # Labels come from the watch on namespaces, which must be able to see them change.
        watched = self._streams.get(("namespaces", ""))
        if watched and not watched.ended_by:
            self._recorder.extend_scope(scope, relabel=self._needs_base)
        else:
            self._recorder.replace_scope(scope)

    def _adopt_new_types(self) -> None:
        # A discarded try does no harm here: the next one records the same objects.
        as_changes = CallbackSink(partial(self._recorder.take, "ADDED"))
        for type, since in self._unfollowed_types().items():
            self._continuity.check()
            listed = list_type(self._scope, type, "", lambda: as_changes)
            self._follow(listed)
            self._needs_base |= bool(listed.gaps)  # Only a base can record a gap.
            if listed.revisions or listed.gaps:
                self._log_writer.withdraw(since)

    def _unfollowed_types(self) -> dict[ResourceType, datetime]:
        """Map each new selected type to the time since which it may have objects."""
        followed = {type_id for type_id, _ in self._selected} | self._unreadable
        known_at = self._types_known_at
        return {
            type: max(known_at, self._defined_at.get(type.id, known_at))
            for type in self._scope.types
            if type.id not in followed and "watch" in type.verbs
        }

    def _take(self, event: str, entry: Entry, body: bytes) -> None:
        if entry.type.qualified_kind == CRD:
            self._defined_at.setdefault(entry.name, self._log_writer.now())
        self._recorder.take(event, entry, body)

    def _auxiliary_revisions(self) -> dict[ResourceType, str]:
        scope = self._scope
        types = {*filter(None, map(scope.catalog.named, (NAMESPACE, CRD, API_SERVICE)))}
        types.update(*related_rounds(scope))
        revisions = {}
        for type in types.difference(scope.types):
            with contextlib.suppress(ApiError):
                revisions[type] = current_revision(scope.client.transport, type)
        return revisions

    def _follow(self, listed: Listed) -> None:
        for namespace, revision in listed.revisions.items():
            self._start_selected(listed.type, namespace, revision)

    def _start_selected(self, type: ResourceType, namespace: str, revision: str) -> None:
        if self._can_start(type, namespace):
            place = type.id, namespace
            self._log_writer.move_cursor(place, revision)
            self._selected.add(place)
            self._start(type, namespace, revision, partial(self._log_writer.move_cursor, place))

    def _can_start(self, type: ResourceType, namespace: str) -> bool:
        if (type.id, namespace) in self._streams:
            return False
        if "watch" not in type.verbs:
            log.warning("%s cannot be watched, so it is only as new as each base.", type.id)
            return False
        return True

    def _start(
        self, type: ResourceType, namespace: str, revision: str, on_progress: Callable[[str], None]
    ) -> None:
        place = type.id, namespace
        transport = self._scope.client.transport
        self._streams[place] = Stream(
            transport,
            self._continuity,
            self._log_writer,
            type,
            namespace,
            revision,
            self._take,
            on_progress,
        )
        self._streams[place].start()

    def _drop(self, place: Place) -> None:
        if place in self._selected:  # Nothing will confirm its last silence now.
            self._log_writer.withdraw(self._streams[place].alive_at)
        self._streams.pop(place).stop()
        self._selected.discard(place)
        self._log_writer.move_cursor(place, None)

    def _shape(self) -> str:
        scope = self._scope
        if scope.selection.filters.namespace_selector:
            names = scope.wanted_namespaces
        else:
            names = sorted(
                name for name, labels in dict(scope.namespaces).items() if opted_out(labels)
            )
        return digest(repr(names).encode())[:12] if names else ""


def _include_future_namespaces(scope: Scope) -> Scope:
    """Add the namespaces that the filters name, but that do not exist yet, or not any more."""
    filters = scope.selection.filters
    named: NamespaceLabels = {name: {} for name in filters.namespaces if not is_glob(name)}
    open_ended = bool(filters.namespace_selector) or any(map(is_glob, filters.namespaces))
    scope = scope.with_namespaces({**named, **scope.namespaces})
    return replace(scope, expects_more_namespaces=open_ended)
