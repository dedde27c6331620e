"""A StatefulSet's files, saved and restored by real Pods."""

import shutil

import pytest

import kbackup
from tests.compatibility.test_frozen_volumes import FROZEN
from tests.node.application import LISTING, RESTRICTED, Application, hook, movers_in
from tests.support import make
from tests.support.checks import item
from tests.support.kube import eventually
from tests.support.volumes import restore_as_the_docs_say

ODD_FILES = r"""
    cd /data
    head -c 2000000 /dev/urandom >table && chown 70:71 table && chmod 640 table
    mkdir -p empty deep/er && chown 1000 deep && chmod 700 deep && chmod 1777 empty
    echo x >deep/er/run && chmod 4755 deep/er/run
    ln table second-name && ln -s deep/er/run link && ln -s /nowhere dangling
    for name in 'with space' -rf .hidden ..two 'Zürich 日本' '$(x) `y` *' "$(printf 'a\nb\377')"; do
        echo "$name" >"./$name"
    done
    : >nothing && mkfifo pipe
"""


def listing(app, ns=None):
    return app.sh(f"({LISTING}) | od -An -c", ns)


def test_files_come_back_before_the_pod_starts(node, tmp_path):
    app = Application(node, hook("restore", "hostname >/tmp/restore-hook"))
    app.sh(ODD_FILES)
    before = listing(app)

    first = app.save("first")
    size = app.stored_bytes()
    second = app.save("second")
    assert first.complete
    assert second.complete
    assert first.volumes[0].bytes_added > 2_000_000
    assert app.stored_bytes() - size < size / 100
    assert second.volumes[0].bytes_added < first.volumes[0].bytes_added / 100
    assert listing(app) == before
    assert not movers_in(node.kube, app.ns)

    copy = f"{app.ns}-copy"
    report = app.clone(first, copy)
    assert "filled with 4.0 MB" in item(report, "PersistentVolumeClaim", "data-db-0").reason
    assert app.at_start(copy, "od -An -c") == before
    assert app.sh("cat /tmp/restore-hook", copy) == "db-0\n"
    assert not movers_in(node.kube, copy)

    kbackup.delete(app.store, "first")
    kbackup.prune(app.store, keep_last=1)
    node.kube.delete("Namespace", None, app.ns)
    kbackup.restore(second, cluster=node.kube.cluster, **app.movers)
    assert app.at_start(app.ns, "od -An -c") == before
    assert kbackup.verify(app.store, "second").items[0].volumes == 1

    restore_as_the_docs_say(node.s3, app.bucket, "second", tmp_path)
    assert (tmp_path / "restored/data/with space").read_text() == "with space\n"
    assert (tmp_path / "restored/data/table").stat().st_size == 2_000_000


@pytest.mark.slow
def test_a_frozen_backup_is_restored_overwritten_and_taken_back(node, tmp_path, monkeypatch):
    def scale(replicas):
        node.kube.patch("StatefulSet", ns, "db", {"spec": {"replicas": replicas}})
        if replicas:
            node.running(ns, "db-0")
        else:
            eventually(lambda: not node.kube.get("Pod", ns, "db-0"), 120)

    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "frozen")
    frozen = kbackup.open(shutil.copytree(FROZEN / "store", tmp_path / "frozen"), "files")
    backup, ns = kbackup.copy(frozen, node.s3.url()), "frozen"
    given = {"cluster": node.kube.cluster, "namespace_map": {backup.volumes[0].namespace: ns}}
    given |= {"mover_image": node.image, "mover_endpoint": node.mover_endpoint}
    kbackup.restore(backup, **given)
    node.running(ns, "db-0")
    node.exec(ns, "db-0", "sh", "-ec", "cd /data; grep rows table; rm other; echo newer >table")
    scale(0)
    report = kbackup.restore(backup, overwrite_volumes=True, **given)
    assert [each.size for each in kbackup.open(backup.store, report.safety_backup).volumes] == [6]
    report.undo()
    scale(1)
    assert node.exec(ns, "db-0", "sh", "-ec", "cd /data; ls -A; cat table") == "table\nnewer\n"


@pytest.mark.slow
def test_a_tenant_in_a_restricted_namespace(node, tmp_path):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    app = Application(node, security=RESTRICTED, **labels)
    app.sh("cd /data; mkdir -m 700 own; echo secret >own/file; chmod 600 own/file")
    before = app.sh(LISTING)
    tenant = kbackup.Cluster(node.kube.tenant(tmp_path / "tenant", app.ns))
    kinds = ["statefulsets", "persistentvolumeclaims"]
    backup = app.save(cluster=tenant, kinds=kinds, skip_forbidden=True)
    assert [each.complete for each in backup.volumes] == [True]

    app.sh("cd /data; echo x >closed; chmod 0 closed")
    partial = app.save(cluster=tenant, kinds=kinds, skip_forbidden=True, allow_partial=True)
    (gap,) = (each for each in partial.gaps if each.resource == "persistentvolumeclaims")
    assert "could not be read" in gap.reason
    assert "closed" in gap.reason

    node.kube.delete("StatefulSet", app.ns, "db")
    eventually(lambda: not node.kube.names("PersistentVolumeClaim", app.ns))
    refused = kbackup.restore(partial, cluster=tenant, allow_partial=True, **app.movers)
    assert "--salvage" in item(refused, "PersistentVolumeClaim", "data-db-0").reason
    assert not node.kube.names("StatefulSet", app.ns)

    kbackup.restore(backup, cluster=tenant, **app.movers)
    assert app.at_start(app.ns) == before


@pytest.mark.slow
def test_the_rights_of_a_schedule_are_enough(node, tmp_path):
    app = Application(node, hook("post", "touch /tmp/post"))
    manifests = kbackup.schedule(
        app.store,
        "daily",
        cron="@daily",
        image=node.image,
        run_in=app.ns,
        no_encryption=True,
        namespaces=app.ns,
        volume_data="files",
    )
    (account,) = (each for each in manifests if each["kind"] == "ServiceAccount")
    node.kube.create(None, *(each for each in manifests if each["kind"] != "CronJob"))
    token = node.kube.token_of(app.ns, account["metadata"]["name"])
    cluster = kbackup.Cluster(node.kube.kubeconfig_for(tmp_path / "job", {"token": token}))
    backup = app.save(cluster=cluster)
    assert (backup.complete, len(backup.volumes)) == (True, 1)
    assert app.sh("ls /tmp/post")
    assert not movers_in(node.kube, app.ns)


@pytest.mark.slow
def test_a_mover_that_cannot_start_says_why(node):
    app = Application(node)
    backup = app.save(mover_image="Not/An:image:", allow_partial=True)
    assert "--mover-image" in backup.gaps[0].reason
    assert not movers_in(node.kube, app.ns)

    node.kube.create(app.ns, make.claim("unbound"))
    backup = app.save(kinds="pvc", names="unbound")
    assert (backup.complete, backup.volumes) == (True, ())
