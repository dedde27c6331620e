"""A backup of format 2, with the files of a claim on the test node. It is never written again."""

import json
import shutil
from pathlib import Path

import kbackup
from tests.support.checks import item
from tests.support.volumes import restore_as_the_docs_say

FROZEN = Path(__file__).parent / "format-2"


def test_it_opens_verifies_and_gives_its_files(source, ns, minio, tmp_path, monkeypatch):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "frozen")
    frozen, bucket = shutil.copytree(FROZEN / "store", tmp_path / "frozen"), minio.new_bucket()
    backup = kbackup.open(frozen, "files")
    assert list(backup.objects()) == json.loads((FROZEN / "expected.json").read_text())
    assert not backup.point_in_time
    assert kbackup.verify(frozen, "files").items[0].volumes == 1

    kbackup.copy(backup, minio.url(bucket))
    given = {"cluster": source.cluster, "namespace_map": {backup.volumes[0].namespace: ns}}
    plan = kbackup.plan(kbackup.open(minio.url(bucket)), **given)
    assert "filled with 10 B" in item(plan, "PersistentVolumeClaim", "data-db-0").reason
    restore_as_the_docs_say(minio, bucket, "files", tmp_path)
    restored = {each.name: each.read_text() for each in (tmp_path / "restored/data").iterdir()}
    assert restored == {"table": "rows\n", "other": "more\n"}
