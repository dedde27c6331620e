"""A continuous backup in a bucket with Object Lock."""

import secrets
from datetime import timedelta

import pytest

import kbackup
from kbackup._archive.log.format import mark_name
from kbackup._archive.versions import as_of_advice
from kbackup._base.times import now
from kbackup.stores import open_store
from tests.support import make
from tests.support.kube import eventually
from tests.support.versioned import LockedBucket

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def log(source, tmp_path_factory):
    """A folder with a log of three objects and at least four bases."""
    folder, ns = tmp_path_factory.mktemp("log"), source.new_namespace(f"t{secrets.token_hex(4)}")
    given = {"namespaces": ns, "kinds": "cm", "max_delay": "0.4s", "base_every": "0.5s"}
    with kbackup.watch(folder, "live", cluster=source.cluster, **given) as running:
        for n in range(3):
            before = len(list(folder.rglob("bases/*")))
            source.create(ns, make.config_map(f"c{n}"))
            eventually(lambda: len(list(folder.rglob("bases/*/index*"))) > before)
            running.flush()
    return folder


@pytest.fixture
def bucket(minio, log):
    """It has the log, and none of that is locked."""
    bucket = LockedBucket(minio)
    for each in sorted(open_store(log).list(""), key=lambda each: each.modified):
        bucket.write(each.key, (log / each.key).read_bytes())
    return bucket


def bases(bucket):
    return bucket.listed("data/", "/index.")


def number_of(key):
    return int(key.split("/")[4][:12])


def numbered(bucket, start=0):
    keys = (key for key in bucket.listed("data/") if not key.endswith("/started"))
    return [key for key in keys if number_of(key) >= start]


def advice(bucket):
    return as_of_advice(open_store(bucket.url), "live", lambda *_: True)


@pytest.mark.slow
def test_a_log_is_cut_as_far_as_its_locks_allow(bucket):
    second, third = bases(bucket)[1:3]
    bucket.lock(*numbered(bucket, number_of(third)))
    held = bucket.at(second)
    bucket.s3.put_object_legal_hold(**held, LegalHold={"Status": "ON"})
    (row,) = kbackup.prune(bucket.url, keep_last=1).items
    assert (row.action, "still locked" in row.reason, bases(bucket)[0]) == ("delete", True, second)
    assert [each.action for each in kbackup.prune(bucket.url, keep_last=1).items] == ["locked"]

    # The first cut's mark is locked, and must not hold up the second.
    bucket.s3.put_object_legal_hold(**held, LegalHold={"Status": "OFF"})
    kbackup.prune(bucket.url, keep_last=1)
    assert bases(bucket)[0] == third
    assert kbackup.verify(bucket.url).ok
    assert (kbackup.status(bucket.url).hidden, advice(bucket)) == ((), "")


@pytest.mark.slow
def test_only_the_kept_base_and_what_follows_it_are_extended(bucket):
    bucket.lock(*numbered(bucket))
    for count, rules in ((1, {}), (2, {"keep_last": 2})):
        kbackup.prune(bucket.locking(f"{count}d"), **rules)
        kept = bases(bucket)[-count]
        longer = [k for k in numbered(bucket) if bucket.until(k) > now() + timedelta(hours=23)]
        assert longer == numbered(bucket, number_of(kept))
    assert bucket.until("commits/live.json") > now() + timedelta(hours=23)


@pytest.mark.parametrize("forges_mark", [False, True])
@pytest.mark.slow_after_first
def test_a_log_is_whole_just_before_the_first_damage(bucket, forges_mark, cli):
    bucket.lock(*numbered(bucket))  # The record's own lock has ended.
    first, last = bases(bucket)[0], bases(bucket)[-1]
    if forges_mark:
        prefix, number = first.partition("bases/")[0], number_of(last)
        bucket.write(prefix + mark_name(number, number), b"")
    bucket.write(first)
    bucket.hide(*bucket.listed("data/", "/changes/"), "commits/live.json")
    (found,) = kbackup.status(bucket.url).hidden
    assert found.store in advice(bucket)
    assert kbackup.verify(found.store, "live").ok
    assert "c1" in cli("log", "live", "--store", found.store).out
    backup = kbackup.open(found.store, "live")
    assert {"c0", "c1", "c2"} <= {each["metadata"]["name"] for each in backup.objects()}
    assert first in [each.key for each in open_store(found.store).list("data/")]
    assert not [each for each in open_store(found.store).list("data/") if "/pruned/" in each.key]
