"""Every later release must open these, whole. They are never written again.

Each was taken from a real control plane. The key and the passphrase protect nothing else.
"""

import json
import shutil
from pathlib import Path

import pytest

import kbackup
from tests.support.checks import owners, uid

FROZEN = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FROZEN / "expected.json").read_text())
KEYS = {"identity": FROZEN / "test-key.txt", "passphrase": "frozen"}


@pytest.fixture
def frozen(tmp_path):
    """A copy of the store, because a restore leaves its record there."""
    return shutil.copytree(FROZEN / "store", tmp_path / "frozen")


@pytest.mark.parametrize("name", ["plain", "encrypted", "passphrase", "continuous"])
def test_it_opens_verifies_and_restores(frozen, target, ns, name):
    backup = kbackup.open(frozen, name, **KEYS)
    assert list(backup.objects()) == EXPECTED["latest" if backup.continuous else "first"]
    assert kbackup.verify(frozen, name, **KEYS).items[0].decoded
    kbackup.restore(backup, cluster=target.cluster, namespace_map={"shop": ns})
    (history,) = target.list("ReplicaSet", ns)
    assert owners(history) == [uid(target.get("Deployment", ns, "web"))]


def test_a_continuous_one_still_has_its_past(frozen):
    backup = kbackup.open(frozen, "continuous", at=EXPECTED["moment"])
    assert list(backup.objects()) == EXPECTED["first"]
    history = kbackup.history(frozen, "cm/settings", backup="continuous")
    assert [each.change for each in history.items] == ["added", "changed", "removed"]
