"""Saving files, with the real script and restic but no kubelet."""

import json
import os
import re
from base64 import b64encode

import boto3
import botocore.exceptions
import pytest

import kbackup
from kbackup._archive.blobs import read_key
from kbackup._volumes import repositories
from kbackup.stores import MemoryStore, open_store
from tests.support import make
from tests.support.checks import contents
from tests.support.proxy import Proxy
from tests.support.volumes import read


def uses(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"store": "a-folder"}, "Pods cannot reach"),
        ({"volume_data": "disks"}, "'files' or 'snapshots'"),
        ({"volume_data": "snapshots"}, "serves no VolumeSnapshots"),
        ({"volume_data": None, "mover_image": "x"}, 'for volume_data="files"'),
        ({"mover_credentials": "mine"}, "secret:NAME"),
        ({"mover_endpoint": "minio:9000"}, "http://HOST:PORT"),
    ],
)
def test_what_cannot_work_is_refused_at_once(
    save, store, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kbackup.UsageError, match=message):
        save(**{"volume_data": "files"} | arguments)
    assert not list(open_store(store).list(""))


def test_there_is_no_built_in_password(save, monkeypatch):
    monkeypatch.delenv("KBACKUP_VOLUME_PASSWORD")
    with pytest.raises(kbackup.UsageError, match="KBACKUP_VOLUME_PASSWORD"):
        save(volume_data="files")


def test_without_sts_it_never_hands_over_the_callers_credentials(save, minio, source, ns):
    proxy = Proxy(minio.endpoint)
    proxy.inject(lambda r: r.method == "POST", lambda r: r.answer(403, b"<Error/>"), times=99)
    with pytest.raises(kbackup.StoreError, match="no scoped credentials"):
        save(store=minio.url(endpoint=proxy.url), volume_data="files")
    proxy.close()
    assert not source.names("Secret", ns)


def test_claims_are_saved_or_named_as_gaps(save_files, folders, source, ns, cli, store):
    folders.claim(ns, "plain", {"file": os.urandom(50_000)})
    folders.claim(ns, "empty")
    folders.claim(ns, "block", volumeMode="Block")
    folders.claim(ns, "single", accessModes=["ReadWriteOncePod"])
    source.create(ns, make.claim("unbound"), make.pod("s", volumes=uses("single"), nodeName="n1"))
    tolerations = [{"key": "database", "operator": "Exists"}]
    security = {"fsGroup": 77}
    source.create(
        ns,
        make.pod(
            "p",
            volumes=uses("plain"),
            nodeName="n2",
            tolerations=tolerations,
            securityContext=security,
        ),
    )

    backup = save_files("one", allow_partial=True)
    assert {each.claim: each.size for each in backup.volumes} == {"empty": 0, "plain": 50_000}
    reasons = sorted(gap.reason for gap in backup.gaps)
    assert "block device" in reasons[0]
    assert "ReadWriteOncePod" in reasons[1]
    assert len(reasons) == 2

    *_, spec = (pod["spec"] for pod, variables in folders.movers if variables["CLAIM"] == "plain")
    assert spec["nodeName"] == "n2"
    assert tolerations[0] in spec["tolerations"]
    assert spec["volumes"][0]["persistentVolumeClaim"]["readOnly"]
    assert "fsGroup" not in spec["securityContext"]
    assert source.names("Job", ns) == source.names("Secret", ns) == []

    shown = cli("show", "one", "-o", "json").json["volumes"]
    assert [(v["claim"], v["method"]) for v in shown] == [("empty", "files"), ("plain", "files")]
    assert "50.0 kB" in cli("show", "one").out
    assert "50.0 kB" in backup._repr_html_()
    assert json.loads(read(store, "commits/one.json"))["format"] == 2


@pytest.mark.slow
def test_scoped_credentials_open_one_repository(save_files, folders, source, ns, minio):
    other, bucket = source.new_namespace(f"{ns}-other"), minio.new_bucket()
    for each in (ns, other):
        folders.claim(each, "data", {"file": b"x"})
    backup = save_files(store=minio.url(bucket), namespaces=[ns, other])
    own, theirs = (f"some/prefix/volumes/{each.repository}/" for each in backup.volumes)
    given = {pod["metadata"]["namespace"]: variables for pod, variables in folders.movers}
    assert given[ns]["RESTIC_PASSWORD"] != given[other]["RESTIC_PASSWORD"]
    (text,) = (v for v in folders.secret_in[ns].values() if "aws_session_token" in v)
    keys = dict(re.findall(r'(\w+) = """(.*)"""', text))
    assert not {"correct horse", os.environ["AWS_SECRET_ACCESS_KEY"]} & {
        *given[ns].values(),
        *keys.values(),
    }

    mover = boto3.client("s3", endpoint_url=minio.endpoint, **keys)
    for key in (each["Key"] for each in minio.client.list_objects_v2(Bucket=bucket)["Contents"]):
        if key.startswith(own):
            mover.get_object(Bucket=bucket, Key=key)
        for call in [mover.delete_object, *([] if key.startswith(own) else [mover.get_object])]:
            with pytest.raises(botocore.exceptions.ClientError, match="AccessDenied"):
                call(Bucket=bucket, Key=key)
    for prefix in ("", theirs):
        with pytest.raises(botocore.exceptions.ClientError, match="AccessDenied"):
            mover.list_objects_v2(Bucket=bucket, Prefix=prefix)


@pytest.mark.slow
def test_other_credentials_and_another_password(save_files, folders, source, ns, monkeypatch):
    folders.claim(ns, "data")
    keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    source.create(ns, make.any("v1", "Secret", "own", stringData=keys))
    monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", "1")
    assert not any("your own" in w for w in save_files(mover_credentials="secret:own").warnings)

    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "another")
    backup = save_files(mover_credentials="shared", allow_partial=True)
    assert any("your own credentials" in each for each in backup.warnings)
    assert "another KBACKUP_VOLUME_PASSWORD" in backup.gaps[0].reason


def test_movers_are_in_no_backup_or_diff(save, source, ns):
    before = save()
    source.create(ns, make.secret("kbackup-save-1", labels={"kbackup.io/mover": "save"}))
    after = save()
    assert contents(after) == contents(before)
    assert after.warnings == before.warnings
    assert not kbackup.diff(before, source.cluster).items
    assert "delete" not in kbackup.plan(before, cluster=source.cluster, prune=True).counts


def test_the_first_repository_wins_even_if_its_run_was_killed():
    store = MemoryStore()
    first, second = (
        [b64encode(each + n).decode() for each in (b"config", b"key")] for n in (b"1", b"2")
    )
    repositories.create(store, "r", *first)
    store.delete("volumes/r/config")
    repositories.create(store, "r", *second)
    assert read_key(store, "volumes/r/config", 99) == b"config1"
    assert [read_key(store, each.key, 99) for each in store.list("volumes/r/keys/")] == [b"key1"]
