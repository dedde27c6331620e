"""Only what the target really makes is skipped, whatever labels a user has copied."""

import pytest

import kbackup
from kbackup._rules.builtin import cluster_made
from kbackup.testing import try_rule
from tests.support import make
from tests.support.checks import item

RBAC_KINDS = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
DEFAULTS = {"kubernetes.io/bootstrapping": "rbac-defaults"}
AUTOUPDATE = {"rbac.authorization.kubernetes.io/autoupdate": "true"}
LEADER = {"control-plane.alpha.kubernetes.io/leader": "{}"}


@pytest.mark.parametrize("prefix", ["", "system:", "system:controller:"])
def test_a_users_role_with_the_label_of_the_defaults_is_theirs(source, target, ns, save, prefix):
    name = prefix + ns
    role = make.role(name, "ClusterRole", labels=DEFAULTS, annotations=AUTOUPDATE)
    with source.having(role):
        backup = save(namespaces=None, kinds="clusterroles", names=[name, "view"])
        source.patch("ClusterRole", None, name, {"rules": []})
        assert [each.name for each in kbackup.diff(backup, source.cluster).items] == [name]
    report = kbackup.restore(backup, cluster=target.cluster)
    assert target.get("ClusterRole", None, name)["rules"] == role["rules"]
    assert item(report, "ClusterRole", "view").action == "skip"
    assert not kbackup.diff(backup, target.cluster)


def test_every_default_of_the_server_is_known_by_its_name_or_its_manager(source):
    defaults = [
        each | {"apiVersion": f"{make.RBAC}/v1", "kind": kind}
        for kind in RBAC_KINDS
        for each in source.list(kind, labelSelector="kubernetes.io/bootstrapping")
        if any(m["manager"] == "kube-apiserver" for m in each["metadata"]["managedFields"])
    ]
    assert len(defaults) > 100
    for each in defaults:
        metadata = each["metadata"]
        newer = each | {"metadata": metadata | {"name": "system:of-a-later-version"}}
        assert try_rule(cluster_made, newer).action == "skip"
        copied = each | {"metadata": metadata | {"name": "mine"}}
        assert try_rule(cluster_made, copied).action == "restore"
        del metadata["managedFields"]
        assert try_rule(cluster_made, each).action == "skip", metadata["name"]


def test_endpoints_written_by_hand_with_copied_labels_come_back(source, target, ns, save):
    labels = {
        "kubernetes.io/service-name": "db",
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
    }
    slice = make.any("discovery.k8s.io/v1", "EndpointSlice", "db", labels, addressType="IPv4")
    managed = {"endpoints.kubernetes.io/managed-by": "our-script"}
    source.create(ns, make.service("db", selector=None), slice)
    source.create(ns, make.any("v1", "Endpoints", "queue", managed))
    backup = save()
    kbackup.restore(backup, cluster=target.cluster)
    target.collect_garbage(ns)
    assert target.names("EndpointSlice", ns) == ["db"]
    assert target.names("Endpoints", ns) == ["queue"]
    assert not kbackup.diff(backup, target.cluster)


def api_service(automanaged, local=False):
    manifest = make.api_service("example.com", "shop")
    manifest["metadata"]["labels"] = {"kube-aggregator.kubernetes.io/automanaged": automanaged}
    if local:
        del manifest["spec"]["service"]
    return manifest


@pytest.mark.parametrize(
    ("manifest", "action"),
    [
        (api_service("onstart", local=True), "skip"),
        (api_service("true", local=True), "skip"),
        (api_service("onstart"), "restore"),
        (api_service("false"), "restore"),
        (make.any("v1", "ConfigMap", "lock", annotations=LEADER), "skip"),
        (make.any("v1", "ConfigMap", "c", annotations=LEADER, binaryData={"a": "YQ=="}), "restore"),
        (make.any("v1", "Endpoints", "e", annotations=LEADER, subsets=[{"ports": []}]), "restore"),
        (make.role("system:kube-dns", labels=DEFAULTS, meta={"namespace": "shop"}), "restore"),
    ],
)
def test_a_label_alone_does_not_skip(manifest, action):
    assert try_rule(cluster_made, manifest).action == action
