"""The past that a rescue has read is kept, whatever stands between it and the store."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading

import pytest

import kbackup
from kbackup._rescue import keeping
from tests.support import make
from tests.support.kube import eventually
from tests.support.stores import Spied

LOST = {"before": "secret/s", "kinds": "secrets,configmaps"}


class Remote(Spied):
    url = "s3://acme/prod"


@pytest.fixture(autouse=True)
def deleted(source, ns):
    source.create(ns, make.secret("s"))
    source.delete("Secret", ns, "s")


@pytest.fixture
def diverted(source, ns, default_folder):
    def diverted(store, why, raises=kbackup.PartialError, where=default_folder, **arguments):
        arguments = {"cluster": source.cluster, "namespaces": ns, **LOST, **arguments}
        with pytest.raises(raises, match=f"NOT stored as asked.*{why}.*kept as") as raised:
            kbackup.rescue(store, "oops", **arguments)
        result = raised.value.result
        assert result.store.startswith(str(where))
        assert result.store in result.warnings[0]
        assert f"restore {result.name} --store {result.store} " in result.restore_command
        if not result.encrypted:
            assert kbackup.open(result.store, result.name).get("secret/s")
        return result

    return diverted


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.slow
def test_a_taken_name_and_a_command_that_runs_as_printed(source, ns, cli, store, default_folder):
    arguments = ("rescue", "oops", "-n", ns, "--before", "secret/s", "-k", "secrets", "-o", "json")
    runs = [cli(*arguments, on=source) for _ in range(3)]
    assert [(ran.status, ran.json["store"]) for ran in runs] == [
        (0, store),
        (3, str(default_folder)),
        (3, str(default_folder)),
    ]
    assert runs[1].json["name"] == "oops" != runs[2].json["name"]
    assert f"kept as '{runs[2].json['name']}' in {default_folder}" in runs[2].err
    command = runs[2].json["restore_command"]
    assert "--context" in shlex.split(command)
    bare = {"PATH": "/nowhere", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    subprocess.run(command, shell=True, env=bare, stdin=subprocess.DEVNULL, check=True)
    assert source.get("Secret", ns, "s")


@pytest.mark.slow
def test_a_store_that_is_full_broken_or_misspelt(diverted, tmp_path, monkeypatch):
    def fill_up(call, key):
        if call == "put" and key.endswith(".zst"):
            raise kbackup.StoreError("No space left on device.")

    diverted(Spied(tmp_path / "full", fill_up), "No space left")
    assert not list((tmp_path / "full").glob("data/*/*/*"))
    diverted(Spied(tmp_path / "buggy", raising(KeyError("a plugin's"))), "KeyError")
    monkeypatch.setenv("KBACKUP_STORE", "s4://acme")
    diverted(None, "No store handles s4")


def test_a_store_that_hangs(diverted, tmp_path, monkeypatch):
    monkeypatch.setattr(keeping, "PATIENCE_SECONDS", 2)
    released = threading.Event()
    try:
        diverted(Spied(tmp_path / "dead", lambda *_: released.wait()), "has not answered")
    finally:
        released.set()


def test_a_remote_store_needs_the_choice_of_encryption(diverted, source, ns, tmp_path):
    remote, arguments = Remote(tmp_path / "remote"), {"cluster": source.cluster, "namespaces": ns}
    diverted(remote, "a key, a passphrase or no_encryption=True")
    assert remote.calls == []
    assert kbackup.rescue(remote, no_encryption=True, **arguments, **LOST).store == remote.url
    assert kbackup.rescue(remote, before="secret/s", kinds="cm", **arguments).store == remote.url
    source.create(ns, make.secret("s", "made again"))
    rescued = kbackup.rescue(remote, no_encryption=True, **arguments, **LOST)
    assert rescued.restore_command.endswith("--existing update --no-encryption")


@pytest.mark.slow
def test_it_stays_encrypted_if_it_can_and_says_so_if_not(diverted, store, tmp_path):
    key, dead = tmp_path / "key", Spied(store, raising(kbackup.StoreError("Down.")))
    public = kbackup.keygen(key)
    mistyped = raising(kbackup.UsageError("The two passphrases differ."))
    for result in (
        diverted(dead, "Down", encrypt_to=public),
        diverted(store, "differ", encrypt_to=public, passphrase=mistyped),
    ):
        assert result.restore_command.endswith("--identity KEY_FILE")
        assert kbackup.open(result.store, result.name, identity=key).get("secret/s")
    for passphrase, why in ((mistyped, "differ"), ("", "is empty"), (raising(EOFError), "No pass")):
        assert "NOT ENCRYPTED" in diverted(store, why, passphrase=passphrase).warnings[0]
    diverted(store, "interrupted", kbackup.Interrupted, passphrase=raising(KeyboardInterrupt))
    assert kbackup.backups(store) == []


def test_a_default_folder_that_cannot_be_written(diverted, default_folder, tmp_path, monkeypatch):
    default_folder.parent.mkdir(parents=True)
    default_folder.write_text("in the way")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    diverted(default_folder, "Not a directory", where=tmp_path / "kbackup-rescue-")
    monkeypatch.setattr(tempfile, "tempdir", str(default_folder))
    with pytest.raises(kbackup.StoreError, match="run the rescue again AT ONCE"):
        diverted(default_folder, "")


def test_rights_that_end_while_it_reads(source, rescue, proxy):
    through, read = proxy(source), threading.Event()

    def expire(request):
        is_whole = request.headers["Accept"] == "application/json"
        if is_whole and request.path.endswith("/configmaps"):
            read.set()
        return read.is_set() and request.refuse(401)

    through.fault = expire
    cluster = kbackup.Cluster(through.kubeconfig, concurrency=1)
    rescued = rescue(cluster=cluster, allow_partial=True, **LOST)
    assert (bool(rescued.get("secret/s")), rescued.complete) == (True, False)
    assert "rejected the credentials" in rescued.gaps[0].reason


@pytest.mark.extended
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_a_type_hangs(source, ns, store, proxy, default_folder, number):
    through, hanging, released = proxy(source), threading.Event(), threading.Event()

    def hang(request):
        if request.headers["Accept"] == "application/json" and request.path.endswith("/configmaps"):
            hanging.set()
            released.wait()

    through.fault = hang
    command = [sys.executable, "-m", "kbackup", "rescue", "oops", "-n", ns, "--store", store]
    command += ["--before", "secret/s", "-k", "secrets,cm", "--concurrency", "1"]
    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup it would be ignored.
    with subprocess.Popen(
        [*command, "--kubeconfig", through.kubeconfig], stderr=subprocess.PIPE, text=True
    ) as process:
        signal.signal(signal.SIGHUP, usual)
        try:
            eventually(hanging.is_set)
            process.send_signal(number)
            said = process.communicate(timeout=60)[1]
        finally:
            released.set()
            process.kill()
    assert (process.returncode, f"kept as 'oops' in {default_folder}" in said) == (130, True)
    kept = kbackup.open(default_folder, "oops")
    assert (bool(kept.get("secret/s")), kept.complete) == (True, False)
