"""What retention keeps stays locked, on a real MinIO."""

from datetime import timedelta

import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.drills import drilled
from tests.support.offline import written
from tests.support.versioned import LockedBucket, note_parameters


@pytest.fixture
def bucket(minio):
    return LockedBucket(minio)


def extended(bucket):
    """The names with any key that has the longer lock. Each needed key of theirs must have it."""
    keys = [key for key in bucket.listed() if not key.endswith("/started") and "/alive/" not in key]
    is_long = {key: (bucket.until(key) or now()) > now() + timedelta(days=9) for key in keys}
    name_of = {key: key.split("/")[1].removesuffix(".json") for key in keys}
    names = {name_of[key] for key in keys if is_long[key]}
    assert all(is_long[key] for key in keys if name_of[key] in names)
    return names


@pytest.mark.extended
@pytest.mark.slow
def test_only_what_a_rule_keeps_is_extended(bucket):
    for name in ("old", "broken", "kept", "newest"):
        written(bucket.url, name)
    written(bucket.url, "other", series="other", cluster_name="other")
    bucket.hide(*bucket.listed("data/broken/", "000001"))
    bucket.write("commits/unreadable.json")
    url = bucket.locking("10d")
    kbackup.prune(url, keep_last=2, dry_run=True)
    kbackup.prune(bucket.plain, keep_last=2)
    assert extended(bucket) == set()
    kbackup.prune(url, labels={"no": "such"})
    assert extended(bucket) == set()
    kbackup.prune(url)
    assert extended(bucket) == {"newest", "other"}
    result = kbackup.prune(url, keep_last=2)
    assert extended(bucket) == {"newest", "other", "kept"}
    assert [each.name for each in result.items if each.locked_until] == ["kept"]
    assert "The locks of 1 backup" in str(result)


def test_the_default_retention_and_a_ttl_count(bucket):
    written(bucket.plain, "lasting", expires=now() + timedelta(days=99))
    written(bucket.plain, "newest")
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 10}}
    bucket.s3.put_object_lock_configuration(
        Bucket=bucket.name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    kbackup.prune(bucket.plain)
    assert extended(bucket) == {"lasting", "newest"}


def test_one_request_tells_that_nothing_is_due_and_the_record_goes_last(bucket, minio, proxy):
    through = proxy(minio.endpoint)
    through.fault = note_parameters
    written(bucket.locking("10d"), "one")

    def requests(period):
        through.requests.clear()
        kbackup.prune(minio.url(bucket.name, f"&lock_for={period}", through.url), keep_last=1)
        own = (r for r in through.requests if r.method == "HEAD" or "retention" in r.query)
        return [(r.method, r.path.split("/")[4]) for r in own]

    assert requests("11d") == [("HEAD", "commits")]
    assert requests("12d") == [("HEAD", "commits"), *[("PUT", "data")] * 2, ("PUT", "commits")]


def test_a_failure_is_a_row_and_is_tried_again(bucket, monkeypatch):
    written(bucket.url, "one")
    with monkeypatch.context() as patch:
        bucket.deny(patch, "s3:PutObjectRetention", keys="*/data/*")
        with pytest.raises(kbackup.PartialError, match="s3:PutObjectRetention") as raised:
            kbackup.prune(bucket.locking("10d"))
    assert [(each.name, each.action) for each in raised.value.result.items] == [("one", "fail")]
    kbackup.prune(bucket.locking("10d"))
    assert extended(bucket) == {"one"}


def test_the_records_of_drills_stay_locked_until_they_are_thinned_out(bucket, monkeypatch):
    backup, url = written(bucket.plain, "one"), bucket.locking("10d")
    first, damaged = drilled(backup).record, drilled(backup, passes=False).record
    bucket.write(damaged)
    kbackup.prune(url)
    assert bucket.until(first) > now() + timedelta(days=9)
    assert bucket.until(damaged) is None

    monkeypatch.setattr("kbackup._maintenance.drill_records.KEEP_ALL", timedelta(days=-1))
    _, last = (drilled(backup).record for _ in range(2))
    for dry_run in (True, False):
        rows = kbackup.prune(url, dry_run=dry_run).items
        assert [each.action for each in rows] == ["keep", "delete", "locked"]
    assert bucket.listed("drills/") == [first, damaged, last]
    assert bucket.until(last) > now() + timedelta(days=9)
    kbackup.prune(bucket.locking("20d"))
    assert bucket.until(first) < now() + timedelta(days=11) < bucket.until(last)


@pytest.mark.extended
def test_what_an_undo_needs_is_extended(bucket, source, ns, save):
    source.create(ns, make.config_map("a"))
    backup = save("one", bucket.url, kinds="cm")
    source.patch("ConfigMap", ns, "a", {"data": {"later": "1"}})
    report = kbackup.restore(backup, cluster=source.cluster, existing="update")
    kbackup.prune(bucket.locking("10d"))
    assert extended(bucket) == {"one", report.name, report.safety_backup}
