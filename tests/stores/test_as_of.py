"""A bucket as it was, on a real MinIO."""

import re
from datetime import UTC, datetime, timedelta, timezone

import pytest

import kbackup
from kbackup._base.times import now
from kbackup.stores import KeyMissingError, open_store
from tests.support import make
from tests.support.checks import actions
from tests.support.offline import written
from tests.support.versioned import LockedBucket, asks, note_parameters
from tests.support.volumes import read

pytestmark = pytest.mark.extended


@pytest.fixture
def bucket(minio):
    return LockedBucket(minio)


def contents(url):
    store = open_store(url)
    return {each.key: read(store, each.key) for each in store.list("")}


def test_each_key_has_its_version_of_that_time(bucket):
    views = [bucket.view()]
    for step in (
        lambda: [bucket.write(key, b"1") for key in ("a", "ab", "f/a b+c")],
        lambda: (bucket.write("a", b"2"), bucket.hide("f/a b+c")),
        lambda: (bucket.hide("a"), bucket.write("f/a b+c", b"3")),
    ):
        step()
        views.append(bucket.view())
    expected = [
        {},
        {"a": b"1", "ab": b"1", "f/a b+c": b"1"},
        {"a": b"2", "ab": b"1"},
        {"ab": b"1", "f/a b+c": b"3"},
    ]
    assert list(map(contents, views)) == expected
    with pytest.raises(KeyMissingError):
        open_store(views[3]).open("a")

    for url, wanted in zip(views, expected, strict=True):  # A key's versions span pages.
        store = open_store(url)
        store.live._s3.meta.events.register(
            "provide-client-params.s3.ListObjectVersions",
            lambda params, **_: params.update(MaxKeys=1),
        )
        assert contents(store) == wanted


def test_writes_within_one_second_keep_their_order(bucket, minio, proxy):
    through = proxy(minio.endpoint)

    def as_aws_lists(request):
        if not asks(request, "versions"):
            return False
        dated = rb"(?<=<LastModified>)[^<]*"
        body = re.sub(dated, b"2020-01-01T00:00:00.000Z", request.forward().data)
        # As if each key had a later version, so that this flag cannot break the tie.
        return request.answer(200, body.replace(b"<IsLatest>true", b"<IsLatest>false"))

    for key in ("gone", "back"):
        bucket.write(key, b"1")
        bucket.hide(key)
    bucket.write("back", b"2")
    through.fault = as_aws_lists
    assert contents(minio.url(bucket.name, "&as_of=1s", through.url)) == {"back": b"2"}


def test_a_folder_is_listed_once(bucket, minio, proxy):
    through = proxy(minio.endpoint)
    through.fault = note_parameters
    for number in range(5):
        bucket.write(f"f/{number}")
    store = open_store(minio.url(bucket.name, "&as_of=2100-01-01T00:00:00Z", through.url))
    assert [read(store, f"f/{number}") for number in range(5)] == [b"rubbish"] * 5
    assert len(list(store.list("f/"))) == 5
    assert sum("versions" in each.query for each in through.requests) == 1


def test_the_url_pins_the_time(bucket):
    store = open_store(f"{bucket.plain}&as_of=1h")
    assert abs(now() - timedelta(hours=1) - store.as_of) < timedelta(minutes=1)
    assert open_store(store.url).as_of == store.as_of
    moment = datetime(2026, 1, 31, 16, 5, tzinfo=timezone(timedelta(hours=2)))
    for text in (moment.isoformat(), "2026-01-31T16%3A05:00%2B02:00"):
        store = open_store(f"s3://{bucket.name}?as_of={text}&endpoint={bucket.minio.endpoint}")
        assert store.as_of == moment.astimezone(UTC)
        assert store.url.endswith("&as_of=2026-01-31T14:05:00Z")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        *(
            (f"{place}as_of=1h", "versioned bucket on s3://")
            for place in ("gs://b?", "az://c?account=a&", "memory://m?", "file:///x?", "folder?")
        ),
        ("s3://b/p&as_of=1h", "Give as_of once"),
        ("s3://b/p?region=x?as_of=1h", "Give as_of once"),
        ("s3://b/p?as_of=1h&as_of=2h", "Give as_of once"),
        ("s3://b/p?as%5Fof=1h", "Give as_of once"),
        ("s3://b/p?as_of=", "Cannot read the time"),
        ("s3://b/p?as_of=2026-01-31T14:05:00", "no time zone"),
        ("s3://b/p?asof=1h", "Did you mean 'as_of'"),
    ],
)
def test_what_cannot_be_a_view_is_refused(url, message):
    with pytest.raises(kbackup.UsageError, match=message):
        open_store(url)


def test_a_bucket_without_versions_is_refused(bucket, minio, monkeypatch):
    url = minio.url()
    written(url, "one")
    written(bucket.url, "one")
    with pytest.raises(kbackup.StoreError, match="never kept versions"):
        kbackup.backups(f"{url}&as_of=0s")
    bucket.deny(monkeypatch, "s3:GetBucketVersioning")
    with pytest.raises(kbackup.StoreError, match="needs a versioned bucket"):
        kbackup.backups(f"{url}&as_of=0s")
    assert len(kbackup.backups(bucket.view())) == 1


@pytest.mark.parametrize(
    ("right", "refused"),
    [("s3:ListBucketVersions", "versions"), ("s3:GetObjectVersion", "versionId")],
)
@pytest.mark.slow_after_first
def test_a_missing_right_is_named(bucket, minio, proxy, right, refused):
    written(bucket.url, "one")
    through, denied = proxy(minio.endpoint), b"<Error><Code>AccessDenied</Code></Error>"
    through.fault = lambda request: asks(request, refused) and request.answer(403, denied)
    with pytest.raises(kbackup.StoreError, match=right):
        kbackup.open(minio.url(bucket.name, "&as_of=0s", through.url), "one")


@pytest.mark.slow
def test_commands_read_a_view_and_leave_the_bucket_alone(bucket, cli, tmp_path):
    written(bucket.url, "one")
    written(bucket.url, "two", make.config_map("c", meta={"namespace": "a"}, labels={"a": "b"}))
    view = bucket.view()
    bucket.hide(*bucket.listed("commits/"))
    for key in bucket.listed("data/"):
        bucket.write(key)
    before = bucket.s3.list_object_versions(Bucket=bucket.name)
    for command in (
        "list",
        "show latest",
        "get latest",
        "diff one two",
        f"export two {tmp_path}/out",
        "history cm/c -n a",
        "status",
        "verify --all",
        "restores",
        f"copy one --to {tmp_path}/clean",
    ):
        ran = cli(*command.split(), "--store", view)
        assert ran.status == 0, (command, ran.err)
    assert kbackup.verify(tmp_path / "clean").ok
    for refused in (
        lambda: kbackup.prune(view, keep_last=1, dry_run=True),
        lambda: kbackup.delete(view, "one"),
        lambda: written(view, "three"),
    ):
        with pytest.raises(kbackup.StoreError, match="read-only view"):
            refused()
    after = bucket.s3.list_object_versions(Bucket=bucket.name)
    assert [after[e] == before[e] for e in ("Versions", "DeleteMarkers")] == [True, True]


def test_a_restore_from_a_view_keeps_its_safety_backup_elsewhere(bucket, source, ns, save, store):
    source.create(ns, make.config_map("a"))
    save("one", bucket.url, kinds="cm")
    view = bucket.view()
    bucket.hide(*bucket.listed())
    source.patch("ConfigMap", ns, "a", {"data": {"later": "1"}})
    backup, given = kbackup.open(view), {"cluster": source.cluster, "existing": "update"}
    with pytest.raises(kbackup.StoreError, match=r"read-only view.*safety_store="):
        kbackup.restore(backup, **given)
    report = kbackup.restore(backup, safety_store=store, **given)
    assert "ConfigMap/a" in actions(report, "update")
    kbackup.undo(store, cluster=source.cluster)
    assert source.get("ConfigMap", ns, "a")["data"]["later"] == "1"
