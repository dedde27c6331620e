"""Keeping a watch on every selected type, and taking a new base when one is needed."""

import contextlib
import logging
import time
from functools import partial

from kbackup._archive.contents import ContentsWriter
from kbackup._archive.log.format import Base, unique_stem
from kbackup._archive.log.writer import LogWriter
from kbackup._archive.records import Details, digest
from kbackup._capture.capture import capture, related_rounds
from kbackup._capture.describe import finish_contents
from kbackup._capture.listing import Objects, list_type
from kbackup._capture.scope import Scope, survey
from kbackup._cluster.discovery import discover
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import current_revision
from kbackup._continuous.cluster_identity import ClusterIdentity, FatalWatchError
from kbackup._continuous.continuity import Continuity, Position, Rewound
from kbackup._continuous.events import EventRecorder
from kbackup._continuous.stream import Stream
from kbackup._continuous.witness import Newest, NotingNewest
from kbackup._kube.catalog import is_glob
from kbackup._kube.identity import API_SERVICE, CRD, NAMESPACE, ResourceType
from kbackup._model.progress import Meter
from kbackup._model.selection import opted_out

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

_Place = tuple[str, str]
"""A type's id and a namespace, which is empty for all."""


class Watches:
    def __init__(
        self,
        scope: Scope,
        source_id: str,
        log_writer: LogWriter,
        base_every: float,
        skip_forbidden: bool,
    ) -> None:
        self._log_writer, self._base_every, self._skip_forbidden = (
            log_writer,
            base_every,
            skip_forbidden,
        )
        self._recorder = EventRecorder(_include_future_namespaces(scope), log_writer)
        self._streams: dict[_Place, Stream] = {}
        self._essential: set[_Place] = set()
        """The rest only keep an eye on definitions and shared objects, where that is allowed."""
        self._unreadable: set[str] = set()
        self._based_at = time.monotonic()
        self._rediscover_at = [time.monotonic() + _REDISCOVER_SECONDS]
        self._needs_base = False
        self._continuity = Continuity(
            scope.client,
            ClusterIdentity(scope.client, source_id, log_writer),
            self._positions,
            lambda: self._scope.wanted_namespaces,
        )
        self._doubts_settled = 0
        self._base_at: float | None = None
        """When a base that is needed stops waiting for the watches."""

    @property
    def _scope(self) -> Scope:
        return self._recorder.scope

    @property
    def is_current(self) -> bool:
        return self.lag() == 0

    def lag(self) -> float | None:
        """How many seconds ago every watch was current, or None if the coverage is broken."""
        streams = list(self._streams.items())
        needed = [s for place, s in streams if place in self._essential or not s.ended_by]
        lags = [stream.lag for stream in needed]
        # A check notes its findings before it lets a watch become current, so they are read last.
        if self._continuity.failure or self._is_in_doubt or self._needs_base:
            return None
        if self._recorder.namespaces_changed.is_set() or None in lags:
            return None
        return max(filter(None, lags), default=0)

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
        """Go on from the journal's cursors, to receive what was missed, and then take a base.

        The base is needed because etcd may have been restored meanwhile, and may have passed the
        cursors again.
        """
        scope, cursors = self._scope, self._log_writer.cursors
        for type in scope.types:
            for namespace in ("", *scope.wanted_namespaces):
                if revision := cursors.pop(self._log_writer.cursor_name(type.id, namespace), None):
                    self._start(type, namespace, revision, essential=True)
        for name in cursors:
            self._log_writer.move_cursor(name, None)
        self._needs_base = True

    def take_base(self, meter: Meter) -> tuple[ContentsWriter, Details]:
        """The watches go on meanwhile, so a routine base leaves no hole."""
        log_writer, recorder = self._log_writer, self._recorder
        continuity = self._continuity
        continuity.check()
        doubts, witness, began = continuity.doubts, continuity.witness, time.monotonic()
        if self._needs_base or self._is_in_doubt:
            log_writer.interrupt()
            recorder.forget()
        recorder.namespaces_changed.clear()
        dead = [place for place, stream in self._streams.items() if stream.ended_by]
        replay_from = log_writer.seal() + 1 if log_writer.number else 1
        scope, lookouts = self._scope, self._lookout_revisions()
        writer = ContentsWriter(
            log_writer.store,
            log_writer.prefix,
            log_writer.recipients,
            unique_stem("bases", replay_from) + "/",
        )
        newest = Newest()
        captured = capture(
            scope, lambda: NotingNewest(writer.batch(), newest), meter, self._skip_forbidden
        )
        continuity.check()  # A base must not be half of one history and half of another.
        continuity.based(newest.witness, replacing=witness, began=began)
        contents, details = finish_contents(writer, scope, captured)
        recorder.needs = captured.needs and captured.needs.joined(recorder.needs)
        wanted = {
            (e.type.id, n): (e.type, r) for e in captured.lists for n, r in e.revisions.items()
        }
        with log_writer.changed:
            for place in {*dead, *(self._essential - wanted.keys())}:
                self._drop(place)
            for (_, namespace), (type, revision) in wanted.items():
                self._start(type, namespace, revision, essential=True)
            log_writer.shape = self._shape()
            log_writer.seal(Base(contents=contents, replay_from=replay_from))
        self._unreadable = {each.type.id for each in captured.lists if not each.revisions}
        self._start_lookouts(lookouts)
        self._based_at, self._base_at = time.monotonic(), None
        self._needs_base, self._doubts_settled = False, doubts
        return writer, details

    def maintain(self) -> None:
        """Called again and again. Raises only what cannot be mended."""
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
        elif now >= self._rediscover_at[0]:
            if self._types_have_changed():
                self._rediscover()
            self._adopt_new_types()
            self._rediscover_at = self._rediscover_at[1:] or [now + _REDISCOVER_SECONDS]

    def _waits_for_watches(self, now: float) -> bool:
        self._base_at = self._base_at or now + _CATCH_UP_SECONDS
        settled = all(s.is_current or s.ended_by for s in self._streams.values())
        return not settled and now < self._base_at

    def _start_over(self) -> None:
        """Drop every watch, so that nothing of the lost history is replayed over the next base."""
        self._needs_base = True
        self._log_writer.interrupt()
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
            self._log_writer.seal(rewound=True)
        self._continuity.start_over()

    def _types_have_changed(self) -> bool:
        """Two requests, where a survey reads every namespace and many a CRD."""
        served = discover(self._scope.client.transport)
        return {type.id for type in served} != {type.id for type in self._scope.catalog}

    def _base_is_due(self, now: float) -> bool:
        age, changes = now - self._based_at, self._log_writer.changes_since_base
        return changes >= BASE_AFTER_CHANGES or age >= (
            self._base_every if changes else max(self._base_every, _IDLE_BASE_SECONDS)
        )

    def _handle_ended_watch(self, place: _Place, stream: Stream) -> None:
        cause = stream.ended_by
        if cause is None or self._needs_base or isinstance(cause, Rewound):
            return
        if not isinstance(cause, ApiError):
            raise cause
        if cause.status in (403, 405) and place not in self._essential:
            return
        if cause.status in (403, 405) and not stream.has_worked:
            raise FatalWatchError(
                f"Cannot watch {place[0]}: {cause}. Grant `watch`, or exclude the kind."
            )
        log.warning(
            "Lost track of %s (%s). Taking a new base; the stretch before it is unknown.",
            place[0],
            cause,
        )
        self._needs_base = True

    def _rediscover(self) -> None:
        old = self._scope
        scope = _include_future_namespaces(survey(old.client, old.selection.filters, lenient=True))
        # Labels come from the watch on namespaces, which must be able to see them change.
        watched = self._streams.get(("namespaces", ""))
        if watched and not watched.ended_by:
            for name, labels in scope.namespaces.items():
                if self._needs_base or name not in old.namespaces:
                    old.namespaces[name] = labels
            scope.namespaces = old.namespaces
            scope.selection.namespace_labels = old.namespaces
        self._recorder.scope = scope

    def _adopt_new_types(self) -> None:
        followed = {type_id for type_id, _ in self._essential} | self._unreadable
        for type in self._scope.types:
            if type.id not in followed and "watch" in type.verbs:
                self._continuity.check()
                listed = list_type(self._scope, type, "", partial(_AsChanges, self._recorder))
                for namespace, revision in listed.revisions.items():
                    self._start(listed.type, namespace, revision, essential=True)
                self._needs_base |= bool(listed.gaps)  # Only a base can record a gap.

    def _lookout_revisions(self) -> dict[ResourceType, str]:
        scope = self._scope
        types = {*filter(None, map(scope.catalog.named, (NAMESPACE, CRD, API_SERVICE)))}
        types.update(*related_rounds(scope))
        revisions = {}
        for type in types.difference(scope.types):
            with contextlib.suppress(ApiError):
                revisions[type] = current_revision(scope.client.transport, type)
        return revisions

    def _start_lookouts(self, revisions: dict[ResourceType, str]) -> None:
        for type, revision in revisions.items():
            self._start(type, "", revision, essential=False)

    def _start(self, type: ResourceType, namespace: str, revision: str, essential: bool) -> None:
        place = type.id, namespace
        if place in self._streams:
            return
        if "watch" not in type.verbs:
            log.warning("%s cannot be watched, so it is only as new as each base.", type.id)
            return
        name = self._log_writer.cursor_name(*place)

        def on_progress(revision: str) -> None:
            if essential:
                self._log_writer.move_cursor(name, revision)

        on_progress(revision)
        self._essential |= {place} if essential else set()
        transport = self._scope.client.transport
        self._streams[place] = Stream(
            transport, self._continuity, type, namespace, revision, self._recorder.take, on_progress
        )
        self._streams[place].start()

    def _drop(self, place: _Place) -> None:
        self._streams.pop(place).stop()
        self._essential.discard(place)
        self._log_writer.move_cursor(self._log_writer.cursor_name(*place), None)

    def _shape(self) -> str:
        scope = self._scope
        if scope.selection.filters.namespace_selector:
            names = scope.wanted_namespaces
        else:
            names = sorted(
                name for name, labels in scope.namespaces.copy().items() if opted_out(labels)
            )
        return digest(repr(names).encode())[:12] if names else ""


class _AsChanges:
    """A try that is thrown away does no harm here: the next one records the same objects."""

    def __init__(self, recorder: EventRecorder) -> None:
        self._recorder = recorder

    def add(self, objects: Objects) -> None:
        self._recorder.take_all(objects)

    def keep(self) -> None:
        pass

    def discard(self) -> None:
        pass


def _include_future_namespaces(scope: Scope) -> Scope:
    """Namespaces that do not exist yet, or not any more, must be followed too."""
    filters = scope.selection.filters
    plain = [name for name in filters.namespaces if not is_glob(name)]
    for name in plain:
        scope.namespaces.setdefault(name, {})
    scope.expects_more_namespaces = bool(filters.namespace_selector) or len(plain) < len(
        filters.namespaces
    )
    return scope
