"""What the server generates or respells is neither drift nor worth a warning."""

import kbackup
from tests.support import make
from tests.support.checks import actions, item
from tests.support.offline import imported


def with_limits(manifest, **limits):
    spec = manifest["spec"].get("template", manifest)["spec"]
    spec["containers"][0] |= {"resources": {"limits": limits}, "imagePullPolicy": ""}
    return manifest


def written_by_hand(ns):
    scratch = [{"name": "scratch", "emptyDir": {"sizeLimit": "0.5Gi"}}]
    pod = make.pod(
        "p", volumes=scratch, tolerations=[{"operator": "Exists", "effect": "NoSchedule"}]
    )
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "scratch", "mountPath": "/tmp"}]
    claim = make.claim("c", resources={"requests": {"storage": "1024Mi"}})
    claim["metadata"] |= {"finalizers": ["example.com/keep"], "creationTimestamp": None}
    limits = {"limits": [{"type": "Container", "max": {"cpu": 64.0}}]}
    return [
        with_limits(pod, cpu=0.25, memory="0.1Gi"),
        with_limits(make.deployment("d", replicas=1), cpu="1000m"),
        claim,
        make.service(
            "s", [{"port": 80, "targetPort": 0, "nodePort": None}], type="NodePort", clusterIP=""
        ),
        make.any("v1", "Secret", "folded", data={"key": "aHVu\ndGVy\n"}),
        make.config_map("m", {"cpu": "1000m", "flag": ""}),
        make.any("v1", "LimitRange", "l", spec=limits),
        make.any("v1", "ResourceQuota", "q", spec={"hard": {"pods": 1000}}),
        make.role("r") | {"apiVersion": f"{make.RBAC}/v1beta1"},
        make.binding("b", "Role", "r", {"kind": "User", "name": "u", "apiGroup": ""}),
    ]


def changed(backup, kube):
    found = kbackup.diff(backup, kube.cluster)
    return {(each.name, field.path) for each in found.items for field in each.fields}


def test_imported_manifests_come_to_rest_and_real_changes_show(source, ns, store):
    backup = imported(store, "hand", *written_by_hand(ns), default_namespace=ns)
    report = kbackup.restore(backup, cluster=source.cluster)
    assert [w for each in report.items for w in each.warnings if "defaulting" in w] == []
    source.observed("Deployment", ns, "d")
    assert not kbackup.diff(backup, source.cluster).items
    again = kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert {each.action for each in again.items} == {"unchanged"}

    pod = source.get("Pod", ns, "p")["spec"]
    slower = with_limits(make.deployment("d", replicas=1), cpu="300m")
    source.patch("Deployment", ns, "d", slower)
    source.patch("ConfigMap", ns, "m", {"data": {"cpu": "1", "flag": None}})
    source.patch("Role", ns, "r", {"rules": None})
    containers = [pod["containers"][0] | {"image": "app:2"}]
    source.patch("Pod", ns, "p", {"spec": {"containers": containers}})
    assert changed(backup, source) == {
        ("d", "spec.template.spec.containers[name=app].resources.limits.cpu"),
        ("m", "data.cpu"),
        ("m", "data.flag"),
        ("p", "spec.containers[name=app].image"),
        ("r", "rules"),
    }
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert source.get("Pod", ns, "p")["spec"] == pod
    assert changed(backup, source) == set()


def test_a_transforms_quantity_comes_to_rest(source, target, ns, save):
    source.create(ns, make.deployment("d"))

    def limit(manifest):
        if manifest["kind"] == "Deployment":
            manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = {
                "limits": {"cpu": 0.5}
            }

    backup = save(kinds="deploy")
    options = {"cluster": target.cluster, "transforms": limit, "existing": "update"}
    assert item(kbackup.restore(backup, **options), "Deployment", "d").warnings == ()
    assert not actions(kbackup.plan(backup, **options), "update")


def test_a_pod_made_anew_differs_only_in_what_was_chosen(source, ns, save):
    source.create(ns, make.pod("same"), make.pod("pinned", nodeName="a"))
    backup = save()
    for name in ("same", "pinned"):
        source.delete("Pod", ns, name, gracePeriodSeconds=0)
    source.create(ns, make.pod("same"), make.pod("pinned", nodeName="b"))
    assert changed(backup, source) == {("pinned", "spec.nodeName")}


def test_a_backup_of_an_older_cluster_comes_to_rest(source, target, ns, store):
    """The saved objects are made to look as Kubernetes 1.21 gives them."""
    service, workload = source.create(ns, make.service("s"), make.deployment("d"))
    del service["spec"]["internalTrafficPolicy"]
    workload["spec"]["template"]["metadata"]["creationTimestamp"] = None
    job = source.create(ns, make.job("j", suspend=True))
    del job["spec"]["template"]["metadata"]["labels"]["batch.kubernetes.io/job-name"]
    del job["spec"]["podReplacementPolicy"]
    flow = source.get("FlowSchema", None, "probes")
    flow["apiVersion"] = "flowcontrol.apiserver.k8s.io/v1beta1"
    flow["metadata"] |= {"name": ns, "annotations": None}
    backup = imported(store, "old", service, workload, job, flow)
    report = kbackup.restore(backup, cluster=target.cluster)
    assert actions(report, "skip") == {f"FlowSchema/{ns}"}
    assert [each.warnings for each in report.items if each.warnings] == []
    target.observed("Deployment", ns, "d")
    assert not kbackup.diff(backup, target.cluster).items
    assert not actions(kbackup.plan(backup, cluster=target.cluster, existing="update"), "update")
