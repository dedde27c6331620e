"""Beside a live original, a copy claims no balancer, address or name that the original holds."""

import json

import pytest

import kbackup
from kbackup._kube.external_claims import external_claims_of
from kbackup._kube.manifests import LAST_APPLIED
from kbackup._rules.builtin import external, hosts
from kbackup.testing import try_rule
from kbackup_plugins import argocd
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import eventually

ID = "kubernetes.digitalocean.com/load-balancer-id"
NAME = "service.beta.kubernetes.io/do-loadbalancer-name"
DNS = "external-dns.alpha.kubernetes.io/hostname"
INTERNAL = {"service.beta.kubernetes.io/do-loadbalancer-network": "INTERNAL"}
CLAIMS = {ID: "prod-id", NAME: "prod-name", DNS: "shop.example.com"}


def balancer(annotations, **spec):
    service = make.service("web", type="LoadBalancer", **spec)
    service["metadata"]["annotations"] = annotations
    return service


@pytest.fixture
def backup(source, ns, save):
    service = balancer(CLAIMS | INTERNAL, externalIPs=["192.0.2.1"], loadBalancerIP="192.0.2.2")
    service["metadata"]["annotations"][LAST_APPLIED] = json.dumps(service)
    source.create(ns, service)
    yield save(kinds="svc")
    # Whoever holds a claim in the cluster keeps it from the next test's copies.
    for namespace in source.names("Namespace", None):
        for name in source.names("Service", namespace) if namespace.startswith(ns) else ():
            source.delete("Service", namespace, name)


def claimed(service):
    text = json.dumps(service)
    return {each for each in (*CLAIMS.values(), "192.0.2.1", "192.0.2.2") if each in text}


def test_a_copy_gets_a_balancer_of_its_own_and_keeps_it(source, ns, backup):
    copy = f"{ns}-copy"
    clone = {"cluster": source.cluster, "namespace_map": {ns: copy}}
    (warning,) = item(kbackup.restore(backup, **clone), "Service", "web").warnings
    assert all(name in warning for name in (*CLAIMS, "spec.externalIPs", "spec.loadBalancerIP"))
    made = source.get("Service", copy, "web")
    assert not claimed(made)
    assert made["metadata"]["annotations"].keys() == {*INTERNAL, LAST_APPLIED}
    assert len(claimed(source.get("Service", ns, "web"))) == 5
    assert not actions(kbackup.plan(backup, existing="update", **clone), "update")

    own = {"metadata": {"annotations": {ID: "own-id"}}, "spec": {"loadBalancerIP": "192.0.2.9"}}
    source.patch("Service", copy, "web", own)
    assert not actions(kbackup.plan(backup, existing="update", **clone), "update")
    source.patch("Service", copy, "web", {"spec": {"selector": {"app": "wrong"}}})
    assert actions(kbackup.restore(backup, existing="update", **clone), "update") == {"Service/web"}
    updated = source.get("Service", copy, "web")
    assert not claimed(updated)
    assert updated["metadata"]["annotations"][ID] == "own-id"
    assert (updated["spec"]["loadBalancerIP"], updated["spec"]["selector"]) == (
        "192.0.2.9",
        {"app": "web"},
    )

    source.delete("Service", ns, "web")
    report = kbackup.restore(backup, existing="update", **clone)
    assert "it keeps" in item(report, "Service", "web").warnings[0]
    promoted = source.get("Service", copy, "web")
    assert promoted["metadata"]["annotations"][ID] == "own-id"
    assert promoted["spec"]["externalIPs"] == ["192.0.2.1"]


def test_a_renamed_copy_with_claims_of_its_own(source, ns, backup):
    def own_address(manifest):
        if manifest["kind"] == "Service":
            manifest["spec"]["externalIPs"].append("192.0.2.7")

    kbackup.restore(
        backup,
        cluster=source.cluster,
        rename={"svc/web": "old"},
        host_map={"example.com": "copy.test"},
        transforms=own_address,
    )
    made = source.get("Service", ns, "old")
    assert made["metadata"]["annotations"][DNS] == "shop.copy.test"
    assert made["spec"]["externalIPs"] == ["192.0.2.7"]
    assert not claimed(made)


def test_a_move_keeps_them_unless_the_original_cannot_be_read(source, ns, backup, tmp_path):
    source.delete("Service", ns, "web")
    theirs = source.new_namespace(f"{ns}-tenant")
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", theirs))
    kbackup.restore(backup, cluster=tenant, namespace_map={ns: theirs})
    assert not claimed(source.get("Service", theirs, "web"))
    report = kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: f"{ns}-moved"})
    assert len(claimed(source.get("Service", f"{ns}-moved", "web"))) == 5
    assert "not in this cluster" in item(report, "Service", "web").warnings[0]


def test_an_original_that_has_moved_keeps_its_claims(source, ns, backup):
    source.delete("Service", ns, "web")
    moved = source.new_namespace(f"{ns}-moved")
    source.create(moved, balancer(CLAIMS, externalIPs=["192.0.2.1"], loadBalancerIP="192.0.2.2"))
    kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: f"{ns}-copy"})
    assert not claimed(source.get("Service", f"{ns}-copy", "web"))


def test_a_cluster_ip_service_with_external_ips(source, ns, save):
    source.create(ns, make.service("web", externalIPs=["192.0.2.77"]))
    backup = save(kinds="svc")
    clone = {"cluster": source.cluster, "namespace_map": {ns: f"{ns}-copy"}}
    kbackup.restore(backup, **clone)
    assert "externalIPs" not in source.get("Service", f"{ns}-copy", "web")["spec"]
    assert not actions(kbackup.plan(backup, existing="update", **clone), "update")


def test_a_copy_does_not_write_to_the_originals_share(source, ns, save):
    share = {"name": "v", "nfs": {"server": "127.0.0.1", "path": f"/{ns}"}}
    source.create(ns, make.deployment("web", replicas=1, volumes=[share]))
    eventually(lambda: source.names("Pod", ns))
    backup, copy = save(), f"{ns}-copy"
    clone = {"cluster": source.cluster, "namespace_map": {ns: copy}}

    def planned(**options):
        return item(kbackup.plan(backup, **clone, **options), "Deployment", "web")

    def elsewhere(manifest):
        if manifest["kind"] == "Deployment":
            manifest["spec"]["template"]["spec"]["volumes"][0]["nfs"]["path"] = "/copy"

    report = kbackup.restore(backup, allow_partial=True, **clone)
    assert "original's data in its nfs volume v" in item(report, "Deployment", "web").reason
    assert source.names("Deployment", copy) == source.names("Pod", copy) == []
    assert not any(each["spec"]["replicas"] for each in source.list("ReplicaSet", copy))
    assert planned(transforms=elsewhere).action == "create"
    kbackup.restore(backup, paused=True, **clone)
    assert planned(existing="update").action == "fail"
    source.delete("Deployment", ns, "web")
    eventually(lambda: not source.names("Pod", ns) + source.names("ReplicaSet", ns))
    assert planned(existing="update").action == "update"


@pytest.mark.parametrize(
    ("volume", "mount", "action", "warnings"),
    [
        ({"iscsi": {"iqn": "a", "lun": 0}}, {}, "fail", 0),
        ({"azureFile": {"shareName": "a"}}, {}, "fail", 0),
        ({"gcePersistentDisk": {"pdName": "a", "readOnly": True}}, {}, "restore", 0),
        ({"cephfs": {"monitors": ["a"]}}, {"readOnly": True}, "restore", 0),
        ({"csi": {"driver": "a", "volumeAttributes": {"bucketName": "b"}}}, {}, "fail", 0),
        ({"csi": {"driver": "a", "volumeAttributes": {"size": "1Gi"}}}, {}, "restore", 0),
        ({"hostPath": {"path": "/var/log"}}, {}, "restore", 1),
        ({"emptyDir": {}}, {}, "restore", 0),
    ],
)
def test_which_inline_volumes_hold_a_copy_back(volume, mount, action, warnings):
    pod = make.pod("p", volumes=[{"name": "v", **volume}])
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "v", **mount}]
    result = copied(pod)
    assert (result.action, len(result.warnings)) == (action, warnings)
    assert try_rule(external, pod, live=[pod]).action == "restore"


def test_fixed_pod_addresses_leave_the_template_and_its_history_alike(source, ns, save):
    deployment = make.deployment("web")
    fixed = {"cni.projectcalico.org/ipAddrs": '["192.0.2.1"]'}
    deployment["spec"]["template"]["metadata"]["annotations"] = fixed
    source.create(ns, deployment)
    (history,) = eventually(lambda: source.names("ReplicaSet", ns))
    backup, copy = save(kinds="deploy,rs"), f"{ns}-copy"
    kbackup.restore(backup, cluster=source.cluster, namespace_map={ns: copy})
    assert not claimed(source.observed("Deployment", copy, "web"))
    assert source.names("ReplicaSet", copy) == [history]
    assert not claimed(source.get("ReplicaSet", copy, history))


def test_a_renamed_workload_does_not_join_the_originals_service(source, ns, save):
    source.create(ns, make.deployment("web", replicas=1), make.service("web"))
    backup = save(kinds="deploy")

    def planned(**options):
        plan = kbackup.plan(backup, cluster=source.cluster, rename={"deploy/web": "old"}, **options)
        return item(plan, "Deployment", "old")

    def relabel(manifest):
        if manifest["kind"] == "Deployment":
            manifest["spec"]["selector"]["matchLabels"]["app"] = "old"
            manifest["spec"]["template"]["metadata"]["labels"]["app"] = "old"

    assert "the Service web would send it" in planned().reason
    assert (planned().action, planned(paused=True).action) == ("fail", "create")
    relabelled = planned(transforms=relabel)
    assert (relabelled.action, relabelled.warnings) == ("create", ())
    source.delete("Deployment", ns, "web")
    assert planned().action == "create"


def copied(manifest, rules=external, live=(), **arguments):
    manifest["metadata"]["namespace"] = "shop"
    return try_rule(
        rules, manifest, live=[manifest, *live], namespace_map={"shop": "copy"}, **arguments
    )


PUBLIC = {"loadBalancer": {"ingress": [{"ip": "1.1.1.1"}]}}


def test_every_annotation_in_the_table_is_removed_also_from_a_gateway():
    names = [c.path[2] for c in external_claims_of("Service") if len(c.path) == 3]
    annotations = {name: f"value-{at}" for at, name in enumerate(names)} | INTERNAL
    assert len(names) > 80
    result = copied(balancer(annotations) | {"status": PUBLIC})
    assert result.manifest["metadata"]["annotations"] == INTERNAL
    spec = {"addresses": [{"value": "a"}], "infrastructure": {"annotations": {ID: "b"} | INTERNAL}}
    result = copied(make.any("gateway.networking.k8s.io/v1", "Gateway", "g", spec=spec))
    assert result.manifest["spec"] == {"infrastructure": {"annotations": INTERNAL}}


@pytest.mark.parametrize(
    ("name", "value", "left"),
    [
        (
            "cloud.google.com/neg",
            {"ingress": True, "exposed_ports": {"80": {"name": "prod"}}},
            {"ingress": True, "exposed_ports": {"80": {}}},
        ),
        (
            "k8s.v1.cni.cncf.io/networks",
            [{"name": "lan", "ips": ["192.0.2.1/24"], "mac": "02:00:00:00:00:01"}],
            [{"name": "lan"}],
        ),
    ],
)
def test_a_claim_is_taken_out_of_an_annotation_that_says_more(name, value, left):
    manifest = balancer({}) if "google" in name else make.pod("p")
    manifest["metadata"]["annotations"] = {name: json.dumps(value)}
    assert json.loads(copied(manifest).manifest["metadata"]["annotations"][name]) == left
    manifest["metadata"]["annotations"] = {name: "not,json"}
    assert copied(manifest).manifest["metadata"]["annotations"] == {name: "not,json"}


def test_a_copy_stays_in_the_pool_of_its_original_and_may_ask_for_dhcp():
    pooled = balancer({"metallb.io/ip-allocated-from-pool": "lan"}, loadBalancerIP="192.0.2.1")
    assert copied(pooled).manifest["metadata"]["annotations"]["metallb.io/address-pool"] == "lan"
    dhcp = copied(balancer({}, loadBalancerIP="0.0.0.0"))
    assert (dhcp.manifest["spec"]["loadBalancerIP"], dhcp.warnings) == ("0.0.0.0", ())


def test_an_earlier_copy_that_has_the_claim_is_warned_of():
    earlier = balancer({ID: "prod-id"})
    earlier["metadata"]["namespace"] = "copy"
    (warning,) = copied(balancer({ID: "prod-id"}), live=[earlier]).warnings
    assert f"already has the original's {ID}" in warning


def test_a_claim_that_a_neighbour_has_taken_over_is_removed():
    saved, successor = balancer({}, loadBalancerIP="1.1.1.1"), balancer({}) | {"status": PUBLIC}
    saved["metadata"]["namespace"] = "shop"
    successor["metadata"] |= {"namespace": "shop", "name": "web-2"}
    result = try_rule(external, saved, live=[successor], namespace_map={"shop": "copy"})
    assert "loadBalancerIP" not in result.manifest["spec"]


BETA, ALB = "service.beta.kubernetes.io/", "alb.ingress.kubernetes.io/"
ALIBABA = f"{BETA}alibaba-cloud-loadbalancer-"


def binding(labels=None):
    spec = {"targetGroupARN": "arn"}
    return make.any("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "b", labels, spec=spec)


def network(**ipam):
    spec = {"config": json.dumps({"plugins": [{"ipam": ipam}]})}
    return make.any("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "n", spec=spec)


@pytest.mark.parametrize(
    ("manifest", "action"),
    [
        (balancer({f"{ALIBABA}id": "lb"}), "fail"),
        (balancer({f"{ALIBABA}id": "lb", f"{ALIBABA}address-type": "intranet"}), "restore"),
        (balancer({"service.kubernetes.io/tke-existed-lbid": "lb"}), "fail"),
        (
            balancer(
                {
                    f"{BETA}exoscale-loadbalancer-{n}": v
                    for n, v in [("id", "a"), ("external", "true")]
                }
            ),
            "fail",
        ),
        (
            make.any(
                "gateway.networking.k8s.io/v1",
                "Gateway",
                "g",
                spec={"addresses": [{"type": "Hostname", "value": "internal.infra.svc"}]},
            ),
            "fail",
        ),
        (binding(), "fail"),
        (binding({"service.k8s.aws/stack-name": "web"}), "skip"),
        (network(type="static", addresses=[{"address": "192.0.2.1/24"}]), "fail"),
        (network(type="dhcp"), "restore"),
    ],
)
def test_an_object_is_held_back_if_it_cannot_do_without_the_claim(manifest, action):
    assert copied(manifest).action == action
    assert try_rule(external, manifest).action == "restore"


def test_an_ingress_leaves_its_group_unless_that_guards_it():
    def member(name, **more):
        annotations = {f"{ALB}group.name": "prod"} | {ALB + k: v for k, v in more.items()}
        meta, spec = {"namespace": "shop"}, {"rules": [{"host": "a.com"}]}
        return make.any(
            "networking.k8s.io/v1", "Ingress", name, None, annotations, None, meta, spec=spec
        )

    rules, mapped = [hosts.map_hosts, external.release_external_claims], {"a.com": "b.com"}
    assert "annotations" not in copied(member("web"), rules, host_map=mapped).manifest["metadata"]
    guard = member("guard", **{"inbound-cidrs": "192.0.2.0/24"})
    assert "restrictions" in copied(member("web"), rules, saved=[guard], host_map=mapped).reason


def test_a_second_argo_application_must_have_another_destination():
    def application(namespace):
        spec = {"destination": {"namespace": namespace}}
        return make.any("argoproj.io/v1alpha1", "Application", "a", spec=spec)

    assert copied(application("prod"), argocd).action == "fail"
    assert copied(application("shop"), argocd).manifest["spec"]["destination"] == {
        "namespace": "copy"
    }
