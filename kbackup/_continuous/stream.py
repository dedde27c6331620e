"""One watch on one type, kept going across dropped connections."""

import contextlib
import logging
import math
import random
import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta

import msgspec

from kbackup._archive.log.writer import LogWriter
from kbackup._base.crews import start_thread
from kbackup._base.errors import ClusterError
from kbackup._base.retry import Budget, with_retries
from kbackup._base.threads import check_cancelled, pause, poll, stop_with
from kbackup._cluster.errors import ApiError
from kbackup._cluster.lists import current_revision
from kbackup._cluster.paths import path_of
from kbackup._cluster.transport import Transport
from kbackup._continuous.continuity import Continuity, Position
from kbackup._continuous.witness import Witness
from kbackup._kube.identity import Entry, ResourceType
from kbackup._kube.manifests import decode, dig, index_items
from kbackup._kube.metadata import metadata_of

log = logging.getLogger("kbackup")

OnEvent = Callable[[str, Entry, bytes], None]

# After connecting, the server sends what was missed without a pause. Silence means it is done.
_QUIET_SECONDS = 0.4
# A watch that the server ends on schedule is renewed within this, and that is no loss of coverage.
_RENEWAL_SECONDS = 2
_WATCH_SECONDS = (300, 600)
# After a stall the next watch may hang too, and only a watch that ends shows that it did not.
_TRIAL_SECONDS = 15
# The shortest timeout that the server accepts.
_PROBE_SECONDS = 1
# How long a watch may take to receive what its probe has received.
_FOLLOWING_SECONDS = 5
# A type that is refused for this long is left to the next base, which records it as a gap.
_GIVE_UP_SECONDS = 30
_FINAL_REFUSALS = (403, 404, 405, 410)
_RECONNECTING = Budget(tries=math.inf, first_wait=0.1, longest_wait=3)


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


_decode_event = msgspec.json.Decoder(_WatchEvent).decode


def _checked(event: _WatchEvent) -> _WatchEvent:
    if event.type == "ERROR":
        status = bytes(event.object)
        raise ApiError(dig(decode(status), "code") or 500, status)
    return event


class Stream:
    """Runs one watch in a thread, and reconnects until it is stopped or `ended_by` an error."""

    def __init__(
        self,
        transport: Transport,
        continuity: Continuity,
        log_writer: LogWriter,
        type: ResourceType,
        namespace: str,
        revision: str,
        on_event: OnEvent,
        on_progress: Callable[[str], None],
    ) -> None:
        self.type, self.namespace = type, namespace
        self.ended_by: BaseException | None = None
        self.has_worked = False
        self._transport, self._revision = transport, revision
        self._on_event, self._on_progress = on_event, on_progress
        self._continuity, self._log_writer = continuity, log_writer
        self.alive_at = log_writer.now()
        """The watch's last sign of life. Up to then, no change was held up on the way."""
        self.is_stalled = False
        """True if the watch was found open but stuck, and has given no sign of life since."""
        self._may_have_missed = self._has_hung_up = False
        self._stop, self._delivering = threading.Event(), threading.Lock()
        self._is_open = self._is_checked = False
        self._hang_up: Callable[[], None] = lambda: None
        self._idle_since: float | None = None
        """When the watch fell idle. None while it is disconnected, or busy with an event."""
        self._caught_up = False
        self._renewing_since: float | None = None
        self._goal = ""
        self._tried_at = 0.0
        self._refused_since: float | None = None

    def start(self) -> None:
        start_thread(self._run, f"kbackup watch {self.type.id}")

    @property
    def position(self) -> Position | None:
        revision = self._revision
        if not revision.isdecimal():
            return None
        return Position(self.type, self.namespace, int(revision))

    @property
    def is_current(self) -> bool:
        return (self.is_quiet or self._caught_up) and self._is_checked and not self._may_have_missed

    @property
    def awaits_probe(self) -> bool:
        """Whether the watch is silent after a broken connection, and so may be alive or dead."""
        return self._may_have_missed and self.is_quiet and not self.is_stalled

    @property
    def is_renewing(self) -> bool:
        """Whether the watch was current until the server ended it, and may soon be so again."""
        if self._renewing_since is None or self.ended_by or not self._caught_up:
            return False
        if self._may_have_missed:
            return False
        return time.monotonic() - self._renewing_since < _RENEWAL_SECONDS

    @property
    def lag(self) -> float | None:
        """How many seconds ago the watch was last current, or None if it is no longer following."""
        if self.is_current:
            return 0
        since = self._renewing_since
        return time.monotonic() - since if since and self.is_renewing else None

    @property
    def is_quiet(self) -> bool:
        idle_since = self._idle_since
        return idle_since is not None and time.monotonic() - idle_since > _QUIET_SECONDS

    def stop(self) -> None:
        self._stop.set()
        self._disconnect()

    def _disconnect(self) -> None:
        self._has_hung_up = True
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            self._hang_up()

    def probe(self) -> None:
        """Watch from the same revision for a moment. Note a sign of life, or else reconnect."""
        began, alive_at = self._log_writer.now(), self.alive_at
        try:
            last = self._last_revision_ahead()
        except ApiError as error:
            # A busy server gives no verdict. Any other refusal is for a new watch to deal with.
            if error.status in _FINAL_REFUSALS and self.alive_at == alive_at:
                self._may_have_missed = True
                self._disconnect()
            return
        except (ClusterError, msgspec.DecodeError, RecursionError):
            if not self._has_hung(began):
                return
        else:
            if last is not None and self._has_hung(began):  # A stall has just ended.
                self._log_writer.withdraw(alive_at)
            ended = min(began + timedelta(seconds=_PROBE_SECONDS), self._log_writer.now())
            if self._may_have_missed and not self._is_checked:
                return  # It may be another cluster that has answered.
            if last is None or poll(lambda: self._has_reached(last), _FOLLOWING_SECONDS):
                self.alive_at = max(self.alive_at, ended)
                self._may_have_missed = self._has_hung_up
                return
        if self.alive_at == alive_at and self.is_quiet:
            self.is_stalled = self._may_have_missed = True
            self._disconnect()

    def _has_hung(self, began: datetime) -> bool:
        return self._log_writer.now() - began >= timedelta(seconds=_FOLLOWING_SECONDS)

    def _last_revision_ahead(self) -> str | None:
        """Return the revision of the last change that this watch has not received yet, if any."""
        path, last = path_of(self.type, self.namespace), None
        query = {"watch": "true", "resourceVersion": self._revision}
        for line in self._transport.lines(path, query, _PROBE_SECONDS, lambda _: None):
            last = metadata_of(_checked(_decode_event(line)).object).resource_version
        return last

    def _has_reached(self, revision: str) -> bool:
        own = self._revision
        numeric = own.isdecimal() and revision.isdecimal()
        return int(own) >= int(revision) if numeric else own == revision

    def _note_life(self) -> None:
        self.alive_at = self._log_writer.now()
        self.is_stalled = self._may_have_missed = False

    def await_last_event(self) -> None:
        """After `stop`, wait until the watch delivers no more events."""
        with self._delivering:
            pass

    def _run(self) -> None:
        stop_with(self._stop)
        try:
            self._keep_watching()
        except BaseException as error:
            self.ended_by = error

    def _keep_watching(self) -> None:
        while True:
            self._refused_since = None
            with_retries(self._watch, self._budget_for, self._broke_off)
            if time.monotonic() - self._tried_at < 1:  # A server may end every watch at once.
                pause(0.2 * random.uniform(0.8, 1.2))
            check_cancelled()

    def _budget_for(self, error: Exception) -> Budget | None:
        if error is self._continuity.failure:
            return None
        if isinstance(error, ApiError):
            self._refused_since = self._refused_since or self._tried_at
            refused_for = self._tried_at - self._refused_since
            if error.status in _FINAL_REFUSALS or refused_for > _GIVE_UP_SECONDS:
                return None
        return _RECONNECTING if isinstance(error, ClusterError | msgspec.DecodeError) else None

    def _broke_off(self, error: Exception, seconds: float) -> float:
        log.debug("The watch on %s broke off: %s", self.type.id, error)
        return seconds

    def _end_idling(self) -> None:
        """Stop counting silence. If it was long enough, the watch has caught up."""
        if self.is_quiet:
            self._caught_up = True
        self._idle_since = None

    def _watch(self) -> None:
        self._goal, self._tried_at = "", time.monotonic()
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": self._revision}
        path, seconds = path_of(self.type, self.namespace), random.randint(*_WATCH_SECONDS)
        seconds = _TRIAL_SECONDS if self.is_stalled else seconds
        due, on_schedule = time.monotonic() + seconds, False
        try:
            for line in self._transport.lines(path, query, seconds, self._opened):
                self._end_idling()
                with self._delivering:
                    check_cancelled()
                    self._take(_decode_event(line))
                self._idle_since = time.monotonic()
            if self._has_hung_up:
                raise ClusterError("kbackup has ended it.")
            self._note_life()
            on_schedule = time.monotonic() > due - _RENEWAL_SECONDS
            self._renewing_since = time.monotonic()
            self._end_idling()
        except Exception:
            self._caught_up, self._may_have_missed = False, True
            raise
        finally:
            was_open = self._is_open
            self._idle_since, self._is_open, self._is_checked = None, False, False
            self._continuity.disconnected(was_open, not (on_schedule or self._stop.is_set()))

    def _opened(self, hang_up: Callable[[], None]) -> None:
        self._hang_up, self.has_worked, self._has_hung_up = hang_up, True, False
        check_cancelled()
        self._is_open = True
        self._continuity.connected()
        # Checking after connecting leaves no time in which the server could be exchanged.
        self._continuity.check()
        if not self.is_renewing:
            self._caught_up = False
        self._idle_since, self._is_checked = time.monotonic(), True

    def _take(self, event: _WatchEvent) -> None:
        metadata = metadata_of(_checked(event).object)
        if event.type != "BOOKMARK":
            if self._may_have_missed:  # It may have been made at any time since.
                self._log_writer.withdraw(self.alive_at)
            entry, body = index_items(self.type, [event.object])[0]
            self._on_event(event.type, entry, body)
            if witness := Witness.of(entry, metadata, event.type == "DELETED"):
                self._continuity.witness = witness
        self._note_life()
        self._revision = metadata.resource_version or self._revision
        self._on_progress(self._revision)
        if not self._caught_up:
            # A busy type is never quiet. It has caught up once it passes the present revision.
            self._goal = self._goal or current_revision(self._transport, self.type, self.namespace)
            numeric = self._goal.isdecimal() and self._revision.isdecimal()
            self._caught_up = numeric and int(self._revision) >= int(self._goal)
