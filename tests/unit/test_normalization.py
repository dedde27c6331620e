import pytest
from hypothesis import given

from kbackup._kube.fields import differences, same
from kbackup._kube.manifests import encode
from kbackup._kube.normalization import only_declared, respelled
from tests.support import make
from tests.unit.test_fields import documents


def limited(cpu, api_version="v1"):
    return make.any(api_version, "Pod", "p", spec={"resources": {"limits": {"cpu": cpu}}})


def paths(actual, declared):
    return [path for path, _, _ in differences(only_declared(actual, declared), declared)]


@pytest.mark.parametrize(
    ("stored", "written"),
    [("250m", 0.25), ("1", 1), ("1", "1000m"), ("1m", "0.0001"), ("1536Mi", "1.5Gi")],
)
def test_a_quantity_has_many_spellings(stored, written):
    assert paths(limited(stored), limited(written)) == []
    assert respelled(limited(stored), limited(written)) == limited(written)


@pytest.mark.parametrize(
    ("actual", "declared"),
    [
        (limited("300m"), limited(0.25)),
        (limited("1G"), limited("1Gi")),
        (limited("1", "example.com/v1"), limited("1000m", "example.com/v1")),
        (make.config_map("c", {"cpu": "1"}), make.config_map("c", {"cpu": "1000m"})),
        (make.config_map("c", {"a": "xy"}), make.config_map("c", {"a": "x\ny"})),
        (make.config_map("c", {"protocol": "TCP"}), make.config_map("c", {"protocol": ""})),
        (make.config_map("c", {"a": "x"}), make.config_map("c", {"a": "x", "flag": ""})),
        (make.account("a"), make.account("a", automountServiceAccountToken=False)),
    ],
)
def test_real_changes_stay(actual, declared):
    assert len(paths(actual, declared)) == 1


def test_defaults_do_not_count_against_a_declared_manifest():
    declared = {"off": False, "unset": None, "ports": [{"port": 80, "protocol": ""}]}
    actual = {"default": 2, "unset": 1, "ports": [{"port": 80, "protocol": "TCP"}]}
    assert only_declared(actual, declared) == declared


def test_a_whole_number_is_the_same_with_a_fraction():
    assert encode(respelled({"ratio": 1}, {"ratio": 1.0})) == encode({"ratio": 1.0})


@given(documents, documents)
def test_respelling_changes_no_other_value(actual, other):
    assert same(respelled(actual, other), actual)
    assert same(only_declared(actual, actual), actual)


@pytest.mark.parametrize(
    ("spec", "is_the_same"),
    [
        ({"creationTimestamp": None}, True),
        ({"internalTrafficPolicy": "Cluster"}, True),
        ({"internalTrafficPolicy": "Local"}, False),
    ],
)
def test_what_another_release_omits(spec, is_the_same):
    one, other = (make.any("v1", "Service", "s", spec=each) for each in (spec, {}))
    assert (respelled(one, other) == other) == is_the_same
    assert (respelled(other, one) == one) == is_the_same
