"""Collecting changes into segments, and writing these to the store in order."""

import hashlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from kbackup._archive.blobs import MAX_RECORD_BYTES, create_key, put_packed, read_key
from kbackup._archive.contents import CHUNK_BYTES, ContentsWriter
from kbackup._archive.encryption import Recipients
from kbackup._archive.envelope import digest, seal
from kbackup._archive.keys.signers import Signer
from kbackup._archive.log.format import (
    HEARTBEAT_SECONDS,
    RANGES_KEPT,
    Base,
    NamespaceMark,
    Operation,
    Range,
    RecordedChange,
    Segment,
    encode_changes,
    record_name,
    unique_stem,
)
from kbackup._archive.log.reader import EARLIEST, Timeline
from kbackup._base.errors import ExistsError, NotFoundError, StoreError
from kbackup._base.retry import Budget, with_retries
from kbackup._base.threads import check_cancelled
from kbackup._base.times import now
from kbackup._kube.identity import Entry, Key
from kbackup.stores import KeyExistsError, KeyMissingError, Store

log = logging.getLogger("kbackup")

# When this much waits for the store, the watches stop reading, and the API server holds the rest.
MOST_WAITING_BYTES = 32 << 20
_LEAST_SEGMENT_BYTES = 64 << 10
# A longer pause between two ticks means that this process was not running.
_LONGEST_TICK = timedelta(seconds=10)
_STORE_IS_DOWN = Budget(tries=math.inf, first_wait=0.25, longest_wait=10)
_INSTANT = timedelta(microseconds=1)

Place = tuple[str, str]
"""What one watch follows: a type's id, and a namespace, which is empty for all."""

_Changes = list[tuple[RecordedChange, bytes]]


@dataclass
class _Unsent:
    """A closed segment that is not in the store yet."""

    segment: Segment
    """The segment, without `changes`, `size` and `previous`, which are set when it is stored."""
    changes: _Changes
    weight: int
    record: bytes = field(default=b"", repr=False)
    """The encoded record.

    It is set once the changes are stored, so retries write the same bytes.
    """


class LogWriter:
    """Collects changes into numbered segments, and stores these in order.

    Watches record into it from their threads. One thread ticks it, and one runs `upload`.
    """

    def __init__(
        self,
        store: Store,
        prefix: str,
        recipients: Recipients,
        signer: Signer | None = None,
        earlier: Timeline | None = None,
    ):
        self._signer = signer
        self._signed_prefix = earlier.reader.record.signed_prefix if earlier else prefix
        self._store, self._prefix, self._recipients = store, prefix, recipients
        # Damaged records at the end keep their numbers, and the last sound one gives the state.
        self._number = self.durable = earlier.last if earlier else 0
        tail = earlier.sound_until(earlier.last) if earlier else None
        self._previous, self._last_changes = "", self._number
        if earlier and tail and tail.number == earlier.last:
            self._previous = earlier.record_blob(tail.number).sha256
            if tail.last_changes is not None and not tail.changes:
                self._last_changes = tail.last_changes
        self._namespace_mark = tail.namespace_mark if tail else None
        self._objects = tail.objects if tail else 0
        self._shape = tail.shape if tail else ""
        self.changes_since_base = 0
        self._base_number = tail.base_number if tail else self._number
        self._cursors = dict(tail.cursors) if tail else {}
        self._covered: list[Range] = list(tail.covered) if tail else []
        """The stretches in which every watch seemed current. Only what is confirmed is stored."""
        self._clock = self.confirmed = self._changed_at = tail.end if tail else now()
        self._has_confirmation = False
        self._size = tail.size if tail else 0
        self._covering = self._renewing = False
        self._open: _Changes = []
        self._open_bytes = 0
        self._status_at: dict[Key, int] = {}
        self._opened_at = time.monotonic()
        self._unsent: deque[_Unsent] = deque()
        self._waiting_bytes = 0
        self._changed = threading.Condition()
        self.last_stored: Segment | None = None

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes >= MOST_WAITING_BYTES

    @property
    def waiting_since(self) -> datetime | None:
        """When the oldest segment that is not in the store yet was closed."""
        with self._changed:
            return self._unsent[0].segment.end if self._unsent else None

    def _cursor_name(self, place: Place) -> str:
        """Return a place's name as records store it.

        Records need no key, so names must be hidden.
        """
        name = "/".join(place).rstrip("/")
        if not self._recipients.public_keys:
            return name
        return hashlib.sha256((self._prefix + name).encode()).hexdigest()[:12]

    def keep_cursors(self, places: Iterable[Place]) -> dict[Place, str]:
        """Return the revisions from which these places resume, and drop every other cursor."""
        by_name = {self._cursor_name(place): place for place in places}
        with self._changed:
            self._cursors = {n: at for n, at in self._cursors.items() if at and n in by_name}
            return {by_name[name]: revision for name, revision in self._cursors.items()}

    def move_cursor(self, place: Place, revision: str | None) -> None:
        """Note that every change up to a revision is recorded. None drops the cursor."""
        name = self._cursor_name(place)
        with self._changed:
            if revision is None:
                self._cursors.pop(name, None)
            else:
                self._cursors[name] = revision

    def marked_namespace(self, namespaces: list[str]) -> tuple[str, NamespaceMark | None]:
        """Return the marked namespace and its mark, or else the first namespace and None."""
        mark = self._namespace_mark
        for name in namespaces:
            if mark and mark.name == self._cursor_name(("namespaces", name)):
                return name, mark
        return namespaces[0], None

    def mark_namespace(self, name: str, uid: str, revision: int) -> None:
        spelt = self._cursor_name(("namespaces", name))
        self._namespace_mark = NamespaceMark(name=spelt, uid=uid, revision=revision, seen=now())

    def begin_base(self) -> tuple[ContentsWriter, int]:
        """Return a writer for a new base, and the first segment to replay over it."""
        replay_from = self.close_segment() + 1 if self._number else 1
        folder = unique_stem("bases", replay_from) + "/"
        return ContentsWriter(self._store, self._prefix, self._recipients, folder), replay_from

    @contextmanager
    def adding_base(self, base: Base, shape: str) -> Iterator[None]:
        """Close a segment with this base. No other thread writes while the block moves cursors."""
        with self._changed:
            yield
            self._shape = shape
            self.close_segment(base)

    def record(
        self, operation: Operation, entry: Entry, body: bytes, revision: str, terminating: bool
    ) -> None:
        """Add a change once there is room. Of consecutive status changes, only the last is kept."""
        with self._changed:
            while self.is_full:
                check_cancelled()
                self._changed.wait(0.1)
            change = RecordedChange(self.now(), operation, entry, revision, terminating)
            self._changed_at = change.time
            if not self._open:
                self._opened_at = time.monotonic()
            earlier = self._status_at.pop(entry.key, None)
            if operation == "status" and earlier is not None:
                self._open_bytes -= len(self._open[earlier][1])
                self._open[earlier] = self._open[earlier][0], b""
            if operation == "status":
                self._status_at[entry.key] = len(self._open)
            self._open.append((change, body))
            self._open_bytes += len(body)
            self._objects += {"added": 1, "deleted": -1}.get(operation, 0)
            self.changes_since_base += 1
            if self._open_bytes >= CHUNK_BYTES:
                self.close_segment()

    def tick(self, ask_lag: Callable[[], float | None], delay: float) -> None:
        """Extend the coverage if every type is being followed, and close a segment if one is due.

        The time for which a watch is being renewed is covered only once that has succeeded.
        """
        with self._changed:
            moment, lag = self.now(), ask_lag()
            following = lag is not None and not self.is_full
            resumed = following and not self._is_covering(moment)
            if resumed and lag:  # A stretch begins only when every watch is current.
                following = resumed = False
            if resumed:
                self._covered = [*self._covered[1 - RANGES_KEPT :], (moment, moment)]
            elif following:
                start, end = self._covered[-1]
                self._covered[-1] = start, max(end, moment - timedelta(seconds=lag or 0))
            self._covering, self._renewing = following, bool(lag)
            is_due = time.monotonic() >= self._opened_at + delay
            # A segment with no new changes or coverage would only hide that the watcher is stuck.
            if resumed or (is_due if self._open else following and self._has_confirmation):
                self.close_segment()

    @property
    def has_unconfirmed_changes(self) -> bool:
        return self._changed_at > self.confirmed

    def confirmation_interval(self, soonest: float) -> float:
        """Return the seconds between confirmations: the minimum while changes are waiting."""
        return (
            min(soonest, HEARTBEAT_SECONDS) if self.has_unconfirmed_changes else HEARTBEAT_SECONDS
        )

    def confirm(self, moment: datetime) -> None:
        """Note that every watch was alive at this moment or later."""
        with self._changed:
            self._has_confirmation |= moment > self.confirmed
            self.confirmed = max(self.confirmed, moment)

    def withdraw(self, since: datetime = EARLIEST) -> None:
        """Make sure that no later confirmation covers the time from this moment until now."""
        with self._changed:
            self._covered = self._covered_until(max(since, self.confirmed))
            self._covering = False

    def _covered_until(self, moment: datetime) -> list[Range]:
        """Return the covered stretches, cut off at the moment.

        Each keeps its first instant, because it began with a sign of life or a base.
        """
        return [(start, max(start, min(end, moment))) for start, end in self._covered]

    def _is_covering(self, moment: datetime) -> bool:
        return self._covering and moment - self._covered[-1][1] < _LONGEST_TICK

    def interrupt(self) -> None:
        """End the covered stretch where it stands."""
        with self._changed:
            self._covering = False

    def close_segment(
        self, base: Base | None = None, *, rewound: bool = False, stopped: bool = False
    ) -> int:
        """Queue the open changes for the store, and return their segment's number."""
        with self._changed:
            self._number += 1
            if base:
                self._base_number, self._objects = self._number, base.contents.objects
                self.changes_since_base = 0
            end = self.now()
            if self._is_covering(end) and not self._renewing:
                self._covered[-1] = self._covered[-1][0], end
            segment = Segment(
                number=self._number,
                end=end,
                covered=tuple(self._covered_until(self.confirmed)),
                base_number=self._base_number,
                base=base,
                objects=max(self._objects, 0),
                cursors=dict(self._cursors),
                shape=self._shape,
                last_changes=self._last_changes,
                rewound=rewound or None,
                stopped=stopped or None,
                namespace_mark=self._namespace_mark,
                size=0,
                previous="",
            )
            if self._open:
                self._last_changes = self._number
            changes = [(change, body) for change, body in self._open if body]
            weight = max(self._open_bytes, _LEAST_SEGMENT_BYTES)
            self._unsent.append(_Unsent(segment, changes, weight))
            self._waiting_bytes += weight
            self._open, self._open_bytes, self._status_at = [], 0, {}
            self._has_confirmation = False
            self._changed.notify_all()
            return self._number

    def now(self) -> datetime:
        """Return a time later than any before, whatever happens to the machine's clock."""
        with self._changed:
            self._clock = max(now(), self._clock + _INSTANT)
            return self._clock

    def upload(self) -> None:
        """Store closed segments until cancelled, and wait for a store that is down."""

        def warn(error: Exception, seconds: float) -> float:
            log.warning("Changes are waiting for the store, and are not durable yet. %s", error)
            return seconds

        while True:
            with self._changed:
                while not self._unsent:
                    check_cancelled()
                    self._changed.wait(0.5)
            with_retries(self.write_next, _STORE_IS_DOWN.only_for(StoreError), warn)

    def write_next(self) -> None:
        """Store the oldest closed segment."""
        unsent = self._unsent[0]
        number = unsent.segment.number
        key = self._prefix + record_name(number)
        self._check_still_ours(number)
        unsent.record = unsent.record or self._store_changes(unsent)
        try:
            create_key(self._store, key, unsent.record)
        except KeyExistsError:
            if read_key(self._store, key, MAX_RECORD_BYTES) != unsent.record:
                raise ExistsError(
                    "Another watcher is writing this backup, so this one stops."
                ) from None
        with self._changed:
            self.last_stored = self._unsent.popleft().segment
            self._waiting_bytes -= unsent.weight
            self.durable, self._previous = number, digest(unsent.record)
            self._changed.notify_all()

    def _store_changes(self, unsent: _Unsent) -> bytes:
        """Store a segment's changes, and return its record."""
        segment, blob = unsent.segment, None
        size = self._size
        if segment.base:
            size = sum(each.size for each in segment.base.contents.blobs)
        if unsent.changes:
            stem, lines = unique_stem("changes", segment.number), encode_changes(unsent.changes)
            blob = put_packed(self._store, self._prefix, stem, lines, self._recipients)
            size += blob.size
        self._size = size
        stored = {"changes": blob, "size": size, "previous": self._previous}
        key = self._signed_prefix + record_name(segment.number)
        return seal(segment.model_copy(update=stored), self._signer, key)

    def _check_still_ours(self, number: int) -> None:
        """Raise if the segment before is gone: the log was deleted, or pruned meanwhile."""
        try:
            if number > 1:
                self._store.open(self._prefix + record_name(number - 1)).close()
        except KeyMissingError:
            raise NotFoundError(
                "The backup was deleted or taken over, so this watcher stops."
            ) from None
