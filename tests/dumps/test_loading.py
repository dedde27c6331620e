import random
import threading
from pathlib import Path

import pytest

import kbackup
from kbackup._archive import dumps
from kbackup._base.threads import in_background
from kbackup._cluster.cluster import client_of
from kbackup._cluster.pod_streams import StreamError, feed
from kbackup._kube.identity import Key
from tests.dumps.databases import LOAD, SCRATCH, add_clients, commands, contents, item
from tests.support import make
from tests.support.kube import eventually

pytestmark = pytest.mark.extended

ROWS = random.Random(2).randbytes(700_000)
RECREATE = {"type": "Recreate", "rollingUpdate": None}


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(dumps, "PART_BYTES", 200_000)


def test_new_workloads_get_their_dumps_before_their_clients_start(databases, dump, pods, ns):
    databases.stateful_set(ROWS, b"second")
    databases.deployment(b"cached", name="cache")
    add_clients(databases.kube, ns)
    backup, copy, at_load = dump(), f"{ns}-copy", []
    pods.fault = lambda r: (
        r.path.endswith("db-1/exec") and at_load.append(databases.kube.names("Pod", copy))
    )

    assert databases.clone(backup, dry_run="server").complete
    report = databases.clone(backup, rename={"deploy/cache": "memo"})

    assert report.complete, report.failures
    assert "the dump of db-0, db-1 (700.0 kB) is loaded" in item(report, "StatefulSet").reason
    assert not any("is not restored" in each for each in report.warnings)
    assert databases.rows(2, ns=copy) == [ROWS, b"second"]
    assert databases.rows(name="cache", ns=copy) == [b"cached"]
    assert not any(name.startswith("web") for name in at_load[0])
    assert item(report, "Deployment", "docs").wave < item(report, "Deployment", "web").wave

    databases.write(b"new", b"newer", ns=copy)
    again = databases.clone(backup, rename={"deploy/cache": "memo"}, existing="update")

    assert item(again, "StatefulSet").action == "unchanged"
    assert "DUMP is not loaded" in item(again, "StatefulSet").warnings[0]
    assert databases.rows(2, ns=copy) == [b"new", b"newer"]


def test_a_failed_load_fails_the_workload_and_a_rerun_finishes_it(
    databases, dump, pods, ns, tmp_path
):
    broken = tmp_path / "broken"
    load = f"cat >new; if grep -q second new && [ -e {broken} ]; then echo disk full; exit 4; fi"
    databases.stateful_set(b"first", b"second", annotations=commands(load=f"{load}; mv new rows"))
    add_clients(databases.kube, ns)
    backup, other, copy = dump(), dump(), f"{ns}-copy"
    broken.touch()

    report = databases.clone(backup)

    assert "status 4; it printed: disk full" in item(report, "StatefulSet").reason
    assert item(report, "StatefulSet").action == item(report, "Deployment", "web").action == "fail"
    assert databases.kube.names("Deployment", copy) == ["docs"]
    databases.write(b"written since", b"half", ns=copy)
    (gap,) = dump(namespaces=copy, allow_partial=True).gaps
    assert gap.reason.startswith("the dump of db-1: it may hold only a part")
    assert "has not finished loading" in item(databases.clone(other), "StatefulSet").reason
    assert not databases.clone(backup).complete

    broken.unlink()
    report = databases.clone(backup)

    assert report.complete, report.failures
    assert databases.rows(2, ns=copy) == [b"written since", b"second"]
    assert contents(kbackup.open(backup.store, report.safety_backup)) == {"db-1": b"half"}
    assert databases.kube.names("Deployment", copy) == ["docs", "web"]
    assert dump(namespaces=copy).complete


def test_a_load_never_takes_a_part_of_its_input_for_the_whole(databases, dump, pods, ns, store):
    databases.deployment(ROWS)
    backup, copy = dump(), f"{ns}-copy"

    def load_fails(because, **more):
        reason = item(databases.clone(backup, **more), "Deployment").reason
        assert because in reason
        eventually(lambda: all(each.poll() is not None for each in pods.processes))
        assert databases.rows(ns=copy) == [None]

    for pods.cut_input_after in (300_000, len(ROWS)):
        load_fails("the connection ended")
    pods.cut_input_after = float("inf")

    (pod,) = databases.kube.names("Pod", copy)
    for script, because in (("true", "before it had read all"), ("exit 5", "status 5")):
        patch = {"metadata": {"annotations": {LOAD: commands(load=script)[LOAD]}}}
        databases.kube.patch("Pod", copy, pod, patch)
        load_fails(because)
    databases.kube.patch("Pod", copy, pod, {"metadata": {"annotations": commands()}})

    part = sorted(Path(store).glob(f"data/{backup.name}/*/dumps/*"))[-1]
    part.write_bytes(b"x" * part.stat().st_size)
    load_fails("does not match its checksum")
    copy = f"{ns}-fresh"
    load_fails("does not match its checksum", copy="fresh")

    given_up = databases.clone(backup, copy="fresh", dumps=False)
    assert "given up" in item(given_up, "Deployment").reason
    assert databases.clone(backup, copy="fresh").complete


def test_a_live_database_is_overwritten_only_on_request_and_undo_brings_it_back(
    databases, dump, pods, store, cli
):
    databases.stateful_set(ROWS)
    backup = dump()
    databases.write(b"today")

    plan = kbackup.plan(backup, cluster=pods.cluster, overwrite_volumes=True)
    assert [key.name for key in plan.overwritten_databases] == ["db"]
    assert "needs --yes" in cli("restore", backup.name, "--overwrite-volumes", on=pods).err
    assert plan.apply().complete
    assert databases.rows() == [ROWS]

    databases.write(b"after the restore")
    undone = databases.undo(store)

    assert undone.complete, undone.failures
    assert databases.rows() == [b"today"]
    assert contents(kbackup.open(store, undone.safety_backup)) == {"db-0": b"after the restore"}
    databases.write(b"later")
    assert databases.undo(store).complete
    assert databases.rows() == [b"later"]

    (databases.folders()[0] / "rows").rename(databases.folders()[0] / "aside")
    refused = item(databases.restore(backup, overwrite_volumes=True), "StatefulSet")
    assert "could not be saved first" in refused.reason
    assert databases.rows() == [None]


def test_a_dump_goes_into_the_pod_that_a_rollout_leaves(databases, dump, store):
    databases.deployment(ROWS)
    backup = dump()
    change_template(databases, "Deployment", "2")
    await_only(databases, "2")
    databases.write(b"today")

    refused = item(databases.restore(backup, existing="update"), "Deployment")
    assert (refused.action, "in an emptyDir" in refused.reason) == ("fail", True)
    await_only(databases, "2")
    assert databases.rows() == [b"today"]
    assert databases.restore(backup, existing="update", overwrite_volumes=True).complete
    await_only(databases, None)
    assert databases.rows() == [ROWS]
    assert databases.undo(store).complete
    await_only(databases, "2")
    assert databases.rows() == [b"today"]

    change_template(databases, "Deployment", "3", paused=True)
    held = databases.restore(backup, overwrite_volumes=True)
    assert "lost once the held rollout" in item(held, "Deployment").warnings[-1]
    assert databases.rows() == [ROWS]


def change_template(databases, kind, version, **spec):
    template = {"metadata": {"labels": {"v": version}}}
    databases.kube.patch(kind, databases.ns, "db", {"spec": {"template": template, **spec}})


def await_only(databases, version):
    def versions():
        return [p["metadata"]["labels"].get("v") for p in databases.kube.list("Pod", databases.ns)]

    eventually(lambda: versions() == [version])


def test_an_undo_rolls_out_before_it_pauses_again(databases, dump, store, ns):
    databases.deployment(ROWS)
    backup = dump()
    change_template(databases, "Deployment", "2")
    await_only(databases, "2")
    databases.write(b"today")
    databases.kube.patch("Deployment", ns, "db", {"spec": {"paused": True}})
    assert databases.restore(backup, existing="update", overwrite_volumes=True).complete

    undone = databases.undo(store)

    assert undone.complete, undone.failures
    await_only(databases, "2")
    assert databases.kube.get("Deployment", ns, "db")["spec"]["paused"]
    assert databases.rows() == [b"today"]
    assert any("has undone it already" in each for each in databases.undo(store).warnings)


def test_no_update_ends_a_pod_that_has_its_data_to_itself(databases, dump, ns):
    kube, manifest = databases.kube, make.stateful_set("db", 1)
    del manifest["spec"]["volumeClaimTemplates"]
    manifest["spec"]["template"]["spec"]["volumes"] = SCRATCH
    manifest["spec"]["updateStrategy"] = {"type": "OnDelete"}
    databases.start(manifest, None, [b"today"])
    change_template(databases, "StatefulSet", "2")
    backup = dump()

    def failure(**more):
        found = item(databases.restore(backup, existing="update", **more), "StatefulSet")
        assert (found.action, databases.rows()) == ("fail", [b"today"])
        return found.reason

    def roll(manifest):
        if manifest["kind"] == "StatefulSet":
            manifest["spec"]["updateStrategy"] = {"type": "RollingUpdate"}

    assert "in an emptyDir" in failure(transforms=[roll])
    assert "in an emptyDir" in failure(paused=True)
    kube.patch("StatefulSet", ns, "db", {"spec": {"replicas": 2}})
    databases.write(b"today", b"unsaved")
    report = databases.restore(backup, existing="update", overwrite_volumes=True)
    assert "the Pod of db-1, whose data" in item(report, "StatefulSet").reason
    assert databases.rows(2) == [b"today", b"unsaved"]


def test_undo_brings_back_what_a_stopped_update_has_emptied(databases, dump, pods, store, ns):
    databases.deployment(ROWS)
    databases.kube.patch("Deployment", ns, "db", {"spec": {"strategy": RECREATE}})
    backup, runs, cancel = dump(), pods.runs, threading.Event()
    change_template(databases, "Deployment", "2")
    await_only(databases, "2")
    databases.write(b"today")
    pods.runs = lambda pod: False

    def stop_after_update(request):
        if request.method == "PATCH":
            answer = request.forward()
            request.answer(answer.status, answer.data)
            cancel.set()
        return request.method == "PATCH"

    pods.fault = stop_after_update
    with pytest.raises(kbackup.CancelledError):
        databases.restore(backup, existing="update", overwrite_volumes=True, cancel=cancel)
    pods.fault = lambda request: False
    await_only(databases, None)
    assert not databases.undo(store, timeout="1s").complete
    pods.runs = runs
    databases.write(b"empty")
    (gap,) = dump(allow_partial=True).gaps
    assert "an undo has not finished loading it" in gap.reason
    undone = databases.undo(store)

    assert undone.complete, undone.failures
    await_only(databases, "2")
    assert databases.rows() == [b"today"]


def test_an_undo_that_failed_does_not_hide_the_first_run(databases, dump, store, tmp_path):
    broken = tmp_path / "broken"
    load = f"cat >new; [ ! -e {broken} ] || {{ echo half >rows; exit 3; }}; mv new rows"
    databases.deployment(ROWS, annotations=commands(load=load))
    databases.deployment(ROWS, name="sound")
    backup = dump()
    for name in ("db", "sound"):
        databases.write(b"today", name=name)
    broken.touch()
    assert not databases.restore(backup, overwrite_volumes=True).complete
    assert not databases.undo(store).complete
    databases.write(b"since the undo", name="sound")
    broken.unlink()
    assert databases.restore(backup, overwrite_volumes=True).complete

    undone = databases.undo(store)

    assert undone.complete, undone.failures
    assert (databases.rows(), databases.rows(name="sound")) == ([b"today"], [b"since the undo"])


def test_undo_leaves_a_database_alone_while_its_clients_run(databases, dump, store, ns):
    databases.deployment(ROWS)
    add_clients(databases.kube, ns)
    backup = dump()
    databases.folders(name="web")
    databases.write(b"today")
    report = databases.restore(backup, overwrite_volumes=True)
    assert "the Deployment web may write to it" in item(report, "Deployment").warnings[1]

    assert "Stop those clients first" in item(databases.undo(store), "Deployment").reason
    assert databases.rows() == [ROWS]
    assert report.undo(overwrite_volumes=True).complete
    assert databases.rows() == [b"today"]


def test_a_failing_load_shows_no_earlier_value_of_a_secret(databases, dump, pods, ns):
    kube, values = databases.kube, ["at-the-start-7Q", "in-the-backup-8R", "only-today-9S"]
    kube.create(ns, make.secret("db", values[1]))
    load = 'tr a-z a-z; echo "$WORD"; echo "me:$WORD" | base64; exit 1'
    manifest = make.deployment("db", replicas=1, volumes=SCRATCH)
    variable = {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}
    manifest["spec"]["template"]["spec"]["containers"][0]["env"] = [variable]
    pods.environment["WORD"] = values[0]
    databases.start(manifest, commands(load=load), [f"row {values[1]} ".encode()])
    backup = dump()
    kube.patch("Secret", ns, "db", {"stringData": {"password": values[2]}})

    reason = item(databases.restore(backup, overwrite_volumes=True), "Deployment").reason

    assert "it printed: row (hidden) (hidden) bWU6(hidden)" in reason


def test_a_claim_that_a_rollback_returns_to_is_not_overwritten_unsaved(databases, dump, store, ns):
    kube = databases.kube

    def on(claim):
        return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]

    def rows_on(claim):
        eventually(lambda: [p["spec"]["volumes"][:1] for p in kube.list("Pod", ns)] == [on(claim)])
        return databases.rows()

    for name in ("first", "second"):
        databases.pods.claim(ns, name, {})
    databases.deployment(ROWS, volumes=on("first"))
    backup = dump()
    databases.write(b"left behind")
    kube.patch("Deployment", ns, "db", {"spec": {"template": {"spec": {"volumes": on("second")}}}})
    assert rows_on("second") == [None]

    report = databases.restore(backup, existing="update", overwrite_volumes=True)
    assert "goes back to the claim first" in item(report, "Deployment").reason
    assert (report.complete, rows_on("first")) == (False, [b"left behind"])
    assert databases.restore(backup, existing="update", overwrite_volumes=True).complete
    assert databases.rows() == [ROWS]
    assert databases.undo(store).complete
    assert databases.rows() == [b"left behind"]


def test_an_overwrite_that_stops_halfway_can_be_undone(databases, dump, pods, store, tmp_path):
    hold = tmp_path / "hold"
    load = f"cat >new; rm -f rows; [ ! -e {hold} ] || sleep 600; mv new rows"
    databases.deployment(ROWS, annotations=commands(load=load))
    backup, cancel = dump(), threading.Event()
    databases.write(b"today")
    hold.touch()
    stop = threading.Thread(
        target=lambda: (eventually(lambda: databases.rows() == [None]), cancel.set())
    )
    stop.start()

    with pytest.raises(kbackup.CancelledError):
        databases.restore(backup, overwrite_volumes=True, cancel=cancel)

    stop.join()
    # It has all of its input, and would otherwise overwrite what the undo brings back.
    assert eventually(pods.processes[-1].poll) == -9
    hold.unlink()
    # It was in use, so it may have new rows although its dump command fails.
    for refused in (databases.restore(backup), databases.undo(store)):
        assert "pass --allow-unsaved" in item(refused, "Deployment").reason
    undone = databases.undo(store, allow_unsaved=True)
    assert undone.complete, undone.failures
    assert databases.rows() == [b"today"]
    assert dump().complete


def test_a_new_workload_on_data_that_exists_is_not_loaded(databases, dump, pods, ns):
    kube = databases.kube
    databases.stateful_set(b"old")
    databases.deployment(b"old", name="orphan")
    databases.deployment(b"old", name="remote", volumes=[])
    path = [{"name": "data", "nfs": {"server": "127.0.0.1", "path": "/"}}]
    databases.deployment(b"old", name="nfs", volumes=path)
    databases.deployment(b"old", name="k8up", annotations={"k8up.io/backupcommand": "cat rows"})
    backup = dump()
    databases.write(b"newer")
    databases.write(b"newer", name="orphan")
    kube.delete("Deployment", ns, "orphan", propagationPolicy="Orphan")
    kube.delete("StatefulSet", ns, "db", propagationPolicy="Foreground")
    for name in ("remote", "nfs", "k8up"):
        kube.delete("Deployment", ns, name, propagationPolicy="Foreground")
    pods.ran.clear()

    report = databases.restore(backup, overwrite_volumes=True)

    assert not pods.ran
    assert databases.rows() == databases.rows(name="orphan") == [b"newer"]
    assert "the claim data-db-0 still has its data" in item(report, "StatefulSet").reason
    assert "the running Pod" in item(report, "Deployment", "orphan").reason
    assert "may be a live one elsewhere" in item(report, "Deployment", "remote").warnings[0]
    failures = {each.name: each.reason for each in report.failures}
    assert failures.keys() == {"nfs", "k8up"}
    assert "its nfs volume may hold live data" in failures["nfs"]
    assert f"it has no {LOAD}" in failures["k8up"]
    # Until the user decides, neither a restore nor a backup takes those for whole.
    assert {each.name for each in databases.restore(backup).failures} == failures.keys()
    databases.write(b"by hand", name="k8up")
    (gap,) = dump(names="k8up", allow_partial=True).gaps
    assert "has not finished loading" in gap.reason
    databases.write(b"live", name="nfs")
    assert databases.restore(backup, names="nfs", overwrite_volumes=True).complete
    assert databases.rows(name="nfs") == [b"old"]


def test_a_pod_that_has_lost_its_claim_gets_its_dump_alone(databases, dump, ns):
    kube = databases.kube
    databases.stateful_set(b"zero", b"one")
    databases.pods.claim(ns, "cache")
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "cache"}}]
    databases.deployment(b"cached", name="cache", volumes=volumes)
    backup = dump()
    databases.write(b"newer", b"newer")
    kube.delete("StatefulSet", ns, "db", propagationPolicy="Foreground")
    for claim in ("data-db-1", "cache"):
        kube.delete("PersistentVolumeClaim", ns, claim)

    report = databases.restore(backup)

    assert report.complete, report.failures
    assert databases.rows(2) == [b"newer", b"one"]
    assert databases.rows(name="cache") == [b"cached"]


def test_a_workload_whose_dump_is_a_gap_does_not_start_empty_unasked(databases, dump, ns):
    databases.stateful_set(b"rows", annotations=commands("false"))
    backup = dump(allow_partial=True)

    report = databases.clone(backup, kinds="statefulsets")

    assert "its dump is a gap" in item(report, "StatefulSet").reason
    assert not databases.kube.names("StatefulSet", f"{ns}-copy")
    assert item(databases.clone(backup, empty_volumes=True), "StatefulSet").action == "create"


def test_a_paused_workload_gets_its_dump_once_it_has_replicas(databases, dump, ns):
    databases.stateful_set(b"rows")
    backup = dump()

    assert "too few replicas" in item(databases.clone(backup, paused=True), "StatefulSet").reason
    report = databases.clone(backup, existing="update")

    assert report.complete, report.failures
    assert databases.rows(ns=f"{ns}-copy") == [b"rows"]


def test_the_plan_says_whether_files_or_the_dump_are_used(databases, dump, ns, minio, monkeypatch):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "correct horse")
    databases.stateful_set(b"rows", annotations=commands(load="(cat; echo ' loaded') >rows"))
    (databases.folders()[0] / "upload").write_bytes(b"beside the database")
    backup = dump(store=minio.url(), volume_data="files", no_encryption=True)

    def files_of(copy, **more):
        report = databases.clone(backup, copy, **more)
        assert report.complete, report.failures
        (folder,) = databases.folders(ns=f"{ns}-{copy}")
        return item(report, "StatefulSet").reason, {
            f.name: f.read_bytes() for f in folder.iterdir()
        }

    reason, files = files_of("both")
    assert "the files of data-db-0 were read while in use, so its dump goes on top" in reason
    assert files == {"rows": b"rows loaded\n", "upload": b"beside the database"}
    assert files_of("dump", dumps=True)[1] == {"rows": b"rows loaded\n"}
    in_use = databases.restore(backup, overwrite_volumes=True, dry_run=True)
    assert "pass --dumps to use the dump" in item(in_use, "StatefulSet").reason


def test_a_load_ends_an_earlier_one_whose_client_has_vanished(databases, pods, ns):
    databases.deployment(b"rows")
    (pod,) = databases.kube.names("Pod", ns)
    where = client_of(pods.cluster).transport, Key.of("Pod", pod, ns), "app"
    stale = ["sh", "-c", "cat >began; sleep 600"]
    earlier = in_background(lambda: feed(*where, stale, 1, [b"x"]))
    eventually((databases.folders()[0] / "began").exists)

    feed(*where, ["cat"], 1, [b"x"])

    with pytest.raises(StreamError):
        earlier()
