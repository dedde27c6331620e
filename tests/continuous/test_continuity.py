"""A restored etcd, and another cluster at the same address."""

import contextlib
import os
import threading

import pytest

import kbackup
from kbackup._archive.log import writer as log_writer
from kbackup._base.times import now
from kbackup._continuous import continuity, stream
from kbackup.sandbox import Sandbox
from kbackup.sandbox._binaries import ETCD, installed
from tests.support import make
from tests.support.checks import actions, contents
from tests.support.etcd import Etcd
from tests.support.kube import Kube, eventually
from tests.support.marks import slow

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def kube():
    with pytest.MonkeyPatch.context() as patch:
        # A newer etcd of the machine's own would not start on what this etcdctl restores.
        patch.setenv("PATH", str(installed([ETCD])), prepend=os.pathsep)
        patch.delenv("KUBEBUILDER_ASSETS", raising=False)
        sandbox = Sandbox(controllers=False).start()
    with sandbox:
        yield Kube(sandbox)


@pytest.fixture
def start(store, proxy):
    """Asking for `proxy` makes the watchers close before their proxies."""
    started = []

    def start(name, cluster, **arguments):
        started.append(kbackup.watch(store, name, cluster=cluster, max_delay="0.4s", **arguments))
        return started[-1]

    yield start
    for each in started:
        with contextlib.suppress(kbackup.Error):
            each.close()


def namespace(kube, name):
    kube.create(None, make.any("v1", "Namespace", name))
    return name


def revision(kube):
    return int(kube.request("GET", "/api/v1/namespaces", limit=1)["metadata"]["resourceVersion"])


def values(manifests):
    return {each["metadata"]["name"]: each["data"]["v"] for each in manifests}


def saved(backup, ns, at=None):
    return values(backup.objects(at=at, kinds="cm", namespaces=ns))


def cut_off(through):
    through.fault = lambda request: request.reset()
    through.drop_watches()


@pytest.mark.parametrize("case", ["behind", slow("passed"), slow("passed-at-once"), slow("bumped")])
@pytest.mark.slow
def test_a_restored_etcd_costs_only_the_stretch_around_it(
    kube, store, start, proxy, case, monkeypatch
):
    if case == "passed-at-once":
        monkeypatch.setattr(continuity, "_OUTAGE_SECONDS", 3600)
    ns, etcd, through = namespace(kube, case), Etcd(kube), proxy(kube)
    kube.create(ns, *(make.config_map(name, {"v": "old"}) for name in ("edited", "deleted")))
    selected = {"namespaces": ns, "kinds": "cm,secret"}
    watchers = [start("running", through.cluster, **selected), start("resumed", kube.cluster)]
    etcd.save()
    since = now()
    kube.patch("ConfigMap", ns, "edited", {"data": {"v": "new"}})
    kube.delete("ConfigMap", ns, "deleted")
    kube.create(ns, *(make.config_map(f"lost-{n}", {"v": "new"}) for n in range(30)))
    before, highest = values(kube.list("ConfigMap", ns)), revision(kube)
    moments = [each.flush().coverage[-1][1] for each in watchers]
    watchers[1].close()

    cut_off(through)
    etcd.restore(bump_past=highest + 5 if case == "bumped" else 0)
    kube.create(ns, make.config_map("fresh", {"v": "new"}))
    while case.startswith("passed") and revision(kube) < highest + 20:
        kube.patch("Namespace", None, ns, {"metadata": {"labels": {"n": str(revision(kube))}}})
    during = now()
    through.fault = lambda request: False
    watchers[1] = start("resumed", kube.cluster)

    after = {"edited": "old", "deleted": "old", "fresh": "new"}
    for running, earlier in zip(watchers, moments, strict=True):
        backup = running.flush()
        assert saved(backup, ns) == saved(backup, ns, backup.coverage[-1][0]) == after
        assert saved(backup, ns, earlier) == before
        with pytest.raises(kbackup.NotFoundError, match="does not cover"):
            backup.objects(at=during)
    kube.patch("ConfigMap", ns, "fresh", {"data": {"v": "newer"}})
    kube.delete("ConfigMap", ns, "edited")
    for running in watchers:
        backup = running.flush()
        assert saved(backup, ns) == values(kube.list("ConfigMap", ns))
        plan = kbackup.plan(backup, cluster=kube.cluster, deleted_since=since, namespaces=ns)
        lost = {f"ConfigMap/lost-{n}" for n in range(30)}
        assert actions(plan, "create") == lost | {"ConfigMap/edited"}
        assert not plan.complete
        if case == "behind":
            assert "etcd was restored" in plan.gaps[0].reason
        assert kbackup.history(store, "cm/lost-0", ns, backup=backup.name).items[-1].change == (
            "removed"
        )
    plan.narrow(names="edited").apply(allow_partial=True)
    assert kube.get("ConfigMap", ns, "edited")["data"] == {"v": "old"}
    assert kbackup.verify(store).ok


@pytest.mark.slow
@pytest.mark.parametrize("noticed_by", ["renewal", "probes"])
def test_an_api_server_that_outlives_its_etcd_is_not_believed(
    kube, start, monkeypatch, caplog, noticed_by
):
    if noticed_by == "renewal":
        monkeypatch.setattr(stream, "_WATCH_SECONDS", (3, 3))
    else:
        monkeypatch.setattr(log_writer, "HEARTBEAT_SECONDS", 3)
    ns, etcd = namespace(kube, f"stale-{noticed_by}"), Etcd(kube)
    running = start("live", kube.cluster, namespaces=ns, kinds="cm")
    etcd.save()
    kube.create(ns, *(make.config_map(f"lost-{n}", {"v": "new"}) for n in range(30)))
    running.flush()
    etcd.restore(restart_api_server=False)
    eventually(lambda: "etcd seems to have been restored" in caplog.text)
    kube.sandbox._processes.stop("kube-apiserver")
    etcd.start_api_server()
    kube.create(ns, make.config_map("fresh", {"v": "new"}))
    backup = running.flush()
    assert saved(backup, ns) == {"fresh": "new"}
    assert len(backup.coverage) == 2


def as_tenant(kube, ns, path):
    rule = {"apiGroups": [""], "resources": ["configmaps", "namespaces"], "verbs": ["*"]}
    kube.create(
        ns,
        make.any("rbac.authorization.k8s.io/v1", "Role", "tenant", rules=[rule]),
        make.binding("tenant", "Role", "tenant", {"kind": "User", "name": "tenant"}),
    )
    return kbackup.Cluster(kube.kubeconfig_for(path, {"token": kube.token, "as": "tenant"}, ns))


def test_another_cluster_stops_the_watcher_before_anything_of_it_is_recorded(
    kube, store, start, tmp_path
):
    ns = namespace(kube, "taken-over")
    kube.create(ns, make.config_map("ours"))
    tenant = as_tenant(kube, ns, tmp_path / "tenant")
    selected = {"namespaces": ns, "kinds": "cm", "skip_forbidden": True}
    clusters = {"admin": kube.cluster, "tenant": tenant}
    watchers = [start(name, cluster, **selected) for name, cluster in clusters.items()]
    start("resumed", tenant, **selected).close()
    Etcd(kube).wipe()
    namespace(kube, ns)
    kube.create(ns, make.config_map("theirs"))
    as_tenant(kube, ns, tmp_path / "tenant")
    for running in watchers:
        eventually(lambda running=running: "stopped" in repr(running))
        with pytest.raises(kbackup.ClusterError, match="Another cluster now answers"):
            running.wait()
    with pytest.raises(kbackup.ExistsError, match="another cluster"):
        start("admin", kube.cluster, **selected)
    with pytest.raises(kbackup.ClusterError, match="Another cluster now answers"):
        start("resumed", tenant, **selected)
    for backup in kbackup.backups(store):
        assert contents(backup, kinds="cm") == {"ConfigMap/ours"}


def test_a_routine_base_checks_the_cluster_first(source, target, ns, store, start, proxy):
    through = proxy(source)
    running = start("live", through.cluster, namespaces=ns, kinds="cm", base_every="0.5s")
    theirs = target.get("Namespace", None, "kube-system")
    through.fault = lambda r: r.path.endswith("/kube-system") and r.answer(200, theirs)
    source.create(ns, make.config_map("makes-a-base-due"))
    eventually(lambda: "stopped" in repr(running))
    with pytest.raises(kbackup.ClusterError, match="Another cluster"):
        running.wait()
    assert not [key for key in kbackup.stores.open_store(store).list("") if "bases/" in key.key][2:]


def test_a_tenant_goes_on_when_its_namespace_is_made_again(source, ns, start, proxy, tmp_path):
    selected = {"namespaces": ns, "kinds": "cm", "skip_forbidden": True}
    tenant = as_tenant(source, ns, tmp_path / "tenant")
    start("live", tenant, **selected).close()
    source.delete("Namespace", None, ns)
    source.new_namespace(ns)
    as_tenant(source, ns, tmp_path / "tenant")
    source.create(ns, make.config_map("again"))
    assert "ConfigMap/again" in contents(start("live", tenant, **selected).flush())


@pytest.mark.slow
def test_reconnecting_watches_share_a_check_and_wait_for_it(source, ns, start, proxy):
    through = proxy(source)
    running = start("live", through.cluster, namespaces=ns)
    watches, asked, may_answer = len(through.streams), threading.Event(), threading.Event()
    source.create(ns, make.config_map("witness"))
    running.flush()

    def hold(request):
        if request.path.endswith("/kube-system"):
            asked.set()
            may_answer.wait(60)

    through.requests.clear()
    through.fault = hold
    through.drop_watches()
    eventually(lambda: asked.is_set() and len(through.streams) == watches)
    during = now()
    with pytest.raises(kbackup.ClusterError, match="has not caught up"):
        running.flush(timeout=1)
    may_answer.set()
    with pytest.raises(kbackup.NotFoundError, match="does not cover"):
        running.flush().objects(at=during)
    checks = [each for each in through.requests if each.path.endswith("/kube-system")]
    assert watches > 20
    assert len(checks) <= 4


def test_watches_that_end_on_schedule_leave_no_hole(source, ns, start, proxy, monkeypatch):
    monkeypatch.setattr(stream, "_WATCH_SECONDS", (2, 3))
    through = proxy(source)
    running = start("live", through.cluster, namespaces=ns, kinds="cm")
    source.create(ns, make.config_map("brief"))
    source.delete("ConfigMap", ns, "brief")
    through.requests.clear()
    eventually(
        lambda: (
            sum(
                r.path.endswith(f"{ns}/configmaps") and "watch" in r.query for r in through.requests
            )
            > 1
        )
    )
    assert len(running.flush().coverage) == 1


def test_a_cluster_that_cannot_be_identified_is_not_covered(source, ns, start, proxy, caplog):
    through = proxy(source)
    running = start("live", through.cluster, namespaces=ns, kinds="cm")
    through.fault = lambda request: request.path.endswith("/kube-system") and request.refuse(403)
    through.drop_watches()
    eventually(lambda: "Cannot tell whether this is still the same cluster" in caplog.text)
    during = now()
    through.fault = lambda request: False
    with pytest.raises(kbackup.NotFoundError, match="does not cover"):
        running.flush().objects(at=during)
