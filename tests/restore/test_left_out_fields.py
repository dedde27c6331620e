"""What a restore makes of the live fields that a hand-written manifest leaves out."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import item
from tests.support.offline import imported

pytestmark = pytest.mark.extended
ONE = {"matchLabels": {"app": "web"}}
MORE = {"matchLabels": {"app": "web", "tier": "front"}}


def policy(**spec):
    return make.any("networking.k8s.io/v1", "NetworkPolicy", "it", spec=spec)


def budget(version, selector):
    spec = {"minAvailable": 1, "selector": selector}
    return make.any(f"policy/{version}", "PodDisruptionBudget", "it", spec=spec)


def peer(**selectors):
    return {"ingress": [{"from": [selectors], "ports": [{"port": 80}]}]}


def placed(manifest, ns):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": ns}}


@pytest.mark.parametrize(
    ("manifest", "edit"),
    [
        (policy(podSelector={}), {"podSelector": ONE}),
        (policy(policyTypes=["Ingress"]), {"ingress": [{}]}),
        (policy(podSelector=ONE, ingress=None), {"ingress": [{}]}),
        (policy(podSelector={}), {"egress": [{}], "policyTypes": ["Ingress", "Egress"]}),
        (policy(**peer(podSelector=ONE)), peer(podSelector=ONE, namespaceSelector={})),
        (policy(**peer(podSelector=ONE, namespaceSelector={})), peer(podSelector=ONE)),
        (budget("v1", ONE), {"selector": MORE}),
        (budget("v1", {}), {"selector": None}),
        (budget("v1beta1", {"matchLabels": {}}), {"selector": ONE | {"matchExpressions": None}}),
        (make.service("it", selector={"app": "web"}), {"selector": MORE["matchLabels"]}),
    ],
)
def test_selectors_and_network_policies_count_whole(target, ns, store, manifest, edit):
    backup, kind = imported(store, "it", placed(manifest, ns)), manifest["kind"]
    kbackup.restore(backup, cluster=target.cluster)
    restored = target.get(kind, ns, "it")["spec"]
    assert not kbackup.diff(backup, target.cluster)
    target.patch(kind, ns, "it", {"spec": edit})
    assert kbackup.diff(backup, target.cluster)
    kbackup.restore(backup, cluster=target.cluster, existing="update")
    assert target.get(kind, ns, "it")["spec"] == restored


def test_a_replace_keeps_the_keys_and_labels_that_an_update_keeps(target, ns, store):
    live = make.config_map("it", {"a": "live", "kept": "only here"}) | {"immutable": True}
    live["metadata"]["labels"] = {"team": "shop"}
    target.new_namespace(ns)
    target.create(ns, live)
    backup = imported(store, "it", placed(make.config_map("it", {"a": "saved"}), ns))
    report = kbackup.restore(backup, cluster=target.cluster, existing="replace")
    now, row = target.get("ConfigMap", ns, "it"), item(report, "ConfigMap", "it")
    assert (row.action, now["data"]) == ("replace", {"a": "saved", "kept": "only here"})
    assert now["metadata"]["labels"] == {"team": "shop"}
    (warning,) = row.warnings
    assert "has also reset immutable, which the manifest leaves out" in warning


def test_an_update_of_a_container_keeps_its_other_fields(target, ns, store):
    def deployment(volume, **container):
        pod = {"containers": [{"name": "app", **container}], "volumes": [{"name": "v", **volume}]}
        manifest = placed(make.deployment("web"), ns)
        manifest["spec"]["template"]["spec"] = pod
        return manifest

    kept = {"args": ["--safe"], "securityContext": {"runAsNonRoot": True}}
    old = {
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "readinessProbe": {"exec": {"command": ["true"]}, "timeoutSeconds": 7},
    }
    target.create(
        target.new_namespace(ns), deployment({"emptyDir": {}}, image="app:1", **kept, **old)
    )
    new = {"image": "app:2", "env": [{"name": "A", "value": "1"}]}
    probe = {"tcpSocket": {"port": 80}}
    short = deployment({"configMap": {"name": "c"}}, readinessProbe=probe, **new)
    kbackup.restore(imported(store, "it", short), cluster=target.cluster, existing="update")
    pod = target.get("Deployment", ns, "web")["spec"]["template"]["spec"]
    assert pod["containers"][0].items() >= (kept | new).items()
    assert pod["containers"][0]["readinessProbe"].items() >= (probe | {"timeoutSeconds": 7}).items()
    assert pod["volumes"][0].keys() == {"name", "configMap"}
