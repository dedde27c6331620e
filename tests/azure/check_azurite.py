"""az:// on a real Azurite. `make test-azure` installs it and runs this file."""

import base64
import contextlib
import hmac
import os
import secrets
import shutil
from email.utils import formatdate
from pathlib import Path

import pytest
import urllib3

import kbackup
from kbackup.sandbox._processes import Processes, free_ports
from kbackup.stores import KeyExistsError, open_store
from kbackup.testing import StoreConformance
from tests.support.kube import eventually
from tests.support.object_stores import answers
from tests.support.offline import written

KEY = b"a dummy key"


@pytest.fixture(scope="session")
def azurite():
    processes, (port,) = Processes(), free_ports(1)
    program = Path(os.environ["AZURITE"]).absolute()
    flags = [
        "--blobHost=127.0.0.1",
        f"--blobPort={port}",
        "--disableTelemetry",
        "--inMemoryPersistence",
        "--skipApiVersionCheck",
    ]
    with contextlib.closing(processes):
        processes.start(
            "azurite",
            [shutil.which("node"), str(program), *flags],
            {"AZURITE_ACCOUNTS": f"test:{base64.b64encode(KEY).decode()}"},
        )
        eventually(lambda: answers(f"http://127.0.0.1:{port}/"))
        yield f"http://127.0.0.1:{port}/test"


@pytest.fixture
def url(azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", base64.b64encode(KEY).decode())
    container, headers = (
        f"c{secrets.token_hex(6)}",
        {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"},
    )
    signed = (
        "PUT"
        + "\n" * 12
        + "".join(f"{k}:{v}\n" for k, v in headers.items())
        + f"/test/test/{container}\nrestype:container"
    )
    headers["Authorization"] = (
        "SharedKey test:" + base64.b64encode(hmac.digest(KEY, signed.encode(), "sha256")).decode()
    )
    assert (
        urllib3.request("PUT", f"{azurite}/{container}?restype=container", headers=headers).status
        == 201
    )
    return f"az://{container}/some/prefix?account=test&endpoint={azurite}"


class TestAzurite(StoreConformance):
    @pytest.fixture
    def store(self, url):
        return open_store(url)


def test_a_write_survives_a_lost_answer(url, azurite, proxy):
    server = azurite.removesuffix("/test")
    through = proxy(server)
    store = open_store(url.replace(server, through.url))
    hit = through.inject(lambda request: request.method == "PUT", lambda r: r.lose_answer())
    store.put("key", b"same")
    assert hit
    with pytest.raises(KeyExistsError):
        store.put("key", b"same")


def test_a_backups_life(url, store):
    for name in ("old", "new"):
        kbackup.copy(written(store, name), url)
    kbackup.prune(url, keep_last=1)
    assert [each.name for each in kbackup.verify(url).items] == ["new"]
    with pytest.raises(kbackup.StoreError):
        kbackup.backups(url.replace("az://c", "az://absent"))


@pytest.mark.parametrize("variable", ["KEY", "CONNECTION_STRING"])
def test_the_variables_of_az(url, azurite, store, monkeypatch, variable):
    value = os.environ["AZURE_STORAGE_ACCOUNT_KEY"]
    if variable == "CONNECTION_STRING":
        value = f"AccountName=test;AccountKey={value};BlobEndpoint={azurite};"
        url = url.partition("?")[0]
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    monkeypatch.setenv(f"AZURE_STORAGE_{variable}", value)
    kbackup.copy(written(store, "one"), url)
    assert kbackup.verify(url).ok
