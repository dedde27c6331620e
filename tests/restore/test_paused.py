"""A paused restore starts no Pod, and an update starts what it paused."""

import kbackup
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import eventually

SCALED = {
    "Deployment": "web",
    "StatefulSet": "db",
    "ReplicaSet": "lone",
    "ReplicationController": "old",
}


def deleting_set():
    workload = make.stateful_set("db")
    workload["spec"]["podManagementPolicy"] = "Parallel"
    workload["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] = "Delete"
    return workload


def pods_of(kube, ns):
    """The first word of each Pod's name."""
    return sorted(name.partition("-")[0] for name in kube.names("Pod", ns))


def is_suspended(kube, ns, name):
    conditions = kube.get("Job", ns, name)["status"].get("conditions", [])
    return any((c["type"], c["status"]) == ("Suspended", "True") for c in conditions)


def build(kube, ns):
    kube.define(make.definition("Database", "paused.example.com"))
    daemons = make.workload("DaemonSet", "agent")
    del daemons["spec"]["replicas"]
    template = make.deployment("old")["spec"]["template"]
    scaling = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    cron = {"schedule": "0 0 1 1 *", "concurrencyPolicy": "Forbid"}
    cron["jobTemplate"] = {"spec": make.job("")["spec"]}
    cron_job, *_ = kube.create(
        ns,
        make.any("batch/v1", "CronJob", "yearly", spec=cron),
        make.deployment("web", replicas=2),
        deleting_set(),
        make.workload("ReplicaSet", "lone", 1),
        make.any("v1", "ReplicationController", "old", spec={"template": template}),
        daemons,
        make.pod("bare"),
        make.job("busy"),
        make.job("done"),
        make.any(
            "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=scaling | {"maxReplicas": 5}
        ),
        make.any("paused.example.com/v1", "Database", "main"),
    )
    run = make.job("run")
    run["metadata"]["ownerReferences"] = [make.reference(cron_job)]
    kube.create(ns, run)
    eventually(lambda: len(pods_of(kube, ns)) == 10)
    (pod,) = [name for name in kube.names("Pod", ns) if name.startswith("done")]
    kube.set_status("Pod", ns, pod, phase="Succeeded")
    eventually(lambda: kube.get("Job", ns, "done")["status"].get("completionTime"))


def test_a_paused_clone_starts_nothing_until_it_is_updated(source, ns, save, cli):
    build(source, ns)
    backup, copy = save("nightly"), f"{ns}-copy"
    command = ["restore", "nightly", "--map-namespace", f"{ns}:{copy}"]
    ran = cli(*command, "--paused", on=source)
    assert ran.status == 0
    assert "may start Pods for the others: Database.paused.example.com" in ran.out
    for kind, name in SCALED.items():
        assert source.observed(kind, copy, name)["spec"]["replicas"] == 0
    eventually(lambda: is_suspended(source, copy, "busy"))
    assert source.get("CronJob", copy, "yearly")["spec"]["suspend"]
    assert source.names("Job", copy) == ["busy", "done"]
    assert source.names("DaemonSet", copy) == source.names("Pod", copy) == []
    events = source.list("Event.events.k8s.io", copy)
    assert [each for each in events if each["reason"] == "SuccessfulCreate"] == []

    def one_replica(manifest):
        if manifest["kind"] == "Deployment":
            manifest["spec"]["replicas"] = 1

    clone = {"cluster": source.cluster, "namespace_map": {ns: copy}, "existing": "update"}
    again = kbackup.restore(backup, paused=True, transforms=one_replica, **clone)
    assert actions(again, "update") == set()
    claims = source.uids("PersistentVolumeClaim", copy)
    assert len(claims) == 2

    assert cli(*command, "--existing", "update", on=source).status == 0
    started = ["bare", "busy", "db", "db", "lone", "old", "web", "web"]
    eventually(lambda: pods_of(source, copy) == started)
    assert source.names("DaemonSet", copy) == ["agent"]
    assert not source.get("CronJob", copy, "yearly")["spec"]["suspend"]
    assert source.uids("PersistentVolumeClaim", copy) == claims
    assert actions(kbackup.plan(backup, **clone), "update") == set()


def test_pausing_live_workloads_stops_their_pods_and_keeps_their_claims(source, ns, save):
    source.create(ns, make.deployment("web", replicas=2), deleting_set(), make.job("busy"))
    eventually(lambda: len(pods_of(source, ns)) == 5)
    eventually(lambda: source.get("StatefulSet", ns, "db")["status"]["replicas"] == 2)
    backup, claims = save(), source.uids("PersistentVolumeClaim", ns)
    assert actions(kbackup.plan(backup, cluster=source.cluster, paused=True), "update") == set()
    report = kbackup.restore(backup, cluster=source.cluster, paused=True, existing="update")
    assert (
        "it is running, and pausing it stops 2 Pods" in item(report, "StatefulSet", "db").warnings
    )
    eventually(lambda: not pods_of(source, ns))
    source.collect_garbage(ns)
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    eventually(lambda: len(pods_of(source, ns)) == 5)
    assert source.uids("PersistentVolumeClaim", ns) == claims
    policy = source.get("StatefulSet", ns, "db")["spec"]["persistentVolumeClaimRetentionPolicy"]
    assert policy["whenScaled"] == "Delete"
