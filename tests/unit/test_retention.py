from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from kbackup._archive.retention import Candidate, Policy, judge

NOW = datetime(2026, 3, 4, 12, 30, tzinfo=UTC)


def ago(hours):
    return NOW - timedelta(hours=hours)


def kept(series, **policy):
    return [at for at, (keep, _) in enumerate(judge(series, Policy(**policy), NOW)) if keep]


times = st.integers(0, 3000).map(ago)
candidates = st.builds(Candidate, times, st.booleans(), st.none() | times | st.just(ago(-1)))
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
    hourly = [Candidate(ago(hours)) for hours in range(24 * 40)]
    assert kept(hourly, keep_last=2, keep_daily=3) == [0, 1, 13, 37]
    assert kept(hourly, keep_weekly=2, keep_monthly=3) == [0, 61, 85, 757]


def test_failures_do_not_push_good_backups_out():
    series = [
        Candidate(ago(1), False),
        Candidate(ago(2), False),
        Candidate(ago(99)),
        Candidate(ago(100)),
        Candidate(ago(101), False),
    ]
    assert kept(series, keep_last=2) == kept(series, keep_within="1h") == [0, 1, 2, 3]


def test_a_ttl_expires_only_what_no_rule_keeps():
    series = [Candidate(ago(hours), True, ago(hours - 25)) for hours in (0, 24, 48, 72)] + [
        Candidate(ago(99))
    ]
    assert kept(series) == [0, 1, 4]
    assert kept(series, keep_last=3) == [0, 1, 2]
    assert kept(series, keep_last=1) == [0, 1]
