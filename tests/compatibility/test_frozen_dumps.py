"""Backups with dumps, from a real control plane. They are never written again.

The key protects nothing else.
"""

from pathlib import Path

import pytest

import kbackup
from tests.dumps.databases import contents

FROZEN = Path(__file__).parent / "format-4"


@pytest.mark.parametrize("name", ["plain", "signed"])
def test_its_dump_is_whole(name):
    identity = FROZEN / "test-key.txt" if name == "signed" else None
    backup = kbackup.open(FROZEN / name, name, identity=identity)

    assert [(each.workload, each.name) for each in backup.dumps] == [
        ("StatefulSet.apps/db", "db-0")
    ]
    assert contents(backup) == {"db-0": b"frozen rows\n"}
    assert kbackup.verify(FROZEN / name, name, identity=identity).items[0].dumps == 1
