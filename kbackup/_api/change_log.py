"""What changed in a continuous backup."""

from typing import Unpack

from kbackup._api.stored_backup import Backup, opened_of
from kbackup._archive.log.reader import EARLIEST, LATEST
from kbackup._base.arguments import checked
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.schema import validate_options
from kbackup._base.text import some_of
from kbackup._base.times import Moment, now, parse_optional, timestamp
from kbackup._display.progress import ProgressOption, reporting
from kbackup._history.log import read_log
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
    opened, chosen = opened_of(backup), validate_options(Filters, filters)
    start, end = parse_optional(since) or EARLIEST, parse_optional(until) or LATEST
    if start > min(end, now()):
        last = timestamp(min(end, now()))
        raise UsageError(f"--since is {timestamp(start)}, after the end of the span, {last}.")
    with reporting(progress) as callback, Meter(callback, "log") as meter:
        result = read_log(opened, start, end, chosen, show_secrets, meter)
    if not (result.complete or allow_partial):
        lacking = some_of((gap for gap in result.gaps if not gap.accepted), 2)
        raise PartialError(f"Changes may be missing, because the backup lacks {lacking}.", result)
    return result
