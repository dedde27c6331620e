"""Every later release must read this record of a real, encrypted restore."""

import shutil
from pathlib import Path

import kbackup

FROZEN = Path(__file__).parent / "restore-record-1"
KEY = Path(__file__).parent / "format-1" / "test-key.txt"
NAME = "restore-20261226-112351-0d8a"
WRITES = {("create", "deleted"), ("update", "edited"), ("delete", "added")}


def test_it_is_listed_without_the_key():
    (record,) = kbackup.restores(FROZEN)
    assert (record.name, record.backup, record.user) == (NAME, "nightly", "ada@laptop")
    assert (record.outcome, record.encrypted, record.undoes) == ("complete", True, None)
    assert record.cluster.id == "f5c7f695-872a-40e9-a60f-592ba3b1bcdd"
    assert record.started.isoformat() == "2026-12-26T11:23:51.989393+00:00"
    assert record.ended > record.started
    assert record.safety_backup == "safety-20261226-112351-4790"
    assert record.counts == {"create": 1, "update": 1, "delete": 1, "unchanged": 1, "skip": 1}


def test_it_tells_what_was_written():
    (record,) = kbackup.restores(FROZEN, NAME, identity=KEY)
    assert {(each.action, each.name) for each in record.items} == WRITES
    assert {(each.kind, each.namespace) for each in record.items} == {("ConfigMap", "shop")}
    assert "it differs in data.key" in [each.reason for each in record.items]


def test_without_its_end_it_tells_what_was_planned(tmp_path):
    killed = shutil.ignore_patterns("ended.json", "written")
    store = shutil.copytree(FROZEN, tmp_path / "store", ignore=killed)
    (record,) = kbackup.restores(store, NAME, identity=KEY)
    assert (record.outcome, record.ended) == ("unfinished", None)
    assert {(each.action, each.name) for each in record.items} == WRITES
