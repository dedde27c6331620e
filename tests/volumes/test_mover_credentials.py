"""What lets a mover into the store, with the real script and restic."""

import os
import re
import threading
from base64 import encodebytes
from urllib.parse import parse_qs

import certifi
import pytest

import kbackup
from kbackup._volumes import files
from kbackup._volumes.backends import backend_of
from kbackup._volumes.mover_output import ExitStatus
from kbackup.stores import open_store
from kbackup.stores._s3_access import S3Access
from tests.support import make
from tests.support.kube import eventually
from tests.support.movers import Bench
from tests.support.proxy import Proxy


@pytest.fixture
def s3_proxy(minio):
    proxy = Proxy(minio.endpoint)
    yield proxy
    proxy.close()


def error(code, message):
    return f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


def signer(request):
    """The access key and region of a request's signature."""
    found = re.search(r"Credential=(.*?)/\d+/(.*?)/", request.headers.get("Authorization", ""))
    return found.groups() if found else ("", "")


def is_restic(request):
    return "minio-go" in request.headers.get("User-Agent", "")


@pytest.mark.extended
def test_large_files_do_not_become_variables(save_files, folders, source, ns, monkeypatch):
    assert os.path.getsize(certifi.where()) > 128 * 1024
    monkeypatch.setenv("AWS_CA_BUNDLE", certifi.where())
    monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", "1")
    folders.claim(ns, "data", {"file": b"x"})
    keys = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    source.create(ns, make.any("v1", "Secret", "own", stringData=keys | {"ca": "x" * 200_000}))
    assert save_files(mover_credentials="secret:own").volumes[0].size == 1
    assert "--cacert" in folders.movers[-1][1]["OPTIONS"]


@pytest.mark.parametrize(("count", "message"), [(0, "no certificate"), (900, "too much for")])
def test_a_bundle_that_no_mover_can_take(save, store, tmp_path, monkeypatch, count, message):
    blocks = (encodebytes(os.urandom(1000)).decode() for _ in range(count))
    text = "".join(f"-----BEGIN CERTIFICATE-----\n{b}-----END CERTIFICATE-----\n" for b in blocks)
    (tmp_path / "bundle").write_text(f"# Certificates\n{text}")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "bundle"))
    with pytest.raises(kbackup.UsageError, match=message):
        save(volume_data="files")
    assert not list(open_store(store).list(""))


def test_googles_key_is_only_a_file(tmp_path):
    (tmp_path / "key.json").write_text('{"private_key": "secret"}')
    variables, given = files._as_files({files.GOOGLE_FILE: str(tmp_path / "key.json")})
    assert variables == {files.GOOGLE_FILE: "/run/kbackup/google.json"}
    assert given == {"google.json": '{"private_key": "secret"}'}


@pytest.mark.parametrize("status", [200, 403])
def test_restic_gets_the_buckets_region(minio, s3_proxy, status):
    header = {"x-amz-bucket-region": "eu-north-1"}
    s3_proxy.inject(lambda r: r.method == "HEAD", lambda r: r.answer(status, headers=header), 9)
    backend = backend_of(open_store(minio.url(endpoint=s3_proxy.url)))
    assert backend.settings == {"AWS_DEFAULT_REGION": "eu-north-1"}


def test_credentials_last_as_long_as_the_role_allows(minio, s3_proxy):
    def hours(request):
        return int(parse_qs(request.body.decode())["DurationSeconds"][0]) / 3600

    refusal = error("ValidationError", "The requested DurationSeconds exceeds the maximum")
    body = b"<ErrorResponse>%s</ErrorResponse>" % refusal
    s3_proxy.inject(
        lambda r: r.method == "POST" and hours(r) > 4, lambda r: r.answer(400, body), 99
    )
    access = S3Access(minio.url(endpoint=s3_proxy.url))
    for _ in range(2):
        assert access.scoped("volumes/r/", "", may_write=False)["AWS_SESSION_TOKEN"]
    asked = [hours(r) for r in s3_proxy.requests if r.method == "POST"]
    assert asked[-3:] == [5, 4, 4]


@pytest.mark.extended
@pytest.mark.parametrize("follows", [True, False])
def test_a_save_outlasts_its_credentials(
    save_files, folders, ns, minio, s3_proxy, monkeypatch, follows
):
    """A restic before 0.15 reads its credentials once, as if their file never changed."""
    monkeypatch.setattr(files, "_RENEW_SECONDS", 0.3)
    folders.renews_files = follows
    folders.claim(ns, "data", {"file": os.urandom(1000)})
    expired, lock = [], threading.Lock()

    def expire_the_first(request):
        if not is_restic(request):
            return False
        with lock:
            if not expired:  # Its first request is answered only after two renewals.
                expired.append(signer(request)[0])
                seen = len(s3_proxy.requests)
                eventually(lambda: sum(r.method == "POST" for r in s3_proxy.requests[seen:]) > 3)
                return False
        body = error("AccessDenied", "The provided token has expired")
        return signer(request)[0] in expired and request.answer(403, body)

    s3_proxy.fault = expire_the_first
    backup = save_files(store=minio.url(endpoint=s3_proxy.url))
    assert backup.volumes[0].size == 1000
    saves = [variables for _, variables in folders.movers if variables["TASK"] == "save"]
    assert len(saves) == (1 if follows else 2)
    assert len({signer(r)[0] for r in s3_proxy.requests if is_restic(r)}) > 1


@pytest.mark.extended
def test_expired_credentials_are_not_taken_for_damage(source, ns, store, monkeypatch):
    monkeypatch.setattr(files, "_RENEW_SECONDS", 0.1)
    bench = Bench(source, ns, store)
    result = bench.start("read")
    ended = {
        "exitCode": ExitStatus.DAMAGED,
        "message": "Load(<data/1>): The provided token has expired.",
    }
    for _ in range(2):
        pod, first = bench.ready(), source.get("Secret", ns, "mover")["data"]
        eventually(lambda first=first: source.get("Secret", ns, "mover")["data"] != first)
        bench.set_state(pod, {"terminated": ended}, phase="Failed")
    assert "restic 0.15 or later" in str(result())
