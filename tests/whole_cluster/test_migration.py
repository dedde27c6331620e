"""A cluster like EKS's is restored into one like kubeadm's."""

import json

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import Kube, eventually
from tests.whole_cluster import providers
from tests.whole_cluster.providers import SYSTEM

pytestmark = pytest.mark.extended

ADDON_KINDS = ("DaemonSet", "Deployment", "ConfigMap", "Secret", "ClusterRole", "StorageClass")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The backup of a cluster that is gone, and its applications' objects."""
    with Sandbox() as sandbox:
        old = Kube(sandbox)
        blocking, applications = providers.like_eks(old), providers.applications(old)
        pod = eventually(lambda: old.list("Pod", "shop"))[0] | {"apiVersion": "v1", "kind": "Pod"}
        of_pod = old.create("shop", make.config_map("of-a-pod", owner=pod))
        node = old.get("Node", None, "ip-10-0-0-1")
        old.create(
            "shop", make.secret("of-that", owner=of_pod), make.secret("of-a-node", owner=node)
        )
        old.create(None, *blocking)
        backup = kbackup.backup(tmp_path_factory.mktemp("store"), "eks", cluster=old.cluster)
    return backup, applications


@pytest.fixture(scope="module")
def new():
    with Sandbox(api_server_flags=["--enable-bootstrap-token-auth"]) as sandbox:
        kube = Kube(sandbox)
        providers.like_kubeadm(kube)
        yield kube


def accepts_token(kube, id):
    review = {"kind": "TokenReview", "spec": {"token": f"{id}.{id * 2}0000"}}
    answer = kube.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
    return answer["status"].get("authenticated", False)


def contents_of(kube):
    return {
        (kind, each["metadata"].get("namespace"), each["metadata"]["name"]): json.dumps(
            [each["metadata"]["uid"], *map(each.get, ("spec", "data", "provisioner"))]
        )
        for kind in ADDON_KINDS
        for each in kube.list(kind)
    }


@pytest.mark.slow
def test_the_plan_opens_with_what_the_target_lacks(saved, new):
    plan = kbackup.plan(saved[0], cluster=new.cluster)
    lacking = {(each.kind, each.name): "" for each in plan.lacking}
    for each in plan.lacking:
        lacking[each.kind, each.name] += each.reason
        assert each.reason in item(plan, each.kind, each.name).warnings
    expected = {
        ("PersistentVolumeClaim", "cache"): ["--map-storage-class gp3:local-path"],
        ("StorageClass", "gp3"): ["lacks the provisioner ebs.csi.aws.com"],
        ("Ingress", "web"): ["ingress class alb", "one of nginx"],
        ("Ingress", "old"): ["serve the ingress class gce"],
        ("Deployment", "batch"): ["labels pool=batch", "runtime class gvisor"],
        ("Service", "web"): ["new address in place of old.elb.example"],
        ("SealedSecret", "db"): ["finalizer bitnami.com/keep"],
    }
    assert lacking.keys() == expected.keys()
    for key, parts in expected.items():
        assert all(part in lacking[key] for part in parts), lacking[key]
    assert {each.name for each in plan.cluster_wide} == {"eks-admin", "log-shipper"}
    text = str(plan)
    titles = ["What the target lacks", "What acts on the whole cluster", "By namespace"]
    assert sorted(titles, key=text.index) == titles
    written = text.partition("To be written")[2]
    assert written.index("Namespace") < written.index("CustomResourceDefinition")
    assert "as a part of its network" in item(plan, "DaemonSet", "aws-node").reason
    mapped = kbackup.plan(saved[0], cluster=new.cluster, storage_class_map={"gp3": "local-path"})
    assert not item(mapped, "PersistentVolumeClaim", "cache").warnings


@pytest.mark.parametrize(
    "asking", [{"with_infrastructure": True}, {"namespaces": SYSTEM}, {"names": "aws-node"}]
)
def test_infrastructure_comes_when_it_is_asked_for(saved, new, asking):
    created = actions(kbackup.plan(saved[0], cluster=new.cluster, **asking), "create")
    assert {"DaemonSet/aws-node", "ClusterRoleBinding/aws-node", "ClusterRole/aws-node"} <= created


def test_the_applications_come_back_and_the_target_still_works(saved, new):
    (backup, applications), before = saved, contents_of(new)
    report = kbackup.restore(backup, cluster=new.cluster, existing="update", prune=True)
    for namespace, manifest in applications:
        kind = manifest["kind"].replace("SealedSecret", "SealedSecret.bitnami.com")
        assert new.get(kind, namespace, manifest["metadata"]["name"]), manifest["metadata"]
    created = {each.partition("/")[2] for each in actions(report, "create")}
    wanted = {manifest["metadata"]["name"] for _, manifest in applications}
    history = {
        each.name for each in report.items if each.kind in ("ReplicaSet", "ControllerRevision")
    }
    assert created - wanted - history == {"shop", "gp3", "sealedsecrets.bitnami.com"}
    assert not actions(report, "delete") | actions(report, "update")
    assert before.items() <= contents_of(new).items()

    new.create(new.new_namespace("later"), make.service("later"))
    new.delete("Namespace", None, "later")
    assert accepts_token(new, "uvwxyz")
    assert not accepts_token(new, "abcdef")

    # The garbage collector learns of a new kind only at its next discovery.
    new.create("shop", make.any("bitnami.com/v1", "SealedSecret", "probe"))
    new.delete("SealedSecret.bitnami.com", "shop", "probe", propagationPolicy="Orphan")
    undone = kbackup.undo(backup.store, cluster=new.cluster, delete_claims=True, timeout="8s")
    assert "so the undo did" in item(undone, "SealedSecret", "db").warnings[-1]
    assert not new.get("Namespace", None, "shop")


def test_prune_spares_infrastructure_that_was_added_to_the_same_cluster(new, store):
    backup = kbackup.backup(store, cluster=new.cluster)
    added = [
        providers.daemon_set("other-network", host_path="/etc/cni/net.d", serviceAccountName="net"),
        *providers.granted("net"),
        providers.bootstrap_token("ghijkl"),
        make.config_map("junk"),
    ]
    new.create(SYSTEM, *added)
    plan = kbackup.plan(backup, cluster=new.cluster, prune=True)
    assert actions(plan, "delete") == {"ConfigMap/junk"}
