import contextlib
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kbackup
from kbackup.stores import BucketUrl, FileStore, open_store


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s4://bucket", "No store handles s4://"),
        ("s3:/bucket/x", "two slashes"),
        ("s3://", "names no bucket"),
        ("s3://localhost:9000/bucket", "endpoint="),
        ("s3://key:hunter2@bucket", "must not hold credentials"),
        ("s3://bucket?endpont=x", "Did you mean 'endpoint'"),
        ("s3://bucket/a/../b", "malformed"),
        ("file://relative/path", "absolute path"),
        ("", "must be a path or a URL"),
    ],
)
def test_bad_urls(url, message):
    with pytest.raises(kbackup.UsageError, match=message) as caught:
        open_store(url)
    assert "hunter2" not in str(caught.value)


@given(st.text("s3:/?&=%.@[]#ab\0\\ "))
def test_any_url_gives_a_safe_prefix_or_a_usage_error(text):
    with contextlib.suppress(kbackup.UsageError):
        prefix = BucketUrl.parse(f"s3://{text}", ["a"]).prefix
        assert not {"", ".", ".."} & set(prefix.split("/")[:-1])


def test_memory_stores_of_one_name_are_one():
    open_store("memory://shared").put("key", b"x")
    assert [each.key for each in open_store("memory://shared").list("")] == ["key"]


def test_the_default_store(monkeypatch, tmp_path):
    monkeypatch.delenv("KBACKUP_STORE")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert open_store().url.endswith("kbackup/backups")


def test_files_are_private_and_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    FileStore(tmp_path / "store").put("a/b", b"x")
    paths = [tmp_path / "store" / part for part in ("", "a", "a/b")]
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o700, 0o700, 0o600]
    assert {path.stat().st_ino for path in paths} <= set(synced)
