"""Which backups of a series a retention policy keeps. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from kbackup._archive.records import Loss
from kbackup._archive.volume_sizes import is_data
from kbackup._backups.shrinkage.series import KEEP_AFTER_LOSS, is_recent
from kbackup._base.times import timestamp
from kbackup._model.retention_policy import Policy

_PERIODS: dict[str, Callable[[datetime], Hashable]] = {
    "hourly": lambda time: (time.date(), time.hour),
    "daily": lambda time: time.date(),
    "weekly": lambda time: time.isocalendar()[:2],
    "monthly": lambda time: (time.year, time.month),
}


class Contender(NamedTuple):
    """The facts about one backup that retention needs."""

    created: datetime
    complete: bool = True
    expires: datetime | None = None
    losses: tuple[Loss, ...] = ()
    problem: str = ""
    """Why the backup cannot be relied on. It then stays, and takes no other backup's place."""
    chosen: bool = True
    """False if the backup is not being pruned, and is only used to find losses."""
    held: str = ""
    """Why the backup stays even if no rule keeps it."""


class Ruling(NamedTuple):
    """Whether a backup stays, and why."""

    keep: bool
    reason: str
    relied_on: bool = False
    """True if older backups are deleted because this one stays, so it must be sound."""


def judge_verified(
    series: Sequence[Contender], policy: Policy, now: datetime, verify: Callable[[int], str]
) -> list[Ruling]:
    """Judge, and verify each backup that a deletion relies on. `verify` returns the problem."""
    series, verified = list(series), set()
    while True:
        rulings = judge(series, policy, now)
        going = [each.created for each, r in zip(series, rulings, strict=True) if not r.keep]
        due = [
            at
            for at, ruling in enumerate(rulings)
            if ruling.relied_on and going and min(going) <= series[at].created
            if at not in verified
        ]
        if not due:
            return rulings
        for at in due:
            verified.add(at)
            series[at] = series[at]._replace(problem=verify(at))


def judge(series: Sequence[Contender], policy: Policy, now: datetime) -> list[Ruling]:
    """Return a ruling for each backup, in the order given."""
    newest_first = sorted(range(len(series)), key=lambda at: series[at].created, reverse=True)
    sound = [at for at in newest_first if series[at].chosen and not series[at].problem]
    complete = [at for at in sound if series[at].complete]

    rules: dict[int, list[str]] = defaultdict(list)
    for rule, kept in _kept_by_rules(series, sound, complete, policy, now):
        for at in kept:
            rules[at].append(f"--keep-{rule}")
    rulings = [_ordinary(each, rules[at], policy, now) for at, each in enumerate(series)]

    # The user may have deleted by name the backup that a loss is about.
    is_chosen = {each.created: each.chosen for each in series}
    losses = (loss for each in series for loss in each.losses if loss.created in is_chosen)
    recent = list({(x.created, x.found): x for x in losses if is_recent(x, now)}.values())
    for loss in (each for each in recent if is_chosen[each.created]):
        until = timestamp(loss.found + KEEP_AFTER_LOSS)
        for at in [at for at in sound if series[at].created <= loss.created][:1]:
            what = "data" if any(map(is_data, loss.counts)) else "objects"
            reason = f"a later backup has lost most of its {what}, so it stays until {until}"
            rulings[at] = Ruling(True, reason, relied_on=True)
    for at in sound[:1]:
        rulings[at] = Ruling(True, "the newest sound backup of its series", relied_on=True)
    for at in complete[:1]:
        rulings[at] = Ruling(True, "the newest complete backup of its series", relied_on=True)

    for loss in recent:
        holders = [at for at in newest_first if loss in series[at].losses]
        if not any(rulings[at].keep for at in holders):
            rulings[holders[0]] = Ruling(True, f"it shows why {loss.backup} must stay")
    return rulings


def _ordinary(backup: Contender, rules: list[str], policy: Policy, now: datetime) -> Ruling:
    if backup.problem or not backup.chosen:
        return Ruling(True, backup.problem)
    if rules:
        return Ruling(True, f"kept by {', '.join(rules)}")
    if backup.held:
        return Ruling(True, backup.held)
    if backup.expires is not None and backup.expires <= now:
        return Ruling(False, "its ttl has expired")
    if backup.expires is not None:
        return Ruling(True, "its ttl has not expired")
    if policy.is_empty:
        return Ruling(True, "no --keep rule was given")
    return Ruling(False, "no rule keeps it")


def _kept_by_rules(
    series: Sequence[Contender],
    sound: list[int],
    complete: list[int],
    policy: Policy,
    now: datetime,
) -> Iterator[tuple[str, Iterable[int]]]:
    """Yield each rule with the backups that it keeps. Both lists are newest first.

    Each rule is applied to the complete backups alone, so that a run of partial ones cannot push
    them out, and then again with the partial ones, which may be all there is.
    """
    if policy.keep_last:
        last = complete[: policy.keep_last]
        partial = [at for at in sound if not series[at].complete]
        newer = [at for at in partial if not last or series[at].created > series[last[0]].created]
        spare = policy.keep_last - len(last)
        yield "last", {*last, *newer[: policy.keep_last], *partial[:spare]}
    for name, period_of in _PERIODS.items():
        if count := getattr(policy, f"keep_{name}"):
            each_way = (_best_of_periods(series, g, period_of)[:count] for g in (complete, sound))
            yield name, {at for kept in each_way for at in kept}
    if policy.keep_within is not None:
        kept: set[int] = set()
        for group in filter(None, (complete, sound)):
            # Counted back from the newest backup, so that an outage does not age the rest away.
            start = min(series[group[0]].created, now) - policy.keep_within
            kept.update(at for at in group if series[at].created >= start)
        yield "within", kept


def _best_of_periods(
    series: Sequence[Contender], newest_first: list[int], period_of: Callable[[datetime], Hashable]
) -> list[int]:
    """Return each period's newest complete backup, or else its newest, newest period first."""
    best: dict[Hashable, int] = {}
    for at in newest_first:
        period = period_of(series[at].created.astimezone(UTC))
        if period not in best or series[at].complete > series[best[period]].complete:
            best[period] = at
    return list(best.values())
