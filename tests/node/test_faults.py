"""Movers, stores and kbackup itself failing halfway."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kbackup
from kbackup._volumes import mover_watch
from tests.node.application import LISTING, Application, hook, movers_in
from tests.support.checks import item
from tests.support.killing import start

FULL = b"<Error><Code>XMinioStorageFull</Code><Message>The drive is full.</Message></Error>"


@pytest.fixture(scope="module")
def app(node):
    app = Application(node, hook("pre", "touch /tmp/frozen") | hook("post", "rm /tmp/frozen"))
    app.sh("head -c 300000 /dev/urandom >/data/table")
    return app


@pytest.fixture(scope="module")
def good(app):
    return app.save("good")


def hold(node, matches):
    """Returns an event for a mover making such a request, and one that lets it go on."""
    reached, release = threading.Event(), threading.Event()

    def wait(request):
        reached.set()
        release.wait(120)

    node.s3_proxy.inject(matches, wait, times=99)
    return reached, release


def hold_while_frozen(node, app):
    return hold(node, lambda r: r.method == "PUT" and "/snapshots/" in r.path and app.owed())


def is_frozen(app):
    return "frozen" in app.sh("ls /tmp")


def test_kill_9_during_a_backup(node, app, good):
    reached, release = hold_while_frozen(node, app)
    process = start(
        "backup", "killed", "-n", app.ns, "--volume-data=files", *app.flags(node.faulty_endpoint)
    )
    assert reached.wait(240)
    process.kill()
    process.communicate()
    release.set()
    assert "killed" not in [each.name for each in kbackup.backups(app.store)]
    assert movers_in(node.kube, app.ns)  # The `node` fixture checks that they go.
    assert is_frozen(app)
    assert [each.pod for each in kbackup.status(app.store).owed_hooks] == [f"{app.ns}/db-0"]

    kbackup.backup(app.store, "killed", cluster=node.kube.cluster, namespaces=app.ns)
    assert not is_frozen(app)
    assert kbackup.status(app.store).ok


@pytest.mark.slow
def test_kill_9_during_a_restore(node, app, good):
    copy = f"{app.ns}-killed"
    reached, release = hold(node, lambda r: r.method == "GET" and "/data/" in r.path)
    mapping = f"--map-namespace={app.ns}:{copy}"
    process = start("restore", good.name, mapping, *app.flags(node.faulty_endpoint))
    assert reached.wait(240)
    process.kill()
    process.communicate()
    assert not node.kube.names("StatefulSet", copy)

    backup = kbackup.open(app.store, good.name)
    given = {"cluster": node.kube.cluster, "namespace_map": {app.ns: copy}}
    without = kbackup.restore(backup, volume_data=False, allow_partial=True, **given)
    assert "only part of the data" in item(without, "StatefulSet", "db").reason
    assert not node.kube.names("StatefulSet", copy)

    app.clone(backup, copy)
    release.set()
    assert app.at_start(copy) == app.sh(LISTING)
    assert not movers_in(node.kube, copy)


def test_a_killed_mover_is_a_gap_and_the_post_hook_runs(node, app, good):
    reached, release = hold_while_frozen(node, app)
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(app.save, mover_endpoint=node.faulty_endpoint, allow_partial=True)
        assert reached.wait(240)
        assert is_frozen(app)
        pods = node.kube.list("Pod", app.ns, labelSelector="kbackup.io/mover")
        (pod,) = (each for each in pods if each["status"]["phase"] != "Succeeded")
        node.kube.delete("Pod", app.ns, pod["metadata"]["name"], wait=False)
        backup = saving.result()
    release.set()
    assert "the data of data-db-0: its mover" in backup.gaps[0].reason
    assert (backup.complete, backup.volumes) == (False, ())
    assert not is_frozen(app)


@pytest.mark.slow
def test_a_full_store_is_a_gap(node, app, good, monkeypatch):
    monkeypatch.setattr(mover_watch, "_RETRYING_SECONDS", 1)
    node.s3_proxy.inject(
        lambda r: r.method == "PUT" and "/locks/" not in r.path,
        lambda r: r.answer(507, FULL, {"Content-Type": "application/xml"}),
        times=10**6,
    )
    backup = app.save(mover_endpoint=node.faulty_endpoint, allow_partial=True)
    assert "The drive is full" in backup.gaps[0].reason
    assert not is_frozen(app)


def test_no_workload_starts_while_the_store_is_unreachable(node, app, good, monkeypatch):
    monkeypatch.setattr(mover_watch, "_RETRYING_SECONDS", 1)
    node.s3_proxy.inject(lambda r: "/data/" in r.path, lambda r: r.reset(), times=10**6)
    backup, copy = kbackup.open(app.store, good.name), f"{app.ns}-cut"
    with pytest.raises(kbackup.PartialError) as raised:
        app.clone(backup, copy, mover_endpoint=node.faulty_endpoint)
    report = raised.value.result
    assert "its mover" in item(report, "PersistentVolumeClaim", "data-db-0").reason
    assert item(report, "StatefulSet", "db").action == "fail"
    assert not node.kube.names("StatefulSet", copy)
    assert not movers_in(node.kube, copy)

    app.clone(backup, copy)
    assert app.at_start(copy) == app.sh(LISTING)
