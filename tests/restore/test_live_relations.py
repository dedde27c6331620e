"""A decision also holds for owners and dependents, and for what Kubernetes does next."""

import threading

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, owners, uid
from tests.support.kube import eventually

HOLD = {"finalizers": ["example.com/hold"]}


def release(kube, ns, name):
    kube.patch("ConfigMap", ns, name, {"metadata": {"finalizers": None}})


def test_an_owner_that_is_made_anew_after_the_plan_keeps_its_dependents(source, ns, save):
    source.create(ns, make.secret("child", owner=source.create(ns, make.config_map("parent"))))
    backup = save()
    source.delete("Secret", ns, "child")
    plan = kbackup.plan(backup, cluster=source.cluster)
    source.delete("ConfigMap", ns, "parent")
    parent = source.create(ns, make.config_map("parent"))
    plan.apply()
    source.collect_garbage(ns)
    assert owners(source.get("Secret", ns, "child")) == [uid(parent)]


@pytest.mark.parametrize("finalizer_deletes", [False, True])
def test_the_dependents_of_a_finalizing_owner_survive_it(
    source, ns, save, proxy, finalizer_deletes
):
    parent = source.create(ns, make.config_map("parent", meta=HOLD))
    child = source.create(ns, make.secret("child", owner=parent))
    grandchild = source.create(ns, make.account("grandchild", owner=child))
    backup, through, done = save(), proxy(source), threading.Event()
    source.delete("ConfigMap", ns, "parent", wait=False)

    def finalize(_):
        if finalizer_deletes:
            source.delete("Secret", ns, "child", propagationPolicy="Orphan")
        release(source, ns, "parent")
        done.set()

    through.inject(lambda r: r.method == "POST" and r.path.endswith("/configmaps"), finalize)
    report = kbackup.restore(backup, cluster=through.cluster)
    assert done.is_set()
    source.collect_garbage(ns)
    live = source.get("Secret", ns, "child")
    assert owners(live) == [uid(source.get("ConfigMap", ns, "parent"))] != [uid(parent)]
    assert item(report, "Secret", "child").action == ("create" if finalizer_deletes else "update")
    assert (uid(live) != uid(child)) == finalizer_deletes
    assert uid(source.get("ServiceAccount", ns, "grandchild")) == uid(grandchild)
    assert_unmarked(source, ns, "Secret")
    release(source, ns, "parent")


def test_a_dependent_restored_alone_is_kept_from_its_owners_owner(source, ns, save):
    parent = source.create(ns, make.config_map("parent", meta=HOLD))
    child = source.create(ns, make.secret("child", owner=parent))
    source.create(ns, make.account("grandchild", owner=child))
    backup = save()
    source.delete("ConfigMap", ns, "parent", wait=False)
    report = kbackup.restore(backup, cluster=source.cluster, kinds="sa")
    release(source, ns, "parent")
    eventually(lambda: source.get("Secret", ns, "child") is None)
    source.collect_garbage(ns)
    assert owners(source.get("ServiceAccount", ns, "grandchild")) == []
    assert "left unowned" in item(report, "ServiceAccount", "grandchild").warnings[0]


def test_an_owner_that_a_tenant_cannot_read_is_not_taken_for_gone(source, ns, save, tmp_path):
    with source.having(make.role(ns, "ClusterRole")) as (role,):
        source.create(ns, make.secret("child", owner=role))
        tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))
        assert not kbackup.plan(save(kinds="secret"), cluster=tenant).waves


def test_a_tenant_links_without_the_flag_that_it_may_not_set(source, target, ns, save, tmp_path):
    source.create(ns, make.deployment("web"))
    (history,) = eventually(lambda: source.names("ReplicaSet", ns))
    tenant = kbackup.Cluster(target.tenant(tmp_path / "tenant", target.new_namespace(ns)))
    report = kbackup.restore(save(), cluster=tenant)
    assert owners(target.get("ReplicaSet", ns, history)) == [
        uid(target.get("Deployment", ns, "web"))
    ]
    assert_unmarked(target, ns, "ReplicaSet")
    # Unless the Deployment's controller adopted it first.
    (reference,) = target.get("ReplicaSet", ns, history)["metadata"]["ownerReferences"]
    assert reference.get("blockOwnerDeletion") or item(report, "ReplicaSet", history).warnings


@pytest.mark.parametrize("owner_is_live", [False, True])
def test_a_secret_is_linked_without_the_flag_too(source, target, ns, save, tmp_path, owner_is_live):
    child = make.secret("child", owner=source.create(ns, make.config_map("parent")))
    child["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = True
    source.create(ns, child)
    tenant = kbackup.Cluster(target.tenant(tmp_path / "tenant", target.new_namespace(ns)))
    if owner_is_live:
        target.create(ns, make.config_map("parent"))
    report = kbackup.restore(save(), cluster=tenant)
    assert "without blockOwnerDeletion" in item(report, "Secret", "child").warnings[0]
    assert owners(target.get("Secret", ns, "child")) == [uid(target.get("ConfigMap", ns, "parent"))]
    assert_unmarked(target, ns, "Secret")


def test_a_namespace_that_cannot_be_updated_fails_alone(source, ns, save, tmp_path):
    source.create(ns, make.config_map("c"))
    backup = save()
    source.delete("ConfigMap", ns, "c")
    source.patch("Namespace", None, ns, {"metadata": {"labels": {"added": "later"}}})
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))
    report = kbackup.restore(backup, cluster=tenant, existing="update", allow_partial=True)
    assert actions(report, "fail") == {f"Namespace/{ns}"}
    assert source.get("ConfigMap", ns, "c")


def test_a_diffs_plan_changes_only_what_the_diff_showed(source, ns, store):
    with source.having(make.role(ns, "ClusterRole")):
        source.create(ns, make.binding("b", "ClusterRole", ns, make.subject(ns, "default")))
        backup = kbackup.backup(store, cluster=source.cluster, kinds="ns,clusterroles,rolebindings")
        source.delete("RoleBinding", ns, "b")
        for kind in ("Namespace", "ClusterRole"):
            source.patch(kind, None, ns, {"metadata": {"labels": {"added": "later"}}})
        kbackup.diff(backup, source.cluster, namespaces=ns, kinds="rolebindings").plan().apply()
        assert source.get("RoleBinding", ns, "b")
        for kind in ("Namespace", "ClusterRole"):
            assert source.get(kind, None, ns)["metadata"]["labels"]["added"] == "later"


def test_a_renamed_copy_leaves_the_originals_dependents_alone(source, ns, save):
    web = source.create(ns, make.deployment("web", replicas=1))
    source.create(ns, make.secret("child", owner=web))
    eventually(lambda: source.list("Pod", ns))
    backup = save()
    source.patch("Deployment", ns, "web", {"spec": {"replicas": 3}})
    source.patch("Secret", ns, "child", {"data": {"more": ""}})
    eventually(lambda: len(source.list("Pod", ns)) == 3)
    pods, child = source.uids("Pod", ns), source.get("Secret", ns, "child")
    report = kbackup.restore(
        backup, cluster=source.cluster, rename={"deploy/web": "web-old"}, existing="update"
    )
    assert (actions(report, "create"), actions(report, "update")) == ({"Deployment/web-old"}, set())
    eventually(lambda: len(source.list("Pod", ns)) == 4)
    assert pods.items() < source.uids("Pod", ns).items()
    assert source.get("Secret", ns, "child") == child


@pytest.fixture
def running(source, ns, save):
    source.create(ns, make.deployment("web", replicas=3))
    eventually(lambda: len(source.list("Pod", ns)) == 3)
    return save()


def editing(**changes):
    def edit(manifest):
        if manifest["kind"] == "Deployment":
            manifest["spec"] |= changes

    return edit


def started_images(kube, ns):
    for history in kube.names("ReplicaSet", ns):
        kube.observed("ReplicaSet", ns, history)
    return [pod["spec"]["containers"][0]["image"] for pod in kube.list("Pod", ns)]


def test_restored_history_starts_no_pod_by_itself(target, ns, running):
    kbackup.restore(running, cluster=target.cluster, transforms=editing(replicas=0))
    target.observed("Deployment", ns, "web")
    assert started_images(target, ns) == []
    assert [each["metadata"]["generation"] for each in target.list("ReplicaSet", ns)] == [1]


def test_a_changed_template_starts_only_the_new_image(target, ns, running):
    template = make.deployment("web", image="app:2")["spec"]["template"]
    kbackup.restore(running, cluster=target.cluster, transforms=editing(template=template))
    eventually(lambda: len(target.list("Pod", ns)) >= 3)
    assert started_images(target, ns) == ["app:2"] * 3


def test_a_failed_deployment_leaves_no_pods(target, ns, running):
    given = {"cluster": target.cluster, "allow_partial": True}
    assert not kbackup.restore(running, transforms=editing(replicas=-1), **given).complete
    assert started_images(target, ns) == []
    assert kbackup.restore(running, **given).complete
    eventually(lambda: len(target.list("Pod", ns)) == 3)
    assert len(target.list("ReplicaSet", ns)) == 1


def test_a_replica_set_that_is_restored_without_its_deployment_runs(target, ns, running):
    kbackup.plan(running, cluster=target.cluster).narrow(kinds="rs").apply()
    eventually(lambda: len(target.list("Pod", ns)) == 3)


def test_a_cron_job_knows_its_restored_job(source, target, ns, save):
    spec = {"schedule": "0 0 1 1 *", "concurrencyPolicy": "Forbid"}
    spec["jobTemplate"] = {"spec": make.job("j")["spec"]}
    cron = source.create(ns, make.any("batch/v1", "CronJob", "nightly", spec=spec))
    job = make.job("nightly-1")
    job["metadata"]["ownerReferences"] = [make.reference(cron)]
    reference = make.reference(source.create(ns, job)) | {"namespace": ns}
    del reference["controller"]
    source.set_status("CronJob", ns, "nightly", active=[reference])
    copy = f"{ns}-copy"
    kbackup.restore(save(), cluster=target.cluster, namespace_map={ns: copy})
    (active,) = target.get("CronJob", copy, "nightly")["status"]["active"]
    assert (active["namespace"], active["uid"]) == (copy, uid(target.get("Job", copy, "nightly-1")))
    target.delete("Job", copy, "nightly-1", propagationPolicy="Background")
    eventually(lambda: not target.get("CronJob", copy, "nightly")["status"].get("active"))
