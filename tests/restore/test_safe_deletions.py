"""A deletion removes only what the plan showed and the safety backup holds."""

import contextlib

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item, owners, uid
from tests.support.killing import kill_at
from tests.support.kube import eventually
from tests.support.snapshots import SNAPSHOT, Snapshotter, snapshot, snapshot_class
from tests.support.stores import Spied

CLAIM = "PersistentVolumeClaim"


def own(kube, ns, kind, name, owner):
    kube.patch(kind, ns, name, {"metadata": {"ownerReferences": [make.reference(owner)]}})


def is_deletion(request):
    return request.method == "DELETE" and "dryRun" not in request.query


def stays(kube, ns, kind, name):
    kube.collect_garbage(ns)
    live = kube.get(kind, ns, name)
    return bool(live) and "deletionTimestamp" not in live["metadata"]


def user_with(kube, ns, path, *rules):
    """A cluster for a user who has these rules in one namespace. Each is resources and verbs."""
    granted = [{"apiGroups": ["*"], "resources": r.split(), "verbs": v.split()} for r, v in rules]
    kube.create(ns, make.role("few") | {"rules": granted})
    kube.create(ns, make.binding("few", "Role", "few", {"kind": "User", "name": ns}))
    return kbackup.Cluster(kube.kubeconfig_for(path, {"token": kube.token, "as": ns}, ns))


@pytest.mark.parametrize("kind", [CLAIM, "Secret"])
def test_an_object_that_gained_a_dependent_since_the_plan_stays(source, ns, save, kind):
    source.create(ns, make.claim("data"), make.secret("data"))
    backup = save(kinds="cm")
    added = source.create(ns, make.config_map("added"))
    plan = kbackup.plan(backup, cluster=source.cluster, prune=True)
    own(source, ns, kind, "data", added)
    (failure,) = plan.apply(allow_partial=True).failures
    assert f"has become the owner of {kind} {ns}/data" in failure.reason
    assert stays(source, ns, kind, "data")
    assert stays(source, ns, "ConfigMap", "added")


def test_a_dependent_that_comes_at_the_last_moment_only_loses_its_owner(source, ns, save, proxy):
    backup, through = save(), proxy(source)
    added = source.create(ns, make.config_map("added"))

    def add_dependent(_):
        source.create(ns, make.secret("late", owner=added))
        source.collect_garbage(ns)

    through.inject(is_deletion, add_dependent)
    report = kbackup.restore(backup, cluster=through.cluster, prune=True)
    assert actions(report, "delete") == {"ConfigMap/added"}
    assert stays(source, ns, "Secret", "late")
    assert owners(source.get("Secret", ns, "late")) == []


def test_a_dependent_that_the_caller_cannot_list_stays(source, ns, save, tmp_path):
    tenant = user_with(source, ns, tmp_path / "tenant", ("configmaps", "*"))
    backup = save(kinds="cm")
    source.create(ns, make.secret("unseen", owner=source.create(ns, make.config_map("added"))))
    report = kbackup.restore(backup, cluster=tenant, prune=True)
    assert actions(report, "delete") == {"ConfigMap/added"}
    assert "cannot be listed" in report.warnings[0]
    assert stays(source, ns, "Secret", "unseen")


def test_a_dependent_that_changed_after_the_safety_backup_stays(source, ns, store, save):
    def edit(call, key):
        if call == "put" and key.endswith("started.json"):
            source.patch("Secret", ns, "child", {"data": {"password": make.b64("unsaved")}})

    backup = save()
    source.create(ns, make.secret("child", owner=source.create(ns, make.config_map("added"))))
    report = kbackup.restore(
        backup,
        cluster=source.cluster,
        prune=True,
        safety_store=Spied(store, edit),
        allow_partial=True,
    )
    assert "has just changed" in item(report, "ConfigMap", "added").reason
    assert stays(source, ns, "Secret", "child")


@pytest.mark.parametrize("verbs", ["get", "get list"])
def test_a_workload_stays_if_its_pods_would_be_left_running(source, ns, save, tmp_path, verbs):
    rules = ("deployments", "*"), ("replicasets pods", verbs)
    deployer, backup = user_with(source, ns, tmp_path / "ci", *rules), save(kinds="deploy")
    source.create(ns, make.deployment("web", replicas=1))
    eventually(lambda: source.list("Pod", ns))
    (failure,) = kbackup.restore(backup, cluster=deployer, prune=True, allow_partial=True).failures
    assert "its replicasets.apps" in failure.reason
    assert source.names("Deployment", ns) == ["web"]


def test_a_namespace_admin_prunes_workloads_and_services(source, ns, save, tmp_path):
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))
    backup = save(cluster=tenant, skip_forbidden=True)
    source.create(ns, make.workload("StatefulSet", "db", replicas=1), make.service("db"))
    eventually(lambda: source.list("Pod", ns) and source.list("EndpointSlice", ns))
    report = kbackup.restore(backup, cluster=tenant, prune=True)
    assert actions(report, "delete") == {"StatefulSet/db", "Service/db"}
    assert "they have no effect" in item(report, "StatefulSet", "db").warnings[-1]
    eventually(lambda: not source.list("Pod", ns))


def test_what_controllers_made_since_the_plan_goes_too(source, ns, save):
    backup = save()
    source.create(ns, make.deployment("web", replicas=1), make.job("once", parallelism=1))
    eventually(lambda: len(source.list("Pod", ns)) == 2)
    plan = kbackup.plan(backup, cluster=source.cluster, prune=True)
    source.create(ns, make.pod("web-debug", labels={"app": "web"}))
    old = source.uids("Pod", ns)
    for name in old.keys() - {"web-debug"}:
        source.delete("Pod", ns, name, wait=False)
    eventually(lambda: any(n.startswith("web") for n in source.uids("Pod", ns).keys() - old))
    assert actions(plan.apply(), "delete") == {"Deployment/web", "Job/once"}
    eventually(lambda: source.names("Pod", ns) == ["web-debug"])
    assert source.list("ReplicaSet", ns) == []


@pytest.mark.slow
def test_a_rerun_deletes_what_a_killed_run_left_of_a_workload(source, ns, store, save, proxy):
    backup = save()
    source.create(ns, make.deployment("web", replicas=1))
    eventually(lambda: source.list("Pod", ns))
    arguments = ["restore", backup.name, "--store", store, "-k", "deploy", "--prune", "-y"]
    assert kill_at(proxy(source), arguments, is_deletion)
    eventually(lambda: not source.list("Deployment", ns))
    assert not kbackup.plan(backup, cluster=source.cluster, kinds="cm", prune=True).waves
    report = kbackup.restore(backup, cluster=source.cluster, kinds="deploy", prune=True)
    assert [each.kind for each in report.items if each.action == "delete"] == ["ReplicaSet"]
    eventually(lambda: not source.list("Pod", ns))


def test_undo_gives_a_freed_claim_its_owner_back(source, ns, save):
    backup = save(kinds="cm")
    source.create(ns, make.claim("data"))
    own(source, ns, CLAIM, "data", source.create(ns, make.config_map("added")))
    report = kbackup.restore(backup, cluster=source.cluster, prune=True)
    assert owners(source.get(CLAIM, ns, "data")) == []
    report.undo()
    assert owners(source.get(CLAIM, ns, "data")) == [uid(source.get("ConfigMap", ns, "added"))]


@pytest.mark.parametrize("trouble", ["gains", "unlisted"])
@pytest.mark.slow_after_first
def test_a_namespace_is_looked_into_just_before_it_goes(source, target, ns, save, proxy, trouble):
    source.create(ns, make.config_map("c"))
    through = proxy(target)
    report = kbackup.restore(save(), cluster=through.cluster)

    def after_first_deletion(_):
        if trouble == "gains":
            target.create(ns, make.secret("theirs"))
        else:
            through.inject(lambda r: r.path.endswith("/secrets"), lambda r: r.refuse(403), 999)

    through.inject(is_deletion, after_first_deletion)
    (failure,) = report.undo(allow_partial=True).failures
    assert (failure.kind, "ecret" in failure.reason) == ("Namespace", True)
    assert target.get("Namespace", None, ns)["status"]["phase"] == "Active"


@pytest.mark.extended
def test_a_crd_is_looked_into_just_before_it_goes(source, ns, save, proxy):
    backup, through = save(kinds="crd", cluster_resources="all"), proxy(source)
    with source.having(make.definition("Thing", f"{ns}.example.com")):
        plan = kbackup.plan(backup, cluster=through.cluster, kinds="crd", prune=True)
        source.create(ns, make.any(f"{ns}.example.com/v1", "Thing", "theirs"))
        (failure,) = plan.apply(allow_partial=True).failures
        assert f"it has gained Thing {ns}/theirs" in failure.reason
        assert source.names(f"Thing.{ns}.example.com", ns) == ["theirs"]


@pytest.mark.extended
def test_a_snapshot_goes_only_by_name(source, ns, save):
    with Snapshotter(source).running() as snapshotter, source.having(snapshot_class(ns)):
        backup = save()
        holder = source.create(ns, make.config_map("holder"))
        source.create(ns, snapshot("monday", ns), snapshot("owned", ns, owner=holder))
        snapshotter.handle_of(ns, "monday")
        report = kbackup.restore(backup, cluster=source.cluster, prune=True)
        assert actions(report, "delete") == {"ConfigMap/holder"}
        assert "only with --kind volumesnapshots" in report.added[0].reason
        assert source.names(SNAPSHOT, ns) == ["monday", "owned"]
        plan = kbackup.plan(backup, cluster=source.cluster, prune=True, kinds="volumesnapshots")
        assert "DATA" in item(plan, "VolumeSnapshot", "monday").warnings[0]


@contextlib.contextmanager
def operator(kube, ns, path, *bindings):
    """A user whose rights come from a new ClusterRole, through these ClusterRoleBindings."""
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    subject = {"kind": "User", "name": ns}
    with kube.having(
        make.role(ns, "ClusterRole") | {"rules": everything},
        *(
            make.binding(name, "ClusterRole", ns, subject, kind="ClusterRoleBinding")
            for name in bindings
        ),
    ):
        yield kbackup.Cluster(kube.kubeconfig_for(path, {"token": kube.token, "as": ns}))


@pytest.fixture
def save_rbac(save, ns):
    kinds = "clusterroles,clusterrolebindings"
    return lambda: save(namespaces=None, kinds=kinds, names=f"{ns}*")


def test_the_callers_own_rights_are_not_pruned(source, ns, save_rbac, tmp_path):
    backup = save_rbac()
    other = make.binding(f"{ns}-other", "ClusterRole", "view", kind="ClusterRoleBinding")
    with operator(source, ns, tmp_path / "me", ns, f"{ns}-2") as me, source.having(other):
        report = kbackup.restore(backup, cluster=me, prune=True, allow_partial=True)
        assert actions(report, "delete") == {f"ClusterRoleBinding/{ns}-other"}
        assert ["your own access" in each.reason for each in report.failures] == [True] * 3
        assert actions(report.undo(), "create") == {f"ClusterRoleBinding/{ns}-other"}


def test_a_binding_goes_if_the_caller_keeps_another(source, ns, save_rbac, tmp_path):
    with operator(source, ns, tmp_path / "me", ns) as me:
        backup, subject = save_rbac(), {"kind": "User", "name": ns}
        source.create(
            None, make.binding(f"{ns}-2", "ClusterRole", ns, subject, kind="ClusterRoleBinding")
        )
        report = kbackup.restore(backup, cluster=me, prune=True)
        assert actions(report, "delete") == {f"ClusterRoleBinding/{ns}-2"}


@pytest.mark.parametrize(
    ("kind", "field"), [("ClusterRole", "rules"), ("ClusterRoleBinding", "subjects")]
)
def test_an_update_does_not_lock_the_caller_out(source, ns, save_rbac, tmp_path, kind, field):
    with operator(source, ns, tmp_path / "me", ns) as me:
        granted = source.get(kind, None, ns)[field]
        source.patch(kind, None, ns, {field: None})
        backup = save_rbac()
        source.patch(kind, None, ns, {field: granted})
        report = kbackup.restore(backup, cluster=me, existing="update", allow_partial=True)
        assert "your own access" in item(report, kind, ns).reason
        assert source.get(kind, None, ns)[field] == granted


def test_the_callers_own_account_is_not_pruned(source, ns, save, tmp_path):
    source.create(ns, make.binding("robot", "ClusterRole", "admin", make.subject(ns, "robot")))
    backup = save(kinds="sa")
    source.create(ns, make.account("robot"), make.account("other"))
    token = source.token_of(ns, "robot")
    robot = kbackup.Cluster(source.kubeconfig_for(tmp_path / "robot", {"token": token}, ns))
    report = kbackup.restore(backup, cluster=robot, prune=True, allow_partial=True)
    assert actions(report, "fail") == {"ServiceAccount/robot"}
    assert source.names("ServiceAccount", ns) == ["default", "robot"]


@pytest.mark.parametrize("lost", ["started.json", "/deleting/"])
def test_nothing_is_deleted_that_cannot_be_recorded(source, ns, store, save, lost):
    def refuse(call, key):
        if call == "put" and lost in key:
            raise kbackup.StoreError("It is full.")

    backup = save()
    source.create(ns, make.config_map("added"))
    with pytest.raises(kbackup.Error, match=r"could not be (stored|recorded)"):
        kbackup.restore(
            backup, cluster=source.cluster, prune=True, safety_store=Spied(store, refuse)
        )
    assert source.get("ConfigMap", ns, "added")
