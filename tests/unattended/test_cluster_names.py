"""Several clusters in one store, and clusters that are rebuilt."""

import gc
import json
import os
import tracemalloc

import pytest

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._base.times import now
from tests.support import make
from tests.support.checks import contents
from tests.support.offline import written


def names(store, **given):
    return sorted(each.name for each in kbackup.backups(store, **given))


def test_a_name_selects_a_cluster_in_every_command(put, cli, store, monkeypatch):
    put("p1", hours=2)
    put("d1", "dev", hours=1)
    assert "'latest' is d1, of the cluster dev" in cli("show", "latest").err
    monkeypatch.setenv("KBACKUP_CLUSTER_NAME", "prod")
    ran = cli("show", "latest", "-o", "json")
    assert (ran.json["name"], ran.json["cluster_name"], ran.err) == ("p1", "prod", "")
    assert [each["name"] for each in cli("list", "-o", "json").json] == ["p1"]
    assert [each["name"] for each in cli("verify", "--all", "-o", "json").json["items"]] == ["p1"]
    assert [each["name"] for each in cli("prune", "-o", "json").json["items"]] == ["p1"]
    for command in (["get", "d1"], ["verify", "d1"], ["delete", "d1", "--yes"]):
        ran = cli(*command)
        assert (ran.status, "is of the cluster 'dev'" in ran.err) == (2, True)
    assert cli("get", "d1", "--cluster-name", "").status == 0
    with pytest.raises(kbackup.UsageError, match="cluster name is empty"):
        kbackup.open(store, "latest", cluster_name="")
    for command in (["show", "latest"], ["verify", "--all"], ["prune"], ["history", "cm/c0"]):
        ran = cli(*command, "--cluster-name", "prd")
        assert (ran.status, "Did you mean 'prod'?" in ran.err) == (1, True)


def test_backups_without_a_name_go_under_their_clusters(put, store):
    put("old", hours=3, named=False)
    put("stranger", "in-cluster", hours=2, named=False, id="0123456789")
    put("new", hours=1)
    assert names(store, cluster_name="prod") == ["new", "old"]
    assert not opened_of(kbackup.open(store, cluster_name="prod"))._ambiguity
    assert kbackup.open(store, cluster_name="01234567").name == "stranger"
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["new", "stranger"]


@pytest.mark.slow
def test_a_watch_goes_on_under_its_name_after_a_rebuild(source, target, ns, store, caplog):
    source.create(ns, make.config_map("precious"))
    given = {"namespaces": ns, "cluster_name": "prod"}
    with kbackup.watch(store, "live", cluster=source.cluster, **given) as watch:
        moment = now()
        watch.flush()
    target.new_namespace(ns)
    for _ in range(2):
        with kbackup.watch(store, "live", cluster=target.cluster, **given) as watch:
            assert watch.name.startswith("live-")
    with kbackup.watch(store, "live", cluster=target.cluster, **given | {"cluster_name": "dev"}):
        assert len(names(store)) == 3

    for name in ("live", "latest"):
        caplog.clear()
        newest = kbackup.open(store, name, cluster_name="prod")
        assert newest.name == watch.name
        with pytest.raises(kbackup.UsageError, match=f"'{name}' is ambiguous. 2 clusters"):
            kbackup.plan(newest, cluster=target.cluster)
        at = caplog.text.partition(' at="')[2].partition('"')[0]
    kbackup.prune(store, keep_last=1)
    for past in (moment, at):
        assert "ConfigMap/precious" in contents(kbackup.open(store, "live", at=past))
    assert kbackup.open(store, "live", cluster_name="dev").cluster_name == "dev"
    history = kbackup.history(store, "cm/precious", cluster_name="prod")
    assert [each.change for each in history.items] == ["added", "removed"]
    rows = kbackup.status(store, max_age="1h").items
    assert [(e.cluster, e.state, e.shrunk) for e in rows] == [
        ("dev", "ok", False),
        ("prod", "ok", True),
    ]
    assert 0 <= rows[0].lag < 3600

    old_id = kbackup.open(store, "live", at=moment).source.id[:8]
    before = kbackup.open(store, "live", cluster_name=old_id)
    plan = kbackup.plan(before, cluster=target.cluster, at=at)
    assert "precious" in {each.name for each in plan.items if each.action == "create"}
    kbackup.prune(store, cluster_name="prod", retire=old_id)
    assert kbackup.plan(kbackup.open(store, "live"), cluster=target.cluster).backup == watch.name


def test_history_keeps_to_one_cluster_and_begins_when_asked(put, store):
    for hours in (9, 7, 5, 3):
        put(f"p{hours}", hours=hours, objects=2, id=f"rebuilt-{hours < 6}")
        put(f"d{hours}", "dev", hours=hours - 1)
    history = kbackup.history(store, "cm/c0")
    assert {each.cluster for each in history.items} == {"dev"}
    assert "also has backups of prod" in history.warnings[0]
    history = kbackup.history(store, "cm/c1", since="6h")
    assert [each.backup for each in history.items] == ["p7", "p5", "p3"]
    assert [each.change for each in history.items] == ["added", "unchanged", "unchanged"]


def test_history_keeps_no_chunks(store):
    def peak():
        gc.disable()  # The command runs it rarely.
        tracemalloc.start()
        kbackup.history(store, "cm/small")
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        gc.enable()
        return found

    large = make.config_map("large", {"a": os.urandom(500_000).hex()}, meta={"namespace": "a"})
    peaks = []
    for number in range(24):
        written(store, f"b{number}", large, make.config_map("small", meta={"namespace": "a"}))
        peaks += [peak()] if number in (3, 23) else []
    assert peaks[1] < peaks[0] + 4_000_000  # The 20 further chunks have 10 MB.


def test_several_contexts_side_by_side(source, target, ns, store, cli, tmp_path, receiver):
    target.new_namespace(ns)
    config = {"clusters": [], "users": [], "contexts": []}
    for name, kube in {"a": source, "arn:aws:eks/b": target, "dead": source}.items():
        for what in ("cluster", "user"):
            config[f"{what}s"].append({"name": name, what: dict(kube.config[f"{what}s"][0][what])})
        config["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
    config["clusters"][2]["cluster"]["server"] = "https://127.0.0.1:1"
    (tmp_path / "config").write_text(json.dumps(config))
    flags = ["-n", ns, "--kubeconfig", tmp_path / "config", "--ping", receiver.url]

    ran = cli("backup", "night", "--all-contexts", *flags, "--metrics-file", tmp_path / "m")
    assert (ran.status, receiver.requests) == (3, [])
    table = [line.split()[:2] for line in ran.out.splitlines()[1:4]]
    assert table == [["a", "complete"], ["arn:aws:eks/b", "complete"], ["dead", "failed"]]
    assert names(store) == ["night-a", "night-arn-aws-eks-b"]
    assert 'kbackup_last_run_success{cluster="dead"' in (tmp_path / "m").read_text()

    ran = cli("backup", "--context", "a,arn:aws:eks/b", *flags, "-o", "json")
    assert [(e["cluster_name"], e["complete"]) for e in ran.json] == [
        ("a", True),
        ("arn:aws:eks/b", True),
    ]
    assert (ran.status, len(receiver.requests)) == (0, 1)
    assert cli("backup", "--context", "dead,typo", *flags).status == 1
    assert cli("backup", "--all-contexts", "--ttl", "soon", *flags).status == 2
    assert cli("backup", "--all-contexts", "--cluster-name", "x", *flags).status == 2
