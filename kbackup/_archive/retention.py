"""Which backups a retention policy keeps. Pure."""

from collections.abc import Callable, Hashable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, PositiveInt

from kbackup._model.base import Options
from kbackup._model.times import parse_duration

_PERIODS: dict[str, Callable[[datetime], Hashable]] = {
    "hourly": lambda time: (time.date(), time.hour),
    "daily": lambda time: time.date(),
    "weekly": lambda time: time.isocalendar()[:2],
    "monthly": lambda time: (time.year, time.month),
}


class Policy(Options):
    keep_last: PositiveInt | None = None
    keep_hourly: PositiveInt | None = None
    keep_daily: PositiveInt | None = None
    keep_weekly: PositiveInt | None = None
    keep_monthly: PositiveInt | None = None
    keep_within: Annotated[timedelta, BeforeValidator(parse_duration)] | None = None

    @property
    def is_empty(self) -> bool:
        return not self.model_dump(exclude_none=True)


class Candidate(NamedTuple):
    created: datetime
    complete: bool = True
    expires: datetime | None = None


def judge(series: Sequence[Candidate], policy: Policy, now: datetime) -> list[tuple[bool, str]]:
    """For each backup of one series, in the order given: whether to keep it, and why."""
    newest_first = sorted(range(len(series)), key=lambda at: series[at].created, reverse=True)
    # Partial backups fill no quota, so that a run of failures cannot push the good ones out.
    complete = [at for at in newest_first if series[at].complete]
    reasons = _earned(series, complete, policy)
    anchor = series[(complete or newest_first)[0]].created

    def verdict(at: int) -> tuple[bool, str]:
        created, _, expires = series[at]
        if at == (complete or newest_first)[0]:
            return True, f"the newest {'complete ' * bool(complete)}backup of its series"
        if reasons[at]:
            return True, ", ".join(reasons[at])
        # Counted back from the newest good backup, so that an outage does not age the rest away.
        if policy.keep_within is not None and created >= min(anchor, now) - policy.keep_within:
            return True, "within"
        if expires is not None:
            return (
                (False, "its ttl has expired")
                if expires <= now
                else (True, "its ttl has not expired")
            )
        if policy.is_empty:
            return True, "no --keep rule was given"
        if created > anchor:
            return True, "it is newer than any complete backup"
        return False, "no rule keeps it"

    return [verdict(at) for at in range(len(series))]


def _earned(series: Sequence[Candidate], complete: list[int], policy: Policy) -> list[list[str]]:
    reasons: list[list[str]] = [[] for _ in series]
    for at in complete[: policy.keep_last or 0]:
        reasons[at].append("last")
    for name, period_of in _PERIODS.items():
        newest_of_period: dict[Hashable, int] = {}
        for at in complete:
            newest_of_period.setdefault(period_of(series[at].created.astimezone(UTC)), at)
        for at in list(newest_of_period.values())[: getattr(policy, f"keep_{name}") or 0]:
            reasons[at].append(name)
    return reasons
