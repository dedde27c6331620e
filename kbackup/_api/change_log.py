"""What changed in a continuous backup."""

import os
from collections.abc import Iterable
from threading import Event
from typing import Unpack

from kbackup._api.stored_backup import Backup, opened_of
from kbackup._archive.log.reader import EARLIEST, LATEST
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.schema import OneOrMany, listed, validate_options
from kbackup._base.text import some_of
from kbackup._base.times import Moment, now, parse_optional, timestamp
from kbackup._calls.public import public
from kbackup._display.progress import ProgressOption, reporting
from kbackup._history.audit import AuditFile
from kbackup._history.authors import Authors
from kbackup._history.log import Question, read_log
from kbackup._model.filters import FilterArguments, Filters
from kbackup._model.progress import Meter
from kbackup._results.log import Log

AuditFiles = AuditFile | Iterable[AuditFile]


@public
def log(
    backup: Backup,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    manager: OneOrMany | None = None,
    user: OneOrMany | None = None,
    audit_log: AuditFiles | None = None,
    show_secrets: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
    **filters: Unpack[FilterArguments],
) -> Log:
    """List what changed in a continuous backup, when, and who changed it.

    By default the whole log is read. Server noise and what controllers make are left out, as in a
    diff.

    Example:
        kbackup.log(backup, since="1h", manager="cleanup-script")
    """
    question = question_of(
        since, until, manager, user, audit_log, validate_options(Filters, filters)
    )
    with reporting(progress) as callback, Meter(callback, "log") as meter:
        result = read_log(opened_of(backup), question, show_secrets, meter)
    if not (result.complete or allow_partial):
        lacking = some_of((gap for gap in result.gaps if not gap.accepted), 2)
        raise PartialError(f"Changes may be missing, because the backup lacks {lacking}.", result)
    return result


def question_of(
    since: Moment | None,
    until: Moment | None,
    manager: OneOrMany | None,
    user: OneOrMany | None,
    audit_log: AuditFiles | None,
    filters: Filters,
) -> Question:
    """Check the arguments that choose changes."""
    start, end = parse_optional(since) or EARLIEST, parse_optional(until) or LATEST
    if start > min(end, now()):
        last = timestamp(min(end, now()))
        raise UsageError(f"--since is {timestamp(start)}, after the end of the span, {last}.")
    files = (audit_log,) if isinstance(audit_log, str | os.PathLike) else tuple(audit_log or ())
    authors = Authors(_names("--manager", manager), _names("--user", user))
    if authors.users and not files:
        raise UsageError("--user needs --audit-log, because only the audit log names users.")
    return Question(start, end, filters, authors, files)


def _names(flag: str, given: OneOrMany | None) -> tuple[str, ...]:
    """An unset shell variable must not stand for everyone."""
    names = tuple(name.strip() for each in listed(given) for name in each.split(","))
    if given is not None and not (names and all(names)):
        raise UsageError(f"{flag} is empty. Is a variable unset?")
    return names
