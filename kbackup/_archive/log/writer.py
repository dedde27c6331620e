"""Collecting changes into segments, and writing these to the store in order."""

import hashlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from kbackup._archive.blobs import MAX_RECORD_BYTES, create_key, put_packed, read_key
from kbackup._archive.contents import CHUNK_BYTES
from kbackup._archive.encryption import Recipients
from kbackup._archive.log.format import (
    HEARTBEAT_SECONDS,
    RANGES_KEPT,
    Base,
    Operation,
    Range,
    RecordedChange,
    Segment,
    encode_changes,
    record_name,
    unique_stem,
)
from kbackup._archive.log.reader import Timeline
from kbackup._archive.records import digest, seal
from kbackup._base.errors import ExistsError, NotFoundError, StoreError
from kbackup._base.threads import check_cancelled, pause
from kbackup._base.times import now
from kbackup._kube.identity import Entry, Key
from kbackup.stores import KeyExistsError, KeyMissingError, Store

log = logging.getLogger("kbackup")

# When this much waits for the store, the watches stop reading, and the API server holds the rest.
MOST_WAITING_BYTES = 32 << 20
_LEAST_DRAFT_BYTES = 64 << 10
# A longer pause between two ticks means that this process was not running.
_LONGEST_TICK = timedelta(seconds=10)
_LONGEST_RETRY_SECONDS = 10
_INSTANT = timedelta(microseconds=1)

_Changes = list[tuple[RecordedChange, bytes]]


@dataclass
class _Draft:
    fields: dict[str, Any]
    changes: _Changes
    weight: int
    segment: bytes = field(default=b"", repr=False)


class LogWriter:
    """Watches record into it from their threads. One thread ticks it, and one runs `upload`."""

    def __init__(
        self, store: Store, prefix: str, recipients: Recipients, earlier: Timeline | None = None
    ):
        self.store, self.prefix, self.recipients = store, prefix, recipients
        # Damaged records at the end keep their numbers, and the last sound one gives the state.
        self.number = self.durable = earlier.last if earlier else 0
        tail = earlier.sound_until(earlier.last) if earlier else None
        self._previous, self._last_changes = "", self.number
        if earlier and tail and tail.number == earlier.last:
            self._previous = earlier.record_blob(tail.number).sha256
            if tail.last_changes is not None and not tail.changes:
                self._last_changes = tail.last_changes
        self.namespace_mark = tail.namespace_mark if tail else None
        self.objects = tail.objects if tail else 0
        self.shape = tail.shape if tail else ""
        self.changes_since_base = 0
        self._base_number = tail.base_number if tail else self.number
        self._cursors = dict(tail.cursors) if tail else {}
        self._covered: list[Range] = list(tail.covered) if tail else []
        self._clock = tail.end if tail else now()
        self._size = tail.size if tail else 0
        self._covering = self._renewing = False
        self._open: _Changes = []
        self._open_bytes = 0
        self._status_at: dict[Key, int] = {}
        self._opened_at = self._sealed_at = time.monotonic()
        self._drafts: deque[_Draft] = deque()
        self._waiting_bytes = 0
        self.changed = threading.Condition()

    def cursor_name(self, type_id: str, namespace: str) -> str:
        """Cursors are readable without the key, so they must not give the names away."""
        name = f"{type_id}/{namespace}".rstrip("/")
        return (
            hashlib.sha256((self.prefix + name).encode()).hexdigest()[:12]
            if self.recipients.public_keys
            else name
        )

    @property
    def cursors(self) -> dict[str, str]:
        with self.changed:
            return dict(self._cursors)

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes >= MOST_WAITING_BYTES

    def move_cursor(self, name: str, revision: str | None) -> None:
        """Only after the change at that revision is recorded. None drops the cursor."""
        with self.changed:
            if revision is None:
                self._cursors.pop(name, None)
            else:
                self._cursors[name] = revision

    def record(
        self, operation: Operation, entry: Entry, body: bytes, revision: str, terminating: bool
    ) -> None:
        with self.changed:
            while self.is_full:
                check_cancelled()
                self.changed.wait(0.1)
            change = RecordedChange(self._now(), operation, entry, revision, terminating)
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
            self.objects += {"added": 1, "deleted": -1}.get(operation, 0)
            self.changes_since_base += 1
            if self._open_bytes >= CHUNK_BYTES:
                self.seal()

    def tick(self, ask_lag: Callable[[], float | None], delay: float) -> None:
        """Extend the coverage if every type is being followed, and seal a segment if one is due.

        The time for which a watch is being renewed is covered only once that has succeeded.
        """
        with self.changed:
            moment, lag = self._now(), ask_lag()
            following = lag is not None and not self.is_full
            resumed = following and not (
                self._covering and moment - self._covered[-1][1] < _LONGEST_TICK
            )
            if resumed and lag:  # A stretch begins only when every watch is current.
                following = resumed = False
            if resumed:
                self._covered = [*self._covered[1 - RANGES_KEPT :], (moment, moment)]
            elif following:
                start, end = self._covered[-1]
                self._covered[-1] = start, max(end, moment - timedelta(seconds=lag or 0))
            self._covering, self._renewing = following, bool(lag)
            due = self._opened_at + delay if self._open else self._sealed_at + HEARTBEAT_SECONDS
            # With nothing new, not even coverage, a segment would only hide that it is stuck.
            if resumed or (time.monotonic() >= due and (self._open or following)):
                self.seal()

    def interrupt(self) -> None:
        """End the covered stretch where it stands."""
        with self.changed:
            self._covering = False

    def seal(self, base: Base | None = None, rewound: bool = False, stopped: bool = False) -> int:
        with self.changed:
            self.number += 1
            if base:
                self._base_number, self.objects = self.number, base.contents.objects
                self.changes_since_base = 0
            end = self._now()
            if self._covering and end - self._covered[-1][1] < _LONGEST_TICK and not self._renewing:
                self._covered[-1] = self._covered[-1][0], end
            fields = {
                "number": self.number,
                "end": end,
                "covered": tuple(self._covered),
                "base_number": self._base_number,
                "base": base,
                "objects": max(self.objects, 0),
                "cursors": dict(self._cursors),
                "shape": self.shape,
                "last_changes": self._last_changes,
                "rewound": rewound or None,
                "stopped": stopped or None,
                "namespace_mark": self.namespace_mark,
            }
            if self._open:
                self._last_changes = self.number
            weight = max(self._open_bytes, _LEAST_DRAFT_BYTES)
            self._drafts.append(_Draft(fields, [pair for pair in self._open if pair[1]], weight))
            self._waiting_bytes += weight
            self._open, self._open_bytes, self._status_at = [], 0, {}
            self._sealed_at = time.monotonic()
            self.changed.notify_all()
            return self.number

    def _now(self) -> datetime:
        """Never backwards, whatever happens to the machine's clock."""
        self._clock = max(now(), self._clock + _INSTANT)
        return self._clock

    def upload(self) -> None:
        """Runs until cancelled, and rides out a store that is down."""
        delay = 0.0
        while True:
            with self.changed:
                while not self._drafts:
                    check_cancelled()
                    self.changed.wait(0.5)
            try:
                self.write_next()
                delay = 0
            except StoreError as error:
                delay = min(max(2 * delay, 0.25), _LONGEST_RETRY_SECONDS)
                log.warning("Changes are waiting for the store, and are not durable yet. %s", error)
                pause(delay)

    def write_next(self) -> None:
        draft = self._drafts[0]
        number = draft.fields["number"]
        self._check_still_ours(number)
        draft.segment = draft.segment or self._with_changes_stored(draft)
        try:
            create_key(self.store, self.prefix + record_name(number), draft.segment)
        except KeyExistsError:
            if (
                read_key(self.store, self.prefix + record_name(number), MAX_RECORD_BYTES)
                != draft.segment
            ):
                raise ExistsError(
                    "Another watcher is writing this backup, so this one stops."
                ) from None
        with self.changed:
            self._drafts.popleft()
            self._waiting_bytes -= draft.weight
            self.durable, self._previous = number, digest(draft.segment)
            self.changed.notify_all()

    def _with_changes_stored(self, draft: _Draft) -> bytes:
        blob, base = None, draft.fields["base"]
        if draft.changes:
            stem = unique_stem("changes", draft.fields["number"])
            blob = put_packed(
                self.store, self.prefix, stem, encode_changes(draft.changes), self.recipients
            )
        self._size = sum(each.size for each in base.contents.blobs) if base else self._size
        self._size += blob.size if blob else 0
        return seal(Segment(**draft.fields, changes=blob, size=self._size, previous=self._previous))

    def _check_still_ours(self, number: int) -> None:
        """A number is also free if the log was deleted, or was pruned while this process slept."""
        try:
            if number > 1:
                self.store.open(self.prefix + record_name(number - 1)).close()
        except KeyMissingError:
            raise NotFoundError(
                "The backup was deleted or taken over, so this watcher stops."
            ) from None
