import pytest

from kbackup._kube.manifests import encode, key_of
from kbackup._rules.comparison import Comparison, have_same_bytes
from tests.support import make
from tests.support.planning import stored

SAVED = stored(make.config_map("c", {"key": "1"}))
SNAPSHOT = make.any("snapshot.storage.k8s.io/v1", "VolumeSnapshot", "s")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (SAVED, SAVED, True),
        (SAVED, stored(SAVED, "live", resourceVersion="9", managedFields=[{}]), True),
        (SAVED, SAVED | {"status": {"ready": True}}, True),
        (SAVED, SAVED | {"data": {"key": "2"}}, False),
        (SAVED, SAVED | {"immutable": True}, False),
        (SAVED | {"size": 1}, SAVED | {"size": True}, False),
        (SAVED, stored(SAVED, labels={"new": ""}), False),
        (SAVED, stored(SAVED, deletionTimestamp="2026-01-01T00:00:00Z"), False),
        (SAVED, stored(SAVED, ownerReferences=[{"uid": "o"}]), False),
        (SNAPSHOT, SNAPSHOT | {"status": {"boundVolumeSnapshotContentName": "new"}}, False),
    ],
)
def test_bytes_are_the_same_only_apart_from_what_the_server_sets(first, second, expected):
    assert have_same_bytes(key_of(first), encode(first), encode(second)) is expected


@pytest.mark.parametrize("damaged", [b"{", b"[]", b"{}"])
def test_a_damaged_body_is_not_the_same(damaged):
    assert not have_same_bytes(key_of(SAVED), encode(SAVED), damaged)


def test_equal_sides_stay_apart_because_a_diff_writes_the_owners_into_each():
    comparison = Comparison.of(stored(SAVED), stored(SAVED), "live", "saved")
    assert comparison.equal
    comparison.before["metadata"]["ownerReferences"] = [{"kind": "Secret", "name": "x"}]
    assert not comparison.equal
