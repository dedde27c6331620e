"""The plan says which workloads a quota will keep from getting their Pods."""

import pytest

import kbackup
from tests.support import make
from tests.support.kube import eventually


def quota(hard, **spec):
    return make.any("v1", "ResourceQuota", "limit", spec={"hard": hard, **spec})


def enforce(kube, ns, manifest):
    kube.create(ns, manifest)
    eventually(lambda: kube.get("ResourceQuota", ns, "limit")["status"].get("used"))


def deployment(name, replicas, **resources):
    manifest = make.deployment(name, replicas=replicas)
    manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = resources
    return manifest


def warned(result):
    found = {each.name: " ".join(each.warnings) for each in result.items}
    return {name: text for name, text in found.items() if "quota" in text}


def starved(kube, ns):
    """Wait until each ReplicaSet has its Pods or was refused one, and count the refused."""

    def states():
        found = []
        for each in kube.list("Deployment", ns):
            status = each["status"]
            refused = any(c["type"] == "ReplicaFailure" for c in status.get("conditions", ()))
            current = status.get("observedGeneration") == each["metadata"]["generation"]
            if not (current and (refused or status.get("replicas", 0) == each["spec"]["replicas"])):
                return None
            found.append(refused)
        return found

    return sum(eventually(states))


def test_a_saved_quota_that_was_exceeded(source, target, ns, save):
    source.create(ns, deployment("a", 2), deployment("b", 2), deployment("idle", 0))
    source.run_pods(ns, 4)
    enforce(source, ns, quota({"pods": "3"}))
    backup = save()

    def halve(manifest):
        if manifest["kind"] == "Deployment":
            manifest["spec"]["replicas"] //= 2

    assert not warned(kbackup.plan(backup, cluster=target.cluster, transforms=halve))
    assert not warned(kbackup.plan(backup, cluster=target.cluster, exclude_kinds="quota"))
    report = kbackup.restore(backup, cluster=target.cluster)
    assert warned(report).keys() == {"a", "b"}
    assert "pods would be 4, over its limit of 3" in warned(report)["a"]
    assert starved(target, ns)
    assert not warned(kbackup.plan(backup, cluster=target.cluster, existing="update"))


@pytest.mark.parametrize(
    ("limit", "resources", "says"),
    [
        (quota({"cpu": "1"}), {"requests": {"cpu": "600m"}}, "cpu would be 1.2,"),
        (quota({"requests.memory": "1Gi"}), {"limits": {"memory": "768Mi"}}, "would be 1536Mi,"),
        (quota({"limits.cpu": "8"}), {"requests": {"cpu": "1"}}, "must set limits.cpu"),
        (quota({"cpu": "1200m"}), {"requests": {"cpu": "0.6"}}, None),
        (quota({"pods": "1"}, scopes=["BestEffort"]), {"requests": {"cpu": "1"}}, None),
        (quota({"pods": "1"}, scopes=["BestEffort"]), {}, "pods would be 2,"),
    ],
)
@pytest.mark.slow_after_first
def test_a_live_quota_refuses_pods_just_when_it_is_said(
    source, target, ns, save, limit, resources, says
):
    source.create(ns, deployment("web", 2, **resources))
    enforce(target, target.new_namespace(ns), limit)
    warnings = warned(kbackup.restore(save(), cluster=target.cluster))
    assert starved(target, ns) == len(warnings) == (1 if says else 0)
    assert not says or says in warnings["web"]


def test_the_defaults_of_a_limit_range_count(source, target, ns, save):
    limits = [{"type": "Container", "default": {"cpu": "1"}}]
    source.create(ns, make.any("v1", "LimitRange", "defaults", spec={"limits": limits}))
    source.create(ns, deployment("web", 2))
    enforce(target, target.new_namespace(ns), quota({"cpu": "1500m"}))
    report = kbackup.restore(save(), cluster=target.cluster)
    assert "cpu would be 2," in warned(report)["web"]
    assert starved(target, ns)


def test_an_update_counts_only_the_pods_that_it_adds(source, ns, save, tmp_path):
    source.create(ns, deployment("web", 3))
    backup = save(kinds="deploy")
    source.patch("Deployment", ns, "web", {"spec": {"replicas": 2}})
    assert not starved(source, ns)
    source.run_pods(ns, 2)
    enforce(source, ns, quota({"pods": "3"}))
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))
    assert not warned(kbackup.plan(backup, cluster=tenant, existing="update"))
    source.patch("ResourceQuota", ns, "limit", {"spec": {"hard": {"pods": "2"}}})
    eventually(lambda: source.get("ResourceQuota", ns, "limit")["status"]["hard"]["pods"] == "2")
    assert "web" in warned(kbackup.restore(backup, cluster=tenant, existing="update"))
    assert starved(source, ns)


def test_one_list_finds_the_quotas_of_all_namespaces(source, ns, save, proxy):
    names = [ns, *(source.new_namespace(f"{ns}-{number}") for number in range(2))]
    for name in names:
        source.create(name, make.job("once"))
    backup = save(namespaces=names, kinds="jobs")
    for name in names:
        source.delete("Job", name, "once", propagationPolicy="Background")
    enforce(source, ns, quota({"pods": "0"}))
    front = proxy(source)
    plan = kbackup.plan(backup, cluster=front.cluster)
    assert [each.namespace for each in plan.items if each.warnings] == [ns]
    paths = [each.path for each in front.requests]
    assert [path for path in paths if "resourcequotas" in path] == ["/api/v1/resourcequotas"]
    assert sum("limitranges" in path for path in paths) == 1
