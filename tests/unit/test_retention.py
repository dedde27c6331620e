from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from kbackup._archive.records import Loss
from kbackup._maintenance.retention import Contender, judge, judge_verified
from kbackup._model.retention_policy import Policy

NOW = datetime(2026, 3, 4, 12, 30, tzinfo=UTC)


def ago(hours):
    return NOW - timedelta(hours=hours)


def kept(series, **policy):
    return [at for at, ruling in enumerate(judge(series, Policy(**policy), NOW)) if ruling.keep]


times = st.integers(0, 3000).map(ago)
candidates = st.builds(
    Contender,
    times,
    st.booleans(),
    st.none() | times | st.just(ago(-1)),
    st.just(()),
    st.just(""),
    st.just(True),
    st.just(""),
)
many = st.lists(candidates, min_size=1, max_size=15, unique_by=lambda each: each.created)
counts = {
    f"keep_{name}": st.integers(1, 3) for name in ("last", "hourly", "daily", "weekly", "monthly")
}
policies = st.fixed_dictionaries({}, optional=counts | {"keep_within": st.just("2d")})


@given(many, policies)
def test_the_newest_complete_backup_always_stays(series, policy):
    newest = max(series, key=lambda each: (each.complete, each.created))
    assert series.index(newest) in kept(series, **policy)


@given(many, policies)
def test_pruning_twice_removes_no_more(series, policy):
    rest = [series[at] for at in kept(series, **policy)]
    assert len(kept(rest, **policy)) == len(rest)


def test_tiers():
    hourly = [Contender(ago(hours)) for hours in range(24 * 40)]
    assert kept(hourly, keep_last=2, keep_daily=3) == [0, 1, 13, 37]
    assert kept(hourly, keep_weekly=2, keep_monthly=3) == [0, 61, 85, 757]


def test_failures_do_not_push_good_backups_out():
    series = [
        Contender(ago(1), False),
        Contender(ago(2), False),
        Contender(ago(99)),
        Contender(ago(100)),
        Contender(ago(101), False),
    ]
    assert kept(series, keep_last=2) == kept(series, keep_within="1h") == [0, 1, 2, 3]


def test_a_ttl_expires_only_what_no_rule_keeps():
    series = [Contender(ago(hours), True, ago(hours - 25)) for hours in (0, 24, 48, 72)] + [
        Contender(ago(99))
    ]
    assert kept(series) == [0, 1, 4]
    assert kept(series, keep_last=3) == [0, 1, 2]
    assert kept(series, keep_last=1) == [0, 1]


@given(many, policies)
def test_partial_backups_never_cost_a_complete_one_its_place(series, policy):
    complete = [each for each in series if each.complete]
    alone = {complete[at] for at in kept(complete, **policy)}
    assert alone <= {series[at] for at in kept(series, **policy)}


def test_partial_backups_fill_the_quotas_that_complete_ones_cannot():
    daily = [Contender(ago(24 * days), False) for days in range(6)]
    assert kept(daily, keep_last=3) == kept(daily, keep_daily=3) == [0, 1, 2]
    assert kept([*daily, Contender(ago(999))], keep_last=2) == [0, 1, 6]
    fixed = [Contender(ago(-0.1)), *daily]
    assert kept(fixed, keep_last=1) == [0]
    assert kept(fixed, keep_last=3) == [0, 1, 2]
    assert kept(fixed, keep_daily=3) == [0, 2, 3]


def test_a_loss_keeps_its_backup_for_30_days_from_when_it_was_found():
    def series(days):
        found = ago(24 * days)
        loss = Loss(backup="good", created=ago(2000), found=found, counts={"*": 9})
        return [Contender(NOW), Contender(found, losses=(loss,)), Contender(ago(2000), True, NOW)]

    assert kept(series(29), keep_last=1) == [0, 1, 2]
    assert kept(series(31), keep_last=1) == [0]
    assert kept(series(29)[:2], keep_last=1) == [0]


def test_only_what_a_deletion_relies_on_is_verified():
    series, asked = [Contender(ago(hours)) for hours in range(4)], []

    def verify(at):
        asked.append(at)
        return "damaged" if at == 0 else ""

    judge_verified(series, Policy(keep_last=4), NOW, verify)
    assert asked == []
    rulings = judge_verified(series, Policy(keep_last=1), NOW, verify)
    assert (asked, [each.keep for each in rulings]) == ([0, 1], [True, True, False, False])
