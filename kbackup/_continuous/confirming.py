"""Finding out whether silent watches have missed nothing. Only then does their time count.

A healthy watch can be silent for ever: the server sends a bookmark once a minute at best, and none
for an idle type. So can one behind a balancer that keeps it open and passes nothing on. A second
watch of one second, from the same revision, tells them apart.
"""

import logging
import math
import time
from datetime import timedelta

from kbackup._archive.log.writer import LogWriter
from kbackup._base.errors import ClusterError
from kbackup._base.retry import Budget
from kbackup._base.threads import run_each
from kbackup._continuous.stream import Stream
from kbackup._continuous.watches import Watches

log = logging.getLogger("kbackup")

# Each is idle for its second. 500 types take five seconds.
_PROBES_AT_ONCE = 128
# While changes come in, rounds are as frequent as this average allows, and at least once a minute.
_PROBES_PER_SECOND = 2
_RETRYING = Budget(tries=math.inf, first_wait=2, longest_wait=60)


class Confirmer:
    """Probes the silent watches in rounds, and tells the log up to when all were alive."""

    def __init__(self, watches: Watches, log_writer: LogWriter, max_delay: float) -> None:
        self._watches, self._log_writer, self._max_delay = watches, log_writer, max_delay
        self._round_at = time.monotonic()
        self._retry_at, self._failures = -math.inf, 0
        self._has_warned = False

    def do_what_is_due(self) -> None:
        streams, started = self._watches.needed(), time.monotonic()
        if started < self._retry_at:
            return
        soonest = max(self._max_delay, len(streams) / _PROBES_PER_SECOND)
        interval = self._log_writer.confirmation_interval(soonest)
        if reconnected := [stream for stream in streams if stream.awaits_probe]:
            run_each(Stream.probe, reconnected, _PROBES_AT_ONCE)
            is_done = not any(stream.awaits_probe for stream in reconnected)
        elif started - self._round_at >= interval and self._watches.lag() is not None:
            is_done = self.confirm(timedelta(seconds=interval / 4))
        else:
            return
        self._failures = 0 if is_done else self._failures + 1
        if self._failures:
            self._retry_at = time.monotonic() + _RETRYING.wait_after(self._failures)

    def confirm(self, tolerance: timedelta = timedelta()) -> bool:
        """Confirm the time up to `tolerance` ago, or later. Returns whether that succeeded."""
        watches, started = self._watches, time.monotonic()
        goal = self._log_writer.now() - tolerance

        def probe_if_silent(stream: Stream) -> None:
            if stream.alive_at < goal:
                stream.probe()
                self._warn_if_stalled(stream)

        run_each(probe_if_silent, watches.needed(), _PROBES_AT_ONCE)
        alive_at = min((each.alive_at for each in watches.needed()), default=goal)
        if alive_at < goal:
            return False
        try:
            watches.check_continuity()  # After a restore of etcd, probes are silent too.
            if not watches.knows_every_type():
                return False
        except ClusterError:
            return False
        if watches.lag() is None:
            return False
        self._log_writer.confirm(alive_at)
        self._round_at, self._has_warned = started, False
        self._retry_at, self._failures = -math.inf, 0
        return True

    def _warn_if_stalled(self, stream: Stream) -> None:
        if stream.is_stalled and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The watch on %s is open, but passes nothing on. Nothing is covered from its last "
                "sign of life until it works again. Check any proxy or balancer on the way.",
                stream.type.id,
            )
