"""Finding backups among the older versions of a bucket with Object Lock."""

import shlex

import pytest

import kbackup
from kbackup._archive.versions import as_of_advice, hidden_backups
from kbackup.stores import open_store
from tests.support.offline import written
from tests.support.versioned import LockedBucket, asks, note_parameters

pytestmark = pytest.mark.extended

RECORD = "commits/one.json"


@pytest.fixture
def bucket(minio):
    return LockedBucket(minio)


def anything(*_):
    return True


def advised(url, name="one", accepts=anything):
    advice = as_of_advice(open_store(url), name, accepts)
    return advice and shlex.split(advice.partition("--store ")[2])[0]


def hidden(url, with_files=True):
    return [each.name for each in hidden_backups(open_store(url), anything, with_files)]


def chunk_of(bucket):
    return bucket.listed("data/one/", "000001")[0]


@pytest.mark.parametrize(
    ("damage", "what", "is_record"),
    [
        (lambda b: b.hide(RECORD), f"{RECORD} was deleted", True),
        (lambda b: b.write(RECORD), f"{RECORD} was overwritten", True),
        (lambda b: b.hide(*b.listed()), f"{RECORD} was deleted", True),
        (lambda b: b.hide(chunk_of(b)), "zst was deleted", False),
        (lambda b: b.write(chunk_of(b), b.read(chunk_of(b))[::-1]), "zst was overwritten", False),
        # Putting the record again must not move the time past the damage.
        (lambda b: (b.write(chunk_of(b)), b.write(RECORD, b.read(RECORD))), "zst was over", False),
    ],
)
@pytest.mark.slow_after_first
def test_damage_is_reported_with_a_time_that_works(bucket, damage, what, is_record):
    written(bucket.url, "one")
    assert (advised(bucket.url), hidden(bucket.url)) == ("", [])
    before = bucket.view()
    damage(bucket)
    status = kbackup.status(bucket.url)
    (found,) = status.hidden
    assert (status.ok, found.name, what in found.what) == (False, "one", True)
    assert shlex.quote(found.store) in str(status)
    assert hidden(bucket.url, with_files=False) == ["one"] * is_record
    assert advised(bucket.url) == advised(bucket.view()) == found.store
    assert kbackup.verify(found.store, "one").ok
    assert (advised(before), kbackup.status(before).ok) == ("", True)


@pytest.mark.parametrize("encryption", [{}, {"ServerSideEncryption": "aws:kms"}])
@pytest.mark.slow_after_first
def test_putting_the_same_bytes_back_clears_the_report(bucket, encryption):
    written(bucket.url, "one")
    saved = {key: bucket.read(key) for key in bucket.listed()}
    bucket.hide(*saved)
    for key, data in saved.items():
        bucket.s3.put_object(**bucket.at(key), Body=data, **encryption)
    assert (advised(bucket.url), kbackup.status(bucket.url).ok) == ("", True)


def test_a_planted_record_is_passed_over(bucket):
    real = written(bucket.url, "one")
    bucket.hide(RECORD)
    written(bucket.plain, "one", labels={"planted": "yes"})
    assert hidden(bucket.url, with_files=False) == ["one"]
    url = advised(bucket.url, accepts=lambda record, _: not record.labels)
    assert kbackup.open(url, "one").created == real.created
    assert advised(bucket.url, accepts=lambda *_: False) == ""


def test_a_view_from_before_the_backup_gets_a_later_time(bucket):
    early = bucket.view()
    written(bucket.url, "one")
    assert kbackup.verify(advised(early), "one").ok
    assert [advised(bucket.url, name) for name in ("on", "../x")] == ["", ""]


def test_a_backup_that_was_not_locked_may_be_deleted(bucket):
    for name in ("one", "two"):
        written(bucket.plain, name)
    chunk = bucket.at(chunk_of(bucket))
    version = bucket.s3.head_object(**chunk)["VersionId"]
    kbackup.delete(bucket.url, "one")
    assert kbackup.status(bucket.url).ok
    assert kbackup.verify(advised(bucket.url), "one").ok
    bucket.s3.delete_object(**chunk, VersionId=version)  # As a lifecycle rule would.
    assert advised(bucket.url) == ""


def test_status_reports_only_what_is_in_its_scope(bucket, cli):
    for name in ("one", "two"):
        written(bucket.url, name, cluster_name=name, series=name, labels={"of": name})
    bucket.hide(RECORD)
    for scope in ({"cluster_name": "two"}, {"labels": {"of": "two"}}, {"exclude": "on*"}):
        assert kbackup.status(bucket.url, **scope).ok
    assert not kbackup.status(bucket.url, cluster_name="one").ok
    ran = cli("status", "--store", bucket.url, "-o", "prometheus")
    assert (ran.status, "kbackup_status_hidden_backups 1.0" in ran.out) == (1, True)


def test_status_says_what_it_may_not_see(bucket, minio, proxy, monkeypatch):
    for name in ("one", "two"):
        written(bucket.url, name)
    bucket.hide(RECORD)
    through, denied = proxy(minio.endpoint), b"<Error><Code>AccessDenied</Code></Error>"
    through.fault = lambda request: asks(request, "versions") and request.answer(403, denied)
    url = minio.url(bucket.name, endpoint=through.url)
    status = kbackup.status(url)
    assert (status.ok, "s3:ListBucketVersions" in str(status), advised(url)) == (True, True, "")
    bucket.deny(monkeypatch, "s3:GetObjectRetention")
    assert "s3:GetObjectRetention" in kbackup.status(bucket.url).notices[0]


def test_few_requests_are_made(bucket, minio, proxy, store):
    through = proxy(minio.endpoint)
    through.fault = note_parameters

    def requests(name):
        through.requests.clear()
        hidden(minio.url(name, endpoint=through.url), with_files=False)
        return [each.method for each in through.requests if "object-lock" not in each.query]

    for name in ("one", "two", "three"):
        written(bucket.url, name)
    assert (requests(minio.new_bucket()), requests(bucket.name)) == ([], ["GET"])
    bucket.hide(RECORD)
    assert requests(bucket.name) == ["GET", "HEAD", "GET"]
    assert (hidden(store), advised(store)) == ([], "")
