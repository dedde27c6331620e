"""Running a continuous backup."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Self, Unpack

from kbackup._api.backup import checked_labels, warn_about
from kbackup._api.stored_backup import Backup, load_backup
from kbackup._archive.commits import read_record
from kbackup._archive.encryption import Identities, Recipients
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.writer import LogWriter
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._archive.series import series_of
from kbackup._archive.writer import BackupWriter, refuses_overwriting
from kbackup._base.arguments import checked
from kbackup._base.errors import (
    ClusterError,
    DamagedError,
    Error,
    ExistsError,
    NotFoundError,
    StoreError,
    UsageError,
)
from kbackup._base.schema import OneOrMany, listed, validate_options
from kbackup._base.text import some_of
from kbackup._base.threads import Cancelled, pause, poll, stop_with
from kbackup._base.times import Duration, parse_duration
from kbackup._capture.scope import survey
from kbackup._cluster.cluster import Cluster, client_of
from kbackup._continuous.cluster_identity import FatalWatchError
from kbackup._continuous.watches import Watches
from kbackup._display.progress import ProgressOption, reporting
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup.stores import Store, StoreLike, open_store

log = logging.getLogger("kbackup")

_TICK_SECONDS = 0.1
# A segment is sealed after this share of the allowed delay; the rest is for writing it.
_SEALING_SHARE = 0.5
# With the time to settle, this is under what the command allows itself after SIGTERM.
_CLOSING_SECONDS = 12
_IN_FLIGHT_SECONDS = 0.5
_SETTLING_SECONDS = 2


class Watch:
    """A continuous backup that is running in background threads. Leaving `with` stops it."""

    def __init__(
        self, reader: BackupReader, log_writer: LogWriter, watches: Watches, delay: float
    ) -> None:
        self._reader, self._log_writer, self._watches = reader, log_writer, watches
        self._stop, self._stop_uploading = threading.Event(), threading.Event()
        self._failure: BaseException | None = None
        self._delay = delay * _SEALING_SHARE
        self._threads = [
            self._in_background(self._tick, self._stop),
            self._in_background(self._maintain, self._stop),
            self._in_background(log_writer.upload, self._stop_uploading),
        ]

    @property
    def name(self) -> str:
        return self._reader.record.name

    def flush(self, timeout: Duration = 60) -> Backup:
        """Let the changes that are on their way arrive, store them, and return the backup."""
        seconds = parse_duration(timeout).total_seconds()
        self._check_running()
        if not poll(lambda: self._failure or self._watches.is_current, seconds):
            raise ClusterError(f"The watch has not caught up with the cluster in {seconds:g} s.")
        self._settle()
        self._make_durable(seconds)
        return load_backup(self._reader)

    def wait(self) -> None:
        """Block until the watch is closed, or raise what made it stop."""
        while not self._stop.wait(1):
            pass
        self._raise_failure()

    def close(self) -> None:
        """Write what has been received, and stop."""
        if self._stop_uploading.is_set():
            return
        try:
            if self._failure is None:
                poll(lambda: self._failure or self._watches.is_current, _SETTLING_SECONDS)
                self._settle()
            self._stop.set()
            self._threads[0].join()
            self._make_durable(_CLOSING_SECONDS, stopped=True)
        finally:
            self._stop.set()
            self._watches.stop()
            self._stop_uploading.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Watch {self.name!r}: {'stopped' if self._stop.is_set() else 'running'}>"

    def _settle(self) -> None:
        """Give the events that are on their way the time to arrive."""
        time.sleep(_IN_FLIGHT_SECONDS)
        poll(lambda: self._failure or self._watches.is_quiet, _SETTLING_SECONDS)

    def _make_durable(self, seconds: float, stopped: bool = False) -> None:
        self._raise_failure()
        self._log_writer.tick(self._watches.lag, self._delay)
        number = self._log_writer.seal(stopped=stopped)
        if not poll(lambda: self._failure or self._log_writer.durable >= number, seconds):
            raise StoreError(
                f"The latest changes could not be written in {seconds:g} s. The next watcher of "
                "this name resumes from the last durable segment."
            )
        self._raise_failure()

    def _check_running(self) -> None:
        self._raise_failure()
        if self._stop.is_set():
            raise UsageError("The watch is closed.")

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _tick(self) -> None:
        while not self._stop.wait(_TICK_SECONDS):
            self._log_writer.tick(self._watches.lag, self._delay)

    def _maintain(self) -> None:
        delay = _TICK_SECONDS
        while True:
            pause(delay)
            try:
                self._watches.maintain()
                delay = _TICK_SECONDS
            except FatalWatchError:
                self._store_what_was_received()
                raise
            except (ClusterError, StoreError) as error:
                delay = min(max(2 * delay, 0.5), 30)
                log.warning("%s Trying again in %g s.", error, delay)

    def _store_what_was_received(self) -> None:
        self._watches.stop()
        self._log_writer.interrupt()
        number = self._log_writer.seal(stopped=True)
        poll(lambda: self._failure or self._log_writer.durable >= number, _CLOSING_SECONDS)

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

        thread = threading.Thread(target=run, daemon=True, name=f"kbackup {work.__name__}")
        thread.start()
        return thread


@checked
def watch(
    store: StoreLike | None,
    name: str,
    *,
    cluster: Cluster | None = None,
    labels: Mapping[str, str] | None = None,
    encrypt_to: OneOrMany | None = None,
    passphrase: str | None = None,
    skip_forbidden: bool = False,
    max_delay: Duration = "5s",
    base_every: Duration = "1h",
    progress: ProgressOption = None,
    **filters: Unpack[FilterArguments],
) -> Watch:
    """Take a base backup and follow every change, or resume the continuous backup of this name.

    It returns once the base is stored. A change is durable within `max_delay`.
    """
    chosen, opened, client = (
        validate_options(Filters, filters),
        open_store(store),
        client_of(cluster),
    )
    delay, period = (parse_duration(each).total_seconds() for each in (max_delay, base_every))
    labels, recipients = checked_labels(labels), Recipients.make(listed(encrypt_to), passphrase)
    try:
        record = read_record(opened, name)
    except NotFoundError:
        record = None
    # What a running watch selects may have been deleted, which is just when it must go on.
    source, scope = client.source(), survey(client, chosen, lenient=record is not None)
    series = series_of(source.id, chosen, scope.catalog)

    def follow(log_writer: LogWriter) -> Watches:
        return Watches(scope, source.id, log_writer, period, skip_forbidden)

    if record:
        _check_resumable(record, series, recipients)
        reader = BackupReader(opened, record, Identities(passphrase=passphrase))
        log_writer, watches = _resume(reader, follow)
    else:
        with BackupWriter(opened, name, recipients) as attempt:
            log_writer, watches = _begin(attempt, follow, progress)
            try:
                record = attempt.commit(source=source, series=series, labels=labels)
            except BaseException:
                watches.stop()
                raise
        reader = BackupReader(opened, record, Identities(passphrase=passphrase))
    running = Watch(reader, log_writer, watches, delay)
    poll(lambda: running._failure or watches.is_current, 10)
    if running._failure:
        running.close()
    log_writer.tick(watches.lag, delay)
    return running


def _begin(
    attempt: BackupWriter, follow: Callable[[LogWriter], Watches], progress: ProgressOption
) -> tuple[LogWriter, Watches]:
    _require_create_only(attempt.store, attempt.create_only)
    log_writer = LogWriter(attempt.store, attempt.prefix, attempt.recipients)
    watches = follow(log_writer)
    try:
        with reporting(progress) as callback, Meter(callback, "backup") as meter:
            writer, details = watches.take_base(meter)
        log_writer.write_next()
    except BaseException:
        watches.stop()
        raise
    warn_about(attempt, writer, details)
    if gaps := [gap for gap in details.gaps if not gap.accepted]:
        log.warning("The backup is partial. It lacks %s.", some_of(gaps, 3))
    return log_writer, watches


def _resume(
    reader: BackupReader, follow: Callable[[LogWriter], Watches]
) -> tuple[LogWriter, Watches]:
    _require_create_only(reader.store, refuses_overwriting(reader.store, reader.record.prefix))
    timeline = Timeline(reader)
    if timeline.last < timeline.first_base:
        raise DamagedError(
            f"The log of {reader.record.name!r} has no records left. Choose another name."
        )
    log_writer = LogWriter(reader.store, reader.record.prefix, reader.recipients, timeline)
    for problem in timeline.known_damage():
        log.warning("%s Resuming after it, with a new base.", problem)
    watches = follow(log_writer)
    try:
        watches.resume()
    except BaseException:
        watches.stop()
        raise
    return log_writer, watches


def _require_create_only(store: Store, create_only: bool) -> None:
    if not create_only:
        raise Error(
            f"{store.url} ignores create-only writes (If-None-Match), so two watchers could "
            "overwrite each other's segments. Use another store."
        )


def _check_resumable(record: Record, series: str, recipients: Recipients) -> None:
    def keys(recipients: tuple[str, ...], wrapped: object) -> tuple[set[str], bool]:
        # The last recipient belongs to the passphrase, and is new each time.
        return set(recipients[:-1] if wrapped else recipients), bool(wrapped)

    if record.contents:
        problem = "is not continuous"
    elif record.series != series:
        problem = "is of another cluster, or has other filters"
    elif keys(record.recipients, record.wrapped_key) != keys(
        recipients.public_keys, recipients.wrapped_key
    ):
        problem = "is encrypted differently"
    else:
        return
    raise ExistsError(f"The backup {record.name!r} exists, but {problem}. Choose another name.")
