"""What every drill does: read the backup, run the trial, judge what it found, and record that."""

import contextlib
import time
from datetime import datetime
from typing import Any

from kbackup._archive.drills import plain_scope
from kbackup._archive.hints import SHORT_ID
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.reader import Timeline
from kbackup._archive.log.replay import State
from kbackup._archive.objects import StoredObjects
from kbackup._archive.overview import Wanted
from kbackup._archive.reader import BackupReader
from kbackup._backups.drills import commit_digest, digest_of
from kbackup._backups.latest import find_latest
from kbackup._backups.named import find_named
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import DamagedError, Error, PartialError, SignatureError
from kbackup._base.times import now
from kbackup._display.progress import ProgressOption
from kbackup._drill.recording import leave_record, scope_of
from kbackup._drill.trial import Rehearsal, Trial, TrialFindings
from kbackup._model.filters import Filters
from kbackup._model.restore_options import RestoreOptions
from kbackup._results.drill import Drill, why_short
from kbackup.stores import Store


def run_drill(
    opened: OpenedBackup,
    at: datetime | None,
    filters: Filters,
    options: RestoreOptions,
    trial: Trial,
    *,
    allow_partial: bool = False,
    progress: ProgressOption = None,
) -> Drill:
    """Run one trial of a backup, and leave its record.

    Raises PartialError if it falls short, unless that is allowed. A damaged backup always raises
    DamagedError, whose result is the failed drill. Any other error leaves no record.
    """
    opened, moment = opened.chosen_for(at)
    attempt = _DrillAttempt(opened.reader, trial.live, filters, options)
    try:
        opened.refuse_if_doubtful(filters, moment=moment, volume_data=options.volume_data)
        objects = opened.at(moment, options.salvage, again=True)
        objects.selection(filters)  # Report wrong filters before anything is started.
        attempt.objects = objects
        found = trial.run(Rehearsal(opened, objects, filters, options, progress))
    except DamagedError as error:
        error.result = attempt.recorded(_damaged(error))
        raise
    result = attempt.recorded(found)
    if not (result.complete or allow_partial):
        raise PartialError(why_short(result), result)
    return result


class _DrillAttempt:
    """A drill that has begun."""

    def __init__(
        self, reader: BackupReader, live: bool, filters: Filters, options: RestoreOptions
    ) -> None:
        self._reader, self._live = reader, live
        self._filters, self._options = filters, options
        self._started, self._date = time.monotonic(), now()
        self._digest = digest_of(reader)  # Now, since the backup may be pruned meanwhile.
        self.objects: StoredObjects | None = None

    def recorded(self, found: TrialFindings) -> Drill:
        """End the drill with these findings, and store its record."""
        reader, objects, record = self._reader, self.objects, self._reader.record
        taken = record.created if record.contents else None
        if isinstance(objects, State):
            taken = objects.moment or objects.timeline.tail.end
        elif taken is None:
            with contextlib.suppress(DamagedError):
                taken = Timeline(reader).tail.end
        scope = scope_of(
            reader, taken or self._date, objects, self._filters, self._options, self._live
        )
        warnings = (*(objects.warnings if objects else ()), *found.warnings)
        drill = Drill(
            **vars(found) | {"warnings": warnings},
            **about_backup(reader),
            live=self._live,
            date=self._date,
            digest=self._digest,
            scope=plain_scope(scope),
            data_age=max(0, (self._date - taken).total_seconds()) if taken else None,
            duration=time.monotonic() - self._started,
        )
        return leave_record(reader.store, reader.keyring, record, drill, scope)


def about_backup(reader: BackupReader) -> dict[str, Any]:
    """Return the fields of a Drill that tell which backup it is of."""
    record = reader.record
    return {
        "backup": record.name,
        "store": reader.store.url,
        "cluster": record.cluster_name or record.source.name,
        "series": (record.named_series or record.series)[:SHORT_ID],
        "source_version": record.source.version,
    }


def _damaged(error: DamagedError) -> TrialFindings:
    """Return the findings for a damaged backup. The error's own text may name an object."""
    what = "not trusted" if isinstance(error, SignatureError) else "damaged"
    return TrialFindings(problems=(f"the backup is {what}",))


def open_for_drill(reader: BackupReader, live: bool) -> OpenedBackup:
    """Open a backup. If it is too damaged for that, record a failed drill."""
    try:
        return OpenedBackup.of(reader)
    except DamagedError as error:
        error.result = _record_unopened(reader, live, error)
        raise


def find_for_drill(
    store: Store, name: str, at: datetime | None, wanted: Wanted, keyring: Keyring, live: bool
) -> OpenedBackup:
    """Open a backup by its name or as `latest`. If it is damaged, record a failed drill."""
    try:
        return OpenedBackup.find(store, name, at, wanted, keyring)
    except DamagedError as error:
        with contextlib.suppress(Error):  # No backup was chosen, so none was drilled.
            if name == "latest":
                reader = find_latest(store, wanted, keyring, at).reader
                error.result = _record_unopened(reader, live, error)
            else:
                error.result = _record_named(store, name, at, wanted, keyring, live, error)
        raise


def _record_unopened(reader: BackupReader, live: bool, error: DamagedError) -> Drill:
    return _DrillAttempt(reader, live, Filters(), RestoreOptions()).recorded(_damaged(error))


def _record_named(
    store: Store,
    name: str,
    at: datetime | None,
    wanted: Wanted,
    keyring: Keyring,
    live: bool,
    error: DamagedError,
) -> Drill:
    with contextlib.suppress(DamagedError):
        reader = find_named(store, name, wanted.cluster_name, at, keyring).reader
        return _record_unopened(reader, live, error)
    # Its commit record is damaged, so its series is not known.
    known: dict[str, Any] = {
        "backup": name,
        "store": store.url,
        "digest": commit_digest(store, name),
    }
    drill = Drill(
        **vars(_damaged(error)), **known, source_version="", duration=0, live=live, date=now()
    )
    return leave_record(store, keyring, None, drill, "whole")
