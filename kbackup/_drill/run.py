"""What every drill does: read the backup, run the trial, and judge what it found."""

import time
from datetime import datetime

from kbackup._archive import layout
from kbackup._archive.blobs import MAX_RECORD_BYTES, read_key
from kbackup._archive.envelope import digest
from kbackup._archive.log.replay import State
from kbackup._backups.opened import OpenedBackup
from kbackup._base.errors import PartialError
from kbackup._base.times import now
from kbackup._display.progress import ProgressOption
from kbackup._drill.trial import Rehearsal, Trial
from kbackup._model.filters import Filters
from kbackup._model.restore_options import RestoreOptions
from kbackup._results.drill import Drill, why_short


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
    """Run one trial of a backup. Raises PartialError if it falls short, unless that is allowed."""
    started, date = time.monotonic(), now()
    opened, moment = opened.chosen_for(at)
    opened.refuse_if_doubtful(filters, moment=moment, volume_data=options.volume_data)
    objects = opened.at(moment, options.salvage, again=True)
    objects.selection(filters)  # Report wrong filters before anything is started.
    taken = opened.reader.record.created
    if isinstance(objects, State):
        taken = objects.moment or objects.timeline.tail.end
    commit = read_key(opened.reader.store, layout.commit_key(opened.info.name), MAX_RECORD_BYTES)
    found = trial.run(Rehearsal(opened, objects, filters, options, progress))
    result = Drill(
        **vars(found) | {"warnings": (*objects.warnings, *found.warnings)},
        backup=opened.info.name,
        source_version=opened.info.source.version,
        live=trial.live,
        date=date,
        digest=digest(commit),
        data_age=max(0, (date - taken).total_seconds()),
        duration=time.monotonic() - started,
    )
    if not (result.complete or allow_partial):
        raise PartialError(why_short(result), result)
    return result
