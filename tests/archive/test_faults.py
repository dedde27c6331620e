import errno
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._archive import blobs, writer
from kbackup._base.times import now
from kbackup._cluster import lists
from kbackup.sandbox import Sandbox
from kbackup.stores import KeyExistsError
from tests.support import make
from tests.support.kube import Kube
from tests.support.offline import imported, written
from tests.support.stores import Spied

pytestmark = pytest.mark.extended

# Kills itself at the nth call that makes a change to the store visible or durable.
DYING = """
import itertools, os, sys
from kbackup._cli.app import run
counter = itertools.count(1)
def deadly(real):
    def call(*arguments, **options):
        if next(counter) == int(sys.argv[1]):
            os.kill(os.getpid(), 9)
        return real(*arguments, **options)
    return call
os.link, os.unlink = deadly(os.link), deadly(os.unlink)
sys.exit(run(sys.argv[2:]))
"""


def files(store):
    return {str(path) for path in Path(store).rglob("*") if path.is_file()}


def age(store, days):
    for path in files(store):
        os.utime(path, (0, (now() - timedelta(days)).timestamp()))


def names(store):
    return {each.name for each in kbackup.backups(store)}


@pytest.mark.parametrize("command", ["backup", "delete", "prune"])
@pytest.mark.slow_after_first
def test_kill_9_at_any_step(source, ns, tmp_path, command):
    arguments = {
        "backup": ["backup", "new", "-n", ns, "-k", "cm", "--kubeconfig", source.kubeconfig],
        "delete": ["delete", "old"],
        "prune": ["prune", "--keep-last", "1"],
    }[command]
    for nth in itertools.count(1):
        store = tmp_path / str(nth)
        written(store, "old")
        written(store, "earlier")
        status = subprocess.run(
            [sys.executable, "-c", DYING, str(nth), *arguments, "--store", store],
            capture_output=True,
        ).returncode
        assert kbackup.verify(store).ok
        assert "earlier" in names(store)
        age(store, 3)
        kbackup.prune(store)
        assert len(files(store)) == 4 * len(names(store)), "prune clears what was left"
        if status != -9:
            break
    assert (status, nth > 4) == (0, True)


@pytest.mark.parametrize("call", ["fsync", "link"])
def test_a_full_disk(save, store, monkeypatch, call):
    written(store, "earlier")
    real = getattr(os, call)
    for nth in itertools.count(1):
        counter = itertools.count(1)

        def full(*arguments, counter=counter, nth=nth):
            if next(counter) >= nth:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, full)
            try:
                save(f"try-{nth}", kinds="cm")
            except kbackup.StoreError as error:
                assert "No space left on device" in str(error)  # noqa: PT017
            else:
                break
        assert kbackup.verify(store).ok
    assert nth > 3
    assert kbackup.verify(store).ok


@pytest.mark.parametrize(
    "fault",
    [
        lambda r: r.lose_answer(),
        lambda r: r.reset(),
        lambda r: r.answer(503),
        lambda r: threading.Event().wait(2) or r.reset(),
    ],
    ids=["answer lost", "reset", "503", "stall"],
)
@pytest.mark.parametrize("key", ["000001", "commits/"])
def test_a_store_that_stumbles_is_ridden_out(source, ns, minio, proxy, fault, key):
    through = proxy(minio.endpoint)
    hit = through.inject(lambda r: r.method == "PUT" and key in r.path, fault)
    url = minio.url(options="&timeout=1s", endpoint=through.url)
    kbackup.backup(url, "one", cluster=source.cluster, namespaces=ns, kinds="cm")
    assert hit
    hit = through.inject(lambda r: r.method == "GET" and key in r.path, lambda r: r.cut_short())
    assert kbackup.verify(url).ok
    assert hit


def test_a_store_that_goes_down_at_the_commit_keeps_the_data(source, ns, store):
    def down(call, key):
        if spy.broken:
            raise kbackup.StoreError("The store is down.")

    def commit(call, key):
        spy.broken = spy.broken or (call, key) == ("put", "commits/one.json")
        down(call, key)

    spy = Spied(store, down, commit)
    spy.broken = False
    with pytest.raises(kbackup.StoreError):
        kbackup.backup(spy, "one", cluster=source.cluster, namespaces=ns)
    assert kbackup.verify(store, "one").ok


@pytest.mark.parametrize("recovers", [True, False])
def test_a_writer_does_not_take_its_own_record_for_anothers(store, recovers):
    """The store's retry meets the record after a lost answer, and then reads fail."""
    reads = itertools.count(1)

    def unreadable(call, key):
        is_stored = call == "open" and Path(store, key).exists() and key.startswith("commits/")
        if is_stored and (next(reads) <= blobs._RETRIES.tries or not recovers):
            raise kbackup.StoreError("The store is down.")

    def retried(call, key):
        if call == "put" and key.startswith("commits/"):
            raise KeyExistsError(key)

    spy = Spied(store, unreadable, retried)
    if recovers:
        imported(spy, "one", make.config_map("a"))
    else:
        with pytest.raises(kbackup.StoreError, match="not known whether it is this one"):
            imported(spy, "one", make.config_map("a"))
    assert kbackup.verify(store, "one").ok


def test_two_writers_of_one_name(source, ns, store):
    both = threading.Barrier(2)
    spy = Spied(
        store, lambda call, key: (call, key) == ("put", "commits/one.json") and both.wait(60)
    )

    def write(kind):
        try:
            return kbackup.backup(
                spy, "one", cluster=source.cluster, namespaces=ns, kinds=kind
            ).filters
        except kbackup.ExistsError:
            return None

    with ThreadPoolExecutor(2) as pool:
        (winner,) = filter(None, pool.map(write, ["cm", "sa"]))
    assert (kbackup.open(store).filters, kbackup.verify(store).ok, len(files(store))) == (
        winner,
        True,
        4,
    )


def test_prune_beside_a_running_backup(source, ns, store):
    written(store, "earlier")
    spy = Spied(store, after=lambda call, key: call == "put" and kbackup.prune(store, keep_last=1))
    kbackup.backup(spy, "one", cluster=source.cluster, namespaces=ns)
    assert (names(store), kbackup.verify(store).ok) == ({"earlier", "one"}, True)


def test_a_writer_that_was_taken_for_dead_does_not_commit(source, ns, store, save, monkeypatch):
    def much_later(call, key):
        if "index" in key:
            age(store, 3)
            kbackup.prune(store)

    with pytest.raises(kbackup.StoreError, match="was removed or changed"):
        kbackup.backup(Spied(store, much_later), "one", cluster=source.cluster, namespaces=ns)
    monkeypatch.setattr(writer, "GIVE_UP_SECONDS", 0)
    with pytest.raises(kbackup.StoreError, match="over 24 hours"):
        save()
    assert files(store) == set()


def test_the_api_server_restarts_mid_list(store, proxy, monkeypatch):
    monkeypatch.setattr(lists, "_FIRST_PAGE_OBJECTS", 5)
    with Sandbox(controllers=False) as sandbox, ThreadPoolExecutor(1) as pool:
        kube = Kube(sandbox)
        kube.create_many("default", [make.secret(f"s{n}") for n in range(20)])
        through = proxy(kube)

        def restart(request):
            sandbox._processes.stop("kube-apiserver")
            pool.submit(sandbox._start_api_server)

        hit = through.inject(lambda r: "continue" in r.query and "secrets" in r.path, restart)
        backup = kbackup.backup(store, cluster=through.cluster, namespaces="default")
    assert (len(hit), len(list(backup.objects(kinds="secrets"))), kbackup.verify(store).ok) == (
        1,
        20,
        True,
    )
