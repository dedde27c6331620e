"""Signed records of format 3, from a real control plane. They are never written again.

The store is a copy, so its backups are `moved`. The keys and the passphrase protect nothing else.
"""

import shutil
from pathlib import Path

import pytest

import kbackup

FROZEN = Path(__file__).parent / "format-3"
IDENTITY = FROZEN / "test-key.txt"
SIGNERS = {"files": "prod", "live": "prod", "successor": "prod", "imported": "(identity)"}


@pytest.fixture
def frozen(tmp_path):
    return shutil.copytree(FROZEN / "store", tmp_path / "frozen")


@pytest.mark.parametrize("name", SIGNERS)
def test_it_is_trusted_and_whole(frozen, name):
    for given in ({"trust": FROZEN / "trust.txt"}, {"identity": IDENTITY}):
        backup = kbackup.open(frozen, name, **given)
        assert (backup.signed_by, backup.trusted) == (SIGNERS[name], True)
    assert backup.get("cm/settings")["data"] == {"key": "saved"}
    (verified,) = kbackup.verify(frozen, name, identity=IDENTITY).items
    assert (verified.signed, verified.decoded, verified.volumes) == (True, True, name == "files")


def test_a_passphrase_gives_the_same_key(frozen):
    assert kbackup.open(frozen, "passphrase", passphrase="frozen").trusted


def test_the_record_of_a_restore_is_trusted(frozen, tmp_path):
    (record,) = kbackup.restores(frozen)
    given = {"identity": IDENTITY, "passphrase": "frozen"}
    assert kbackup.verify(frozen, **given).ok
    copies = kbackup.copy_all(frozen, tmp_path / "copy", identity=IDENTITY, old_passphrase="frozen")
    assert {f"restores/{record.name}/", record.safety_backup} < {e.name for e in copies.items}


def test_a_writer_key_still_signs(frozen):
    backup = kbackup.open(frozen, "live", writer_key=FROZEN / "test-writer.key")
    copy = kbackup.copy(
        kbackup.open(frozen, "imported", identity=IDENTITY),
        frozen,
        "again",
        writer_key=FROZEN / "test-writer.key",
    )
    assert (backup.trusted, copy.signed_by, copy.trusted) == (True, "prod", True)
