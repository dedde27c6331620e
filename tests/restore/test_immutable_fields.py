"""`replace` knows an immutable field however the server words it, and deletes for nothing else."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item, uid
from tests.support.kube import eventually
from tests.support.offline import imported
from tests.support.proxy import admission

pytestmark = pytest.mark.extended

STORAGE = "storage.k8s.io/v1"
CLASS = {"provisioner": "a.example.com"}


def pairs(ns):
    """Objects of each built-in kind with an immutable field: as saved, and as they are later."""

    def two(version, kind, name, base, **later):
        name = f"{name}.{ns}" if kind == "CSIDriver" else f"{ns}-{name}"
        return make.any(version, kind, name, **base), make.any(version, kind, name, **base | later)

    def spec(manifest, **later):
        return manifest, {**manifest, "spec": manifest["spec"] | later}

    def devices(name):
        return {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": name}}]}}

    daemons = [make.workload("DaemonSet", "daemon", selector={"app": app}) for app in "ab"]
    for each in daemons:
        del each["spec"]["replicas"]
    user, quota = {"kind": "User", "name": ns}, {"hard": {"pods": "50"}}
    priority, claims = "scheduling.k8s.io/v1", "resource.k8s.io/v1"
    return [
        two(STORAGE, "StorageClass", "provisioner", CLASS, provisioner="b.example.com"),
        two(STORAGE, "StorageClass", "parameters", CLASS, parameters={"type": "ssd"}),
        two(STORAGE, "StorageClass", "policy", CLASS, reclaimPolicy="Retain"),
        two(STORAGE, "StorageClass", "mode", CLASS, volumeBindingMode="WaitForFirstConsumer"),
        two(STORAGE, "CSIDriver", "attach", {"spec": {}}, spec={"attachRequired": False}),
        two(
            STORAGE,
            "VolumeAttributesClass",
            "attributes",
            {"driverName": "a.example.com", "parameters": {"iops": "1"}},
            parameters={"iops": "2"},
        ),
        two(priority, "PriorityClass", "value", {"value": 1}, value=2),
        two(priority, "PriorityClass", "preemption", {"value": 1}, preemptionPolicy="Never"),
        two("node.k8s.io/v1", "RuntimeClass", "handler", {"handler": "a"}, handler="b"),
        two(
            "networking.k8s.io/v1",
            "IngressClass",
            "controller",
            {"spec": {"controller": "example.com/a"}},
            spec={"controller": "example.com/b"},
        ),
        two(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            "family",
            {"addressType": "IPv4", "endpoints": []},
            addressType="IPv6",
        ),
        two("v1", "ResourceQuota", "q", {"spec": quota}, spec=quota | {"scopes": ["Terminating"]}),
        two("v1", "Secret", "type", {"type": "example.com/a"}, type="example.com/b"),
        two("v1", "Secret", "sealed", {}, immutable=True),
        two("v1", "ConfigMap", "data", {"immutable": True}, binaryData={"a": "AA=="}),
        two("apps/v1", "ControllerRevision", "r", {"revision": 1, "data": {"a": 1}}, data={}),
        two(claims, "ResourceClaim", "claim", {"spec": devices("a")}, spec=devices("b")),
        two(
            claims,
            "ResourceClaimTemplate",
            "template",
            {"spec": {"spec": devices("a")}},
            spec={"spec": devices("b")},
        ),
        *(
            [make.binding(ns, "ClusterRole", role, user, kind=kind) for role in (ns, f"{ns}-b")]
            for kind in ("RoleBinding", "ClusterRoleBinding")
        ),
        *(
            [make.workload(kind, kind.lower(), selector={"app": kind + end}) for end in "ab"]
            for kind in ("Deployment", "ReplicaSet", "StatefulSet")
        ),
        daemons,
        spec(make.workload("StatefulSet", "policy"), podManagementPolicy="Parallel"),
        spec(make.service("headless", clusterIP="None"), clusterIP=""),
        spec(make.job("mode", suspend=True, completions=1), completionMode="Indexed"),
        spec(make.pod("restart"), restartPolicy="Never"),
        spec(make.pod("tolerations"), tolerations=[{"key": "a", "operator": "Exists"}]),
        spec(make.pod("deadline"), activeDeadlineSeconds=9000),
    ]


def test_every_kind_with_an_immutable_field_is_replaced(source, ns, save):
    saved, later = zip(*pairs(ns), strict=True)
    names = [each["metadata"]["name"] for each in saved]
    shared = [each for each in saved if not source._type(each["kind"])[2]]
    try:
        source.create(ns, *saved)
        backup = save(cluster_resources="all", names=names)
        for each in saved:
            source.delete(each["kind"], ns, each["metadata"]["name"], wait=False)
        for each in later:
            kind, name = each["kind"], each["metadata"]["name"]
            eventually(lambda: not source.get(kind, ns, name))
        source.create(ns, *later)
        given = {"cluster": source.cluster, "kinds": {each["kind"] for each in saved}}
        given |= {"allow_partial": True, "cluster_resources": "all"}
        updated = kbackup.restore(backup, existing="update", **given)
        replaced = kbackup.restore(backup, existing="replace", **given)
        for kind, name in zip((each["kind"] for each in saved), names, strict=True):
            assert "--existing replace" in item(updated, kind, name).reason, name
        assert actions(replaced, "replace") == {
            f"{m['kind']}/{m['metadata']['name']}" for m in saved
        }
        assert replaced.complete
    finally:
        source.remove(*shared)


def test_an_invalid_value_deletes_nothing(source, ns, store):
    def of(name, **fields):
        return make.any(STORAGE, "StorageClass", f"{ns}-{name}", **CLASS | fields)

    with source.having(of("alone"), of("both")) as live:
        invalid = {"mountOptions": ["a"], "allowedTopologies": [{"matchLabelExpressions": [{}]}]}
        saved = of("alone", **invalid), of("both", provisioner="b.example.com", **invalid)
        report = kbackup.restore(
            imported(store, "i", *saved),
            cluster=source.cluster,
            existing="replace",
            allow_partial=True,
        )
        for each in live:
            name = each["metadata"]["name"]
            assert "allowedTopologies" in item(report, "StorageClass", name).reason
            assert source.get("StorageClass", None, name) == each


def test_a_clash_with_a_live_default_is_not_taken_for_an_immutable_field(source, ns, store):
    live = source.create(ns, make.deployment("web"))
    saved = make.deployment("web", spec={"strategy": {"type": "Recreate"}})
    saved["metadata"]["namespace"] = ns
    backup = imported(store, "i", saved)
    kbackup.restore(backup, cluster=source.cluster, existing="replace", allow_partial=True)
    assert uid(source.get("Deployment", ns, "web")) == uid(live)


def test_what_could_not_finish_being_deleted_is_kept(source, ns, store):
    def revision(**data):
        meta = {"namespace": ns}
        return make.any("apps/v1", "ControllerRevision", "r", meta=meta, revision=1, data=data)

    # Any patch sorts these keys, and the server compares the bytes.
    live = source.create(ns, revision(b=1, a=1))
    backup = imported(store, "i", revision(a=2))
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace", allow_partial=True)
    assert "deletion would not end" in item(report, "ControllerRevision", "r").reason
    assert source.get("ControllerRevision", ns, "r") == live


def test_a_rule_of_a_definition_counts_as_immutability(source, ns, save):
    size = {"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]}
    schema = {"type": "object", "properties": {"size": size}}
    group = f"{ns}.example.com"
    with source.having(make.definition("Pool", group, schema=schema)):
        source.create(ns, make.any(f"{group}/v1", "Pool", "p", size=1))
        backup = save(kinds=f"pools.{group}")
        source.patch(f"Pool.{group}", ns, "p", {"size": 2})
        given = {"cluster": source.cluster, "existing": "replace", "allow_partial": True}
        reason = item(kbackup.restore(backup, **given), "Pool", "p").reason
        assert "self >= oldSelf" in reason
        assert f"pass --kind pools.{group}" in reason
        # A real deletion would wait up to 30 s for the garbage collector to learn of the new kind.
        report = kbackup.restore(backup, kinds=f"pools.{group}", dry_run="server", **given)
        assert item(report, "Pool", "p").action == "replace"


def test_a_webhook_that_refuses_the_update_deletes_nothing(source, ns, save):
    source.create(ns, make.config_map("c"))
    backup = save()
    live = source.patch("ConfigMap", ns, "c", {"data": {"key": "newer"}})
    with admission(
        source, ns, lambda r: r["operation"] == "UPDATE" and "immutable", ["configmaps"]
    ):
        given = {"cluster": source.cluster, "existing": "replace", "allow_partial": True}
        assert item(kbackup.restore(backup, **given), "ConfigMap", "c").action == "fail"
    assert source.get("ConfigMap", ns, "c") == live
