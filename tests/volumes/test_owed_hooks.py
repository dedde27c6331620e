"""No way of ending a backup leaves a Pod frozen and unnoticed."""

import contextlib
import json
import logging
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kbackup
from kbackup._archive import owed_hooks
from kbackup._archive.envelope import seal, unseal
from kbackup._volumes import owed
from kbackup.stores import KeyLockedError, open_store
from tests.support import make
from tests.support.execs import POST, Execs, run_pod
from tests.support.killing import start
from tests.support.kube import eventually
from tests.support.volumes import read

CYCLE = ["freeze db", "thaw db"]


@pytest.fixture
def store(tmp_path):
    return str(tmp_path / "store")


@pytest.fixture
def execs(source, ns, proxy):
    run_pod(source, ns, "db")
    return Execs(proxy(source))


@pytest.fixture
def take(save, execs):
    def take(name=None, **more):
        given = {"cluster": execs.cluster, "kinds": "pods", "hooks": True, "allow_partial": True}
        return save(name, **given | more)

    return take


@pytest.fixture
def leave_frozen(take, execs):
    def leave(**more):
        execs.during["thaw db"] = lambda: "it is busy"
        assert not take("frozen", **more).complete
        execs.during.clear()
        execs.ran.clear()

    return leave


def keys(store):
    return [each.key for each in open_store(store).list("hooks/")]


def owed_pods(store, **more):
    return [each.pod for each in kbackup.status(store, **more).owed_hooks]


def test_the_post_hook_is_stored_first_and_then_forgotten(take, execs, store):
    seen = []
    execs.during["freeze db"] = lambda: seen.extend(keys(store))
    assert take().complete
    assert (execs.ran, len(seen), keys(store)) == (CYCLE, 1, [])
    assert kbackup.status(store).ok


def test_nothing_is_frozen_unless_that_is_stored(take, execs, store):
    Path(store).mkdir()
    opened = open_store(store)
    put = opened.put

    def refuse(key, data):
        if key.startswith("hooks/"):
            raise kbackup.stores.KeyExistsError("Refused.")
        put(key, data)

    opened.put = refuse
    assert "no hook was run" in take(store=opened).gaps[0].reason
    assert execs.ran == []


def test_a_failed_post_hook_stays_owed_until_one_succeeds(
    take, leave_frozen, execs, store, ns, cli
):
    take("good")
    leave_frozen(cluster_name="prod")
    ran = cli("status")
    assert (ran.status, f"{ns}/db" in ran.out, "may be frozen" in ran.err) == (1, True, True)
    assert "kbackup_status_owed_hooks 1" in cli("status", "-o", "prometheus").out
    assert owed_pods(store, cluster_name="prod") == [f"{ns}/db"]

    execs.during["thaw db"] = lambda: "it is busy"
    take()
    assert execs.ran == ["thaw db", *CYCLE]
    assert len(owed_hooks.left_behind(open_store(store))) == 1
    execs.during.clear()
    execs.ran.clear()
    take(hooks=False)
    assert (execs.ran, owed_pods(store)) == ([], [f"{ns}/db"])
    take(hooks=None, kinds="cm")
    assert (execs.ran, keys(store)) == (["thaw db"], [])


def test_it_can_be_cleared(leave_frozen, take, execs, store, cli):
    take()
    leave_frozen()
    assert "No post hook 'abc' is owed" in cli("status", "--clear-hook", "abc").err
    (hook,) = kbackup.status(store).owed_hooks
    assert cli("status", "--clear-hook", hook.id).status == 0
    take(hooks=None)
    assert (execs.ran, keys(store)) == ([], [])


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_pod_that_is_gone_owes_nothing(
    leave_frozen, take, execs, source, ns, store, tmp_path, encrypted
):
    leave_frozen(encrypt_to=kbackup.keygen(tmp_path / "key") if encrypted else None)
    source.delete("Pod", ns, "db")
    run_pod(source, ns, "db")
    take(hooks=None)
    assert (execs.ran, keys(store)) == ([], [])


def test_encryption_hides_the_pod_and_a_tenant_finds_it(
    leave_frozen, take, execs, ns, store, tmp_path
):
    public = kbackup.keygen(tmp_path / "key")
    leave_frozen(encrypt_to=public)
    stored = b"".join(key.encode() + read(store, key) for key in keys(store))
    assert ns.encode() not in stored
    assert b'"db"' not in stored
    assert owed_pods(store) == [None]

    execs.fault = lambda r: r.path == "/api/v1/pods" and r.refuse(403)
    take(hooks=None, namespaces="default")
    assert (execs.ran, owed_pods(store)) == ([], [None])
    take(hooks=None, encrypt_to=public)
    assert (execs.ran, keys(store)) == (["thaw db"], [])


def test_the_store_chooses_neither_command_nor_pod(leave_frozen, take, execs, source, ns, store):
    leave_frozen()
    run_pod(source, ns, "other")
    (key,) = (each for each in keys(store) if each.endswith(".json"))
    record = unseal(read(store, key), owed_hooks.Owed, key)
    assert "thaw" not in json.dumps(record.model_dump())
    (Path(store) / key).write_bytes(seal(record.model_copy(update={"pod": "other"})))
    source.patch("Pod", ns, "db", {"metadata": {"annotations": {POST: "newer"}}})
    take(hooks=None)
    assert execs.ran == ["newer db"]


def test_a_damaged_record_is_still_owed(leave_frozen, take, execs, store):
    leave_frozen()
    (key,) = (each for each in keys(store) if each.endswith(".json"))
    (Path(store) / key).write_bytes(b"{")
    assert not kbackup.status(store).ok
    take(hooks=None)
    assert (execs.ran, keys(store)) == (["thaw db"], [])


def test_another_cluster_leaves_it_owed(leave_frozen, store, ns, execs, take):
    leave_frozen()
    elsewhere = {"metadata": {"uid": "another"}}
    execs.fault = lambda r: r.path.endswith("/kube-system") and r.answer(200, elsewhere)
    take(hooks=None)
    assert (execs.ran, owed_pods(store)) == ([], [f"{ns}/db"])


def test_a_pre_hook_that_could_not_start_owes_nothing(take, execs, store):
    execs.fault = lambda r: r.path.endswith("/exec") and r.refuse(403)
    assert not take().complete
    assert keys(store) == []


def test_a_pre_hook_that_may_outlast_its_post_hook_stays_owed(take, execs, source, ns, store):
    limit = {"pre.hook.backup.velero.io/timeout": "1s"}
    source.patch("Pod", ns, "db", {"metadata": {"annotations": limit}})
    _, release = execs.hold("freeze db")
    take()
    release.set()
    assert (execs.ran, owed_pods(store)) == (CYCLE, [f"{ns}/db"])


@pytest.mark.slow
def test_under_object_lock(leave_frozen, take, execs, minio):
    store = minio.url(minio.new_bucket(ObjectLockEnabledForBucket=True), "&lock_for=1d")
    take(store=store)
    leave_frozen(store=store)
    with pytest.raises(KeyLockedError):
        open_store(store).delete(keys(store)[0])
    assert not kbackup.status(store).ok
    for _ in range(2):
        take(store=store, hooks=None)
    assert (execs.ran, kbackup.status(store).ok) == (["thaw db"], True)


def test_a_running_backup_is_left_alone(take, execs, store, monkeypatch):
    monkeypatch.setattr(owed_hooks, "BEAT_SECONDS", 0.5)
    take("earlier", hooks=None)
    reached, release = execs.hold("freeze db")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(take)
        assert reached.wait(60)
        take(hooks=None)
        assert (execs.ran, kbackup.status(store).ok) == (["freeze db"], True)
        release.set()
    assert (running.result().complete, execs.ran) == (True, CYCLE)


def test_two_backups_freeze_a_pod_in_turn(take, execs, monkeypatch, caplog):
    monkeypatch.setattr(owed_hooks, "BEAT_SECONDS", 0.5)
    caplog.set_level(logging.INFO, "kbackup")
    reached, release = execs.hold("freeze db")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(take)
        assert reached.wait(60)
        second = pool.submit(take)
        eventually(lambda: caplog.text.count("still running") > 1 or second.done())
        release.set()
    assert (first.result().gaps, second.result().gaps, execs.ran) == ((), (), CYCLE * 2)


def test_a_backup_that_was_taken_for_dead_is_partial(take, execs, monkeypatch):
    monkeypatch.setattr(owed_hooks, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(owed.FrozenPods, "_beat", lambda _: None)
    execs.during["freeze db"] = lambda: take(hooks=None).gaps
    assert "another ran the post hook" in take().gaps[0].reason
    assert execs.ran == [*CYCLE, "thaw db"]


def test_a_log_that_fails_does_not_stop_the_post_hook(take, execs, monkeypatch):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        eventually(failed.is_set)

    def fail(*_):
        failed.set()
        raise OSError

    failed = threading.Event()
    monkeypatch.setattr(logging.getLogger("kbackup"), "warning", fail)
    execs.during["freeze db"] = interrupt
    with pytest.raises(OSError):  # noqa: PT011
        take()
    assert execs.ran == CYCLE


@contextlib.contextmanager
def frozen_command(execs, ns, store, **options):
    """Run the command until it is in the pre hook, which ends when the block does."""
    reached, release = execs.hold("freeze db")
    given = ["-n", ns, "-k", "pods", "--store", store, "--kubeconfig", execs.kubeconfig]
    # A background job, or nohup, would have it ignore them.
    usual = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGHUP, signal.SIGQUIT)}
    process = start("backup", "cut", "--hooks", "-v", *given, **options)
    for number, handler in usual.items():
        signal.signal(number, handler)
    try:
        assert reached.wait(60)
        yield process
    finally:
        release.set()
        process.communicate(timeout=60)


@pytest.mark.extended
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM])
@pytest.mark.slow_after_first
def test_a_signal_with_the_terminal_closed(execs, ns, store, tmp_path, number):
    terminal, its_end = os.openpty()
    with frozen_command(execs, ns, store, stdout=its_end, stderr=its_end, cwd=tmp_path) as process:
        os.close(terminal)
        os.close(its_end)
        process.send_signal(number)
    assert process.returncode != 0
    assert (execs.ran, keys(store), list(kbackup.backups(store))) == (CYCLE, [], [])


@pytest.mark.extended
def test_kill_9(take, execs, ns, store):
    with frozen_command(execs, ns, store) as process:
        process.kill()
    status = kbackup.status(store)
    assert (status.ok, [(h.pod, h.backup) for h in status.owed_hooks]) == (
        False,
        [(f"{ns}/db", "cut")],
    )
    assert take().complete
    assert (execs.ran, keys(store)) == (CYCLE * 2, [])


def test_what_a_failed_hook_printed_holds_no_secret(source, ns, take, execs):
    source.create(ns, make.any("v1", "Secret", "login", stringData={"word": "from-the-secret"}))
    run_pod(source, ns, "app", volumes=[{"name": "login", "secret": {"secretName": "login"}}])
    execs.during["freeze app"] = lambda: "it failed"
    execs.prints = b"+ psql postgres://app:in-a-url-9@db\n+ login from-the-secret\nrefused"
    (reason,) = (gap.reason for gap in take().gaps)
    assert "postgres://app:(hidden)@db" in reason
    assert ("from-the-secret" in reason, "refused" in reason) == (False, True)
