"""`latest` at an earlier time, and listing a span of time."""

from datetime import timedelta

import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.offline import GAP, written


@pytest.fixture
def week(store, ns):
    """Backups of 5, 4, 3, 2 and 1 days ago. Each has its own name as its value."""
    traits = {"d4": {"gaps": [GAP]}, "d2": {"safety": True}}
    for days in range(5, 0, -1):
        name = f"d{days}"
        manifest = make.config_map("c", {"day": name}, meta={"namespace": ns})
        written(store, name, manifest, created=now() - timedelta(days), **traits.get(name, {}))


def test_latest_at_a_time_is_the_newest_ordinary_backup_then(week, store, caplog):
    chosen = {at: kbackup.open(store, at=at).name for at in ("0s", "36h", "60h")}
    assert (chosen, caplog.text) == ({"0s": "d1", "36h": "d3", "60h": "d3"}, "")
    assert kbackup.open(store, at="84h").name == "d5"
    assert "passing over newer: d4 (partial)." in caplog.text
    with pytest.raises(kbackup.NotFoundError, match=r"at or before .* first after that is d5"):
        kbackup.open(store, at="6d")
    with pytest.raises(kbackup.UsageError, match="holds one moment"):
        kbackup.open(store, "d1").get("cm/c", at="36h")


def test_every_call_and_command_takes_it(week, store, source, ns, cli, tmp_path):
    latest, cluster = kbackup.open(store), source.cluster
    assert latest.get("cm/c", at="36h")["data"] == {"day": "d3"}
    assert [each["data"] for each in latest.objects(at="36h")] == [{"day": "d3"}]
    assert kbackup.plan(latest, cluster=cluster, at="36h").backup == "d3"
    assert kbackup.diff(latest, cluster, at="36h", namespaces=ns).plan().backup == "d3"
    assert "d3" in kbackup.diff(cluster, latest, at="36h", namespaces=ns).second
    (file,) = kbackup.export(latest, tmp_path / "out", at="36h").files
    assert "d3" in (tmp_path / "out" / file).read_text()
    at = "latest", "--at", "36h", "-o", "json"
    assert cli("show", *at).json["name"] == "d3"
    assert cli("get", *at).json["items"][0]["data"] == {"day": "d3"}
    assert "d3" in cli("diff", *at, "-n", ns, on=source).json["first"]
    assert cli("restore", *at, on=source).json["backup"] == "d3"
    assert source.get("ConfigMap", ns, "c")["data"] == {"day": "d3"}


def test_a_log_counts_only_for_the_moments_that_it_covers(week, store, source, ns):
    with kbackup.watch(store, "live", cluster=source.cluster, namespaces=ns, kinds="cm") as watch:
        source.create(ns, make.config_map("c", {"day": "today"}))
        moment = watch.flush().coverage[-1][1]
    latest = kbackup.open(store)
    assert (latest.name, kbackup.open(store, at=moment).name) == ("live", "live")
    assert latest.get("cm/c", at=moment)["data"] == {"day": "today"}
    assert kbackup.plan(latest, cluster=source.cluster, at="36h").backup == "d3"
    assert [each.name for each in kbackup.backups(store, since=moment, until=moment)] == ["live"]
    assert "live" not in kbackup.backups(store, until="1h")


def test_a_list_selects_by_time_and_leaves_out_safety_backups(week, store, cli):
    def names(**arguments):
        return [each.name for each in kbackup.backups(store, **arguments)]

    assert names(since="84h") == ["d1", "d2", "d3"]
    assert names(until="84h") == ["d4", "d5"]
    assert names(since="84h", until="36h", safety=False) == ["d3"]
    listed = cli("list", "--since", "84h", "--until", "36h", "--no-safety", "-o", "json").json
    assert [each["name"] for each in listed] == ["d3"]
    with pytest.raises(kbackup.UsageError, match="which is after until="):
        names(since="1d", until="2d")
