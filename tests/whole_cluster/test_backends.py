"""Webhooks and APIServices come into force only when their backends answer."""

import itertools

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item
from tests.support.killing import kill_at
from tests.support.kube import Kube, Refused, eventually
from tests.whole_cluster import providers
from tests.whole_cluster.backend import Backend

pytestmark = pytest.mark.extended

MUTATING, VALIDATING = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
_addresses = (f"127.96.0.{number}" for number in itertools.count(50))


@pytest.fixture(scope="module")
def new():
    """A target that has a Node, and the source's range of addresses."""
    with Sandbox() as sandbox:
        kube = Kube(sandbox)
        kube.create(None, providers.node("worker"))
        yield kube


@pytest.fixture
def backend(ns, tmp_path):
    backend = Backend(ns, next(_addresses), tmp_path)
    yield backend
    backend.shutdown()
    backend.server_close()


@pytest.fixture
def save_with(source, target, new, ns, save):
    """Saves the namespace with these cluster-scoped objects, which are removed everywhere."""
    guards = []

    def save_with(*manifests):
        guards.extend(manifests)
        with source.having(*manifests):
            names = [f"*{ns}*", "injector", "web", "settings"]
            return save(cluster_resources="all", names=names, exclude_kinds="*.example.com")

    yield save_with
    for kube in (new, target):
        kube.remove(*guards)


def policy(kube, kind, name):
    return kube.get(kind, None, name)["webhooks"][0]["failurePolicy"]


def containers(kube, ns):
    (pod,) = eventually(lambda: kube.list("Pod", ns, labelSelector="app=web"))
    return [each["name"] for each in pod["spec"]["containers"]]


def refuses(kube, ns):
    try:
        kube.request("POST", kube.path("ConfigMap", ns), make.config_map("probe"), dryRun="All")
    except Refused:
        return True
    return False


@pytest.mark.parametrize("failure_policy", ["Fail", "Ignore"])
def test_workloads_start_after_their_injector(source, new, ns, backend, save_with, failure_policy):
    source.create(ns, *backend.workload(), make.deployment("web", replicas=1))
    injector = backend.configuration(["pods"], failurePolicy=failure_policy)
    backup = save_with(injector, backend.configuration(["*"], "Validating"))

    def has_its_configurations():  # As Gatekeeper needs.
        return new.get(MUTATING, None, ns) and new.get(VALIDATING, None, ns)

    with backend.kubelet(new, has_its_configurations):
        kbackup.restore(backup, cluster=new.cluster)
    assert containers(new, ns) == ["app", "sidecar"]
    assert (policy(new, MUTATING, ns), policy(new, VALIDATING, ns)) == (failure_policy, "Fail")
    assert not kbackup.diff(backup, new.cluster, kinds=[MUTATING, VALIDATING]).items
    assert_unmarked(new, None, MUTATING, VALIDATING)


@pytest.mark.parametrize("is_ready", [False, True])
def test_a_backend_that_does_not_answer_blocks_nothing(
    source, new, ns, backend, save_with, is_ready
):
    source.create(ns, *backend.workload(), make.deployment("web", replicas=1))
    backup = save_with(backend.configuration(["pods", "configmaps"]))
    with backend.kubelet(new, lambda: is_ready, answers=False):
        report = kbackup.restore(backup, cluster=new.cluster, timeout="1.5s", allow_partial=True)
    reason = item(report, MUTATING, ns).reason
    assert ("cannot reach" if is_ready else "is not ready") in reason
    assert "FAILS OPEN" in reason
    assert actions(report, "fail") == {f"{MUTATING}/{ns}", "Deployment/web"}
    eventually(lambda: not refuses(new, ns))
    assert kbackup.diff(backup, new.cluster, kinds=MUTATING).items
    assert "fails open" in kbackup.plan(backup, cluster=new.cluster, kinds="deploy").warnings[-1]
    backend.is_up = True
    with backend.kubelet(new):
        kbackup.restore(backup, cluster=new.cluster)
    assert (containers(new, ns), policy(new, MUTATING, ns)) == (["app", "sidecar"], "Fail")


def test_an_api_service_that_is_not_available_is_removed(source, new, ns, backend, save_with):
    source.create(ns, *backend.workload())
    api = make.api_service(f"{ns}.example.com", ns)
    api["spec"]["service"] |= {"name": "injector", "port": backend.server_port}
    report = kbackup.restore(
        save_with(api), cluster=new.cluster, timeout="0.5s", allow_partial=True
    )
    assert "is removed again" in item(report, "APIService", api["metadata"]["name"]).reason
    assert not new.get("APIService", None, api["metadata"]["name"])


def test_a_paused_restore_can_start_a_webhooks_own_backend(source, new, ns, backend, save_with):
    source.create(ns, *backend.workload(), make.deployment("web", replicas=1))
    backup = save_with(backend.configuration(["pods", "deployments"]))
    report = kbackup.restore(backup, cluster=new.cluster, paused=True)
    assert "its backend is paused" in item(report, MUTATING, ns).reason
    with backend.kubelet(new):
        kbackup.restore(backup, cluster=new.cluster, existing="update")
    assert (containers(new, ns), policy(new, MUTATING, ns)) == (["app", "sidecar"], "Fail")
    again = kbackup.plan(backup, cluster=new.cluster, existing="update", paused=True)
    assert actions(again, "update") == {"Deployment/web"}


def test_a_target_without_nodes_is_not_waited_for(source, target, ns, backend, save_with):
    source.create(ns, *backend.workload(), make.deployment("web", replicas=1))
    others = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["injector"]}]}
    backup = save_with(backend.configuration(["pods"], objectSelector=others))
    events = []
    report = kbackup.restore(backup, cluster=target.cluster, progress=events.append)
    assert "has no nodes" in item(report, MUTATING, ns).warnings[0]
    assert not [each for each in events if "waiting" in each.detail]
    # The webhook came first, so no Pod is made without its sidecar.
    eventually(lambda: "ReplicaFailure" in str(target.get("Deployment", ns, "web")["status"]))
    assert not target.list("Pod", ns, labelSelector="app=web")


def test_undo_takes_a_webhook_away_with_its_backend(source, new, ns, backend, save_with):
    source.create(ns, *backend.workload())
    backup = save_with(backend.configuration(["*"], "Validating"))
    with backend.kubelet(new):
        report = kbackup.restore(backup, cluster=new.cluster)
    new.patch(VALIDATING, None, ns, {"metadata": {"annotations": {"by": "its backend"}}})
    backend.is_up = False
    undone = report.undo(dry_run=True)
    assert item(undone, VALIDATING, ns).wave < item(undone, "Service", "injector").wave


def test_prune_spares_the_backend_of_a_webhook_that_stays(source, ns, backend, save):
    backup = save()
    source.create(ns, *backend.workload(), make.config_map("junk"))
    with source.having(backend.configuration(["secrets"], "Validating")):
        plan = kbackup.plan(backup, cluster=source.cluster, prune=True)
    assert actions(plan, "delete") == {"ConfigMap/junk"}
    assert actions(plan, "fail") == {"Service/injector", "Deployment/injector"}


@pytest.fixture
def dead(source, new, ns, save):
    """A backup, and a dead webhook in the target that refuses it."""
    source.create(ns, make.config_map("settings"), make.deployment("web"))
    with new.having(make.webhook(new.new_namespace(ns), make.dead_backend(ns))):
        eventually(lambda: refuses(new, ns))
        yield save()


def test_a_dead_webhook_is_named_and_can_be_bypassed(new, ns, dead):
    report = kbackup.restore(dead, cluster=new.cluster, timeout="0.2s", allow_partial=True)
    advice = f"--bypass-webhook {ns}"
    assert advice in report.warnings[0]
    assert advice in item(report, "ConfigMap", "settings").reason
    with pytest.raises(kbackup.UsageError, match=r"No webhook 'gard.example.com'.*guard"):
        kbackup.plan(dead, cluster=new.cluster, bypass_webhooks="gard.example.com")
    tried = kbackup.restore(dead, cluster=new.cluster, bypass_webhooks=ns, dry_run="server")
    assert "does not bypass" in tried.unchecked[0].reason
    before = new.get(VALIDATING, None, ns)
    report = kbackup.restore(dead, cluster=new.cluster, bypass_webhooks="guard.example.com")
    assert actions(report, "create") == {"ConfigMap/settings"}
    after = new.get(VALIDATING, None, ns)
    assert (after["webhooks"], after["metadata"].get("annotations")) == (before["webhooks"], None)


@pytest.mark.parametrize("next_run", ["restore", "undo"])
def test_a_killed_bypass_is_put_back(new, ns, dead, store, proxy, cli, next_run):
    command = ["restore", dead.name, "--store", store, "--bypass-webhook", ns]
    assert kill_at(proxy(new), command, lambda r: r.method == "POST" and "deployments" in r.path)
    assert policy(new, VALIDATING, ns) == "Ignore"
    meanwhile = kbackup.backup(store, cluster=new.cluster, kinds=VALIDATING, names=ns)
    if next_run == "undo":
        assert cli("undo", "--yes", on=new).status == 0
    else:
        assert "puts it back" in cli("restore", dead.name, "-k", "deploy", on=new).out
    assert policy(new, VALIDATING, ns) == "Fail"
    assert not kbackup.plan(meanwhile, cluster=new.cluster, existing="update").waves


def test_a_dead_webhook_that_is_asked_about_addresses_is_found_first(source, new, ns, save):
    source.create(ns, make.service("web"), make.service("headless", clusterIP="None"))
    guards = [
        make.webhook(ns, make.dead_backend(ns), ["ipaddresses"], "Mutating"),
        make.webhook(ns, make.dead_backend(ns)),
    ]
    guards[1]["metadata"]["name"] = f"{ns}-named"
    backup = save()
    new.new_namespace(ns)
    with new.having(*guards):
        eventually(lambda: refuses(new, ns))
        plan = kbackup.plan(backup, cluster=new.cluster)
        assert [(each.name, each.reason.split()[-1]) for each in plan.failures] == [("web", ns)]
        report = kbackup.restore(backup, cluster=new.cluster, bypass_webhooks=f"{ns}-named")
        assert actions(report, "create") == {"Service/web", "Service/headless"}
