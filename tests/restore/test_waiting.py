"""`wait` passes only once the restored template is what runs."""

import pytest

import kbackup
from tests.support import make
from tests.support.kube import eventually


def images(kube, ns):
    return sorted(pod["spec"]["containers"][0]["image"] for pod in kube.list("Pod", ns))


def settle(kube, ns, kind, **status):
    def has_status():
        return status.items() <= kube.observed(kind, ns, "web")["status"].items()

    eventually(has_status)


def run_pods(kube, ns, *wanted):
    def rolled_out():
        kube.run_pods(ns, len(wanted))
        return images(kube, ns) == list(wanted)

    eventually(rolled_out)


@pytest.fixture
def rolled_back(source, ns, save):
    """Restores app:1 over ready Pods of app:2, and returns a way to ask what is not ready."""

    def roll_back(workload, pods=1, **live):
        source.create(ns, workload)
        backup, kind = save(kinds=workload["kind"]), workload["kind"]
        source.delete(kind, ns, "web", propagationPolicy="Foreground")
        workload["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2"
        workload["spec"] |= live
        source.create(ns, workload)
        source.run_pods(ns, pods)
        kbackup.restore(backup, cluster=source.cluster, existing="update")
        source.observed(kind, ns, "web")

        def not_ready():
            report = kbackup.restore(
                backup, cluster=source.cluster, wait=True, timeout="0.1s", allow_partial=True
            )
            return "".join(each.reason for each in report.not_ready)

        return not_ready

    return roll_back


def test_an_old_ready_pod_does_not_stand_in_for_the_restored_one(source, ns, rolled_back):
    not_ready = rolled_back(make.deployment("web", replicas=1))
    settle(source, ns, "Deployment", replicas=2, updatedReplicas=1, readyReplicas=1)
    assert "1 old Pod" in not_ready()
    assert "has not been scheduled" in not_ready()
    source.run_pods(ns, 1)
    settle(source, ns, "Deployment", replicas=1, availableReplicas=1)
    assert (not_ready(), images(source, ns)) == ("", ["app:1"])


def test_a_ready_pod_must_also_be_available(source, ns, rolled_back):
    spec = {"minReadySeconds": 500, "strategy": {"type": "Recreate"}}
    not_ready = rolled_back(make.deployment("web", replicas=1, spec=spec))
    run_pods(source, ns, "app:1")
    settle(source, ns, "Deployment", replicas=1, updatedReplicas=1, readyReplicas=1)
    assert not_ready() == "0 of 1 Pods are available"


def test_a_paused_deployment_says_why_it_does_not_roll(source, ns, rolled_back):
    not_ready = rolled_back(make.deployment("web", replicas=1, spec={"paused": True}), paused=False)
    settle(source, ns, "Deployment", readyReplicas=1)
    assert not_ready() == "0 of 1 Pods run the restored template, and it is paused"


def stateful_set(**strategy):
    spec = {"updateStrategy": strategy, "podManagementPolicy": "Parallel"}
    return make.workload("StatefulSet", "web", 2, spec=spec)


def test_pods_below_a_partition_are_not_awaited(source, ns, rolled_back):
    not_ready = rolled_back(stateful_set(rollingUpdate={"partition": 1}), pods=2)
    settle(source, ns, "StatefulSet", updatedReplicas=1, readyReplicas=1)
    assert not_ready().startswith("1 of 2 Pods are ready")
    run_pods(source, ns, "app:1", "app:2")
    settle(source, ns, "StatefulSet", readyReplicas=2)
    assert not_ready() == ""


def test_on_delete_is_not_ready_until_the_old_pods_are_deleted(source, ns, rolled_back):
    not_ready = rolled_back(stateful_set(type="OnDelete"), pods=2)
    settle(source, ns, "StatefulSet", readyReplicas=2)
    assert "0 of 2 Pods run the restored template, and under OnDelete" in not_ready()
    for name in source.names("Pod", ns):
        source.delete("Pod", ns, name, wait=False)
    run_pods(source, ns, "app:1", "app:1")
    settle(source, ns, "StatefulSet", updatedReplicas=2, readyReplicas=2)
    assert not_ready() == ""


def test_a_daemon_set_that_surges(source, ns, rolled_back):
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    placed = {"nodeSelector": {"for": ns}, "tolerations": [{"operator": "Exists"}]}
    daemons = make.workload("DaemonSet", "web", spec={"updateStrategy": strategy}, **placed)
    del daemons["spec"]["replicas"]
    with source.having(make.any("v1", "Node", ns, labels={"for": ns})):
        not_ready = rolled_back(daemons)
        eventually(lambda: images(source, ns) == ["app:1", "app:2"])
        assert not_ready().startswith("0 of 1 Pods")
        source.run_pods(ns, 1)
        settle(source, ns, "DaemonSet", updatedNumberScheduled=1, numberAvailable=1)
        assert (not_ready(), images(source, ns)) == ("", ["app:1"])
