import itertools
import json
import signal
import threading

import pytest

import kbackup
from kbackup._cluster import transport
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, managers, owners, uid
from tests.support.killing import kill_at, start
from tests.support.kube import eventually
from tests.support.marks import slow

pytestmark = pytest.mark.extended


@pytest.fixture
def family(source, ns, save):
    web = source.apply(ns, make.deployment("web"))
    source.create(
        ns, make.account("empty", owner=source.create(ns, make.secret("child", owner=web)))
    )
    eventually(lambda: source.list("ReplicaSet", ns))
    return save()


def assert_whole(kube, ns):
    web, child = kube.get("Deployment", ns, "web"), kube.get("Secret", ns, "child")
    (history,) = kube.list("ReplicaSet", ns)
    assert owners(child) == owners(history) == [uid(web)]
    assert owners(kube.get("ServiceAccount", ns, "empty")) == [uid(child)]
    assert (managers(web), managers(child)) == ({("gitops", "Apply")}, {("tester", "Update")})
    assert_unmarked(kube, ns, "Deployment", "ReplicaSet", "Secret", "ServiceAccount")


def is_write(request):
    return request.method != "GET"


def test_after_a_kill_at_any_write_the_next_run_converges(target, ns, family, store, proxy):
    through = proxy(target)
    for nth in itertools.count(1):
        copy = f"{ns}-{nth}"
        arguments = ["restore", family.name, "--store", store, "--map-namespace", f"{ns}:{copy}"]
        killed = kill_at(through, arguments, is_write, nth)
        kbackup.restore(family, cluster=target.cluster, namespace_map={ns: copy})
        assert_whole(target, copy)
        if not killed:
            break
    assert nth > 8


@pytest.mark.parametrize("fault", [slow("reset"), "lose_answer"])
@pytest.mark.slow
def test_a_broken_connection_at_any_write_is_ridden_out(target, ns, family, proxy, fault):
    through = proxy(target)
    for nth in itertools.count(1):
        counter = itertools.count(1)
        hit = through.inject(
            lambda r: is_write(r) and next(counter) == nth, lambda r: getattr(r, fault)()
        )
        report = kbackup.restore(family, cluster=through.cluster, namespace_map={ns: f"{ns}-{nth}"})
        assert len(actions(report, "create")) == 5
        assert_whole(target, f"{ns}-{nth}")
        if not hit:
            break


def test_one_undeliverable_object_fails_alone(source, target, ns, save, proxy, monkeypatch):
    monkeypatch.setattr(transport, "_RECONNECT", transport.Budget(2))
    source.create(ns, make.config_map("cursed"), make.deployment("later"))
    through = proxy(target)
    through.inject(lambda r: b'"cursed"' in r.body, lambda r: r.reset(), times=999)
    report = kbackup.restore(save(), cluster=through.cluster, timeout="0.2s", allow_partial=True)
    assert (actions(report, "fail"), item(report, "Deployment", "later").action) == (
        {"ConfigMap/cursed"},
        "create",
    )


def test_a_restore_does_not_finish_anothers_work(source, target, ns, save):
    source.apply(ns, make.config_map("c"))
    theirs = target.create(
        target.new_namespace(ns), make.config_map("c", annotations={"kbackup.io/pending": "other"})
    )
    kbackup.restore(save(), cluster=target.cluster)
    assert target.get("ConfigMap", ns, "c") == theirs


def test_ctrl_c_stops_promptly_and_reports(target, ns, family, store, proxy):
    through, release = proxy(target), threading.Event()

    def interrupt(request):
        process.send_signal(signal.SIGINT)
        return release.wait(120)

    through.inject(lambda r: r.method == "POST" and r.path.endswith("/replicasets"), interrupt)
    arguments = [
        "restore",
        family.name,
        "--store",
        store,
        "-o",
        "json",
        "--kubeconfig",
        through.kubeconfig,
    ]
    process = start(
        *arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    out, err = process.communicate(timeout=60)
    release.set()
    done = {each["kind"]: each for each in json.loads(out)["items"] if each["action"] != "skip"}
    assert (process.returncode, "Run it again" in err, "Traceback" in err) == (130, True, False)
    assert (done["Namespace"]["action"], done["Deployment"]["action"]) == ("create", "untried")
    assert "interrupted before its turn" in done["Deployment"]["reason"]
    kbackup.restore(family, cluster=target.cluster)
    assert_whole(target, ns)
