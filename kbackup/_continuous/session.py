"""The threads of a running continuous backup."""

import logging
import math
import threading
from collections.abc import Callable

from kbackup._archive.log.coverage import ORDINARY_LAG
from kbackup._archive.log.format import Segment
from kbackup._archive.log.writer import LogWriter
from kbackup._archive.reader import BackupReader
from kbackup._base.crews import start_thread
from kbackup._base.errors import (
    ClusterError,
    StoreError,
    UsageError,
)
from kbackup._base.retry import Budget, with_retries
from kbackup._base.threads import Cancelled, finishes_within, pause, poll, stop_with, wait_for
from kbackup._base.times import now
from kbackup._continuous.cluster_identity import FatalWatchError
from kbackup._continuous.confirming import Confirmer
from kbackup._continuous.watches import Watches

log = logging.getLogger("kbackup")

_TICK_SECONDS = 0.1
# A segment is closed after this share of the allowed delay; the rest is for writing it.
_COLLECTING_SHARE = 0.5
# With the time to settle, this is under what the command allows itself after SIGTERM.
_CLOSING_SECONDS = 12
_LAST_SETTLING_SECONDS = 4.5
_SETTLING_SECONDS = 2
_STARTING_SECONDS = 10
_SLOW_STORE_SECONDS = 5
_OUTAGE = Budget(tries=math.inf, first_wait=0.5, longest_wait=30)


class Session:
    """Runs a continuous backup. Threads tick the log, store it, keep the watches and probe them.

    The first failure of any of them stops the session, and is raised by its next call.
    """

    def __init__(
        self, reader: BackupReader, log_writer: LogWriter, watches: Watches, max_delay: float
    ) -> None:
        self.reader, self._log_writer, self._watches = reader, log_writer, watches
        self._stop, self._stop_uploading = threading.Event(), threading.Event()
        self._failure: BaseException | None = None
        self._delay = max_delay * _COLLECTING_SHARE
        self._confirmer, self._began = Confirmer(watches, log_writer, max_delay), now()
        self._ticker = self._in_background(self._tick, self._stop)
        self._in_background(self._maintain, self._stop)
        self._in_background(self._confirm, self._stop)
        self._in_background(log_writer.upload, self._stop_uploading)

    @property
    def has_stopped(self) -> bool:
        return self._stop.is_set()

    @property
    def last_stored(self) -> Segment | None:
        return self._log_writer.last_stored

    @property
    def problem(self) -> str:
        """Why a change that is made now would not be stored in time, or ""."""
        if self.has_stopped:
            return "it has stopped"
        waiting = self._log_writer.waiting_since
        if waiting and (now() - waiting).total_seconds() > self._delay + _SLOW_STORE_SECONDS:
            return "its changes are waiting for the store"
        if self._watches.lag() is None or not (self.last_stored and self.last_stored.covered):
            return "it does not follow every type"
        if now() - max(self._log_writer.confirmed, self._began) > ORDINARY_LAG:
            return "its watches give no sign of life"
        return ""

    def await_start(self) -> None:
        """Wait for the watches to catch up, so that coverage has begun when the caller goes on."""
        self._await(lambda: self._watches.is_current, _STARTING_SECONDS)
        if self._failure:
            self.close()
        self._log_writer.tick(self._watches.lag, self._delay)

    def flush(self, seconds: float) -> None:
        self._raise_failure()
        if self.has_stopped:
            raise UsageError("The watch is closed.")
        if not self._settle(seconds):
            raise ClusterError(f"The watch has not caught up with the cluster in {seconds:g} s.")
        self._make_durable(seconds)

    def wait(self) -> None:
        wait_for(self._stop)
        self._raise_failure()

    def close(self) -> None:
        if self._stop_uploading.is_set():
            return
        try:
            if self._failure is None:
                finishes_within(self._catch_up, _LAST_SETTLING_SECONDS)
            self._stop.set()
            self._ticker.join()
            self._make_durable(_CLOSING_SECONDS, stopped=True)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Stop at once, and store nothing more."""
        self._stop.set()
        self._watches.stop()
        self._stop_uploading.set()

    def _await(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Wait until the condition holds or the session fails. False means that time ran out."""
        return poll(lambda: self._failure is not None or condition(), seconds)

    def _settle(self, seconds: float) -> bool:
        """Wait for the watches to be current, and then catch up. Return False if time ran out."""
        is_current = self._await(lambda: self._watches.is_current, seconds)
        return is_current and finishes_within(self._catch_up, max(seconds, _STARTING_SECONDS))

    def _catch_up(self) -> None:
        """Wait for the events that are in transit, and confirm the time up to them."""

        def confirm() -> None:
            self._await(lambda: self._watches.is_current and self._confirmer.confirm(), math.inf)

        confirm()
        self._await(lambda: self._watches.is_quiet, _SETTLING_SECONDS)
        if self._log_writer.has_unconfirmed_changes:
            confirm()

    def _make_durable(self, seconds: float, stopped: bool = False) -> None:
        self._raise_failure()
        self._log_writer.tick(self._watches.lag, self._delay)
        number = self._log_writer.close_segment(stopped=stopped)
        if not self._await(lambda: self._log_writer.durable >= number, seconds):
            raise StoreError(
                f"The latest changes could not be written in {seconds:g} s. The next watcher of "
                "this name resumes from the last durable segment."
            )
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _tick(self) -> None:
        while not self._stop.wait(_TICK_SECONDS):
            self._log_writer.tick(self._watches.lag, self._delay)

    def _confirm(self) -> None:
        while not self._stop.wait(_TICK_SECONDS):
            self._confirmer.do_what_is_due()

    def _maintain(self) -> None:
        try:
            while True:
                pause(_TICK_SECONDS)
                with_retries(self._watches.maintain, _budget_for, _warn)
        except FatalWatchError:
            self._store_what_was_received()
            raise

    def _store_what_was_received(self) -> None:
        self._watches.stop()
        self._log_writer.interrupt()
        number = self._log_writer.close_segment(stopped=True)
        self._await(lambda: self._log_writer.durable >= number, _CLOSING_SECONDS)

    def _in_background(self, work: Callable[[], None], until: threading.Event) -> threading.Thread:
        def run() -> None:
            stop_with(until)
            try:
                work()
            except Cancelled:
                pass
            except BaseException as error:
                self._failure = self._failure or error
                self._stop.set()
                self._watches.stop()

        return start_thread(run, f"kbackup {work.__name__}")


def _budget_for(error: Exception) -> Budget | None:
    if isinstance(error, ClusterError | StoreError) and not isinstance(error, FatalWatchError):
        return _OUTAGE
    return None


def _warn(error: Exception, seconds: float) -> float:
    log.warning("%s Trying again in %.1f s.", error, seconds)
    return seconds
