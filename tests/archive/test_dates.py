"""Dates that the store's clock contradicts."""

import importlib
import os
from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._archive import overview, writer
from kbackup._base.times import now
from kbackup._maintenance import prune
from tests.support.offline import redate, written

YEAR = timedelta(days=365)


@pytest.mark.parametrize("file_too", [False, True], ids=["record", "record and file"])
def test_a_date_in_the_future_displaces_nothing(store, cli, file_too):
    written(store, "older", created=now() - timedelta(hours=5))
    written(store, "today", created=now() - timedelta(hours=3))
    written(store, "ahead")
    redate(store, "ahead", now() + YEAR)
    if file_too:
        os.utime(Path(store, "commits/ahead.json"), (0, (now() + YEAR).timestamp()))
    shown = cli("show", "latest", "-o", "json")
    assert (shown.json["name"], "ahead (misdated)" in shown.err) == ("today", True)
    listed = cli("list", "--max-age", "2h")
    assert (listed.status, "misdated" in listed.out) == (1, True)
    assert "The date of 'ahead' is in the future" in listed.err
    assert kbackup.backups(store)[0].created <= now()
    items = kbackup.prune(store, keep_last=1).items
    assert [(each.name, each.action) for each in items] == [
        ("ahead", "keep"),
        ("today", "keep"),
        ("older", "delete"),
    ]
    assert "by the store's clock" in items[0].reason


def test_a_misdated_backup_is_latest_if_it_is_the_only_one(store, cli):
    written(store, "ahead")
    redate(store, "ahead", now() + YEAR)
    shown = cli("show", "latest")
    assert (shown.status, "is in the future" in shown.err) == (0, True)
    assert cli("list", "--max-age", "2h").status == 1


@pytest.mark.parametrize("skew", [YEAR, -YEAR], ids=["ahead", "behind"])
def test_a_writer_with_a_wrong_clock_uses_the_stores(save, monkeypatch, skew):
    for module in (writer, importlib.import_module("kbackup._backup")):
        monkeypatch.setattr(module, "now", lambda: now() + skew)
    backup = save(ttl="1d")
    assert abs(backup.created - now()) < timedelta(minutes=5)
    assert (backup.expires - backup.created, backup.duration < 300) == (timedelta(1), True)
    assert "clock" in backup.warnings[0]


def test_a_reader_with_a_wrong_clock_uses_the_stores(store, monkeypatch):
    for name in ("older", "newer"):
        written(store, name, expires=now() + timedelta(1))
    monkeypatch.setattr(overview, "now", lambda: now() - YEAR)
    assert [each.misdated for each in kbackup.backups(store)] == [False, False]
    monkeypatch.setattr(prune, "now", lambda: now() + YEAR)
    assert [each.action for each in kbackup.prune(store).items] == ["keep", "keep"]
