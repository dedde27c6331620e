"""Undo after writes of unknown outcome, kills and reruns, and beside a running restore."""

import json
import os
import shlex
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kbackup
from kbackup._restore import liveness
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, owners, uid
from tests.support.killing import kill_at, start

pytestmark = pytest.mark.extended

NAMES = [f"c{n}" for n in range(6)]


def values(kube, ns):
    found = {
        each["metadata"]["name"]: each["data"].get("key") for each in kube.list("ConfigMap", ns)
    }
    return {name: value for name, value in found.items() if value}


def is_write(request):
    return request.method != "GET" and "dryRun" not in request.query


@pytest.fixture
def edited(source, ns, save):
    """A backup of ConfigMaps that have all been edited since. An update of one takes two writes."""
    for name in NAMES:
        source.apply(ns, make.config_map(name))
    backup = save()
    for name in NAMES:
        source.patch("ConfigMap", ns, name, {"data": {"key": "newer"}})
    return backup


def one_by_one(backup, *flags):
    return ["restore", backup.name, "--store", backup.store, "--concurrency", 1, "-y", *flags]


@pytest.mark.parametrize("verb", ["POST", "PATCH", "DELETE"])
@pytest.mark.parametrize("status", [500, 504])
@pytest.mark.slow_after_first
def test_a_write_that_commits_and_answers_an_error_is_undone(source, ns, save, proxy, verb, status):
    source.create(ns, make.config_map("edited"), make.config_map("deleted"))
    backup, through = save(), proxy(source)
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "newer"}})
    source.delete("ConfigMap", ns, "deleted")
    source.create(ns, make.config_map("added"))
    before = values(source, ns)
    hit = through.inject(
        lambda r: r.method == verb and is_write(r),
        lambda r: r.forward() and r.refuse(status, "etcdserver: request timed out"),
    )
    report = kbackup.restore(backup, cluster=through.cluster, existing="update", prune=True)
    assert (len(hit), values(source, ns)) == (1, {"edited": "value", "deleted": "value"})
    assert actions(report, "create") == {"ConfigMap/deleted"}
    report.undo()
    assert values(source, ns) == before


def test_anothers_object_is_not_taken_for_ours_after_an_error(source, ns, save, proxy):
    source.create(ns, make.config_map("c"))
    backup, through = save(), proxy(source)
    source.delete("ConfigMap", ns, "c")
    through.inject(
        is_write,
        lambda r: source.create(ns, make.config_map("c", {"key": "theirs"})) and r.refuse(500),
    )
    report = kbackup.restore(backup, cluster=through.cluster)
    assert item(report, "ConfigMap", "c").action == "skip"
    report.undo(allow_partial=True)
    assert values(source, ns) == {"c": "theirs"}


@pytest.mark.parametrize("nth", [3, 4])
@pytest.mark.parametrize("damage", ["edited", "deleted", "added"])
@pytest.mark.slow_after_first
def test_undo_takes_back_a_killed_run_and_its_rerun(source, ns, store, edited, proxy, damage, nth):
    for name in NAMES:
        if damage == "deleted":
            source.delete("ConfigMap", ns, name)
        elif damage == "added":
            source.create(ns, make.config_map(f"{name}-added"))
    before = values(source, ns)
    arguments = one_by_one(edited, "--existing", "update", "--prune")
    matches = (lambda r: r.method == "DELETE") if damage == "added" else is_write
    assert kill_at(proxy(source), arguments, matches, nth)
    (killed,) = kbackup.restores(store)
    kbackup.restore(edited, cluster=source.cluster, existing="update", prune=True)
    assert values(source, ns) == dict.fromkeys(NAMES, "value")
    undone = kbackup.undo(store, cluster=source.cluster)
    assert killed.name in undone.warnings[1]
    assert values(source, ns) == before
    assert_unmarked(source, ns, "ConfigMap")
    assert kbackup.undo(store, cluster=source.cluster).name is None


def test_a_killed_run_of_other_objects_is_named_and_left(source, ns, store, edited, proxy):
    arguments = one_by_one(edited, "--existing", "update", "--name", "c0")
    assert kill_at(proxy(source), arguments, is_write, 2)
    (killed,) = kbackup.restores(store)
    undone = kbackup.restore(edited, cluster=source.cluster, existing="update", names="c1").undo()
    assert f"{killed.name} was stopped before its end, and is not taken back" in undone.warnings[1]
    assert (values(source, ns)["c0"], values(source, ns)["c1"]) == ("value", "newer")


@pytest.mark.parametrize("existing", ["update", "replace"])
@pytest.mark.slow_after_first
def test_undo_revives_nothing_that_someone_else_deleted(source, ns, store, edited, proxy, existing):
    source.create(ns, make.config_map("added"))
    arguments = one_by_one(edited, "--existing", existing, "--prune")
    assert kill_at(proxy(source), arguments, is_write, 2)
    for name in ("c5", "added"):
        source.delete("ConfigMap", ns, name)
    undone = kbackup.undo(store, cluster=source.cluster, allow_partial=True)
    assert "someone has deleted it" in item(undone, "ConfigMap", "c5").reason
    assert values(source, ns) == dict.fromkeys(NAMES[:5], "newer")


@pytest.mark.slow
def test_the_safety_backup_of_an_interrupted_update_restores_at_once(
    source, ns, store, edited, proxy
):
    assert kill_at(proxy(source), one_by_one(edited, "--existing", "update"), is_write, 3)
    safety = kbackup.open(store, kbackup.restores(store)[0].safety_backup)
    plan = kbackup.plan(safety, cluster=source.cluster, existing="update")
    assert [len(each.fields) for each in plan.items if each.action == "update"] == [1, 1]
    report = plan.apply()
    assert values(source, ns) == dict.fromkeys(NAMES, "newer")
    assert_unmarked(source, ns, "ConfigMap")
    assert len(report.undo().warnings) == 2, "it names the killed run, and does not take it back"
    assert sorted(values(source, ns).values()) == ["newer"] * 4 + ["value"] * 2


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.slow_after_first
def test_a_running_restore_is_not_undone(source, ns, store, edited, proxy, monkeypatch, elsewhere):
    through, held, go_on = proxy(source), threading.Event(), threading.Event()
    monkeypatch.setattr(liveness, "BEAT_SECONDS", 0.5)
    if elsewhere:
        monkeypatch.setattr(liveness, "this_process", lambda: "")
    through.inject(is_write, lambda _: held.set() or not go_on.wait(60))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(kbackup.restore, edited, cluster=through.cluster, existing="update")
        try:
            assert held.wait(60)
            with pytest.raises(kbackup.UsageError, match="still running"):
                kbackup.undo(store, cluster=source.cluster)
        finally:
            go_on.set()
    running.result().undo()
    assert values(source, ns) == dict.fromkeys(NAMES, "newer")


@pytest.mark.slow
def test_a_suspended_restore_stops_once_it_was_undone(source, ns, store, edited, proxy):
    through, held = proxy(source), threading.Event()

    def suspend(request):
        process.send_signal(signal.SIGSTOP)
        request.relay()
        held.set()
        return True

    through.inject(is_write, suspend)
    process = start(*one_by_one(edited, "--existing", "update"), "--kubeconfig", through.kubeconfig)
    try:
        assert held.wait(60)
        kbackup.undo(store, cluster=source.cluster)
    finally:
        process.send_signal(signal.SIGCONT)
    out, _ = process.communicate(timeout=60)
    assert (process.returncode, "an undo has taken it back" in " ".join(out.split())) == (3, True)
    assert values(source, ns) == dict.fromkeys(NAMES, "newer")


def test_the_undo_command_runs_in_any_environment(source, ns, edited, tmp_path, monkeypatch):
    monkeypatch.chdir(source.kubeconfig.parent)
    cluster = kbackup.Cluster(source.kubeconfig.name)
    command = kbackup.restore(edited, cluster=cluster, existing="update").undo_command
    environment = os.environ | {"PATH": str(tmp_path)}
    words = [*shlex.split(command), *([] if "--yes" in command else ["--yes"]), "-o", "json"]
    done = subprocess.run(words, env=environment, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(done.stdout)["counts"] == {"update": len(NAMES)}


def test_an_older_restore_is_not_undone_in_place_of_the_last(source, store, edited, tmp_path):
    given = {"cluster": source.cluster, "existing": "update"}
    kbackup.restore(edited, names="c0", **given)
    last = kbackup.restore(edited, names="c1", **given)
    open_store(store).delete(f"restores/{last.name}/started.json")
    with pytest.raises(kbackup.DamagedError, match=last.name):
        kbackup.undo(store, cluster=source.cluster)
    kbackup.restore(edited, names="c2", **given)
    kbackup.restore(edited, names="c3", safety_store=tmp_path / "other", **given)
    with pytest.raises(kbackup.UsageError, match=f"record is in {tmp_path}/other"):
        kbackup.undo(store, cluster=source.cluster)


def test_undo_brings_a_status_back_on_request(source, ns, save):
    kind = f"Thing.{ns}.example.com"
    with source.having(make.definition("Thing", f"{ns}.example.com", status=True)):
        backup = save(kinds=kind)
        source.create(ns, make.any(f"{ns}.example.com/v1", "Thing", "t"))
        source.set_status(kind, ns, "t", id="42")
        report = kbackup.restore(backup, cluster=source.cluster, prune=True)
        assert "--restore-status" in item(report.undo(dry_run=True), "Thing", "t").warnings[0]
        report.undo(restore_status=kind)
        assert source.get(kind, ns, "t")["status"] == {"id": "42"}


def test_a_run_that_was_killed_before_it_linked_an_owner_is_undone(source, ns, store, save, proxy):
    source.create(ns, make.config_map("c", owner=source.create(ns, make.secret("owner"))))
    backup, damage = save(), {"data": {"key": "newer"}, "metadata": {"ownerReferences": None}}
    source.patch("ConfigMap", ns, "c", damage)
    assert kill_at(proxy(source), one_by_one(backup, "--existing", "update"), is_write)
    kbackup.restore(backup, cluster=source.cluster, existing="update").undo()
    assert values(source, ns) == {"c": "newer"}


@pytest.mark.parametrize("method", ["DELETE", "POST"])
@pytest.mark.slow_after_first
def test_a_killed_undo_is_finished_by_its_rerun(source, ns, store, save, proxy, method):
    source.create(ns, make.config_map("c", immutable=True))
    backup = save(kinds="cm")
    source.delete("ConfigMap", ns, "c")
    newer = source.create(ns, make.config_map("c", {"key": "newer"}, immutable=True))
    source.create(ns, make.secret("child", owner=newer))
    kbackup.restore(backup, cluster=source.cluster, existing="replace")
    arguments = ["undo", "--store", store, "-y"]
    assert kill_at(proxy(source), arguments, lambda r: r.method == method and is_write(r))
    kbackup.undo(store, cluster=source.cluster)
    assert values(source, ns) == {"c": "newer"}
    assert owners(source.get("Secret", ns, "child")) == [uid(source.get("ConfigMap", ns, "c"))]
    assert_unmarked(source, ns, "ConfigMap", "Secret")


@pytest.mark.parametrize("was_deleted", [False, True])
def test_an_edit_between_two_writes_of_the_restore_is_not_undone(
    source, ns, edited, proxy, was_deleted
):
    if was_deleted:
        source.delete("ConfigMap", ns, "c0")
    through = proxy(source)

    def edit(request):
        source.patch("ConfigMap", ns, "c0", {"data": {"key": "theirs"}})

    hit = through.inject(
        lambda r: is_write(r) and r.path.endswith("/c0") and r.body.startswith(b"{"), edit
    )
    report = kbackup.restore(edited, cluster=through.cluster, existing="update")
    undone = report.undo(allow_partial=True)
    assert (len(hit), actions(undone, "fail")) == (1, {"ConfigMap/c0"})
    assert values(source, ns) == dict.fromkeys(NAMES, "newer") | {"c0": "theirs"}


@pytest.mark.parametrize("file", ["started.json", "ended.json", "written/index.jsonl.zst"])
def test_verify_finds_a_damaged_record(source, store, edited, cli, file):
    kbackup.restore(edited, cluster=source.cluster, existing="update")
    (name,) = (each.name for each in kbackup.restores(store))
    assert kbackup.verify(store).ok
    opened, key = open_store(store), f"restores/{name}/{file}"
    opened.delete(key)
    if file == "ended.json":
        opened.put(key, b"{")
    ran = cli("verify", "--all")
    assert (ran.status, name in ran.out, "cannot be undone" in ran.out) == (1, True, True)
    kbackup.delete(store, name)
    assert kbackup.verify(store).ok


def test_what_autoscalers_and_kopf_write_does_not_hold_an_undo_back(source, target, ns, save):
    source.create(ns, *map(make.deployment, ("by-hpa", "by-person")), make.service("handled"))
    report = kbackup.restore(save(), cluster=target.cluster)
    for name, manager in [("by-hpa", "kube-controller-manager"), ("by-person", "kubectl")]:
        target.patch("Deployment", ns, name, {"spec": {"replicas": 1}}, "/scale", manager)
    noted = {"kopf.zalando.org/last-handled-configuration": "{}"}
    target.patch("Service", ns, "handled", {"metadata": {"annotations": noted}}, manager="kopf")
    undone = report.undo(allow_partial=True)
    assert actions(undone, "fail") == {"Deployment/by-person", f"Namespace/{ns}"}
    assert (target.names("Deployment", ns), target.names("Service", ns)) == (["by-person"], [])


def test_a_saved_status_is_not_taken_for_a_live_operator(source, target, ns, save):
    group = "finalized.example.com"
    for kube in (source, target):
        kube.define(make.definition("Pool", group))
    held = {"finalizers": [f"{group}/clean-up"]}
    source.create(ns, make.any(f"{group}/v1", "Pool", "p", meta=held, status={"phase": "Up"}))
    kbackup.restore(backup := save(), cluster=target.cluster)
    assert target.get(f"Pool.{group}", ns, "p")["status"] == {"phase": "Up"}
    # The garbage collector may take half a minute to learn of the kind, and to finish the deletion.
    kbackup.undo(backup.store, cluster=target.cluster, timeout="2s", allow_partial=True)
    left = target.get(f"Pool.{group}", ns, "p")
    assert not left or left["metadata"]["finalizers"] == ["orphan"]
    source.patch(f"Pool.{group}", ns, "p", {"metadata": {"finalizers": None}})


def test_an_interrupt_after_the_last_write_is_not_headed_complete(source, target, ns, save):
    def interrupt(progress):
        if progress.stage == "wait":
            raise KeyboardInterrupt

    source.create(ns, make.deployment("web", replicas=1))
    with pytest.raises(kbackup.Interrupted) as raised:
        kbackup.restore(save(), cluster=target.cluster, wait=True, progress=interrupt)
    assert raised.value.result.interrupted
    assert str(raised.value.result).splitlines()[0].endswith("interrupted")
