"""Which backups of a series to keep."""

from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, PositiveInt

from kbackup._base.schema import Options
from kbackup._base.times import parse_duration


class Policy(Options):
    """The --keep rules."""

    keep_last: PositiveInt | None = None
    keep_hourly: PositiveInt | None = None
    keep_daily: PositiveInt | None = None
    keep_weekly: PositiveInt | None = None
    keep_monthly: PositiveInt | None = None
    keep_within: Annotated[timedelta, BeforeValidator(parse_duration)] | None = None

    @property
    def is_empty(self) -> bool:
        return not self.model_dump(exclude_none=True)
