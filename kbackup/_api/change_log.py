"""What changed in a continuous backup."""

from typing import Unpack

from kbackup._api.stored_backup import Backup, reader_of
from kbackup._archive.log.reader import EARLIEST, LATEST, Timeline
from kbackup._archive.log.replay import not_continuous
from kbackup._base.arguments import checked
from kbackup._base.errors import NotFoundError, PartialError, UsageError
from kbackup._base.schema import validate_options
from kbackup._base.text import some_of
from kbackup._base.times import Moment, now, parse_moment, timestamp
from kbackup._display.progress import ProgressOption, reporting
from kbackup._history.log import find_changes
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._results.log import Log


@checked
def log(
    backup: Backup,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    show_secrets: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    **filters: Unpack[FilterArguments],
) -> Log:
    """List what changed in a continuous backup, when, and by which field manager.

    `since` and `until` take a time, or "1h" for that long ago; by default the whole log is read.
    Server noise and what controllers make are left out, as in a diff.
    """
    reader, chosen = reader_of(backup), validate_options(Filters, filters)
    if not backup.continuous:
        raise not_continuous(reader)
    start = EARLIEST if since is None else parse_moment(since)
    end = LATEST if until is None else parse_moment(until)
    asked_until = min(end, now())
    if start > asked_until:
        raise UsageError(
            f"--since is {timestamp(start)}, after the end of the span, {timestamp(asked_until)}."
        )
    timeline = Timeline(reader)
    if end < timeline.start:
        raise NotFoundError(
            f"The backup {backup.name!r} begins at {timestamp(timeline.start, precise=True)}, "
            f"so it knows nothing up to {timestamp(end, precise=True)}."
        )
    with reporting(progress) as callback, Meter(callback, "log") as meter:
        found = find_changes(timeline, start, end, chosen, show_secrets, meter)
    result = Log(
        backup=backup.name,
        since=max(start, timeline.start),
        until=asked_until,
        items=tuple(found.changes),
        left_out=found.left_out,
        gaps=found.caveats.gaps,
        warnings=found.caveats.warnings,
    )
    if not (result.complete or allow_partial):
        lacking = some_of((gap for gap in result.gaps if not gap.accepted), 2)
        raise PartialError(f"Changes may be missing, because the backup lacks {lacking}.", result)
    return result
