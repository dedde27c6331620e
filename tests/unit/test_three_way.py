from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kbackup
from kbackup._base import times
from kbackup._kube.three_way import merge, path_text


def merged(base, ours, theirs):
    found = []
    return merge(base, ours, theirs, found), [path_text(each.path) for each in found]


def items(*texts):
    return {"env": [{"name": text[0], "value": text[1:]} for text in texts]}


def test_lists_are_merged_by_their_keys_and_keep_their_order():
    assert merged(items("a", "x"), items("a", "b", "c"), items("a1", "x", "g")) == (
        items("a1", "b", "c", "g"),
        [],
    )
    assert merged(items("a", "b"), items("a1", "b"), items("b", "a")) == (items("b", "a1"), [])


def test_a_collision_names_its_field_and_takes_theirs():
    assert merged(items("a1"), items("a0"), items("a2")) == (items("a2"), ["env[name=a].value"])
    assert merged({"args": [1]}, {"args": [0]}, {"args": [1, 2]}) == ({"args": [1, 2]}, ["args"])
    assert merged({"on": 1}, {"on": True}, {"on": 2})[1] == ["on"]


def test_maps_that_both_begin_are_joined_and_structs_are_not():
    assert merged({}, {"labels": {"a": 1}}, {"labels": {"b": 2}}) == (
        {"labels": {"a": 1, "b": 2}},
        [],
    )
    assert merged({}, {"probe": {"exec": 1}}, {"probe": {"http": 2}})[1] == ["probe"]


maps = st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 3))


@settings(max_examples=60)
@given(maps, maps, maps)
def test_each_field_has_its_last_change(base, ours, theirs):
    def as_list(values):
        return items(*(f"{name}{value}" for name, value in values.items()))

    result, collisions = merged(*map(as_list, (base, ours, theirs)))
    values = {each["name"]: int(each["value"]) for each in result.get("env", [])}
    for name in "abcdef":
        old, our, their = base.get(name), ours.get(name), theirs.get(name)
        assert values.get(name) == (our if their == old else their)
        assert any(f"name={name}" in path for path in collisions) == (len({old, our, their}) == 3)


def test_a_time_of_day_is_the_last_one(monkeypatch):
    monkeypatch.setattr(times, "now", lambda: datetime(2026, 1, 31, 10, 0, tzinfo=UTC))
    assert times.parse_moment("9:05Z") == datetime(2026, 1, 31, 9, 5, tzinfo=UTC)
    assert times.parse_moment("14:00:30+02:00") == datetime(2026, 1, 30, 12, 0, 30, tzinfo=UTC)
    assert f"{times.parse_moment('14:02').astimezone():%H:%M}" == "14:02"
    with pytest.raises(kbackup.UsageError, match="not a time of day"):
        times.parse_moment("25:00")
