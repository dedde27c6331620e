"""What the caller may not read may well exist."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import item
from tests.support.helm import packed, unpacked
from tests.support.kube import eventually
from tests.support.snapshots import Snapshotter, snapshot, snapshot_class

CLAIM = "PersistentVolumeClaim"


@pytest.fixture
def copy(source, ns):
    return source.new_namespace(f"{ns}-copy")


@pytest.fixture
def tenant(source, copy, tmp_path):
    return kbackup.Cluster(source.tenant(tmp_path / "tenant", copy))


@pytest.fixture
def allowed(source, ns, tmp_path):
    """A caller who may do only this, in every namespace."""

    def allowed(**verbs):
        rules = [
            {"apiGroups": ["*"], "resources": [r], "verbs": v.split()} for r, v in verbs.items()
        ]
        user, name = {"kind": "User", "name": ns}, f"{ns}-limited"
        source.create(
            None,
            make.any(f"{make.RBAC}/v1", "ClusterRole", name, rules=rules),
            make.binding(name, "ClusterRole", name, user, kind="ClusterRoleBinding"),
        )
        resource, verb = next((r, v.split()[0]) for r, v in verbs.items())
        review = {"user": ns, "resourceAttributes": {"resource": resource, "verb": verb}}
        asked = make.any("authorization.k8s.io/v1", "SubjectAccessReview", "", spec=review)
        eventually(lambda: source.create(None, asked)["status"]["allowed"])
        user = {"token": source.token, "as": ns}
        return kbackup.Cluster(source.kubeconfig_for(tmp_path / "limited", user))

    return allowed


def test_a_tenants_clone_does_not_name_the_originals_volume(source, ns, copy, tenant, save):
    source.create(None, make.volume(ns, storageClassName=ns))
    source.create(ns, make.claim("data", storageClassName=ns))
    eventually(lambda: source.get(CLAIM, ns, "data")["status"]["phase"] == "Bound")
    backup, clone = save(kinds="pvc"), {"cluster": tenant, "namespace_map": {ns: copy}}
    refused = item(kbackup.plan(backup, **clone), CLAIM, "data")
    assert (refused.action, "--empty-volumes" in refused.reason) == ("fail", True)

    made = item(kbackup.restore(backup, empty_volumes=True, **clone), CLAIM, "data")
    assert ("binds" in made.reason, "EMPTY" in made.warnings[0]) == (False, True)
    assert "volumeName" not in source.get(CLAIM, copy, "data")["spec"]
    source.create(None, make.volume(copy, storageClassName=ns))
    assert eventually(lambda: source.get(CLAIM, copy, "data")["spec"].get("volumeName")) == copy


def test_a_recovery_does_not_promise_a_volume_that_it_cannot_read(source, ns, save, allowed):
    source.create(None, make.volume(ns, storageClassName=ns))
    source.create(ns, make.claim("data", storageClassName=ns))
    eventually(lambda: source.get(CLAIM, ns, "data")["status"]["phase"] == "Bound")
    backup, caller = save(kinds="pvc"), allowed(persistentvolumeclaims="get list create")
    source.delete(CLAIM, ns, "data")
    planned = item(kbackup.plan(backup, cluster=caller), CLAIM, "data")
    assert ("binds" in planned.reason, "stays Pending" in planned.warnings[0]) == (False, True)
    rebound = item(kbackup.plan(backup, cluster=caller, rebind_volumes=True), CLAIM, "data")
    assert (rebound.action, "cannot be freed" in rebound.reason) == ("fail", True)


def test_a_tenants_clone_does_not_name_the_originals_snapshot(source, ns, copy, tenant, save):
    with Snapshotter(source).running() as snapshotter:
        source.create(None, snapshot_class(ns))
        source.create(ns, snapshot("monday", ns))
        snapshotter.handle_of(ns, "monday")
        plan = kbackup.plan(save(), cluster=tenant, namespace_map={ns: copy})
    held = item(plan, "VolumeSnapshot", "monday")
    assert (held.action, "needs one of its own" in held.reason) == ("fail", True)


def record(manifest):
    release = packed({"namespace": "shop", "manifest": manifest})
    labels = {"owner": "helm", "name": "shop", "version": "1", "status": "deployed"}
    return make.config_map("shop.v1", {"release": release}, labels=labels)


def test_a_tenants_helm_clone_leaves_the_cluster_role_to_the_original(
    source, ns, copy, tenant, save
):
    role = f"{{apiVersion: {make.RBAC}/v1, kind: ClusterRole, metadata: {{name: {ns}}}}}"
    source.create(None, make.role(ns, "ClusterRole"))
    source.create(
        ns, record(f"---\n{role}\n---\n{{apiVersion: v1, kind: Pod, metadata: {{name: p}}}}")
    )
    kbackup.restore(save(kinds="cm"), cluster=tenant, namespace_map={ns: copy})
    manifest = unpacked(source.get("ConfigMap", copy, "shop.v1")["data"]["release"])["manifest"]
    assert ("ClusterRole" in manifest, "Pod" in manifest) == (False, True)


def test_a_helm_record_is_not_added_to_an_unseen_history(source, ns, save, allowed):
    source.create(ns, record(""))
    backup, caller = save(kinds="cm"), allowed(configmaps="get create")
    assert item(kbackup.plan(backup, cluster=caller), "ConfigMap", "shop.v1").action == "unchanged"
    source.delete("ConfigMap", ns, "shop.v1")
    held = item(kbackup.plan(backup, cluster=caller), "ConfigMap", "shop.v1")
    assert (held.action, "cannot be listed" in held.reason) == ("fail", True)


def test_a_class_does_not_become_a_default_beside_unseen_ones(source, ns, save, allowed):
    priority = make.any("scheduling.k8s.io/v1", "PriorityClass", ns, value=0, globalDefault=True)
    with source.having(priority):
        backup = save(namespaces=None, kinds="priorityclasses", names=ns)
    caller = allowed(configmaps="get", priorityclasses="get create")
    planned = item(kbackup.plan(backup, cluster=caller), "PriorityClass", ns)
    assert "not as the default" in planned.warnings[0]


@pytest.mark.parametrize("claims", ["list", "get"])
def test_a_stateful_set_deletes_no_claim_of_an_unseen_pod(source, ns, save, allowed, claims):
    workload = make.stateful_set("db", replicas=0)
    workload["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenScaled": "Delete"}
    source.create(ns, workload)
    backup = save(kinds="sts")
    source.delete("StatefulSet", ns, "db")
    source.create(ns, make.claim("data-db-0"), make.pod("db-0", {"app": "db"}))
    caller = allowed(persistentvolumeclaims=claims, statefulsets="get create")
    held = item(kbackup.plan(backup, cluster=caller), "StatefulSet", "db")
    assert (held.action, "whenScaled" in held.reason) == ("fail", True)


def test_no_operator_group_is_added_beside_unseen_ones(source, ns, save, allowed):
    group = "operators.coreos.com"
    source.define(make.definition("OperatorGroup", group, ["v1alpha1"], status=True))
    source.create(ns, make.any(f"{group}/v1alpha1", "OperatorGroup", "og"))
    backup = save(kinds=f"operatorgroups.{group}")
    source.delete(f"OperatorGroup.{group}", ns, "og")
    caller = allowed(configmaps="get", operatorgroups="get create")
    assert item(kbackup.plan(backup, cluster=caller), "OperatorGroup", "og").action == "fail"
