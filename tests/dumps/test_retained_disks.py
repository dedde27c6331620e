"""A claim is lost, and its disk is still there with newer data than the backup has."""

import pytest

import kbackup
from tests.dumps.databases import item
from tests.support.kube import eventually

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"


@pytest.mark.slow
def test_a_retained_disk_is_named_and_kept_and_can_still_be_taken(
    databases, dump, source, ns, minio, monkeypatch
):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "correct horse")
    databases.stateful_set(b"rows")
    given = {"store": minio.url(), "volume_data": "files", "no_encryption": True}
    both, files = dump(**given), dump(dumps=False, **given)
    disk = source.get(CLAIM, ns, "data-db-0")["spec"]["volumeName"]
    source.patch(VOLUME, None, disk, {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    source.delete("StatefulSet", ns, "db")
    source.delete(CLAIM, ns, "data-db-0")
    eventually(lambda: source.get(VOLUME, None, disk)["status"]["phase"] == "Released")
    before = source.get(VOLUME, None, disk)

    for backup, more in ((files, {}), (both, {}), (both, {"dumps": True})):
        plan = kbackup.plan(backup, cluster=source.cluster, **more)
        said = " ".join(item(plan, CLAIM, "data-db-0").warnings)
        assert (disk in said, "--rebind-volumes" in said) == (True, True), said

    report = databases.restore(both, existing="update", prune=True, overwrite_volumes=True)
    assert disk in item(report, CLAIM, "data-db-0").warnings[0]
    assert databases.rows() == [b"rows"]
    assert databases.undo(given["store"], delete_claims=True).complete
    assert source.get(VOLUME, None, disk) == before

    report = databases.restore(both, rebind_volumes=True)
    assert report.complete, report.failures
    assert source.get(CLAIM, ns, "data-db-0")["spec"]["volumeName"] == disk
    assert not item(report, CLAIM, "data-db-0").warnings
    assert "gets no dump" in item(report, "StatefulSet").reason
