import pytest
from hypothesis import given

from kbackup._kube.fields import same
from kbackup._rules.comparison import Comparison
from kbackup._rules.update import updated
from tests.unit.test_fields import documents


@given(documents, documents)
def test_with_nothing_cleaned_the_result_is_the_saved_object(live, saved):
    saved = {name: value for name, value in saved.items() if name != "labels"}
    assert same(updated(live, Comparison.of(live, saved, "live", "saved")), saved)


@pytest.mark.parametrize(
    ("live", "cleaned", "saved", "expected"),
    [
        ({"ip": 1, "a": 1}, {"a": 1}, {"a": None}, {"ip": 1, "a": None}),
        (
            {"ports": [{"name": "new", "port": 80, "nodePort": 3}, {"name": "x", "port": 1}]},
            {"ports": [{"name": "new", "port": 80}, {"name": "x", "port": 1}]},
            {"ports": [{"name": "old", "port": 80}]},
            {"ports": [{"name": "old", "port": 80, "nodePort": 3}]},
        ),
        (
            {"volumes": [{"name": "a"}, {"name": "token"}]},
            {"volumes": [{"name": "a"}]},
            {"volumes": [{"name": "b"}]},
            {"volumes": [{"name": "b"}, {"name": "token"}]},
        ),
        (
            {"annotations": {"revision": "2", "extra": "x"}},
            {"annotations": {"extra": "x"}},
            {},
            {"annotations": {"revision": "2"}},
        ),
        (
            {"annotations": {"revision": "2"}},
            {},
            {"annotations": {"a": "b"}},
            {"annotations": {"revision": "2", "a": "b"}},
        ),
        ({"a": 1}, {"a": 1, "class": ""}, {"a": 2, "class": ""}, {"a": 2}),
    ],
)
def test_what_was_not_compared_stays(live, cleaned, saved, expected):
    assert updated(live, Comparison.of(cleaned, saved, "live", "saved")) == expected


def test_a_declared_manifest_leaves_defaults_except_in_a_list_that_it_changes():
    live = {"default": 1, "off": 1, "volumes": [{"name": "v", "emptyDir": {}}]}
    saved = {"off": 0, "unsent": "", "volumes": [{"name": "v", "secret": {"a": 1}}]}
    assert updated(live, Comparison.of(live, saved, "live", None)) == {
        "default": 1,
        "off": 0,
        "volumes": saved["volumes"],
    }
