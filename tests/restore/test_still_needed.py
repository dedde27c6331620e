"""A deletion spares what Kubernetes ties to the object, and what a workload still uses."""

import json

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item
from tests.support.helm import Helm
from tests.support.kube import eventually

TIED = {"Endpoints/outside", "Secret/robot-key"}
USES = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "new", "key": "password"}}}]


def outside(**spec):
    service = make.service("outside", selector=None, **spec)
    return service, make.any("v1", "Endpoints", "outside", labels={"by": "hand"})


def robot():
    annotations = {"kubernetes.io/service-account.name": "robot"}
    token = make.any("v1", "Secret", "robot-key", annotations=annotations)
    return make.account("robot"), token | {"type": "kubernetes.io/service-account-token"}


@pytest.fixture
def prune(source):
    given = {"cluster": source.cluster, "prune": True, "allow_partial": True}
    return lambda backup, **more: kbackup.restore(backup, **given | more)


def test_endpoints_and_tokens_go_only_if_they_are_saved(source, ns, save, prune):
    backup = save()
    source.create(ns, *outside(), *robot())
    assert actions(prune(backup, kinds="svc,sa"), "fail") == {
        "Service/outside",
        "ServiceAccount/robot",
    }
    report = prune(backup)
    assert (report.complete, actions(report, "delete") >= TIED) == (True, True)
    assert actions(report.undo(), "create") >= TIED
    assert source.get("Endpoints", ns, "outside")["metadata"]["labels"] == {"by": "hand"}


def test_a_tie_that_is_newer_than_the_plan_holds_the_deletion_back(source, ns, save):
    backup, (service, endpoints), (account, token) = save(), outside(), robot()
    source.create(ns, service, account)
    plan = kbackup.plan(backup, cluster=source.cluster, prune=True)
    source.create(ns, endpoints, token)
    assert len(plan.apply(allow_partial=True).failures) == 2
    assert source.get("Endpoints", ns, "outside")


def test_a_service_is_not_replaced_at_the_cost_of_its_endpoints(source, ns, save):
    source.create(ns, *outside(clusterIP="127.96.0.231"))
    backup = save()
    source.delete("Service", ns, "outside")
    source.create(ns, *outside(clusterIP="127.96.0.232"))
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace", allow_partial=True)
    assert "hand-written Endpoints" in item(report, "Service", "outside").reason
    assert source.get("Endpoints", ns, "outside")


def test_what_a_workload_uses_goes_only_after_its_rollback(source, ns, save, prune, proxy):
    source.create(ns, make.deployment("web"))
    backup, through = save(), proxy(source)
    source.create(ns, make.secret("new"))
    source.patch("Deployment", ns, "web", make.deployment("web", env=USES))
    through.inject(lambda r: r.method == "PATCH", lambda r: r.refuse(403), times=99)
    for more in ({}, {"existing": "update", "kinds": "secrets"}):
        assert "still uses it" in item(prune(backup, **more), "Secret", "new").reason
    failed = actions(prune(backup, existing="update", cluster=through.cluster), "fail")
    assert (failed, source.names("Secret", ns)) == ({"Deployment/web", "Secret/new"}, ["new"])
    assert prune(backup, existing="update").complete
    assert source.names("Secret", ns) == []


@pytest.mark.extended
def test_helms_history_goes_back_only_with_its_objects(source, ns, save, prune, proxy, tmp_path):
    helm, through = Helm(source, ns, tmp_path), proxy(source)
    helm.upgrade(colour="red")
    backup = save()
    helm.upgrade(colour="blue", extra="true")
    through.inject(
        lambda r: r.method == "PATCH" and "settings" in r.path, lambda r: r.refuse(403), 99
    )
    update = {"existing": "update"}
    for more in ({}, update | {"kinds": "secrets"}, update | {"cluster": through.cluster}):
        assert not prune(backup, **more).complete
        assert (helm.history(), helm.colour()) == ({1: "superseded", 2: "deployed"}, "blue")
    assert prune(backup, **update).complete
    helm.assert_deployed(1, "red")


@pytest.mark.extended
def test_undo_leaves_one_revision_deployed(source, ns, save, tmp_path):
    helm = Helm(source, ns, tmp_path)
    helm.upgrade(colour="red")
    backup = save()
    helm.upgrade(colour="blue")
    report = kbackup.restore(backup, cluster=source.cluster, existing="update")
    helm.upgrade(colour="green")
    assert not report.undo(allow_partial=True).complete
    helm.assert_deployed(4, "green")


def test_a_rerun_is_partial_while_the_object_is_still_being_deleted(source, ns, save, prune):
    backup = save()
    source.create(ns, make.config_map("stuck", meta={"finalizers": ["example.com/wait"]}))
    for _ in range(2):
        assert "example.com/wait" in item(prune(backup, timeout="1s"), "ConfigMap", "stuck").reason
    source.patch("ConfigMap", ns, "stuck", {"metadata": {"finalizers": None}})
    assert prune(backup).complete


def test_undo_keeps_what_a_workload_that_it_must_leave_uses(source, ns, save, prune):
    source.create(ns, make.secret("new"), make.deployment("web", env=USES))
    backup = save()
    source.patch("Deployment", ns, "web", make.deployment("web"))
    source.delete("Secret", ns, "new")
    report = prune(backup, existing="update")
    source.patch("Deployment", ns, "web", {"spec": {"minReadySeconds": 3}})
    assert "still uses it" in item(report.undo(allow_partial=True), "Secret", "new").reason
    assert source.names("Secret", ns) == ["new"]


def test_undo_keeps_what_a_newer_workload_uses(source, ns, save):
    source.create(ns, make.secret("new"))
    backup = save()
    source.delete("Secret", ns, "new")
    report = kbackup.restore(backup, cluster=source.cluster)
    source.create(ns, make.deployment("web", env=USES))
    assert "still uses it" in item(report.undo(allow_partial=True), "Secret", "new").reason
    assert source.names("Secret", ns) == ["new"]


def test_what_an_operators_workload_uses_goes_only_after_its_owner(source, ns, save, prune):
    backup = save()
    source.create(ns, make.config_map("database"), make.secret("new"))
    web = make.deployment("web", env=USES)
    web["metadata"]["ownerReferences"] = [make.reference(source.get("ConfigMap", ns, "database"))]
    source.create(ns, web)
    assert "web still uses it" in item(prune(backup, kinds="secrets"), "Secret", "new").reason
    assert prune(backup).complete
    assert source.names("Secret", ns) == source.names("Deployment", ns) == []


def test_the_secrets_of_a_storage_driver_stay(source, ns, save, prune):
    backup = save()
    source.create(ns, make.secret("mount"), make.secret("provision"), make.secret("unused"))
    volume = make.volume(ns)
    volume["spec"]["csi"]["nodeStageSecretRef"] = {"name": "mount", "namespace": ns}
    prefix = "csi.storage.k8s.io/provisioner-secret"
    parameters = {f"{prefix}-name": "provision", f"{prefix}-namespace": ns}
    storage = make.any("storage.k8s.io/v1", "StorageClass", ns, provisioner="example.com/disk")
    with source.having(volume, storage | {"parameters": parameters}):
        assert actions(prune(backup), "fail") == {"Secret/mount", "Secret/provision"}
    assert sorted(source.names("Secret", ns)) == ["mount", "provision"]


def test_what_is_used_does_not_go_with_its_owner_or_from_an_account(source, ns, save, prune):
    backup = save()
    source.create(ns, make.config_map("maker"), make.secret("pull"))
    owner = source.get("ConfigMap", ns, "maker")["metadata"]["uid"]
    link = {"apiVersion": "v1", "kind": "ConfigMap", "name": "maker", "uid": owner}
    owned = make.secret("new", meta={"ownerReferences": [link | {"controller": True}]})
    account = make.account("robot") | {"imagePullSecrets": [{"name": "pull"}]}
    source.create(ns, owned, account, make.deployment("web", env=USES))
    report = prune(backup, kinds="secrets,configmaps")
    assert actions(report, "fail") == {"ConfigMap/maker", "Secret/pull"}
    assert sorted(source.names("Secret", ns)) == ["new", "pull"]


@pytest.mark.extended
def test_a_release_leaves_no_cluster_role_behind(source, ns, save, prune, tmp_path):
    backup = save()
    helm = Helm(source, ns, tmp_path, {"role.yaml": json.dumps(make.role(ns, "ClusterRole"))})
    helm.upgrade(colour="red")
    assert f"{ns} would stay behind" in prune(backup).failures[0].reason
    assert helm.history() == {1: "deployed"}
    source.delete("ClusterRole", None, ns)
    assert prune(backup).complete


@pytest.mark.extended
def test_undo_leaves_helms_history_if_an_object_stays(source, ns, save, prune, tmp_path):
    helm = Helm(source, ns, tmp_path)
    helm.upgrade(colour="red")
    backup = save()
    helm.upgrade(colour="blue")
    report = prune(backup, existing="update")
    source.patch("ConfigMap", ns, "settings", {"data": {"more": "theirs"}})
    assert not report.undo(allow_partial=True).complete
    helm.assert_deployed(1, "red")


@pytest.mark.extended
def test_a_release_is_not_rolled_back_without_its_cluster_role(source, ns, save, prune, tmp_path):
    role = make.role(ns, "ClusterRole", verbs=["{{ .Values.colour }}"])
    grant = make.binding(
        ns, "ClusterRole", ns, make.subject(ns, "default"), kind="ClusterRoleBinding"
    )
    templates = {"role.yaml": json.dumps(role), "grant.yaml": json.dumps(grant)}
    helm = Helm(source, ns, tmp_path, templates)
    helm.upgrade(colour="get")
    backup = save()
    helm.upgrade(colour="list")
    assert "--kind clusterroles" in prune(backup, existing="update").failures[0].reason
    source.delete("ClusterRoleBinding", None, ns)
    assert f"ClusterRole {ns}" in kbackup.diff(backup, source.cluster).warnings[0]
    for filters in ({"kinds": "clusterroles,clusterrolebindings"}, {"cluster_resources": "all"}):
        found = {(e.kind, e.change) for e in kbackup.diff(backup, source.cluster, **filters).items}
        assert found >= {("ClusterRole", "changed"), ("ClusterRoleBinding", "removed")}
        assert ("ClusterRole", "added") not in found
    kbackup.restore(backup, cluster=source.cluster, kinds="clusterroles", existing="update")
    assert prune(backup, existing="update").complete
    assert helm.history() == {1: "deployed"}
    helm("uninstall", "shop")


def test_a_rollback_that_replaces_no_pod_says_so_and_keeps_what_they_use(source, ns, save, prune):
    source.create(ns, make.deployment("web"))
    source.patch("Deployment", ns, "web", {"spec": {"paused": True}})
    backup = save()
    source.create(ns, make.secret("new"))
    pod = {"spec": {"volumes": [{"name": "new", "secret": {"secretName": "new"}}]}}
    source.patch("Deployment", ns, "web", {"spec": {"paused": False, "template": pod}})
    report = prune(backup, existing="update")
    assert actions(report, "fail") == {"Secret/new"}
    assert "its rollout is paused" in str(item(report, "Deployment", "web").warnings)


def test_a_finished_pod_does_not_fail_the_replacement_of_its_job(source, ns, save):
    source.create(ns, make.job("migrate", suspend=True))
    backup = save()
    source.delete("Job", ns, "migrate", propagationPolicy="Background")
    source.create(ns, make.job("migrate", completions=1, completionMode="Indexed"))
    (pod,) = eventually(lambda: source.list("Pod", ns))
    source.set_status("Pod", ns, pod["metadata"]["name"], phase="Succeeded")
    eventually(lambda: source.get("Job", ns, "migrate")["status"].get("completionTime"))
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace")
    assert "stays unowned" in str(item(report, "Job", "migrate").warnings)


def test_an_added_autoscaler_goes_before_its_workload_is_scaled_back(source, ns, save):
    source.create(ns, make.deployment("web"))
    backup = save()
    source.patch("Deployment", ns, "web", {"spec": {"replicas": 1}})
    scaled = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": scaled, "maxReplicas": 3}
    source.create(ns, make.any("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec))
    plan = kbackup.plan(backup, cluster=source.cluster, existing="update", prune=True)
    autoscaler, workload = (item(plan, k, "web") for k in ("HorizontalPodAutoscaler", "Deployment"))
    assert (autoscaler.action, workload.action) == ("delete", "update")
    assert autoscaler.wave < workload.wave
