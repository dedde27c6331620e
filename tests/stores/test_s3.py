import json
import re
import secrets
from pathlib import Path

import boto3
import pytest
import urllib3

import kbackup
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import actions
from tests.support.offline import written


def test_backup_and_restore_through_minio(source, target, ns, minio):
    source.create(ns, make.config_map("a"))
    url = minio.url()
    assert kbackup.backup(url, "one", cluster=source.cluster, namespaces=ns).warnings == ()
    assert "ConfigMap/a" in actions(
        kbackup.restore(kbackup.open(url), cluster=target.cluster), "create"
    )
    kbackup.delete(url, "one")
    assert {each.key.partition("/")[0] for each in open_store(url).list("")} == {"restores"}


@pytest.mark.parametrize("ignores", [True, False], ids=["ignored", "not implemented"])
def test_a_store_without_create_only_writes_is_warned_about(source, ns, moto, proxy, ignores):
    through = proxy(moto.endpoint)

    def without_condition(request):
        if request.headers.pop("If-None-Match", None) and not ignores:
            return request.answer(501, b"<Error><Code>NotImplemented</Code></Error>")
        return False

    through.fault = without_condition
    url = moto.url(endpoint=through.url)
    assert (
        "If-None-Match"
        in kbackup.backup(url, "one", cluster=source.cluster, namespaces=ns).warnings[0]
    )
    with pytest.raises(kbackup.ExistsError):
        kbackup.backup(url, "one", cluster=source.cluster, namespaces=ns)


@pytest.mark.parametrize(
    ("option", "expected"), [("sse=AES256", "AES256"), ("kms_key=test-key", "aws:kms")]
)
def test_server_side_encryption(minio, option, expected):
    bucket = minio.new_bucket()
    open_store(minio.url(bucket, f"&{option}")).put("key", b"data")
    assert (
        minio.client.head_object(Bucket=bucket, Key="some/prefix/key")["ServerSideEncryption"]
        == expected
    )


def test_profiles(minio, tmp_path, monkeypatch):
    (tmp_path / "credentials").write_text(
        "[good]\naws_access_key_id=testing\naws_secret_access_key=testing-secret\n"
        "[bad]\naws_access_key_id=testing\naws_secret_access_key=wrong-secret\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    assert kbackup.backups(minio.url(options="&profile=good")) == []
    with pytest.raises(kbackup.StoreError, match="SignatureDoesNotMatch"):
        kbackup.backups(minio.url(options="&profile=bad"))
    with pytest.raises(kbackup.StoreError, match="could not be found"):
        kbackup.backups(minio.url(options="&profile=absent"))


def test_a_missing_bucket_is_not_an_empty_store(minio):
    with pytest.raises(kbackup.StoreError, match="NoSuchBucket"):
        kbackup.backups(minio.url("no-such-bucket"))


def test_an_upload_that_is_corrupted_on_the_way_is_refused(minio, proxy):
    through = proxy(minio.endpoint)
    through.fault = lambda request: setattr(request, "body", request.body.upper())
    store = open_store(minio.url(endpoint=through.url))
    with pytest.raises(kbackup.StoreError):
        store.put("key", b"data")
    assert list(store.list("")) == []


def test_the_documented_rights_are_enough_for_lock_for(minio, store, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/reference/stores.md").read_text()
    rights = re.findall(r"`(s3:\w+)`", re.search(r"A backup, and .*?\n\n", manual, re.DOTALL)[0])
    url = minio.url(minio.new_bucket(ObjectLockEnabledForBucket=True), "&lock_for=1h")
    sts, backup = boto3.client("sts", endpoint_url=minio.endpoint), written(store, "one")

    def copy_with(actions):
        statement = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"]}
        given = sts.assume_role(
            RoleArn="arn:aws:iam::0:role/any",
            RoleSessionName="test",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
        )["Credentials"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", given["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", given["SecretAccessKey"])
        monkeypatch.setenv("AWS_SESSION_TOKEN", given["SessionToken"])
        kbackup.copy(backup, url)

    with pytest.raises(kbackup.StoreError, match="also needs s3:PutObjectRetention"):
        copy_with([each for each in rights if each != "s3:PutObjectRetention"])
    copy_with(rights)
    assert kbackup.verify(url).ok


def test_a_directory_bucket_gets_only_what_it_supports(moto, store, proxy, monkeypatch):
    monkeypatch.setenv("AWS_S3_DISABLE_EXPRESS_SESSION_AUTH", "true")
    bucket, through = f"b{secrets.token_hex(4)}--use1-az4--x-s3", proxy(moto.endpoint)
    urllib3.request("PUT", f"{moto.endpoint}/{bucket}")
    url = moto.url(bucket, endpoint=through.url)
    kbackup.copy(written(store, "one"), url)
    kbackup.delete(url, "one")
    writes = [{*map(str.lower, r.headers)} for r in through.requests if r.method == "PUT"]
    assert writes
    assert all("x-amz-checksum-crc32" in each and "content-md5" not in each for each in writes)
    assert not [r for r in through.requests if r.query.keys() & {"versions", "object-lock"}]
