"""Durations and moments as people write them."""

import logging
import re
from datetime import UTC, datetime, time, timedelta

from kbackup._base.arguments import check_type
from kbackup._base.errors import UsageError

log = logging.getLogger("kbackup")

Duration = str | float | timedelta
Moment = str | datetime | timedelta

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)(ms|[smhdwy])")
_DURATION = re.compile(f"(?:{_PART.pattern}){{1,8}}")
_TIME_OF_DAY = re.compile(
    r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:[Zz]|[-+][0-9:]{2,5})?"
)
_LONGEST = 200 * _SECONDS["y"]


def now() -> datetime:
    return datetime.now(UTC)


def parse_duration(value: Duration) -> timedelta:
    """Read `90s`, `1h30m`, `30d`, a timedelta or a number of seconds."""
    check_type("duration", value, Duration)
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif not isinstance(value, str):
        seconds = value
    elif _DURATION.fullmatch(value.strip()):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(value))
    else:
        raise UsageError(
            f"Cannot read the duration {value!r}. Write a number and a unit (s, m, h, d, w or y), "
            "such as 90s, 1h30m or 30d."
        )
    if not 0 <= seconds <= _LONGEST:
        raise UsageError(f"The duration {value!r} must lie between zero and 200 years.")
    return timedelta(seconds=seconds)


def parse_moment(value: Moment) -> datetime:
    """Read an RFC 3339 time, a time of day, or a duration that means "that long ago"."""
    check_type("time", value, Moment)
    if isinstance(value, str) and _TIME_OF_DAY.fullmatch(value):
        return _last_time_of_day(value)
    if isinstance(value, timedelta) or (isinstance(value, str) and _DURATION.fullmatch(value)):
        return now() - parse_duration(value)
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value.upper())
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"Cannot read the time {value!r}. Write 2026-01-31T14:05:00Z, 14:05 for that local "
            "time, or 15m for that long ago."
        ) from None
    raise UsageError(f"The time {str(value)!r} has no time zone. Add Z for UTC, or an offset.")


def _last_time_of_day(text: str) -> datetime:
    """Return when the clock last showed a time: the local clock, unless the text has a zone."""
    try:
        shown = time.fromisoformat(text.upper() if text[2] == ":" else f"0{text.upper()}")
    except ValueError:
        raise UsageError(f"{text!r} is not a time of day.") from None
    today = now().astimezone(shown.tzinfo).date()
    days = (datetime.combine(today - timedelta(back), shown).astimezone() for back in (0, 1))
    moment = next(each for each in days if each <= now())
    if moment.utcoffset() and shown.tzinfo is None:  # Results show UTC, which people copy.
        log.warning(
            "%s is read as local time, %s. For UTC, write %sZ.", text, timestamp(moment), text
        )
    return moment.astimezone(UTC)


def timestamp(moment: datetime, precise: bool = False) -> str:
    text = moment.astimezone(UTC).isoformat(timespec="milliseconds" if precise else "seconds")
    return text.replace("+00:00", "Z")


def rough_duration(duration: timedelta) -> str:
    """Format a duration like the AGE column of kubectl."""
    seconds = max(0, duration.total_seconds())
    for unit in "ydhm":
        if seconds >= 2 * _SECONDS[unit]:
            return f"{int(seconds // _SECONDS[unit])}{unit}"
    return f"{int(seconds)}s"


def parse_optional(moment: Moment | None) -> datetime | None:
    return None if moment is None else parse_moment(moment)
