"""A restored VolumeSnapshot stands for the saved snapshot. The driver never takes a new one."""

import json

import pytest
import yaml

import kbackup
from kbackup._rules.builtin import snapshots
from kbackup.testing import try_rule
from tests.importing.test_velero import archive
from tests.support import make
from tests.support.checks import contents, item
from tests.support.kube import eventually
from tests.support.snapshots import (
    CLASS,
    CONTENT,
    DRIVER,
    GROUP,
    SNAPSHOT,
    Snapshotter,
    snapshot,
    snapshot_class,
)

KIND = "VolumeSnapshot"


@pytest.fixture(scope="module")
def here(source):
    with Snapshotter(source).running() as snapshotter:
        yield snapshotter


@pytest.fixture(scope="module")
def there(target):
    with Snapshotter(target).running() as snapshotter:
        yield snapshotter
        assert snapshotter.taken == []


@pytest.fixture
def handle(source, ns, here):
    source.create(None, snapshot_class(ns))
    source.create(ns, snapshot("monday", ns))
    return here.handle_of(ns, "monday")


def content_of(kube, ns, name="monday"):
    status = kube.get(SNAPSHOT, ns, name)["status"]
    return kube.get(CONTENT, None, status["boundVolumeSnapshotContentName"])


def assert_settled(backup, kube, **options):
    plan = kbackup.plan(backup, cluster=kube.cluster, existing="update", **options)
    assert plan.counts.keys() <= {"unchanged", "skip"}
    assert {each.action for each in plan.items if each.group == GROUP} == {"unchanged"}


def test_it_comes_back_from_its_handle_and_is_retained(source, target, ns, save, handle, there):
    backup = save()
    assert {
        f"VolumeSnapshotClass/{ns}",
        f"CustomResourceDefinition/volumesnapshotcontents.{GROUP}",
        f"CustomResourceDefinition/volumesnapshotclasses.{GROUP}",
    } <= contents(backup)
    kbackup.restore(backup, cluster=target.cluster)
    assert there.handle_of(ns, "monday") == handle
    content = content_of(target, ns)
    assert content["spec"]["deletionPolicy"] == "Retain"
    assert target.get(CLASS, None, ns)
    name = content["metadata"]["name"]
    both = save(namespaces=None, kinds="volumesnapshotcontents", names=name)
    for kube in (source, target):
        for each in (backup, both):
            assert_settled(each, kube)
            assert not kbackup.diff(each, kube.cluster)


def test_a_clone_gets_a_content_of_its_own(source, ns, save, handle, here):
    backup, original, copy = save(), content_of(source, ns), f"{ns}-copy"
    kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: copy}, existing="update")
    assert here.handle_of(copy, "monday") == handle
    assert content_of(source, copy)["spec"]["deletionPolicy"] == "Retain"
    assert_settled(backup, source, namespace_map={ns: copy})

    kbackup.restore(backup, cluster=source.cluster, rename={"volumesnapshot/monday": "again"})
    assert here.handle_of(ns, "again") == handle
    assert content_of(source, ns) == original


def test_a_content_that_outlived_its_snapshot_is_left_alone(source, ns, save, handle, here):
    backup, original = save(), content_of(source, ns)
    for _ in range(2):
        source.delete(SNAPSHOT, ns, "monday")
        kbackup.restore(backup, cluster=source.cluster)
        assert here.handle_of(ns, "monday") == handle
        assert_settled(backup, source)
        assert not kbackup.diff(backup, source.cluster)
    assert source.get(CONTENT, None, original["metadata"]["name"]) == original
    source.delete(CONTENT, None, original["metadata"]["name"])
    assert_settled(backup, source)


def test_a_snapshot_taken_again_under_its_name_differs_and_stays(source, ns, save, handle, here):
    backup = save()
    source.delete(SNAPSHOT, ns, "monday")
    source.create(ns, snapshot("monday", ns))
    newer = here.handle_of(ns, "monday")
    assert [each.name for each in kbackup.diff(backup, source.cluster).items] == ["monday"]
    plan = kbackup.plan(backup, cluster=source.cluster, existing="replace")
    assert "another snapshot" in item(plan, KIND, "monday").reason
    plan.apply(allow_partial=True)
    assert here.handle_of(ns, "monday") == newer != handle


def test_without_a_handle_none_is_taken(target, ns, save, handle, there):
    without = {"exclude_kinds": "volumesnapshotcontents"}
    for backup, filters in ((save("a", **without), {}), (save("b"), without)):
        report = kbackup.restore(backup, cluster=target.cluster, allow_partial=True, **filters)
        assert item(report, KIND, "monday").action == "fail"
        assert target.get(SNAPSHOT, ns, "monday") is None

    # An administrator restores the contents, and someone else the rest.
    name = backup.get("volumesnapshot/monday")["status"]["boundVolumeSnapshotContentName"]
    kbackup.restore(backup, cluster=target.cluster, names=name, cluster_resources="all")
    kbackup.restore(backup, cluster=target.cluster, **without)
    assert there.handle_of(ns, "monday") == handle


@pytest.mark.parametrize("content_has", ["the handle", "no status", None])
def test_from_a_velero_archive(source, target, ns, store, handle, there, content_has):
    saved, content = source.get(SNAPSHOT, ns, "monday"), content_of(source, ns)
    saved["metadata"]["annotations"] = {
        "velero.io/csi-volumesnapshot-handle": handle,
        "velero.io/csi-driver-name": DRIVER,
    }
    del saved["spec"]["volumeSnapshotClassName"]
    if content_has != "the handle":
        del saved["status"], content["status"]
    members = {f"resources/volumesnapshots.{GROUP}/namespaces/{ns}/monday.json": saved}
    if content_has:
        name = content["metadata"]["name"]
        members[f"resources/volumesnapshotcontents.{GROUP}/cluster/{name}.json"] = content
    encoded = {path: json.dumps(each).encode() for path, each in members.items()}
    backup = kbackup.import_backup(archive(encoded), store, "x")
    kbackup.restore(backup, cluster=target.cluster, namespaces=ns)
    assert there.handle_of(ns, "monday") == handle
    assert content_of(target, ns)["spec"]["deletionPolicy"] == "Retain"
    assert_settled(backup, target)
    assert not kbackup.diff(backup, target.cluster)


def test_exported_files_name_the_saved_snapshot(target, ns, save, handle, there, tmp_path):
    kbackup.export(save(), tmp_path / "out")
    target.new_namespace(ns)
    files = [yaml.safe_load(path.read_text()) for path in (tmp_path / "out").rglob("*.yaml")]
    target.create(ns, *(each for each in files if each["apiVersion"] == f"{GROUP}/v1"))
    assert there.handle_of(ns, "monday") == handle


def test_a_default_class_gives_way_to_that_of_the_same_driver(
    source, target, ns, save, here, there
):
    mark = "snapshot.storage.kubernetes.io/is-default-class"
    target.create(None, snapshot_class(f"{ns}-own", f"{ns}-a", annotations={mark: "true"}))
    for name in (f"{ns}-a", f"{ns}-b"):
        source.create(None, snapshot_class(name, name, annotations={mark: "true"}))
    backup = save(namespaces=None, kinds="volumesnapshotclasses", names=f"{ns}-*")
    kbackup.restore(backup, cluster=target.cluster)
    restored = [target.get(CLASS, None, f"{ns}-{end}")["metadata"] for end in "ab"]
    assert [mark in each.get("annotations", {}) for each in restored] == [False, True]


def test_what_was_never_taken_is_skipped_unless_it_is_a_plain_manifest():
    declared = snapshot("monday", meta={"namespace": "shop"})
    assert try_rule(snapshots, declared).manifest["spec"]["source"] == declared["spec"]["source"]
    stored = {"namespace": "shop", "uid": "1"}
    assert try_rule(snapshots, snapshot("monday", meta=stored)).action == "skip"
    spec = {"source": {"selector": {}}}
    group = make.any(f"group{GROUP}/v1beta1", "VolumeGroupSnapshot", "all", meta=stored, spec=spec)
    assert try_rule(snapshots, group).action == "skip"


def test_a_continuous_backup_follows_a_new_snapshot_to_its_content(source, ns, store, here):
    with kbackup.watch(store, "log", cluster=source.cluster, namespaces=ns):
        source.create(ns, snapshot("monday"))
        handle = here.handle_of(ns, "monday")

        def saved_handles():
            found = kbackup.open(store, "log").objects(kinds="volumesnapshotcontents")
            return [each.get("status", {}).get("snapshotHandle") for each in found]

        eventually(lambda: saved_handles() == [handle], 20)
