"""Taking a restore back, and the records that make it possible."""

import itertools
import json
import shlex
import time
from datetime import datetime
from pathlib import Path

import pytest

import kbackup
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, owners, uid
from tests.support.helm import Helm
from tests.support.killing import kill_at
from tests.support.kube import eventually


def state(kube, ns):
    """Contents and owners' names, of what these tests touch."""
    return {
        (kind, each["metadata"]["name"]): (
            each.get("data"),
            each["metadata"].get("annotations") if kind != "Service" else each["spec"]["ports"],
            [owner["name"] for owner in each["metadata"].get("ownerReferences", ())],
        )
        for kind in ("ConfigMap", "Secret", "Service")
        for each in kube.list(kind, ns)
    }


@pytest.fixture
def damaged(source, ns, save):
    """A backup whose restore creates, updates, links, replaces and deletes."""
    source.apply(ns, make.config_map("edited"))
    source.create(ns, make.config_map("frozen", immutable=True), make.service("gone"))
    source.create(ns, make.secret("child", owner=source.create(ns, make.config_map("parent"))))
    backup = save()
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "newer"}})
    source.delete("ConfigMap", ns, "parent", propagationPolicy="Orphan")
    source.delete("Service", ns, "gone")
    source.delete("ConfigMap", ns, "frozen")
    source.create(ns, make.config_map("frozen", {"key": "newer"}, immutable=True))
    source.create(ns, make.secret("made", owner=source.create(ns, make.config_map("added"))))
    return backup


def rolled_back(backup, cluster, **more):
    return kbackup.restore(backup, cluster=cluster, existing="replace", prune=True, **more)


def test_the_undo_command_reverses_everything(source, ns, store, damaged, cli):
    before, child = state(source, ns), uid(source.get("Secret", ns, "child"))
    report = rolled_back(damaged, source.cluster)
    source.collect_garbage(ns)
    restored = state(source, ns)
    assert cli("undo", on=source).status == 2, "it needs --yes"
    dry = cli("undo", "--dry-run", "-o", "json", on=source).json
    assert (dry["counts"]["delete"], state(source, ns)) == (2, restored)
    assert dry["undoes"] == report.name
    assert "No restore named 'latest'" in cli("undo", "latest", "-y", on=source).err
    ran = cli(*shlex.split(report.undo_command)[3:])
    assert (ran.status, ran.out.split()[:3]) == (0, ["Undo", "of", report.name])
    assert " s after planning" in ran.out
    source.collect_garbage(ns)
    assert (state(source, ns), uid(source.get("Secret", ns, "child"))) == (before, child)
    assert kbackup.undo(store, cluster=source.cluster).name is None, "a second time writes nothing"

    undo, restore = kbackup.restores(store)
    assert (undo.undoes, restore.name, restore.outcome) == (report.name, report.name, "complete")
    kbackup.undo(store, undo.name, cluster=source.cluster)
    source.collect_garbage(ns)
    assert state(source, ns) == restored


@pytest.mark.extended
@pytest.mark.parametrize(("first", "step"), [(4, 5), pytest.param(1, 2, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_restore_that_was_killed_at_any_write_is_undone(
    source, ns, store, damaged, proxy, first, step
):
    before, through = state(source, ns), proxy(source)
    arguments = [
        "restore",
        damaged.name,
        "--store",
        store,
        "--existing",
        "replace",
        "--prune",
        "-y",
    ]

    def is_write(request):
        return request.method != "GET" and "selfsubject" not in request.path

    for nth in itertools.count(first, step):
        killed = kill_at(through, arguments, is_write, nth)
        assert kbackup.restores(store)[0].outcome == ("unfinished" if killed else "complete")
        kbackup.undo(store, cluster=source.cluster)
        source.collect_garbage(ns)
        assert state(source, ns) == before, nth
        assert_unmarked(source, ns, "ConfigMap", "Secret")
        if not killed:
            break
    assert nth > 8


@pytest.mark.parametrize("killed", [False, True])
def test_what_someone_changed_since_is_left_alone(source, ns, store, damaged, killed):
    report = rolled_back(damaged, source.cluster)
    if killed:
        open_store(store).delete(f"restores/{report.name}/ended.json")
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "theirs"}})
    source.patch("Service", ns, "gone", {"metadata": {"labels": {"in": "use"}}})
    source.create(ns, make.config_map("added", {"key": "theirs"}))
    with pytest.raises(kbackup.PartialError) as caught:
        report.undo()
    assert actions(caught.value.result, "fail") == {
        "ConfigMap/edited",
        "Service/gone",
        "ConfigMap/added",
    }
    data = {
        each["metadata"]["name"]: each["data"].get("key") for each in source.list("ConfigMap", ns)
    }
    assert data == {
        "edited": "theirs",
        "added": "theirs",
        "frozen": "newer",
        "kube-root-ca.crt": None,
    }
    assert source.names("Service", ns) == ["gone"]


@pytest.fixture
def application(source, ns, save):
    source.define(make.definition("Thing", f"{ns}.example.com"))
    source.create(ns, make.any(f"{ns}.example.com/v1", "Thing", "t"), make.service("web"))
    source.create(ns, make.deployment("web", replicas=1))
    eventually(lambda: source.list("Pod", ns))
    return save


@pytest.mark.extended
def test_a_recovery_into_an_empty_cluster_leaves_nothing(source, target, ns, store, application):
    report = kbackup.restore(application(), cluster=target.cluster)
    eventually(lambda: target.list("Pod", ns))
    with pytest.raises(kbackup.UsageError, match="was made in"):
        kbackup.undo(store, report.name, cluster=source.cluster)
    with pytest.raises(kbackup.NotFoundError, match="no record"):
        kbackup.undo(store, cluster=source.cluster)
    report.undo()
    assert target.get("Namespace", None, ns) is None
    assert target.get("CustomResourceDefinition", None, f"things.{ns}.example.com") is None


@pytest.mark.extended
def test_a_namespace_or_crd_that_has_gained_objects_stays(target, ns, application):
    report, kind = kbackup.restore(application(), cluster=target.cluster), f"Thing.{ns}.example.com"
    target.create(ns, make.any(f"{ns}.example.com/v1", "Thing", "theirs"))
    undone = report.undo(allow_partial=True)
    assert {each.kind for each in undone.failures} == {"Namespace", "CustomResourceDefinition"}
    assert (target.names(kind, ns), target.names("Deployment", ns)) == (["theirs"], [])


@pytest.mark.parametrize(
    ("kind", "dependents"),
    [
        ("Deployment", ["ReplicaSet", "Pod"]),
        ("Deployment", ["Pod"]),
        ("StatefulSet", ["ControllerRevision", "Pod"]),
    ],
)
@pytest.mark.slow_after_first
def test_what_a_restored_workload_adopted_stays(source, ns, save, kind, dependents):
    def uids():
        return [source.uids(each, ns) for each in dependents]

    source.create(ns, make.workload(kind, "web", replicas=1))
    (pod,) = eventually(lambda: source.list("Pod", ns))
    backup, before = save(), uids()
    source.delete(kind, ns, "web", propagationPolicy="Orphan")
    for name in source.names("ReplicaSet", ns) if dependents == ["Pod"] else ():
        source.delete("ReplicaSet", ns, name, propagationPolicy="Orphan")
    made = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
    eventually(lambda: time.time() > made.timestamp() + 1)  # It is in whole seconds.
    report = rolled_back(backup, source.cluster)
    eventually(lambda: all(owners(each) for kind in dependents for each in source.list(kind, ns)))
    report.undo()
    source.collect_garbage(ns)
    assert (source.names(kind, ns), uids()) == ([], before)


def test_a_workload_is_deleted_before_what_it_would_adopt_comes_back(source, ns, save):
    source.create(ns, make.deployment("web"))
    backup = save()
    source.delete("Deployment", ns, "web", propagationPolicy="Foreground")
    source.create(ns, make.workload("ReplicaSet", "bare", replicas=1, selector={"app": "web"}))
    eventually(lambda: source.list("Pod", ns))
    undone = rolled_back(backup, source.cluster).undo()
    assert item(undone, "Deployment", "web").wave < item(undone, "ReplicaSet", "bare").wave
    source.collect_garbage(ns)
    bare = source.get("ReplicaSet", ns, "bare")
    assert (owners(bare), bare["spec"]["replicas"]) == ([], 1)


@pytest.mark.parametrize("method", ["PATCH", "POST"])
def test_dependents_of_a_half_replaced_owner_get_it_back(source, ns, store, save, proxy, method):
    """It is killed once the dependent has its note, or once the new owner exists."""
    source.create(ns, make.config_map("owner"))
    backup = save(kinds="cm")
    frozen = source.patch("ConfigMap", ns, "owner", {"data": {"key": "new"}, "immutable": True})
    source.create(ns, make.secret("child", owner=frozen))
    before = state(source, ns)
    assert kill_at(
        proxy(source),
        ["restore", backup.name, "--store", store, "--existing", "replace", "-y"],
        lambda r: r.method == method and "dryRun" not in r.query and b"kbackup.io/pend" in r.body,
    )
    kbackup.undo(store, cluster=source.cluster)
    source.collect_garbage(ns)
    assert state(source, ns) == before


def test_a_helm_rollback_that_was_killed_is_undone(source, ns, store, save, tmp_path):
    helm = Helm(source, ns, tmp_path)
    helm.upgrade(colour="red")
    backup = save()
    helm.upgrade(colour="blue")
    report = rolled_back(backup, source.cluster)
    assert helm.history() == {1: "deployed"}
    open_store(store).delete(f"restores/{report.name}/ended.json")
    report.undo()
    helm.assert_deployed(2, "blue")


def test_claims_stay_unless_asked_for(source, target, ns, store, save):
    source.create(ns, make.stateful_set("db", replicas=1))
    eventually(lambda: [c for c in source.list("PersistentVolumeClaim", ns) if owners(c)])
    report = kbackup.restore(save(), cluster=target.cluster)
    undone = report.undo()
    assert "--delete-claims" in item(undone, "PersistentVolumeClaim", "data-db-0").reason
    target.collect_garbage(ns)
    (claim,) = target.list("PersistentVolumeClaim", ns)
    assert (claim["metadata"].get("deletionTimestamp"), target.list("StatefulSet", ns)) == (
        None,
        [],
    )
    assert f"Namespace/{ns}" in actions(report.undo(delete_claims=True, dry_run=True), "delete")


def test_a_volume_gets_its_delete_policy_back(source, ns, save):
    def policy():
        return source.get("PersistentVolume", None, ns)["spec"]["persistentVolumeReclaimPolicy"]

    selected = {"kinds": "pv", "names": ns, "namespaces": None}
    with source.having(make.volume(ns)):
        backup = save(**selected)
        change = {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}
        source.patch("PersistentVolume", None, ns, change)
        report = kbackup.restore(backup, cluster=source.cluster, existing="update")
        assert policy() == "Retain"
        assert (report.undo().complete, policy()) == (True, "Delete")


def test_a_rebound_volume_is_released_again(source, ns, save):
    def volume():
        return source.get("PersistentVolume", None, ns)

    # A class of its own, or another test's Pending claim would take it.
    with source.having(make.volume(ns, storageClassName=ns)):
        source.create(ns, make.claim("data", volumeName=ns, storageClassName=ns))
        eventually(
            lambda: source.get("PersistentVolumeClaim", ns, "data")["status"]["phase"] == "Bound"
        )
        backup = save()
        source.delete("PersistentVolumeClaim", ns, "data")
        eventually(lambda: volume()["status"]["phase"] == "Released")
        before = volume()["spec"]
        report = kbackup.restore(backup, cluster=source.cluster, rebind_volumes=True)
        eventually(lambda: volume()["status"]["phase"] == "Bound")
        report.undo()
        eventually(lambda: volume()["status"]["phase"] == "Released")
        assert (volume()["spec"], source.list("PersistentVolumeClaim", ns)) == (before, [])


def test_records_are_encrypted_listed_apart_and_pruned_with_safety_backups(
    source, ns, store, save, cli, tmp_path
):
    key = tmp_path / "key"
    source.create(ns, make.config_map("telltale"))
    save("one", encrypt_to=kbackup.keygen(key))
    backup, reports = kbackup.open(store, "one", identity=key), []
    for damage in ("edit", "edit", "delete", "delete"):
        source.patch("ConfigMap", ns, "telltale", {"data": {"key": "newer"}})
        if damage == "delete":
            source.delete("ConfigMap", ns, "telltale")
        reports.append(kbackup.restore(backup, cluster=source.cluster, existing="update"))
    files = [path for path in Path(store, "restores").rglob("*") if path.is_file()]
    assert all(path.suffix == ".age" or b"telltale" not in path.read_bytes() for path in files)
    assert {path.suffix for path in files} == {".age", ".json"}
    assert [each.safety for each in kbackup.backups(store)] == [True, True, False]
    listed = cli("restores", "-o", "json").json
    assert [each["name"] for each in listed] == [each.name for each in reversed(reports)]
    assert (listed[0]["cluster"]["server"], "@" in listed[0]["user"]) == (source.server, True)
    assert cli("restores", reports[0].name).status == 1, "the objects need the key"
    assert "telltale" in cli("restores", reports[0].name, "--identity", key).out

    kbackup.prune(store, keep_last=1)
    assert len(kbackup.restores(store)) == 4
    assert actions(reports[3].undo(), "delete") == {"ConfigMap/telltale"}


def test_a_read_only_store_still_restores_what_is_missing(
    source, target, ns, store, save, monkeypatch
):
    source.create(ns, make.config_map("c"))
    backup = save()

    def refuse(*_):
        raise kbackup.StoreError("It is read-only.")

    monkeypatch.setattr(type(open_store(store)), "put", refuse)
    report = kbackup.restore(backup, cluster=target.cluster)
    assert target.get("ConfigMap", ns, "c")
    assert (report.undo_command, "cannot be undone" in report.warnings[0]) == (None, True)
    with pytest.raises(kbackup.UsageError, match="left no record"):
        report.undo()


def test_a_plan_gives_whole_values(source, ns, save):
    source.create(ns, make.config_map("c", {"long": "x" * 9000 + "saved"}))
    backup = save()
    source.patch("ConfigMap", ns, "c", {"data": {"long": "x" * 9000 + "live"}})
    plan = json.loads(
        kbackup.plan(backup, cluster=source.cluster, existing="update").model_dump_json()
    )
    ((field,),) = [each["fields"] for each in plan["items"] if each["fields"]]
    assert (field["before"][8999:], field["after"][8999:]) == ("xlive", "xsaved")
