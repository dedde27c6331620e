"""A backup names the data that it leaves out, and tells whether the rest is of one moment."""

import os

import pytest

import kbackup
from kbackup._volumes.choosing import OPT_IN, OPT_OUT
from kbackup._volumes.file_saving import FileSaver
from tests.support import make
from tests.support.execs import HOOKS, PRE, Execs, run_pod
from tests.support.kube import eventually
from tests.support.snapshots import CONTENT, DRIVER, Driver, snapshot_class

SCRATCH = {"name": "scratch", "emptyDir": {}}
SHARE = {"name": "share", "nfs": {"server": "nfs.example.com", "path": "/"}}
APP = {"app": "db"}


def warning(backup, words):
    (found,) = (each for each in backup.warnings if words in each)
    return found


@pytest.fixture
def execs(source, proxy):
    return Execs(proxy(source))


def test_volumes_that_are_not_saved_are_named(save, source, ns, store):
    harmless = [
        {"name": "memory", "emptyDir": {"medium": "Memory"}},
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "unwanted", "emptyDir": {}},
    ]
    source.create(ns, make.claim("missed"))
    source.create(ns, make.deployment("idle", labels=APP, volumes=[SCRATCH, SHARE]))
    run_pod(source, ns, "db", {OPT_OUT: "unwanted"}, ["missed"], [SCRATCH, SHARE, *harmless], APP)
    run_pod(source, ns, "unselected", {}, volumes=[SCRATCH])
    backup = save("one", volume_data="files", selector="app=db")
    assert backup.complete
    assert warning(kbackup.open(store, "one"), "NOT saved") == (
        f"In {ns}, the data of these volumes is NOT saved: missed (a claim that is not selected), "
        "scratch of db (emptyDir), share of db (nfs), share of idle (nfs)."
    )


def test_the_pods_of_a_selected_workload_count(save, source, ns):
    source.create(ns, make.deployment("web", replicas=2, volumes=[SCRATCH]))
    source.run_pods(ns, 2)
    named = warning(save(volume_data="files", kinds="deploy"), "NOT saved")
    assert named.count("scratch of web-") == 1


def test_an_opted_in_volume_that_cannot_be_saved_is_a_gap(save, source, ns):
    source.create(ns, make.claim("missed"))
    run_pod(source, ns, "db", {OPT_IN: "scratch, missed"}, ["missed"], [SCRATCH], APP)
    given = {"volume_data": "files", "selector": "app=db", "allow_partial": True}
    inline, claim = save(**given).gaps
    assert ("scratch" in inline.reason, inline.claim, claim.claim) == (True, None, "missed")
    assert save(exclude_volumes="missed", **given).gaps == (inline,)


def test_an_excluded_claim_is_no_gap(save_files, folders, source, ns, cli):
    for name in ("block-1", "block-2", "unwanted", "disputed"):
        folders.claim(ns, name, volumeMode="Block")
    run_pod(source, ns, "a", {OPT_OUT: "unwanted,disputed"}, ["unwanted", "disputed"])
    run_pod(source, ns, "b", {}, ["disputed"])
    patterns = ["*-1", f"{ns}/block-2", "other/disputed"]
    backup = save_files("one", exclude_volumes=patterns, allow_partial=True)
    assert [gap.claim for gap in backup.gaps] == ["disputed"]
    assert "other/disputed" in warning(backup, "matches no claim")
    shown = cli("show", "one").out
    assert "block-1 (--exclude-volume), block-2 (--exclude-volume), unwanted (backup" in shown
    assert backup.get("pvc/block-1")


@pytest.mark.extended
def test_only_the_changes_are_read_while_frozen(save_files, folders, source, ns, execs, cli):
    folders.claim(ns, "data", {"table": os.urandom(300_000)})
    run_pod(source, ns, "db", claims=["data"])
    before = []

    def flush():
        before.append(len(folders.movers))
        (folders.folder(ns, "data") / "flushed").write_bytes(os.urandom(50_000))

    execs.during["freeze db"] = flush
    backup = save_files("one", cluster=execs.cluster, exclude_paths="*.tmp")
    (volume,) = backup.volumes
    assert len(folders.movers) == before[0] + 1
    assert volume.size == 350_000 < volume.bytes_added < 360_000
    assert (volume.consistency, backup.point_in_time) == ("hooks", True)
    assert "*.tmp" in cli("show", "one").out


@pytest.mark.extended
def test_a_schedules_rights_suffice(save_files, folders, source, ns, store, proxy):
    def as_account(request):
        request.headers["Impersonate-User"] = f"system:serviceaccount:{ns}:kbackup-{ns}"
        if not request.path.endswith("/exec") and request.method == "GET":
            refused.extend([request.path] if request.forward().status == 403 else [])

    given = {"namespaces": ns, "kinds": "pvc", "volume_data": "files", "no_encryption": True}
    *access, _ = kbackup.schedule(store, ns, image="i", cron="@daily", run_in=ns, **given)
    for manifest in access:
        source.create(manifest["metadata"].get("namespace"), manifest)
    folders.claim(ns, "data")
    run_pod(source, ns, "db", claims=["data"])
    execs, refused = Execs(proxy(source)), []
    execs.fault = as_account
    assert save_files(cluster=execs.cluster, **given).point_in_time
    # A mover would do without these, and be placed or sized worse.
    needed = {"persistentvolumes", "limitranges", "resourcequotas", "pods"}
    assert [path for path in refused if needed & set(path.split("/"))] == []


def test_nothing_is_frozen_for_a_claim_that_cannot_be_saved(save_files, folders, source, ns, execs):
    folders.claim(ns, "block", volumeMode="Block")
    run_pod(source, ns, "db", claims=["block"])
    (gap,) = save_files(cluster=execs.cluster, allow_partial=True).gaps
    assert (gap.claim, execs.ran) == ("block", [])


@pytest.mark.extended
def test_a_pod_that_is_replaced_in_the_first_pass(
    save_files, folders, source, ns, execs, monkeypatch
):
    def replacing(*arguments):
        if source.get("Pod", ns, "old"):
            source.delete("Pod", ns, "old")
            run_pod(source, ns, "new", claims=["data"])
        return real(*arguments)

    folders.claim(ns, "data")
    run_pod(source, ns, "old", claims=["data"])
    real = FileSaver.save
    monkeypatch.setattr(FileSaver, "save", replacing)
    assert save_files(cluster=execs.cluster).point_in_time
    assert execs.ran == ["freeze new", "thaw new"]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("pods", "consistency", "said"),
    [
        ([({}, "a")], ["none", "idle"], "no; read while in use: NS/a"),
        ([({PRE: "dump"}, "a"), (HOOKS, "b"), ({}, "b")], ["none", "none"], "no; read while"),
        ([(HOOKS, "a"), (HOOKS, "b")], ["hooks", "hooks"], "no; saved one after another: NS/a"),
    ],
)
@pytest.mark.slow_after_first
def test_point_in_time(save_files, folders, source, ns, execs, cli, pods, consistency, said):
    for name in "ab":
        folders.claim(ns, name)
    for number, (annotations, claim) in enumerate(pods):
        run_pod(source, ns, f"p{number}", annotations, [claim])
    backup = save_files("one", cluster=execs.cluster)
    assert [each.consistency for each in backup.volumes] == consistency
    assert cli("show", "one", "-o", "json").json["point_in_time"] == (said == "yes")
    assert f"point-in-time {said.replace('NS', ns)}" in " ".join(cli("show", "one").out.split())


@pytest.mark.extended
def test_snapshots_are_of_one_moment_alone_or_between_hooks(save, source, ns, execs):
    def take(**more):
        backup = save(volume_data="snapshots", cluster=execs.cluster, **more)
        return backup.point_in_time, [each.consistency for each in backup.volumes]

    storage = make.any("storage.k8s.io/v1", "StorageClass", "csi", provisioner=DRIVER)
    with Driver(source).running(), source.having(storage, snapshot_class(ns)):
        source.create(ns, *(make.claim(name, storageClassName="csi") for name in "ab"))
        eventually(
            lambda: all(
                c["status"]["phase"] == "Bound" for c in source.list("PersistentVolumeClaim", ns)
            )
        )
        assert take() == (True, ["idle", "idle"])
        # Velero's annotation leaves a claim to snapshots.
        run_pod(source, ns, "db", HOOKS | {OPT_OUT: "a"}, ["a", "b"])
        assert take(hooks=False) == (False, ["crash", "crash"])
        assert take(hooks=False, exclude_volumes="b") == (True, ["crash"])
        assert take() == (True, ["hooks", "hooks"])
        for name in source.names(CONTENT):
            source.delete(CONTENT, None, name)


@pytest.mark.slow
def test_prune_tells_the_series_with_exclusions_apart(save, source, ns, store, cli):
    for name in ("whole", "old", "new"):
        save(name, volume_data="files", exclude_volumes=None if name == "whole" else "cache")
    flags = ["--own-series", "-n", ns, "--volume-data=files", "--exclude-volume=cache"]
    assert cli("prune", "--keep-last=1", *flags, on=source).status == 0
    assert {each.name for each in kbackup.backups(store)} == {"whole", "new"}
