import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbackup import UsageError
from kbackup._base.times import now, parse_duration, parse_moment
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import ResourceType
from kbackup._kube.selectors import Selector

keys, values = st.sampled_from(["a", "b", "x.io/c"]), st.sampled_from(["1", "2", "z", ""])


@given(keys, st.lists(values, min_size=1, max_size=3), st.dictionaries(keys, values))
def test_selector_operators_are_each_others_opposites(key, chosen, labels):
    def holds(text):
        return Selector.parse(text).matches(labels)

    listed = ", ".join(chosen)
    assert (
        holds(f"{key} in ({listed})")
        == (labels.get(key) in chosen)
        != holds(f"{key} notin({listed})")
    )
    assert (
        holds(f"{key}={chosen[0]}")
        == holds(f" {key} == {chosen[0]} ")
        != holds(f"{key}!={chosen[0]}")
    )
    assert holds(key) == (key in labels) != holds(f"!{key}")
    assert not holds(f"{key} in ({listed}),!{key}")


@given(st.text("ab1 =!<>(),/.-in\n"))
def test_any_selector_parses_or_is_a_usage_error(text):
    with contextlib.suppress(UsageError):
        assert Selector.parse(text).matches({"a": "1"}) in (True, False)


@pytest.mark.parametrize(
    "text",
    ["a=b=c", "a in b", "a in (b", "a,,b", "a>x", "-a", "a=" + "x" * 64, "A.B/c", "a" * 99_999],
)
def test_malformed_selectors(text):
    with pytest.raises(UsageError):
        Selector.parse(text)


@given(st.integers(0, 999), st.integers(0, 99), st.integers(0, 99))
def test_durations_add_up(days, hours, seconds):
    assert parse_duration(f"{days}d{hours}h{seconds}s") == timedelta(days, seconds, hours=hours)


@given(st.text("0123456789.smhdwy-+:TZ "))
def test_any_time_parses_or_is_a_usage_error(text):
    with contextlib.suppress(UsageError):
        assert parse_duration(text) >= timedelta(0)
    with contextlib.suppress(UsageError):
        assert parse_moment(text).tzinfo is UTC


def test_moments():
    assert parse_moment("2026-01-31T15:00:00+01:00") == datetime(2026, 1, 31, 14, tzinfo=UTC)
    assert abs(now() - parse_moment("15m") - timedelta(minutes=15)) < timedelta(minutes=1)
    for bad, message in (
        ("2026-01-31T15:00:00", "no time zone"),
        ("noon", "Cannot read"),
        ("999y", "200 years"),
    ):
        with pytest.raises(UsageError, match=message):
            parse_moment(bad)


def test_a_kind_in_several_groups():
    def kind(group, name):
        return ResourceType(group, "v1", f"{name.lower()}s", name, namespaced=True)

    catalog = Catalog(
        [
            kind("knative.dev", "Service"),
            kind("", "Service"),
            kind("a.io", "Db"),
            kind("b.io", "Db"),
        ]
    )
    assert catalog.resolve_one("service").group == ""
    assert catalog.resolve_one("db.b.io").group == "b.io"
    with pytest.raises(UsageError, match=r"ambiguous. Use one of: dbs\.a\.io, dbs\.b\.io"):
        catalog.resolve("db")
