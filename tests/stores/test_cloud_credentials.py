"""What gs:// and az:// send, to a stand-in for the clouds on loopback."""

import json
import socket
from urllib.parse import parse_qs, urlsplit

import obstore.store
import pytest
from google.auth.transport.requests import Request

import kbackup
from kbackup._volumes.backends import backend_of
from kbackup.stores import KeyArchivedError, open_store
from kbackup_plugins.cloud_credentials import azure_settings
from tests.support import make

KEY = make.b64("a dummy key")
NOTHING = b"<ListBucketResult></ListBucketResult>"


@pytest.fixture
def cloud(proxy, monkeypatch):
    """It has no upstream, so each test answers every request itself."""
    look_up = socket.getaddrinfo

    def on_loopback_only(host, *more, **options):
        assert host == "127.0.0.1"
        return look_up(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback_only)
    return proxy("http://127.0.0.1:1")


@pytest.fixture
def google(cloud, monkeypatch, tmp_path):
    real = obstore.store.GCSStore

    def on_loopback(bucket, client_options, **more):
        options = client_options | {"allow_http": True}
        return real(bucket, base_url=cloud.url, client_options=options, **more)

    def answer(request):
        if request.path == "/v1/token":
            if parse_qs(request.body)[b"subject_token"] != [b"from-the-ci"]:
                return request.answer(400, {"error": "invalid_grant"})
            return request.answer(200, {"access_token": "federated", "expires_in": 3600})
        if request.path.endswith(":generateAccessToken"):
            return request.answer(
                200, {"accessToken": "robot", "expireTime": "2099-01-01T00:00:00Z"}
            )
        return request.answer(200, NOTHING)

    def federate(token, **more):
        (tmp_path / "token").write_text(token)
        account = {
            "type": "external_account",
            "audience": "pool",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": "https://sts.googleapis.com/v1/token",
            "credential_source": {"file": str(tmp_path / "token")},
        }
        (tmp_path / "account.json").write_text(json.dumps(account | more))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))

    def to_the_stand_in(self, url, *more, send=Request.__call__, **options):
        return send(self, cloud.url + urlsplit(url).path, *more, **options)

    monkeypatch.setattr(Request, "__call__", to_the_stand_in)
    monkeypatch.setattr(obstore.store, "GCSStore", on_loopback)
    cloud.fault = answer
    return federate


def authorization(request):
    return next(value for name, value in request.headers.items() if name.lower() == "authorization")


@pytest.mark.parametrize("impersonates", [False, True])
def test_workload_identity_federation(cloud, google, impersonates):
    account = "projects/-/serviceAccounts/a@b.iam.gserviceaccount.com"
    address = f"https://iamcredentials.googleapis.com/v1/{account}:generateAccessToken"
    google(
        "from-the-ci", **({"service_account_impersonation_url": address} if impersonates else {})
    )
    assert list(open_store("gs://bucket/a").list("")) == []
    assert authorization(cloud.requests[-1]) == f"Bearer {'robot' if impersonates else 'federated'}"


def test_google_credentials_that_fail_say_why_at_once(cloud, google):
    with pytest.raises(kbackup.StoreError, match="default credentials were not found"):
        kbackup.backups("gs://bucket/a")
    google("hunter2")
    with pytest.raises(
        kbackup.StoreError, match=r"credentials do not work.*invalid_grant"
    ) as caught:
        list(open_store("gs://bucket/a").list(""))
    assert (len(cloud.requests), "hunter2" in str(caught.value)) == (1, False)


@pytest.mark.parametrize(
    ("variables", "account", "expected"),
    [
        ({"KEY": "k"}, "a", {"account_name": "a", "account_key": "k"}),
        ({"KEY": "k", "ACCOUNT": "a"}, None, {"account_name": "a", "account_key": "k"}),
        ({"KEY": "k", "ACCOUNT": "other"}, "a", {"account_name": "a"}),
        ({"KEY": "k", "SAS_TOKEN": "s"}, "a", {"account_name": "a"}),
        ({"CONNECTION_STRING": "AccountName=other;AccountKey=k"}, "a", {"account_name": "a"}),
        (
            {"CONNECTION_STRING": "AccountName=a;AccountKey=k==;EndpointSuffix=b.example;\n"},
            None,
            {"account_name": "a", "account_key": "k==", "endpoint": "https://a.blob.b.example"},
        ),
        (
            {"CONNECTION_STRING": "BlobEndpoint=https://a.b.example;SharedAccessSignature=x=1&y=2"},
            "a",
            {"account_name": "a", "sas_key": "x=1&y=2", "endpoint": "https://a.b.example"},
        ),
    ],
)
def test_the_variables_of_az(monkeypatch, variables, account, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    assert azure_settings(account, None) == expected


def test_a_connection_string_cut_short_by_the_shell(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "DefaultEndpointsProtocol=https")
    with pytest.raises(kbackup.UsageError, match="put it in quotes"):
        open_store("az://c")


def test_movers_get_the_stores_own_account(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"AccountName=acme;AccountKey={KEY}")
    backend = backend_of(open_store("az://c/p"))
    assert backend.settings | backend.own() == {
        "AZURE_ACCOUNT_NAME": "acme",
        "AZURE_ACCOUNT_KEY": KEY,
    }


@pytest.mark.parametrize(
    ("code", "failure"), [("BlobArchived", KeyArchivedError), ("Other", kbackup.StoreError)]
)
def test_a_conflict_on_reading_does_not_mean_exists(cloud, monkeypatch, code, failure):
    text = f"AccountName=a;AccountKey={KEY};BlobEndpoint={cloud.url}/a"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    cloud.fault = lambda r: r.answer(409, f"<Error><Code>{code}</Code></Error>".encode())
    with pytest.raises(kbackup.StoreError) as caught:
        open_store("az://c").open("key")
    assert type(caught.value) is failure
    assert "exists" not in str(caught.value)
    assert authorization(cloud.requests[0]).startswith("SharedKey a:")
