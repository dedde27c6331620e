"""Catching a malformed schedule before it is applied. The API server has the last word."""

import contextlib
import itertools
import re
from datetime import timedelta

from cronsim import CronSim, CronSimError

from kbackup._base.errors import UsageError
from kbackup._base.times import now, parse_duration

_DAY = timedelta(days=1)
_MACRO = re.compile(
    r"@(?:yearly|annually|monthly|weekly|daily|midnight|hourly|every (?:[0-9.]+(?:[num]?s|m|h))+)"
)
# cronsim knows these, but Kubernetes does not: L for last, # for nth, and weekday 7.
_NOT_IN_KUBERNETES = re.compile(r"(?<!U)L|#|(?<![/0-9])0*7(?![0-9])\S*$", re.IGNORECASE)


def check_cron(expression: str) -> None:
    if not (_MACRO.fullmatch(expression) or _has_valid_fields(expression.strip())):
        raise UsageError(
            f"Cannot read the schedule {expression!r}. Write minute, hour, day, month and weekday, "
            "as in '0 3 * * *', or @hourly."
        )


def _has_valid_fields(expression: str) -> bool:
    if _NOT_IN_KUBERNETES.search(expression):
        return False
    try:
        minute, hour, day, month, weekday = expression.replace("?", "*").split()
        # Apart, because Kubernetes accepts a day that never comes, such as 31 February.
        CronSim(f"{minute} {hour} {day} * *", now())
        CronSim(f"* * * {month} {weekday}", now())
    except (ValueError, CronSimError):
        return False
    return True


def interval_of(expression: str) -> timedelta:
    """Return the shortest time from one run to the next, up to a day."""
    if expression.startswith("@every "):
        with contextlib.suppress(UsageError):
            return min(parse_duration(expression.removeprefix("@every ")), _DAY)
    if expression.startswith("@"):
        return timedelta(hours=1) if expression == "@hourly" else _DAY
    minute, hour, *_ = expression.replace("?", "*").split()
    runs = itertools.islice(CronSim(f"{minute} {hour} * * *", now()), 24 * 60 + 1)
    return min(later - earlier for earlier, later in itertools.pairwise(runs))
