import pytest

import kbackup
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import actions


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
