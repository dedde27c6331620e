"""Restoring files, with the real script and restic but no kubelet."""

import os

import pytest

import kbackup
from kbackup.stores import open_store
from tests.support import make, volumes
from tests.support.checks import actions, item
from tests.support.kube import eventually
from tests.support.volumes import read

CLAIM = "PersistentVolumeClaim"
FILES = {"a": b"first", ".b": b"second"}
VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


@pytest.fixture
def backup(save_files, folders, source, ns):
    folders.claim(ns, "data", FILES)
    source.create(ns, make.deployment("web", volumes=VOLUMES, nodeSelector={"zone": "b"}))
    return save_files("saved")


def test_a_clone_gets_the_data_and_undo_knows_it(backup, folders, source, ns, monkeypatch):
    copy = f"{ns}-copy"
    given = {"cluster": source.cluster, "namespace_map": {ns: copy}}
    plan = kbackup.plan(backup, **given)
    assert "filled with 11 B" in item(plan, CLAIM, "data").reason
    assert "PersistentVolume" not in {e.kind for e in plan.items if e.action == "create"}
    assert "fill" not in [variables["TASK"] for _, variables in folders.movers]

    report = plan.apply()
    assert folders.files(copy, "data") == FILES
    assert folders.movers[-1][0]["spec"]["nodeSelector"] == {"zone": "b"}
    assert "kbackup.io/unfilled" not in str(
        source.get(CLAIM, copy, "data")["metadata"]["annotations"]
    )
    assert not actions(kbackup.plan(backup, existing="update", **given), "update")

    report.undo(delete_claims=True)
    eventually(lambda: not source.get(CLAIM, copy, "data"))

    given["namespace_map"] = {ns: f"{ns}-other"}
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "another")
    with pytest.raises(kbackup.EncryptionError, match="not the password"):
        kbackup.plan(backup, **given)
    monkeypatch.delenv("KBACKUP_VOLUME_PASSWORD")
    with pytest.raises(kbackup.UsageError, match="volume_data=False"):
        kbackup.plan(backup, **given)
    assert (
        "filled" not in item(kbackup.plan(backup, volume_data=False, **given), CLAIM, "data").reason
    )


@pytest.mark.extended
def test_a_claim_that_exists_is_overwritten_only_on_request(
    backup, folders, source, ns, cli, store
):
    (folders.folder(ns, "data") / "a").write_bytes(b"changed")
    (folders.folder(ns, "data") / "added").write_bytes(b"")
    report = kbackup.restore(backup, cluster=source.cluster)
    assert "DATA is not restored" in item(report, CLAIM, "data").warnings[0]

    ran = cli("restore", "saved", "--overwrite-volumes", on=source)
    assert ran.status == 2
    assert "--yes" in ran.err

    source.create(ns, make.pod("user", volumes=VOLUMES))
    plan = kbackup.plan(backup, cluster=source.cluster, overwrite_volumes=True)
    assert "would use it" in item(plan, CLAIM, "data").reason
    source.delete("Pod", ns, "user")
    assert folders.files(ns, "data")["a"] == b"changed"

    report = kbackup.restore(backup, cluster=source.cluster, overwrite_volumes=True)
    assert folders.files(ns, "data") == FILES
    (safety,) = (each for each in kbackup.backups(store) if each.safety)
    assert "added" in kbackup.files(safety, "data")
    report.undo()
    assert folders.files(ns, "data") == FILES | {"a": b"changed", "added": b""}
    assert report.undo().name is None, "a second undo writes nothing"


@pytest.mark.extended
@pytest.mark.slow
def test_where_root_is_squashed_the_mover_is_the_workloads_user(
    save_files, folders, source, ns, monkeypatch
):
    def squashed(pod):
        user = pod["spec"]["securityContext"]["runAsUser"] or 65534
        return {"user": user, "group": user, "extra_groups": []}

    folders.as_pod_user = True
    monkeypatch.setattr(volumes, "_identity", squashed)
    folders.claim(ns, "data", {"a": b"first"})
    folder = folders.folder(ns, "data")
    for path in (folder, folder / "a"):
        os.chown(path, 70, 70)
        path.chmod(0o700)
    source.create(ns, make.deployment("web", volumes=VOLUMES, securityContext={"runAsUser": 70}))
    backup = save_files()
    (folder / "a").write_bytes(b"changed")
    kbackup.restore(backup, cluster=source.cluster, overwrite_volumes=True)
    assert (folders.files(ns, "data"), (folder / "a").stat().st_uid) == ({"a": b"first"}, 70)


def test_no_workload_is_created_without_its_data(backup, folders, source, ns, store):
    opened = open_store(store)
    packs = {k.key: read(store, k.key) for k in opened.list("volumes/") if "/data/" in k.key}
    for key in packs:
        opened.delete(key)
    copy = f"{ns}-copy"
    given = {"cluster": source.cluster, "namespace_map": {ns: copy}, "allow_partial": True}
    report = kbackup.restore(backup, **given)
    assert actions(report, "fail") >= {f"{CLAIM}/data", "Deployment/web"}
    assert not source.names("Deployment", copy)

    half = kbackup.backup(
        store, cluster=source.cluster, namespaces=copy, volume_data="files", allow_partial=True
    )
    assert "has not finished filling" in half.gaps[0].reason

    for key, content in packs.items():
        opened.put(key, content)
    assert not actions(kbackup.restore(backup, **given), "fail")
    assert folders.files(copy, "data") == FILES


@pytest.mark.slow
def test_an_encrypted_backup_needs_only_its_identity(
    save_files, folders, source, ns, store, tmp_path, cli, monkeypatch
):
    folders.claim(ns, "data", FILES)
    save_files("sealed", encrypt_to=cli("keygen", tmp_path / "key").out.strip())
    monkeypatch.delenv("KBACKUP_VOLUME_PASSWORD")
    assert ns.encode() not in read(store, "commits/sealed.json")
    shown = cli("show", "sealed", "--identity", tmp_path / "key", "-o", "json").out
    assert folders.movers[0][1]["RESTIC_PASSWORD"] not in shown

    backup = kbackup.open(store, "sealed", identity=tmp_path / "key")
    kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: f"{ns}-copy"})
    assert folders.files(f"{ns}-copy", "data") == FILES
    kbackup.delete(store, "sealed", identity=tmp_path / "key")
    assert not [each for each in open_store(store).list("volumes/") if "/data/" in each.key]


@pytest.mark.slow
def test_no_workload_starts_on_a_new_claim_in_place_of_a_saved_one(save_files, folders, source, ns):
    group, copy = f"{ns}.example.com", f"{ns}-copy"
    source.define(make.definition("Datastore", group))
    owner = source.create(ns, make.any(f"{group}/v1", "Datastore", "main"))
    folders.claim(ns, "data-db-0", FILES)
    source.create(ns, make.stateful_set("db", replicas=0))
    source.patch(
        "StatefulSet", ns, "db", {"metadata": {"ownerReferences": [make.reference(owner)]}}
    )
    source.create(ns, make.stateful_set("own", replicas=0))
    folders.claim(ns, "data-own-0", FILES)
    source.patch("StatefulSet", ns, "own", {"spec": {"replicas": 1}})
    backup = save_files()

    def reason(kind, name, **more):
        plan = kbackup.plan(backup, cluster=source.cluster, namespace_map={ns: copy}, **more)
        found = item(plan, kind, name)
        return found.reason if found.action == "fail" else ""

    set_alone, claim_alone = {"sts/own": "new"}, {"pvc/data-own-0": "data-new-0"}
    assert "--rename pvc/data-own-0:data-new-0" in reason("StatefulSet", "new", rename=set_alone)
    assert "keep its name" in reason("StatefulSet", "own", rename=claim_alone)
    assert not reason("StatefulSet", "new", rename=set_alone | claim_alone)
    assert "would make data-db-0 anew" in reason("Datastore", "main", kinds="datastores")
    assert "under another name" in reason("Datastore", "new", rename={"datastore/main": "new"})
    assert not reason("Datastore", "main", kinds="datastores,pvc")
    assert not reason("Datastore", "main", kinds="datastores", volume_data=False)
