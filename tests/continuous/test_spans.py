"""An answer about a span of time says which part of it was not seen."""

from datetime import timedelta

import pytest

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._archive.log import coverage
from kbackup._archive.log import reader as timeline
from kbackup._archive.log import writer as log_writer
from kbackup._base.times import now, timestamp
from tests.support import make
from tests.support.killing import start


def test_a_live_watchers_lag_and_the_time_before_the_log_are_warnings(source, watch, cli):
    backup = watch(kinds="cm").flush()
    ran = cli("restore", "live", "--deleted-since", "1h", "-o", "json", on=source)
    assert (ran.status, ran.json["gaps"]) == (0, [])
    nothing, begins, lag = ran.json["warnings"]
    assert nothing.startswith("No deletion is recorded from")
    assert begins.startswith("The backup begins at")
    assert f"from {timestamp(backup.coverage[-1][1], precise=True)} until now" in lag
    assert kbackup.plan(backup, cluster=source.cluster).warnings == ()
    unseen = kbackup.plan(backup, cluster=source.cluster, deleted_since=now())
    assert (unseen.complete, unseen.warnings) == (False, ())


def test_the_time_since_the_watcher_died_is_a_gap(source, ns, store, cli, monkeypatch):
    source.create(ns, make.config_map("victim"))
    flags = ["-n", ns, "-k", "cm", "--store", store, "--kubeconfig", source.kubeconfig]
    with start("watch", "live", *flags) as watcher:
        assert any("Watching" in line for line in watcher.stderr)
        watcher.kill()
    source.delete("ConfigMap", ns, "victim")
    monkeypatch.setattr(coverage, "now", lambda: now() + timedelta(minutes=10))
    ran = cli("restore", "live", "--deleted-since", "1h", "-o", "json", on=source)
    assert (ran.status, ran.json["complete"]) == (3, False)
    assert "until now (10m), because the watcher is not running" in ran.json["gaps"][0]["reason"]
    assert "until now" in cli("history", "cm/victim", "-o", "json").json["gaps"][0]["reason"]
    assert "until now" in cli("history", "cm/victim").out
    assert "until now" in cli("history", "cm/made-since").err
    assert "until now" in cli("get", "live").err
    for command in (["show", "live"], ["restore", "live", "--kubeconfig", source.kubeconfig]):
        assert "until now" in cli(*command, "-o", "json").json["warnings"][0]


def test_every_stretch_without_a_watcher_is_a_gap(source, ns, store, watch, monkeypatch):
    for module in (log_writer, timeline):
        monkeypatch.setattr(module, "RANGES_KEPT", 2)
    since, ends = now(), []
    for _ in range(3):
        watch(kinds="cm").close()
        ends.append(kbackup.open(store, "live").coverage[-1][1])
    backup = kbackup.open(store, "live")
    plan = kbackup.plan(backup, cluster=source.cluster, deleted_since=since)
    for gap, end in zip(plan.gaps, ends, strict=True):
        assert gap.reason.startswith(f"the time from {timestamp(end, precise=True)} ")
    assert timeline.Timeline(opened_of(backup).reader).covers(ends[0])
    with pytest.raises(kbackup.PartialError, match="lacks the time from"):
        plan.narrow(kinds="cm").apply()
