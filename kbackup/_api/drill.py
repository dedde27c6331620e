"""Rehearsing a restore."""

from threading import Event
from typing import Unpack

from kbackup._api.arguments import with_filters
from kbackup._api.stored_backup import Backup, opened_of
from kbackup._base.times import Moment, parse_optional
from kbackup._calls.public import public
from kbackup._display.progress import ProgressOption
from kbackup._drill.run import run_drill
from kbackup._drill.sandbox import SANDBOX, sandbox_arguments
from kbackup._model.restore_options import RestoreArguments, RestoreOptions
from kbackup._results.drill import Drill


@public
def drill(
    backup: Backup,
    *,
    at: Moment | None = None,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **arguments: Unpack[RestoreArguments],
) -> Drill:
    """Restore into a sandbox of the nearest Kubernetes version, and compare the result.

    Example:
        drill = kbackup.drill(kbackup.open(store, "nightly"), allow_partial=True)
        print(drill.failures, drill.differences)

    Args:
        existing: It has no effect: a drill always updates what the sandbox has of its own.
        volume_data: It has no effect: a sandbox has no node, so no data is restored.
        hooks: It has no effect: a sandbox runs no Pod.
        timeout: How long to wait for dead webhooks and deletions. By default "10s".
    """
    opened, moment = opened_of(backup), parse_optional(at)
    filters, options = with_filters(RestoreOptions, sandbox_arguments(arguments))
    return run_drill(
        opened, moment, filters, options, SANDBOX, allow_partial=allow_partial, progress=progress
    )
