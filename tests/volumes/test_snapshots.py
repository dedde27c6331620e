"""Volume data as CSI snapshots, on a real API server with a stand-in for controller and driver."""

import pytest

import kbackup
from kbackup._cluster.cluster import client_of
from kbackup._volumes import snapshots
from kbackup._volumes.objects import VolumeError
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import eventually
from tests.support.snapshots import CONTENT, DRIVER, SNAPSHOT, Driver, snapshot_class

CLAIM = "PersistentVolumeClaim"
VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


@pytest.fixture(scope="module")
def driver(source):
    storage = make.any("storage.k8s.io/v1", "StorageClass", "csi", provisioner=DRIVER)
    late = storage | {"metadata": {"name": "csi-late"}, "volumeBindingMode": "WaitForFirstConsumer"}
    with Driver(source).running() as running, source.having(storage, late, snapshot_class("only")):
        yield running
        for name in source.names(CONTENT):
            source.delete(CONTENT, None, name)


@pytest.fixture
def take(driver, source, ns, save):
    source.create(ns, make.claim("data", storageClassName="csi"))
    source.create(ns, make.deployment("web", volumes=VOLUMES))
    eventually(lambda: source.get(CLAIM, ns, "data")["status"]["phase"] == "Bound")
    return lambda name=None, **more: save(name, volume_data="snapshots", **more)


def test_a_snapshot_outlives_its_namespace_and_goes_with_its_backup(
    take, driver, source, ns, store
):
    backup = take("one")
    (volume,) = backup.volumes
    assert volume.snapshot in driver.taken
    assert not source.names(SNAPSHOT, ns)
    assert any("stays on the storage system" in each for each in backup.warnings)

    kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: f"{ns}-copy"})
    source.delete("Namespace", None, ns)
    report = kbackup.restore(backup, cluster=source.cluster)
    assert "the size of its snapshot" in item(report, CLAIM, "data").reason
    for each in (ns, f"{ns}-copy"):
        assert driver.made_from[each, "data"] == volume.snapshot
        assert not source.names(SNAPSHOT, each)
    assert not actions(kbackup.restore(backup, cluster=source.cluster), "create")
    (change,) = kbackup.diff(backup, source.cluster).items
    assert {"spec.volumeName"} == {f.path for f in change.fields if "storage" not in f.path}

    assert kbackup.verify(store, "one", cluster=source.cluster).items[0].volumes == 1
    kbackup.delete(store, "one", cluster=source.cluster)
    assert volume.snapshot not in driver.taken


@pytest.mark.extended
def test_a_snapshot_makes_a_new_claim_beside_the_live_one(take, driver, source, ns):
    backup, before = take(), source.get(CLAIM, ns, "data")
    given = {"cluster": source.cluster, "kinds": "pvc", "rename": {"pvc/data": "recovered"}}
    report = kbackup.restore(backup, **given)
    assert driver.made_from[ns, "recovered"] == backup.volumes[0].snapshot
    report.undo(delete_claims=True)
    eventually(lambda: not source.get(CLAIM, ns, "recovered"))
    assert (source.get(CLAIM, ns, "data"), source.names(SNAPSHOT, ns)) == (before, [])
    assert backup.volumes[0].snapshot in driver.taken


@pytest.mark.extended
def test_a_claim_that_waits_for_a_pod_says_so_and_is_undone_whole(take, source, ns):
    backup = take()
    given = {"cluster": source.cluster, "kinds": "pvc", "rename": {"pvc/data": "recovered"}}
    report = kbackup.restore(backup, storage_class_map={"csi": "csi-late"}, timeout="20s", **given)
    said = " ".join(item(report, CLAIM, "recovered").warnings)
    (temporary,) = source.names(SNAPSHOT, ns)
    assert ("Pending until a Pod mounts it" in said, temporary in said) == (True, True), said
    assert report.duration < 20, "nothing mounts it, so there is nothing to wait for"

    assert not actions(report.undo(dry_run=True), "delete"), "the claim stays, and needs them"
    assert actions(report.undo(delete_claims=True, dry_run=True), "delete") == {
        f"{CLAIM}/recovered",
        f"VolumeSnapshot/{temporary}",
        f"VolumeSnapshotContent/{temporary}",
    }


@pytest.mark.slow
def test_undo_keeps_a_temporary_snapshot_only_while_its_claim_needs_it(
    take, driver, source, ns, store
):
    backup, contents, here = take(), source.names(CONTENT), {"cluster": source.cluster}
    given = here | {"storage_class_map": {"csi": "csi-late"}, "timeout": "1s"}
    with pytest.raises(kbackup.Error, match=r"not ready.*until a Pod mounts it") as raised:
        kbackup.restore(backup, kinds="pvc", rename={"pvc/data": "new"}, wait=True, **given)
    report = raised.value.result
    mount = [{"name": "data", "persistentVolumeClaim": {"claimName": "new"}}]
    source.create(ns, make.deployment("reader", volumes=mount))
    assert not actions(report.undo(delete_claims=True, allow_partial=True), "delete")
    source.delete("Deployment", ns, "reader")
    undone = report.undo(delete_claims=True)
    assert (source.names(SNAPSHOT, ns), source.names(CONTENT)) == ([], contents)

    kbackup.undo(store, undone.name, **here)
    node = {"annotations": {"volume.kubernetes.io/selected-node": "one"}}
    source.patch(CLAIM, ns, "new", {"metadata": node})
    eventually(lambda: driver.made_from.get((ns, "new")) == backup.volumes[0].snapshot)
    source.delete(CLAIM, ns, "new")
    report.undo(delete_claims=True)
    assert (source.names(SNAPSHOT, ns), source.names(CONTENT)) == ([], contents)

    report = kbackup.restore(backup, namespace_map={ns: f"{ns}-copy"}, **given)
    assert "until a Pod mounts it" in item(report, CLAIM, "data").warnings[0]
    report.undo(delete_claims=True)
    assert source.names(CONTENT) == contents
    assert backup.volumes[0].snapshot in driver.taken


@pytest.mark.slow
def test_upkeep_says_what_it_cannot_reach(take, driver, source, target, store):
    first, second = (take(name).volumes[0].snapshot for name in ("first", "second"))
    with pytest.raises(kbackup.PartialError, match=r"Cluster\(context="):
        kbackup.verify(store, "first", cluster=target.cluster)
    kbackup.prune(store, keep_last=1, allow_partial=True)
    assert len(kbackup.backups(store)) == 2
    kbackup.prune(store, keep_last=1, cluster=source.cluster)
    assert (first in driver.taken, second in driver.taken) == (False, True)
    with pytest.raises(kbackup.PartialError, match="may remain"):
        kbackup.delete(store, "second", cluster=target.cluster)


@pytest.mark.slow
def test_no_claim_is_made_empty_for_a_snapshot_that_cannot_be_used(take, driver, source, ns):
    backup, copy = take(), f"{ns}-copy"
    given = {"cluster": source.cluster, "namespace_map": {ns: copy}}
    plan = kbackup.plan(backup, storage_class_map={"csi": "other"}, **given)
    assert actions(plan, "fail") >= {f"{CLAIM}/data", "Deployment/web"}

    driver.taken.remove(backup.volumes[0].snapshot)
    report = kbackup.restore(backup, timeout="1s", allow_partial=True, **given)
    assert actions(report, "fail") >= {f"{CLAIM}/data", "Deployment/web"}
    assert not source.names(CLAIM, copy)


def test_a_failed_snapshot_is_a_gap(take, driver, source, ns, monkeypatch):
    monkeypatch.setattr(snapshots, "_FINAL_SECONDS", 0)
    monkeypatch.setattr(driver, "error", "code = InvalidArgument desc = out of snapshot quota")
    (gap,) = take(allow_partial=True).gaps
    assert "out of snapshot quota" in gap.reason
    assert not source.names(SNAPSHOT, ns)


@pytest.mark.extended
def test_an_error_may_pass_until_the_timeout(take, driver, source, ns, monkeypatch):
    monkeypatch.setattr(snapshots, "_FINAL_SECONDS", 0)
    monkeypatch.setattr(driver, "error", "too many requests")
    client, claim = client_of(source.cluster), source.get(CLAIM, ns, "data")
    with pytest.raises(VolumeError, match="its snapshot failed: too many requests"):
        snapshots.Snapshots(client, 1).cut(claim, lambda _: None)

    patient, told = snapshots.Snapshots(client), []

    def heal_when_told_twice(state):
        told.append(state)
        if told.count("its snapshot is not cut yet: too many requests") == 2:
            for name in source.names(SNAPSHOT, ns):
                source.set_status(SNAPSHOT, ns, name, error=None, readyToUse=True)

    key = patient.cut(claim, heal_when_told_twice)
    assert source.get(SNAPSHOT, ns, key.name)["status"]["readyToUse"]
    patient.close(set())


def test_the_class_is_chosen_as_velero_does(take, source, ns):
    def chosen():
        (volume,) = take().volumes
        (content,) = (c for c in source.list(CONTENT) if volume.snapshot in str(c.get("status")))
        return content["spec"]["volumeSnapshotClassName"]

    mark = snapshots.VELERO_CLASS
    with source.having(snapshot_class("second"), snapshot_class("foreign", "other.example.com")):
        assert f"needs the label {mark}" in take(allow_partial=True).gaps[0].reason
        with source.having(snapshot_class("marked", labels={mark: "true"})):
            assert chosen() == "marked"
            source.patch(CLAIM, ns, "data", {"metadata": {"annotations": {mark: "second"}}})
            assert chosen() == "second"
