"""Telling a restore that is still running from one that was killed.

A running restore stores an empty key every few seconds. An undo refuses a restore that still
does, and tells a silent one to stop, in case it was only suspended.
"""

import contextlib
import logging
import threading
import time

from kbackup._archive.clock import store_time
from kbackup._archive.restores import RestoreRecord, is_told_to_stop, put_beat, signs_of_life
from kbackup._base.crews import start_thread
from kbackup._base.errors import Error, StoreError, UsageError
from kbackup._base.processes import has_exited
from kbackup._base.processes import this_process as this_process
from kbackup._base.threads import Cancelled, finishes_within, poll
from kbackup.stores import Store

log = logging.getLogger("kbackup")

BEAT_SECONDS = 5.0
# So many beats in a row must be missing, so that a slow store does not make a restore look dead.
_SILENT_BEATS = 4

_running_here: set[str] = set()


class Heartbeat:
    """Shows that a restore is running, until it is closed."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._closed, self._is_stopped = threading.Event(), False
        self._lock, self._beats = threading.Lock(), 0
        # The monotonic clock stands still while a laptop sleeps.
        self._last = time.time()
        _running_here.add(name)
        start_thread(self._run)

    def close(self) -> None:
        self._closed.set()
        _running_here.discard(self._name)

    def check(self) -> None:
        """Raise if an undo has told this restore to stop. After a long silence, ask the store."""
        if self._has_been_silent():
            with self._lock:
                if self._has_been_silent():
                    finishes_within(self._beat, BEAT_SECONDS)
                    self._last = time.time()
        if self._is_stopped:
            raise Error("It was silent for so long that an undo has taken it back.")

    def _has_been_silent(self) -> bool:
        return time.time() - self._last > BEAT_SECONDS * (_SILENT_BEATS - 1)

    def _run(self) -> None:
        with contextlib.suppress(Cancelled):
            while not self._closed.wait(BEAT_SECONDS):
                self._beat()

    def _beat(self) -> None:
        began = time.time()
        self._beats += 1
        with contextlib.suppress(StoreError):  # An undo could not use this store either.
            put_beat(self._store, self._name, self._beats)
            self._is_stopped |= is_told_to_stop(self._store, self._name)
            self._last = began


def refuse_if_running(record: RestoreRecord) -> None:
    """Raise if a restore whose record has no end is still running."""
    started = record.started
    if _is_running(record):
        what = "undo" if started.undoes else "restore"
        raise UsageError(
            f"The {what} {started.name} of {started.user} is still running, so nothing was undone. "
            "Let it finish or stop it, and then try again."
        )


def _is_running(record: RestoreRecord) -> bool:
    started, store = record.started, record.store
    if started.process and started.process == this_process():
        return started.name in _running_here
    if has_exited(started.process):
        return False
    signs = signs_of_life(store, started.name)
    if any(each.key.endswith("/ended.json") for each in signs):
        return True  # It has ended only just now, so what was read of it is out of date.
    silent = store_time(store) - max(each.modified for each in signs)
    left = (started.heartbeat or BEAT_SECONDS) * _SILENT_BEATS - max(0, silent.total_seconds())
    if left <= 0 or not started.heartbeat:
        return False
    log.info("Waiting up to %.0f s to see whether %s is still running.", left, started.name)
    return poll(lambda: len(signs_of_life(store, started.name)) > len(signs), left)
