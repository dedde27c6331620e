"""SIGTERM ends a command while its store accepts requests and never answers."""

import json
import os
import subprocess
import sys
import threading

import pytest

import kbackup
from kbackup._archive import writer
from tests.support import make
from tests.support.offline import imported, written
from tests.support.stores import Spied

pytestmark = pytest.mark.extended

# The command, with a short clean-up, and with s3:// served by the client that is named first.
COMMAND = """
import signal, sys, threading, time
from kbackup._archive import writer
from kbackup._cli import main
from kbackup.stores import BucketUrl, MemoryStore, _s3
from kbackup_plugins.cloud_stores import ObjectStore

def adapter(url):
    bucket, prefix, options = BucketUrl.parse(url, ["endpoint"])
    return ObjectStore(url, "S3Store", bucket, prefix, options)

class Deaf(MemoryStore):
    def put(self, key, data):
        signal.signal(signal.SIGTERM, lambda *_: None)  # Native code runs no handler.
        print("hung", flush=True)
        time.sleep(600)

class Waiting(MemoryStore):
    def put(self, key, data):
        def signal_this_thread():
            time.sleep(0.5)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

        threading.Thread(target=signal_this_thread).start()
        threading.Event().wait()

writer.CLEAN_UP_SECONDS = 0.2
client = sys.argv.pop(1)
if client == "obstore":
    _s3.S3Store = adapter
elif client == "waiting":
    _s3.S3Store = Waiting
elif client == "deaf":
    _s3.S3Store, main.STOP_SECONDS = Deaf, 0.2
main.main()
"""
# Under the 60 s after which a request would time out.
GENEROUS_SECONDS = 45

MOMENTS = {
    "first request": lambda request: True,
    "probe": lambda request: request.method == "PUT",
    "chunk": lambda request: request.method == "PUT" and "000001" in request.path,
    "commit": lambda request: request.method == "PUT" and "commits/" in request.path,
    "deletion": lambda request: request.method in ("DELETE", "POST"),
    "download": lambda request: request.method == "GET" and "000001" in request.path,
}


@pytest.fixture
def start():
    started = []

    def start(client, *arguments):
        command = [sys.executable, "-c", COMMAND, client, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, stdin=subprocess.DEVNULL, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def stopped(minio, proxy, start):
    """Runs a command until its store hangs, sends SIGTERM, and returns what it complained of."""
    through, hung, released = proxy(minio.endpoint), threading.Event(), threading.Event()

    def stopped(client, moment, *arguments):
        def hang(request):
            if hung.is_set() or MOMENTS[moment](request):
                hung.set()
                return released.wait()
            return False

        through.fault = hang
        process = start(client, *arguments)
        assert hung.wait(120)
        process.terminate()
        _, errors = process.communicate(timeout=GENEROUS_SECONDS)
        assert (process.returncode, errors.splitlines()[-1]) == (130, "error: Interrupted.")
        return errors

    bucket = minio.new_bucket()
    stopped.url, stopped.direct = minio.url(bucket, endpoint=through.url), minio.url(bucket)
    yield stopped
    released.set()


@pytest.fixture
def manifests(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(make.config_map("a")))
    return tmp_path / "a.json"


@pytest.mark.parametrize("client", ["boto3", "obstore"])
@pytest.mark.parametrize("moment", ["first request", "probe", "chunk", "commit"])
@pytest.mark.slow_after_first
def test_import(stopped, manifests, client, moment):
    errors = stopped(client, moment, "import", manifests, "--store", stopped.url)
    assert ("A later prune removes it" in errors) == (moment in ("probe", "chunk"))
    assert kbackup.backups(stopped.direct) == []


@pytest.mark.parametrize("client", ["boto3", "obstore"])
def test_the_clean_up_after_a_failure(stopped, tmp_path, client):
    stopped(
        client, "deletion", "import", tmp_path / "absent", "--no-encryption", "--store", stopped.url
    )


@pytest.mark.parametrize("client", ["boto3", "obstore"])
@pytest.mark.parametrize("command", ["backup", "watch"])
@pytest.mark.slow_after_first
def test_reading_a_cluster(stopped, source, ns, client, command):
    flags = ["-n", ns, "--kubeconfig", source.kubeconfig, "--store", stopped.url]
    stopped(client, "chunk", command, "one", "--no-encryption", *flags)


def test_copy(stopped, store):
    written(store, "one")
    stopped("boto3", "chunk", "copy", "one", "--store", store, "--to", stopped.url)


@pytest.mark.parametrize(
    ("moment", "arguments"),
    [("download", ["verify", "new"]), ("deletion", ["prune", "--keep-last", "1"])],
)
def test_upkeep(stopped, moment, arguments):
    for name in ("old", "new"):
        written(stopped.direct, name)
    stopped("obstore", moment, *arguments, "--store", stopped.url)


def test_a_safety_backup(stopped, source, ns, save, store):
    source.create(ns, make.config_map("a"))
    save("one")
    source.patch("ConfigMap", ns, "a", {"data": {"key": "newer"}})
    flags = ["--store", store, "--safety-store", stopped.url, "--kubeconfig", source.kubeconfig]
    stopped("boto3", "chunk", "restore", "one", "--existing", "update", *flags)
    assert source.get("ConfigMap", ns, "a")["data"] == {"key": "newer"}


def test_a_store_that_blocks_where_python_sees_no_signal(start, manifests):
    process = start("deaf", "import", manifests, "--store", "s3://unused")
    assert process.stdout.readline() == "hung\n"
    process.terminate()
    _, errors = process.communicate(timeout=GENEROUS_SECONDS)
    assert (process.returncode, "stopped without finishing" in errors) == (130, True)


@pytest.mark.parametrize("hangs", [True, False])
def test_an_interrupted_call_cleans_up_unless_its_store_blocks(store, monkeypatch, hangs):
    released = threading.Event()

    def interrupt_then_block(call, key):
        if call == "put" and "index" in key:
            raise KeyboardInterrupt
        if call == "delete" and hangs:
            released.wait()

    monkeypatch.setattr(writer, "CLEAN_UP_SECONDS", 0.2 if hangs else 60)
    with pytest.raises(KeyboardInterrupt):
        imported(Spied(store, interrupt_then_block), "one", make.config_map("a"))
    assert any(files for _, _, files in os.walk(store)) == hangs
    released.set()


def test_a_signal_that_misses_the_waiting_main_thread_still_stops_it(start, manifests):
    process = start("waiting", "import", manifests, "--store", "s3://bucket")
    _, errors = process.communicate(timeout=GENEROUS_SECONDS)
    assert (process.returncode, errors.splitlines()[-1]) == (130, "error: Interrupted.")
