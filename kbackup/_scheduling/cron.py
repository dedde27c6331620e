"""Catching a malformed schedule before it is applied. The API server has the last word."""

import re

from kbackup._base.errors import UsageError

_MACRO = re.compile(r"@(?:yearly|annually|monthly|weekly|daily|midnight|hourly|every \w+)")
_TERM = r"(?:[*?]|(?:[0-9]+|[A-Za-z]{3})(?:-(?:[0-9]+|[A-Za-z]{3}))?)(?:/[0-9]+)?"
_FIELD = re.compile(rf"{_TERM}(?:,{_TERM})*")
_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))


def check_cron(expression: str) -> None:
    fields = expression.split()
    if _MACRO.fullmatch(expression) or (
        len(fields) == len(_RANGES) and all(map(_fits, fields, _RANGES))
    ):
        return
    raise UsageError(
        f"Cannot read the schedule {expression!r}. Write minute, hour, day, month and weekday, "
        "as in '0 3 * * *', or @hourly."
    )


def _fits(field: str, bounds: tuple[int, int]) -> bool:
    numbers = re.findall(r"(?<![/0-9])[0-9]+", field)
    return bool(_FIELD.fullmatch(field)) and all(bounds[0] <= int(n) <= bounds[1] for n in numbers)
