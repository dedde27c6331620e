"""data/velero is a bucket prefix that a real Velero 1.1.0 wrote, from invented objects."""

import gzip
import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest

import kbackup
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import actions, owners, uid
from tests.support.kube import eventually

PREFIX = Path(__file__).parents[1] / "data/velero"
TARBALL = PREFIX / "backups/shop/shop.tar.gz"
BODY = json.dumps(make.config_map("c", meta={"namespace": "a"}), indent=1).encode()


def archive(members, version=b"1.1.0\n"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for name, content in {"metadata/version": version, **members}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return io.BytesIO(buffer.getvalue())


def test_a_real_backup_restores_with_its_owners(target, store):
    backup = kbackup.import_backup(TARBALL, store, "shop")
    with tarfile.open(TARBALL) as tar:
        assert backup.object_count == len(tar.getnames()) - 1
    assert backup.created.isoformat() == "2026-12-25T12:00:11+00:00"
    assert "snapshots" in backup.warnings[0]
    assert backup.get("deploy/web", "shop")["metadata"]["uid"]

    report = kbackup.restore(backup, cluster=target.cluster, namespaces="shop")
    assert {
        "Widget/main",
        "Job/migrate",
        "StatefulSet/db",
        "PersistentVolume/shop-data",
    } <= actions(report, "create")
    assert owners(target.get("Secret", "shop", "widget-key")) == [
        uid(target.get("Widget.example.com", "shop", "main"))
    ]
    assert [owners(each) for each in target.list("ReplicaSet", "shop")] == [
        [uid(target.get("Deployment", "shop", "web"))]
    ] * 2
    eventually(
        lambda: (
            target.get("PersistentVolumeClaim", "shop", "data-db-0")["status"]["phase"] == "Bound"
        )
    )
    assert not kbackup.diff(backup, target.cluster, namespaces="shop")


@pytest.mark.parametrize("path", ["", "/backups/shop", "/backups/shop/shop.tar.gz"])
@pytest.mark.slow_after_first
def test_from_a_bucket_which_is_never_written_to(minio, store, path):
    url = minio.url()
    for file in TARBALL.parent.iterdir():
        open_store(url).put(f"backups/shop/{file.name}", file.read_bytes())
    source = url.replace("?", f"{path}?")
    assert kbackup.import_backup(source, store, "x").get("widget/main")
    for inside in (url, url.replace("?", "/kbackup?")):
        with pytest.raises(kbackup.UsageError, match="holds Velero's backups"):
            kbackup.import_backup(source, inside, "x")
    assert len(list(open_store(url).list(""))) == 2


def test_a_prefix_with_several_backups_and_a_failed_one(store, tmp_path):
    prefix = shutil.copytree(PREFIX, tmp_path / "velero")
    record = (
        shutil.copytree(prefix / "backups/shop", prefix / "backups/failed") / "velero-backup.json"
    )
    record.write_text(record.read_text().replace("Completed", "PartiallyFailed"))
    with pytest.raises(kbackup.UsageError, match="failed, shop"):
        kbackup.import_backup(prefix, store, "other")
    assert kbackup.import_backup(prefix, store, "shop").complete
    with pytest.raises(kbackup.PartialError, match="ended as PartiallyFailed"):
        kbackup.import_backup(prefix, store, "failed")


def test_format_1_1_0_stores_each_object_twice(store):
    project = json.dumps(make.any("project.openshift.io/v1", "Project", "a")).encode()
    members = {
        "resources/configmaps/v1-preferredversion/namespaces/a/c.json": BODY,
        "resources/configmaps/namespaces/a/c.json": BODY,
        "resources/projects.project.openshift.io/cluster/a.json": project,
        "stray.txt": b"",
    }
    backup = kbackup.import_backup(archive(members), store, "x")
    assert (list(backup.objects()), "stray.txt" in backup.warnings[1]) == ([json.loads(BODY)], True)


def giant_header():
    member = tarfile.TarInfo("././@LongLink")
    member.type, member.size = tarfile.GNUTYPE_LONGNAME, 1 << 32
    return io.BytesIO(gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(1 << 24)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: archive({"../../escape.json": BODY}), "leads out of the archive"),
        (
            lambda: archive({"resources/configmaps/namespaces/a/c.json": bytes(40 << 20)}),
            "over the limit",
        ),
        (
            lambda: archive({"resources/configmaps/namespaces/other/c.json": BODY}),
            "does not belong",
        ),
        (
            lambda: archive({"resources/configmaps/namespaces/a/c.json": b"[" * 99_999}),
            "not a valid object",
        ),
        (lambda: archive({}, b"2.0.0"), "format '2.0.0'"),
        (lambda: io.BytesIO(TARBALL.read_bytes()[:-9]), "cut short"),
        (giant_header, "expands far beyond"),
    ],
)
def test_bad_archives_are_refused_and_leave_nothing(store, source, message):
    with pytest.raises(kbackup.Error, match=message):
        kbackup.import_backup(source(), store, "x")
    assert list(open_store(store).list("")) == []


def test_openshifts_copy_is_kept_only_without_its_original(store):
    def member(group, name):
        manifest = make.any(f"{group}/v1", "RoleBinding", name, meta={"namespace": "a"})
        return f"resources/rolebindings.{group}/namespaces/a/{name}.json", json.dumps(
            manifest
        ).encode()

    theirs, rbac = "authorization.openshift.io", "rbac.authorization.k8s.io"
    members = dict([member(theirs, "both"), member(theirs, "alone"), member(rbac, "both")])
    stored = kbackup.import_backup(archive(members), store, "x").objects()
    assert {each["metadata"]["name"]: each["apiVersion"] for each in stored} == {
        "both": f"{rbac}/v1",
        "alone": f"{theirs}/v1",
    }


@pytest.mark.extended
def test_a_resource_with_a_status_restores_with_its_crd(target, ns, store):
    group = f"{ns}.example.com"
    widget = make.any(
        f"{group}/v1", "Widget", "w", meta={"namespace": ns, "uid": "1"}, status={"a": 1}
    )
    members = {
        f"resources/widgets.{group}/namespaces/{ns}/w.json": widget,
        "resources/customresourcedefinitions.apiextensions.k8s.io/cluster/w.json": make.definition(
            "Widget", group, status=True
        ),
    }
    encoded = {name: json.dumps(manifest).encode() for name, manifest in members.items()}
    backup = kbackup.import_backup(archive(encoded), store, "x")
    assert "Widget/w" in actions(kbackup.restore(backup, cluster=target.cluster), "create")
    assert not kbackup.diff(backup, target.cluster)
