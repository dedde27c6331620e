"""The files of volumes in a bucket as it was, with the real script and restic."""

import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
import urllib3

import kbackup
from kbackup._base.times import now
from kbackup._maintenance import prune
from kbackup._volumes.backends import backend_of
from kbackup.stores import open_store
from tests.support.checks import item
from tests.support.offline import written
from tests.support.versioned import LockedBucket

FROZEN = Path(__file__).parents[1] / "compatibility/format-2/store"
FILES = {"a": os.urandom(200_000), "b": b"second"}
REPOSITORY, PACK = "a" * 32, "b" * 64


@pytest.fixture
def bucket(minio):
    return LockedBucket(minio)


def wreck(bucket):
    first, *others = bucket.listed("volumes/", "/data/")
    bucket.write(first)
    bucket.hide(*others, *bucket.listed("volumes/", "/index/"))


def test_the_server_only_reads_and_only_for_its_token(bucket):
    key = f"volumes/{REPOSITORY}/data/bb/{PACK}"
    bucket.write(key, b"0123456789")
    backend = backend_of(open_store(bucket.view()))
    bucket.write(key)
    root = backend.root.removeprefix("rest:") + REPOSITORY

    def ask(path, method="GET", root=root, **headers):
        answer = urllib3.request(method, f"{root}/{path}", headers=headers, retries=False)
        return answer.status, answer.data

    assert ask(f"data/{PACK}") == (200, b"0123456789")
    assert ask(f"data/{PACK}", Range="bytes=2-4") == (206, b"234")
    assert ask(f"data/{PACK}", Range="bytes=8-") == (206, b"89")
    assert ask(f"data/{PACK}", Range="bytes=10-")[0] == 416
    assert ask("data/") == (200, b'[{"name":"%s","size":10}]' % PACK.encode())
    assert [ask(f"data/{PACK}", method)[0] for method in ("POST", "DELETE")] == [403, 403]
    assert [ask(path)[0] for path in ("config", "init.json")] == [404, 404]
    assert ask("data/", root=root.replace(root.split("/")[3], "0" * 32))[0] == 404


@pytest.mark.extended
@pytest.mark.slow
def test_verify_and_copy_read_the_older_versions(bucket, minio, tmp_path, monkeypatch):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "frozen")
    kbackup.copy(kbackup.open(shutil.copytree(FROZEN, tmp_path / "frozen"), "files"), bucket.url)
    kbackup.prune(bucket.locking("10d"))
    assert min(map(bucket.until, bucket.listed("volumes/"))) >= bucket.until("commits/files.json")
    assert bucket.until("commits/files.json") > now() + timedelta(days=9)
    assert kbackup.status(bucket.url).hidden == ()
    wreck(bucket)
    (found,), before = kbackup.status(bucket.url).hidden, bucket.listed()
    assert kbackup.verify(found.store, "files").ok
    clean = minio.url()
    kbackup.copy(kbackup.open(found.store, "files"), clean, no_encryption=True)
    assert (kbackup.verify(clean).ok, bucket.listed()) == (True, before)


@pytest.mark.extended
def test_files_are_restored_after_their_packs_were_destroyed(
    bucket, save_files, folders, source, ns, tmp_path, monkeypatch
):
    folders.claim(ns, "data", FILES)
    save_files("one", bucket.url)
    view = bucket.view()

    def plan(suffix, **more):
        given = {"cluster": source.cluster, "namespace_map": {ns: f"{ns}-{suffix}"}}
        return kbackup.plan(kbackup.open(view, "one"), **given, **more)

    def apply(plan):
        return plan.apply(safety_store=tmp_path / "safety", allow_partial=True)

    def staged():
        listed = bucket.s3.list_object_versions(
            Bucket=bucket.name, Prefix=bucket.at("volumes/as-of/")["Key"]
        )
        return listed.get("Versions", [])

    assert apply(plan("same")).complete
    assert (folders.files(f"{ns}-same", "data"), staged()) == (FILES, [])

    wreck(bucket)
    planned = plan("staged")
    assert staged() == []
    assert apply(planned).complete
    assert folders.files(f"{ns}-staged", "data") == FILES
    assert "/volumes/as-of/" in folders.movers[-1][1]["RESTIC_REPOSITORY"]
    assert (bool(staged()), bucket.listed("volumes/as-of/")) == (True, [])
    for each in staged():
        own = {name: each[name] for name in ("Key", "VersionId")}
        assert "ObjectLockMode" not in bucket.s3.head_object(Bucket=bucket.name, **own)

    bucket.deny(monkeypatch, "s3:PutObject")
    report = apply(plan("refused", mover_credentials="shared"))
    assert "`kbackup copy`" in item(report, "PersistentVolumeClaim", "data").reason


def test_prune_clears_copies_that_were_left(bucket, monkeypatch):
    written(bucket.plain, "one")
    left = f"volumes/as-of/20260101T000000Z-{'0' * 16}/{REPOSITORY}/config"
    for key in (left, "volumes/as-of/foreign"):
        bucket.write(key)
    kbackup.prune(bucket.plain)
    assert left in bucket.listed()
    monkeypatch.setattr(prune.Pruner, "_read_clock", lambda *_: now() + timedelta(hours=49))
    kbackup.prune(bucket.plain)
    assert bucket.listed("volumes/") == ["volumes/as-of/foreign"]
