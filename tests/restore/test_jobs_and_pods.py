import time

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, owners, uid
from tests.support.kube import eventually


def finish(kube, ns, job, phase):
    (pod,) = eventually(lambda: kube.list("Pod", ns, labelSelector=f"job-name={job}"))
    kube.set_status("Pod", ns, pod["metadata"]["name"], phase=phase)
    eventually(lambda: {"Complete", "Failed"} & conditions(kube, ns, job))


def conditions(kube, ns, job):
    found = kube.get("Job", ns, job)["status"].get("conditions", [])
    return {each["type"] for each in found if each["status"] == "True"}


def test_finished_jobs_are_present_and_only_the_running_one_runs(source, target, ns, save):
    source.create(ns, make.job("done"), make.job("failed", backoffLimit=0), make.job("running"))
    finish(source, ns, "done", "Succeeded")
    finish(source, ns, "failed", "Failed")
    backup = save()
    kbackup.restore(backup, cluster=target.cluster)
    target.create(ns, make.job("later"))
    eventually(lambda: len(target.list("Pod", ns)) >= 2)
    assert [name.split("-")[0] for name in target.names("Pod", ns)] == ["later", "running"]
    assert "Complete" in conditions(target, ns, "done")
    assert "Failed" in conditions(target, ns, "failed")
    assert target.get("Job", ns, "done")["spec"]["suspend"] is False
    assert_unmarked(target, ns, "Job")
    assert {"Job/done", "Job/failed", "Job/running"} <= actions(
        kbackup.plan(backup, cluster=target.cluster), "unchanged"
    )


def test_a_finished_job_is_skipped_without_rights_on_its_status(source, target, ns, save, tmp_path):
    source.create(ns, make.job("done"))
    finish(source, ns, "done", "Succeeded")
    tenant = kbackup.Cluster(target.tenant(tmp_path / "tenant", target.new_namespace(ns)))
    assert "jobs/status" in item(kbackup.restore(save(), cluster=tenant), "Job", "done").reason
    assert target.list("Job", ns) == []


def test_a_job_stays_suspended_if_its_status_is_refused(source, target, ns, save, proxy):
    source.create(ns, make.job("done"))
    finish(source, ns, "done", "Succeeded")
    through = proxy(target)
    through.inject(
        lambda r: r.path.endswith("/status") and "dryRun" not in r.query,
        lambda r: r.refuse(400),
        99,
    )
    backup = save()
    assert (
        item(
            kbackup.restore(backup, cluster=through.cluster, allow_partial=True), "Job", "done"
        ).action
        == "fail"
    )
    assert target.get("Job", ns, "done")["spec"]["suspend"] is True
    kbackup.restore(backup, cluster=target.cluster)
    assert "Complete" in conditions(target, ns, "done")
    assert target.list("Pod", ns) == []


def test_a_job_past_its_ttl_may_vanish(source, target, ns, save):
    source.create(ns, make.job("done"))
    finish(source, ns, "done", "Succeeded")

    def expire(manifest):
        if manifest["kind"] == "Job":
            manifest["spec"]["ttlSecondsAfterFinished"] = 0

    assert kbackup.restore(save(), cluster=target.cluster, transforms=expire).complete
    eventually(lambda: target.list("Job", ns) == [])


def test_a_manual_selector_is_kept(source, target, ns, save):
    job = make.job(
        "manual",
        manualSelector=True,
        selector={"matchLabels": {"controller-uid": "mine"}},
        suspend=True,
    )
    job["spec"]["template"]["metadata"] = {"labels": {"controller-uid": "mine"}}
    source.create(ns, job)
    kbackup.restore(save(), cluster=target.cluster)
    assert target.get("Job", ns, "manual")["spec"]["selector"] == job["spec"]["selector"]


def test_a_cron_job_gets_its_jobs_back_and_catches_nothing_up(source, target, ns, save):
    spec = {
        "schedule": "0 0 1 1 *",
        "jobTemplate": {"spec": make.job("x")["spec"]},
        "suspend": True,
    }
    cron = source.create(ns, make.any("batch/v1", "CronJob", "yearly", spec=spec))
    source.create(
        ns,
        make.any(
            "batch/v1", "Job", "yearly-1", owner=cron, spec=make.job("x", suspend=True)["spec"]
        ),
    )
    source.set_status("CronJob", ns, "yearly", lastScheduleTime="2001-01-01T00:00:00Z")
    kbackup.restore(save(), cluster=target.cluster)
    restored = target.get("CronJob", ns, "yearly")
    assert "lastScheduleTime" not in restored["status"]
    assert owners(target.get("Job", ns, "yearly-1")) == [uid(restored)]


def test_a_bare_pod_passes_admission_elsewhere(source, target, ns, save):
    source.create(None, make.any("scheduling.k8s.io/v1", "PriorityClass", ns, value=10))
    target.create(
        None,
        make.any("scheduling.k8s.io/v1", "PriorityClass", ns, value=20, preemptionPolicy="Never"),
    )
    legacy = make.pod(
        "legacy",
        volumes=[{"name": "default-token-abcde", "secret": {"secretName": "default-token-abcde"}}],
    )
    legacy["spec"]["containers"][0]["volumeMounts"] = [
        {"name": "default-token-abcde", "mountPath": "/old"}
    ]
    mirror = make.pod("mirror", nodeName=ns, automountServiceAccountToken=False)
    mirror["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "hash"}
    with source.having(make.any("v1", "Node", ns)):
        source.create(ns, make.account("robot"), legacy, mirror, make.pod("over"))
        source.create(
            ns, make.pod("bare", serviceAccountName="robot", priorityClassName=ns, nodeName=ns)
        )
        debugger = {"spec": {"ephemeralContainers": [{"name": "debug", "image": "sh"}]}}
        source.patch("Pod", ns, "bare", debugger, "/ephemeralcontainers")
        source.set_status("Pod", ns, "over", phase="Succeeded")
        backup = save()
    report = kbackup.restore(backup, cluster=target.cluster)
    spec = target.get("Pod", ns, "bare")["spec"]
    assert (spec["priority"], spec.get("nodeName"), len(spec["volumes"])) == (20, None, 1)
    assert "default-token" not in str(target.get("Pod", ns, "legacy")["spec"])
    assert target.names("Pod", ns) == ["bare", "legacy"]
    assert "others may share it" in item(report, "PriorityClass", ns).reason
    assert item(kbackup.plan(backup, cluster=target.cluster), "Pod", "bare").action == "unchanged"


def test_limits_spare_older_objects_and_hold_controllers_back(source, target, ns, save):
    source.create(
        ns,
        make.pod("older"),
        make.config_map("a"),
        make.config_map("b"),
        make.deployment("web", replicas=0),
    )
    hard = {"pods": "3", "configmaps": "1"}
    defaults = {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}
    source.create(
        ns,
        make.any("v1", "ResourceQuota", "q", spec={"hard": hard}),
        make.any("v1", "LimitRange", "l", spec=defaults),
    )
    eventually(lambda: source.get("ResourceQuota", ns, "q")["status"].get("used"))
    source.patch("Deployment", ns, "web", {"spec": {"replicas": 9}})
    kbackup.restore(save(), cluster=target.cluster)
    eventually(lambda: "exceeded quota" in str(target.get("Deployment", ns, "web")["status"]))
    assert len(target.list("Pod", ns)) == 3
    assert target.get("Pod", ns, "older")["spec"]["containers"][0]["resources"] == {}
    assert {"a", "b"} <= set(target.names("ConfigMap", ns))


def test_a_quota_that_workloads_already_exceeded_comes_last(source, target, ns, save):
    source.create(ns, make.deployment("a"), make.deployment("b"))
    source.create(
        ns, make.any("v1", "ResourceQuota", "q", spec={"hard": {"count/deployments.apps": "1"}})
    )
    eventually(lambda: source.get("ResourceQuota", ns, "q")["status"].get("used"))
    assert (
        "over its limit"
        in item(kbackup.restore(save(), cluster=target.cluster), "ResourceQuota", "q").warnings[0]
    )
    assert target.names("Deployment", ns) == ["a", "b"]


def test_pod_security_is_kept_and_its_warnings_shown(source, target, ns, save):
    source.create(ns, make.pod("older"), make.deployment("web"))
    source.patch(
        "Namespace",
        None,
        ns,
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    report = kbackup.restore(save(), cluster=target.cluster, allow_partial=True)
    assert "violates PodSecurity" in item(report, "Pod", "older").reason
    assert 'would violate PodSecurity "restricted' in item(report, "Deployment", "web").warnings[0]


@pytest.mark.parametrize("kubelet", [True, False])
def test_wait_names_what_is_not_ready_and_why(source, target, ns, save, kubelet):
    source.create(
        ns, make.deployment("web", replicas=1), *([] if kubelet else [make.claim("data")])
    )

    def run_pods(event):
        if event.stage == "wait" and not event.finished:
            target.run_pods(ns, 1) if kubelet else eventually(lambda: target.list("Pod", ns))
            time.sleep(0.2)

    report = kbackup.restore(
        save(),
        cluster=target.cluster,
        wait=True,
        timeout=60 if kubelet else 1,
        progress=run_pods,
        allow_partial=not kubelet,
    )
    reasons = {each.kind: each.reason for each in report.not_ready}
    assert reasons.keys() == (set() if kubelet else {"Deployment", "PersistentVolumeClaim"})
    assert kubelet or "has not been scheduled" in reasons["Deployment"]
