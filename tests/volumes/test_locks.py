"""Object Lock on restic's files, on a real MinIO."""

import os
import secrets
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._base.times import now
from kbackup._volumes import locks
from kbackup.stores import KeyLockedError, open_store
from tests.support.kube import eventually
from tests.support.marks import slow
from tests.support.versioned import deny_rights

FROZEN = Path(__file__).parents[1] / "compatibility/format-2/store"
REPOSITORY = "a" * 32


class Bucket:
    def __init__(self, minio, default=None):
        self.minio, self.s3 = minio, minio.client
        self.name = minio.new_bucket(ObjectLockEnabledForBucket=True)
        if default:
            rule = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": default}}
            self.s3.put_object_lock_configuration(Bucket=self.name, ObjectLockConfiguration=rule)

    def url(self, options="", **more):
        return self.minio.url(self.name, options, **more)

    def at(self, key):
        return {"Bucket": self.name, "Key": f"some/prefix/{key}"}

    def files(self, part=""):
        return [e.key for e in open_store(self.url()).list("volumes/") if part in e.key]

    def pack_bytes(self):
        return sum(e.size for e in open_store(self.url()).list("volumes/") if "/data/" in e.key)

    def until(self, key):
        return self.s3.head_object(**self.at(key)).get("ObjectLockRetainUntilDate")

    def add(self, folder, count=1):
        keys = [f"volumes/{REPOSITORY}/{folder}/{secrets.token_hex(32)}" for _ in range(count)]
        for key in keys:
            self.s3.put_object(**self.at(key), Body=b"x")
        return keys

    def hidden_while_locked(self):
        versions = self.s3.list_object_versions(Bucket=self.name)["Versions"]
        return [
            each["Key"]
            for each in versions
            if not each["IsLatest"] and "/locks/" not in each["Key"]
            if self._is_locked(each)
        ]

    def _is_locked(self, version):
        own = {name: version[name] for name in ("Key", "VersionId")}
        until = self.s3.head_object(Bucket=self.name, **own).get("ObjectLockRetainUntilDate")
        return until is not None and until > now()

    def end_locks(self, *parts):
        """As the passing of time would. The tests' user may bypass the governance mode."""
        store, soon = open_store(self.url()), now()
        keys = [e.key for e in store.list("") if any(part in e.key for part in parts)]
        for key in keys:
            soon = now() + timedelta(seconds=2)
            retention = {"Mode": "GOVERNANCE", "RetainUntilDate": soon}
            self.s3.put_object_retention(
                **self.at(key), Retention=retention, BypassGovernanceRetention=True
            )
        eventually(lambda: now() > soon + timedelta(seconds=1))


@pytest.fixture
def bucket(minio):
    return Bucket(minio)


def deny(minio, monkeypatch, action="s3:PutObjectRetention", keys="volumes/*/data/*"):
    """By default on restic's packs alone, so that the backup's own files are still written."""
    deny_rights(minio, monkeypatch, [action], f"*/{keys}")


def test_a_file_is_asked_for_only_when_its_lock_is_too_short(bucket, minio, proxy):
    through = proxy(minio.endpoint)

    def requests_to_lock(lock_for):
        through.requests.clear()
        store = open_store(bucket.url(f"&lock_for={lock_for}", endpoint=through.url))
        assert locks.lock_repository(store, REPOSITORY) == ""
        return sum("retention" in r.query or r.path.count("/data/") for r in through.requests)

    packs, (lock,) = bucket.add("data/00", 20), bucket.add("locks")
    assert requests_to_lock("8d") == 20
    packs += bucket.add("data/01", 2)
    assert requests_to_lock("8d") == 2
    assert requests_to_lock("9d") == 0  # As a day later.
    assert len(through.requests) < 10
    bucket.s3.put_object(**bucket.at(packs[0]), Body=b"a new version")
    assert requests_to_lock("8d") == 1
    assert requests_to_lock("11d") == 22
    assert min(map(bucket.until, packs)) > now() + timedelta(days=11)
    assert bucket.until(lock) is None


@pytest.mark.parametrize(
    ("default", "options", "mode", "days"),
    [
        ({"Mode": "GOVERNANCE", "Days": 30}, "&lock_for=1d", "GOVERNANCE", 29),
        ({"Mode": "COMPLIANCE", "Days": 30}, "&lock_for=1d", "COMPLIANCE", 29),
        ({"Mode": "COMPLIANCE", "Days": 1}, "&lock_for=9d", "COMPLIANCE", 9),
        ({"Mode": "GOVERNANCE", "Days": 8}, "", "GOVERNANCE", 9),
        (None, "&lock_for=2d&lock_mode=compliance", "COMPLIANCE", 2),
    ],
)
def test_a_lock_is_never_shortened_or_weakened(minio, default, options, mode, days):
    bucket = Bucket(minio, default)
    (pack,) = bucket.add("data/00")
    assert locks.lock_repository(open_store(bucket.url(options)), REPOSITORY) == ""
    assert bucket.until(pack) > now() + timedelta(days=days)
    assert bucket.s3.head_object(**bucket.at(pack))["ObjectLockMode"] == mode


def test_a_damaged_note_only_costs_requests(bucket):
    store, (pack,) = open_store(bucket.url("&lock_for=1d")), bucket.add("data/00")
    store.put(f"retained/{REPOSITORY}/20990101T000000Z-{'0' * 16}.json.zst", b"rubbish")
    assert locks.lock_repository(store, REPOSITORY) == ""
    assert bucket.until(pack)


def test_nothing_is_locked_where_no_lock_is_asked_for(bucket):
    (pack,) = bucket.add("data/00")
    assert locks.lock_repository(open_store(bucket.url()), REPOSITORY) == ""
    assert bucket.until(pack) is None


def test_a_legal_hold_or_a_running_backup_keeps_restic_from_pruning(bucket):
    store, packs = open_store(bucket.url()), bucket.add("data/00", 3)
    locks.refuse_pruning(store, REPOSITORY, [])
    bucket.s3.put_object_legal_hold(**bucket.at(packs[0]), LegalHold={"Status": "ON"})
    with pytest.raises(KeyLockedError, match="legal hold"):
        locks.refuse_pruning(store, REPOSITORY, [])
    bucket.s3.put_object_legal_hold(**bucket.at(packs[0]), LegalHold={"Status": "OFF"})
    open_store(bucket.url("&lock_for=1d")).put(f"data/new/attempt/writes-to/{REPOSITORY}", b"")
    with pytest.raises(KeyLockedError, match="writes-to"):
        locks.refuse_pruning(store, REPOSITORY, [])


def test_a_caller_who_may_not_see_locks_does_not_prune(bucket, minio, monkeypatch):
    (pack,), (snapshot,) = bucket.add("data/00"), bucket.add("snapshots")
    bucket.s3.put_object(**bucket.at(f"volumes/{REPOSITORY}/config"), Body=b"x")
    assert locks.lock_repository(open_store(bucket.url("&lock_for=1d")), REPOSITORY) == ""
    deny(minio, monkeypatch, "s3:GetObjectRetention", "*")
    store = open_store(bucket.url())
    assert store.lock_on(pack) is None
    assert locks.unlocked_snapshots(store, REPOSITORY, [snapshot[-64:]]) == []
    with pytest.raises(KeyLockedError, match="locked until"):
        locks.refuse_pruning(store, REPOSITORY, [])


@pytest.mark.extended
@pytest.mark.slow
def test_a_copy_is_locked_or_partial(bucket, minio, tmp_path, monkeypatch):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "frozen")
    original = kbackup.open(shutil.copytree(FROZEN, tmp_path / "frozen"), "files")
    kbackup.copy(original, bucket.url("&lock_for=1d"))
    assert min(map(bucket.until, bucket.files())) >= bucket.until("commits/files.json")

    # Once prune has closed the copy's repository, the original's store must begin a new one.
    repository, longer = original.volumes[0].repository, bucket.url("&lock_for=9d")
    locks.close(open_store(bucket.url()), repository)
    deny(minio, monkeypatch)
    with pytest.raises(kbackup.PartialError, match=r"not locked.*s3:PutObjectRetention"):
        kbackup.copy(original, longer, "again")
    assert locks.is_closed(open_store(tmp_path / "frozen"), repository)


@pytest.mark.extended
def test_each_backup_extends_the_lock_or_is_partial(
    save_files, folders, ns, bucket, minio, monkeypatch
):
    folders.claim(ns, "data", {"file": os.urandom(100_000)})
    for name, lock_for in [("one", "1h"), ("two", "1d")]:
        assert save_files(name, store=bucket.url(f"&lock_for={lock_for}")).complete
        files = [key for key in bucket.files() if not key.endswith(("/damaged", "/continues"))]
        assert min(map(bucket.until, files)) >= bucket.until(f"commits/{name}.json")
    deny(minio, monkeypatch)
    with pytest.raises(kbackup.PartialError, match=r"not locked.*s3:PutObjectRetention"):
        save_files("three", store=bucket.url("&lock_for=9d"), mover_credentials="shared")


@pytest.mark.extended
@pytest.mark.parametrize("by_default", [False, slow(True)], ids=["lock_for", "default retention"])
@pytest.mark.slow
def test_unused_data_waits_for_the_locks_and_then_goes(
    save_files, folders, ns, minio, by_default, caplog
):
    bucket = Bucket(minio, {"Mode": "GOVERNANCE", "Days": 1} if by_default else None)
    url = bucket.url("" if by_default else "&lock_for=1d")
    folders.claim(ns, "data", {"old": os.urandom(300_000), "kept": os.urandom(50_000)})
    repository = save_files("first", store=url).volumes[0].repository
    (folders.folder(ns, "data") / "old").write_bytes(b"x" * 300_000)
    save_files("second", store=url)
    save_files("third", store=url)
    ended = bucket.files("/snapshots/")
    bucket.end_locks("/first", "/second", *ended)

    # The URL of a prune need not have lock_for. Neither call is partial.
    kbackup.delete(bucket.url(), "first")
    assert "until a later prune" in caplog.text
    for _ in range(2):
        items = {each.name: each.action for each in kbackup.prune(url, keep_last=1).items}
    assert items == {"third": "keep", f"volumes/{repository}/": "locked"}
    assert len(bucket.files("/snapshots/")) == 2
    assert bucket.hidden_while_locked() == []
    assert bucket.pack_bytes() > 300_000
    assert locks.is_closed(open_store(url), repository)

    bucket.end_locks("/")
    before = {bucket.at(key)["Key"] for key in bucket.files()}
    kbackup.prune(url, keep_last=1)
    assert len(bucket.files("/snapshots/")) == 1
    assert bucket.pack_bytes() < 100_000
    # A default retention also locks the index that restic writes for the time of its prune.
    assert before.isdisjoint(bucket.hidden_while_locked())
    # What is left is locked again, and restic's own pruning does not look like an attack.
    assert len(list(open_store(url).list("retained/"))) == 1
    assert min(map(bucket.until, bucket.files("/data/"))) >= bucket.until("commits/third.json")
    assert bucket.until("commits/third.json") > now() + timedelta(hours=23)
    assert kbackup.status(url).hidden == ()
    assert kbackup.verify(url, "third").ok
    assert save_files("fourth", store=url).volumes[0].repository != repository


def test_a_repository_with_little_unused_data_stays_open(bucket, monkeypatch):
    store = open_store(bucket.url())
    bucket.add("data/00", 10)
    assert [locks.is_worth_closing(store, REPOSITORY, n) for n in (4, 8)] == [True, False]
    monkeypatch.setattr(locks, "now", lambda: now() + timedelta(days=200))
    assert [locks.is_worth_closing(store, REPOSITORY, n) for n in (8, 10)] == [True, False]
