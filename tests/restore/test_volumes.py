import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item, uid
from tests.support.kube import eventually

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"


def phase(kube, kind, ns, name):
    return kube.get(kind, ns, name)["status"]["phase"]


@pytest.fixture
def bound(source, ns):
    def bind(policy="Retain", claim="data", **spec):
        source.create(None, make.volume(ns, policy, storageClassName=ns))
        source.create(ns, make.claim(claim, **{"storageClassName": ns} | spec))
        eventually(lambda: phase(source, CLAIM, ns, claim) == "Bound")

    return bind


def test_a_claim_binds_to_its_volume_which_is_retained(source, target, ns, save, bound):
    bound("Delete")
    backup = save()
    report = kbackup.restore(backup, cluster=target.cluster)
    eventually(lambda: phase(target, CLAIM, ns, "data") == "Bound")
    volume = target.get(VOLUME, None, ns)
    assert volume["spec"]["claimRef"]["uid"] == uid(target.get(CLAIM, ns, "data"))
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert volume["metadata"]["annotations"]["kbackup.io/original-reclaim-policy"] == "Delete"
    assert "its disk may be gone" in item(report, VOLUME, ns).warnings[0]
    for kube in (source, target):
        plan = kbackup.plan(backup, cluster=kube.cluster, existing="update", kinds="pv,pvc")
        assert plan.counts.keys() == {"unchanged"}


def test_a_restored_volume_is_reserved_for_its_claim(source, target, ns, save, bound):
    bound()
    kbackup.restore(save(), cluster=target.cluster, kinds="pv")
    reserved = target.get(VOLUME, None, ns)["spec"]["claimRef"]
    assert (reserved["namespace"], reserved["name"], reserved.get("uid")) == (ns, "data", None)


def test_a_released_volume_is_given_back_only_on_request(source, ns, save, bound):
    bound(claim="data-db-0")
    source.create(ns, make.stateful_set("db", replicas=1))
    backup = save()
    source.delete("Namespace", None, ns)
    eventually(lambda: phase(source, VOLUME, None, ns) == "Released")

    report = kbackup.restore(backup, cluster=source.cluster, allow_partial=True)
    assert f"{ns} is Released. Pass --rebind-volumes" in item(report, CLAIM, "data-db-0").reason
    assert source.list("StatefulSet", ns) == [], "it would have made an empty claim"
    assert phase(source, VOLUME, None, ns) == "Released"

    copy = kbackup.plan(
        backup, cluster=source.cluster, rebind_volumes=True, namespace_map={ns: f"{ns}-copy"}
    )
    assert item(copy, CLAIM, "data-db-0").action == "fail"

    report = kbackup.restore(backup, cluster=source.cluster, rebind_volumes=True)
    assert item(report, VOLUME, ns).action == "update"
    eventually(lambda: phase(source, CLAIM, ns, "data-db-0") == "Bound")
    assert source.get(VOLUME, None, ns)["spec"]["claimRef"]["uid"] == uid(
        source.get(CLAIM, ns, "data-db-0")
    )


def test_an_update_points_a_pending_claim_only_at_a_volume_that_it_gets(source, ns, save, bound):
    bound()
    backup = save()
    source.delete(CLAIM, ns, "data")
    eventually(lambda: phase(source, VOLUME, None, ns) == "Released")
    pending = source.create(ns, make.claim("data", storageClassName=ns))
    updating = {"cluster": source.cluster, "existing": "update"}
    report = kbackup.restore(backup, allow_partial=True, **updating)
    assert "Pass --rebind-volumes" in item(report, CLAIM, "data").reason
    assert source.get(CLAIM, ns, "data")["spec"] == pending["spec"]
    kbackup.restore(backup, rebind_volumes=True, **updating)
    eventually(lambda: phase(source, CLAIM, ns, "data") == "Bound")


def test_a_volume_that_another_claim_took_since_the_plan_is_not_freed(source, ns, save, bound):
    bound()
    backup = save()
    source.delete(CLAIM, ns, "data")
    plan = kbackup.plan(backup, cluster=source.cluster, rebind_volumes=True)
    source.patch(VOLUME, None, ns, {"spec": {"claimRef": {"name": "other", "uid": "another"}}})
    assert "changed since the plan" in item(plan.apply(allow_partial=True), CLAIM, "data").reason
    assert source.get(VOLUME, None, ns)["spec"]["claimRef"]["uid"] == "another"


def test_a_clone_never_takes_the_originals_volume(source, ns, save, bound):
    bound()
    backup, before, mapping = save(), source.get(VOLUME, None, ns), {ns: f"{ns}-copy"}
    report = kbackup.restore(
        backup, cluster=source.cluster, namespace_map=mapping, existing="update", allow_partial=True
    )
    assert "--empty-volumes" in item(report, CLAIM, "data").reason
    report = kbackup.restore(
        backup, cluster=source.cluster, namespace_map=mapping, empty_volumes=True
    )
    assert "EMPTY" in item(report, CLAIM, "data").warnings[0]
    assert "volumeName" not in source.get(CLAIM, f"{ns}-copy", "data")["spec"]
    assert source.get(VOLUME, None, ns) == before


def test_a_migration_maps_the_claim_and_the_class(source, target, ns, save, bound):
    source.create(
        None,
        make.any(
            "storage.k8s.io/v1", "StorageClass", ns, provisioner="kubernetes.io/no-provisioner"
        ),
    )
    bound()
    source.create(ns, make.stateful_set("db", replicas=0))
    moved, classes = f"{ns}-moved", {ns: f"{ns}-fast", "none": "other"}
    report = kbackup.restore(
        save(),
        cluster=target.cluster,
        namespace_map={ns: moved},
        storage_class_map=classes,
        namespaces=ns,
    )
    eventually(lambda: phase(target, CLAIM, moved, "data") == "Bound")
    assert target.get(VOLUME, None, ns)["spec"]["storageClassName"] == f"{ns}-fast"
    assert (
        target.get("StatefulSet", moved, "db")["spec"]["volumeClaimTemplates"][0]["spec"][
            "storageClassName"
        ]
        == "other"
    )
    assert f"StorageClass/{ns}" not in actions(report, "create")


def test_a_claim_without_a_class_does_not_get_the_default(source, target, ns, save):
    source.create(None, make.volume(ns, storageClassName=None))
    source.create(ns, make.claim("data", storageClassName=None, volumeName=ns))
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    with target.having(
        make.any("storage.k8s.io/v1", "StorageClass", ns, annotations=default, provisioner="none")
    ):
        kbackup.restore(save(), cluster=target.cluster)
        eventually(lambda: phase(target, CLAIM, ns, "data") == "Bound")


def test_a_missing_volume_is_said(source, target, ns, save, bound):
    bound()
    report = kbackup.restore(save(exclude_kinds="pv"), cluster=target.cluster)
    assert "stays Pending" in item(report, CLAIM, "data").warnings[0]


NFS = {"csi": None, "nfs": {"server": "127.0.0.1", "path": "/a"}}


def on_node(name):
    term = {"matchExpressions": [{"key": "host", "operator": "In", "values": [name]}]}
    affinity = {"required": {"nodeSelectorTerms": [term]}}
    return {"csi": None, "local": {"path": "/data"}, "nodeAffinity": affinity}


@pytest.mark.parametrize(
    ("saved", "live"),
    [
        ({}, {"csi": {"driver": "disk.example.com", "volumeHandle": "another"}}),
        (NFS, {"csi": None, "nfs": {"server": "127.0.0.1", "path": "/b"}}),
        (NFS, {}),
        (on_node("a"), on_node("b")),
    ],
    ids=["handle", "path", "kind of source", "node"],
)
def test_a_claim_never_binds_to_another_disk_of_the_same_name(
    source, target, ns, save, saved, live
):
    source.create(None, make.volume(ns, storageClassName=ns, **saved))
    source.create(ns, make.claim("data", storageClassName=ns, volumeName=ns))
    backup = save()
    with target.having(make.volume(ns, storageClassName=ns, **live)):
        report = kbackup.restore(backup, cluster=target.cluster, allow_partial=True)
        assert "another disk" in item(report, CLAIM, "data").reason
        assert target.get(CLAIM, ns, "data") is None


def test_a_claim_binds_to_the_same_disk_under_other_settings(source, target, ns, save, bound):
    bound()
    csi = {"driver": "disk.example.com", "volumeHandle": ns, "volumeAttributes": {"by": "hand"}}
    target.create(None, make.volume(ns, storageClassName=ns, csi=csi))
    kbackup.restore(save(), cluster=target.cluster)
    eventually(lambda: phase(target, CLAIM, ns, "data") == "Bound")


@pytest.mark.parametrize("without", [{"exclude_kinds": "pv"}, {"cluster_resources": "none"}])
def test_a_volume_that_is_filtered_out_counts_as_missing(source, target, ns, save, without):
    source.create(None, make.volume(ns, storageClassName=None))
    source.create(ns, make.claim("data", storageClassName=None, volumeName=ns))
    backup, arguments = save(), {"cluster": target.cluster, **without}
    planned = item(kbackup.plan(backup, **arguments), CLAIM, "data")
    assert "binds" not in planned.reason
    assert "stays Pending" in planned.warnings[0]

    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    with target.having(
        make.any("storage.k8s.io/v1", "StorageClass", ns, annotations=default, provisioner="none")
    ):
        report = kbackup.restore(backup, empty_volumes=True, **arguments)
        assert "EMPTY" in item(report, CLAIM, "data").warnings[0]
        target.create(None, make.volume(f"{ns}-new", storageClassName=ns))
        eventually(lambda: phase(target, CLAIM, ns, "data") == "Bound")
    assert target.get(CLAIM, ns, "data")["spec"]["volumeName"] == f"{ns}-new"
    again = kbackup.plan(backup, empty_volumes=True, existing="update", **arguments)
    assert item(again, CLAIM, "data").action == "unchanged"


def test_the_legacy_class_annotation_is_mapped_in_templates_and_history(source, target, ns, save):
    legacy = "volume.beta.kubernetes.io/storage-class"
    template = {
        "metadata": {"annotations": {legacy: ns}},
        "spec": make.claim("", storageClassName=None)["spec"],
    }
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]
    database = make.stateful_set("db", replicas=1, volumes=volumes)
    named = {"name": "data", **template["metadata"]}
    database["spec"]["volumeClaimTemplates"] = [template | {"metadata": named}]
    source.create(None, make.any("storage.k8s.io/v1", "StorageClass", ns, provisioner="none"))
    source.create(ns, database, make.deployment("web", volumes=volumes))
    source.observed("StatefulSet", ns, "db")
    source.observed("Deployment", ns, "web")
    backup = save(exclude_kinds="pvc")
    assert backup.get(f"storageclass/{ns}")

    kbackup.restore(backup, cluster=target.cluster, storage_class_map={ns: "fast"})
    eventually(lambda: target.names(CLAIM, ns) == ["data-db-0", "db-0-scratch"])
    assert {c["metadata"]["annotations"][legacy] for c in target.list(CLAIM, ns)} == {"fast"}
    target.observed("Deployment", ns, "web")
    for history in ("ControllerRevision", "ReplicaSet"):
        assert target.names(history, ns) == source.names(history, ns)


def policy(kube, name):
    return kube.get(VOLUME, None, name)["spec"]["persistentVolumeReclaimPolicy"]


def set_policy(kube, name, value):
    kube.patch(VOLUME, None, name, {"spec": {"persistentVolumeReclaimPolicy": value}})


def save_volume(save, name):
    return save(namespaces=None, kinds="pv", names=name)


@pytest.mark.parametrize(("saved", "edited"), [("Retain", "Delete"), ("Delete", "Retain")])
def test_a_reclaim_policy_changed_by_hand_is_shown_and_brought_back(
    source, ns, save, bound, saved, edited
):
    bound(saved)
    backup = save_volume(save, ns)
    set_policy(source, ns, edited)
    (change,) = kbackup.diff(backup, source.cluster).items
    assert [(f.path, f.before, f.after) for f in change.fields] == [
        ("spec.persistentVolumeReclaimPolicy", saved, edited)
    ]
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert policy(source, ns) == saved
    assert not kbackup.diff(backup, source.cluster)


def test_an_update_never_takes_the_restores_own_retain_away(source, target, ns, save, bound, store):
    bound("Delete")
    kbackup.restore(save(), cluster=target.cluster)
    backup = save_volume(save, ns)
    target.patch(VOLUME, None, ns, {"metadata": {"labels": {"edited": "yes"}}})
    report = kbackup.restore(backup, cluster=target.cluster, existing="update")
    assert item(report, VOLUME, ns).action == "update"
    assert policy(target, ns) == "Retain"
    assert not kbackup.diff(backup, target.cluster)
    assert not kbackup.diff(target.cluster, backup)

    retained = kbackup.backup(store, "restored", cluster=target.cluster, kinds="pv", names=ns)
    set_policy(target, ns, "Delete")
    assert kbackup.diff(retained, target.cluster)
    kbackup.restore(retained, cluster=target.cluster, existing="update")
    assert policy(target, ns) == "Retain"


def test_an_update_never_sets_delete_where_that_could_destroy_the_disk(
    source, target, ns, save, bound
):
    bound("Delete")
    backup = save_volume(save, ns)
    set_policy(source, ns, "Retain")
    source.delete(CLAIM, ns, "data")
    eventually(lambda: phase(source, VOLUME, None, ns) == "Released")
    target.create(None, make.volume(ns, "Retain", storageClassName=ns))
    for kube, why in ((source, "its claim is gone"), (target, "another cluster")):
        report = kbackup.restore(
            backup, cluster=kube.cluster, existing="update", allow_partial=True
        )
        assert why in item(report, VOLUME, ns).reason
        assert policy(kube, ns) == "Retain"


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_disk_that_a_live_volume_has_under_another_name_is_not_taken(
    source, target, ns, save, bound, is_copy
):
    bound(claim="data-db-0")
    source.create(ns, make.stateful_set("db", replicas=1))
    backup, disk = save(), source.get(VOLUME, None, ns)["spec"]["csi"]
    holder = {"namespace": "other", "name": "moved"}
    target.create(None, make.volume(f"{ns}-moved", csi=disk, claimRef=holder))
    given = {"cluster": target.cluster, "namespace_map": {ns: f"{ns}-copy"} if is_copy else {}}
    plan = kbackup.plan(backup, **given)
    assert actions(plan, "fail") == {f"{VOLUME}/{ns}", f"{CLAIM}/data-db-0", "StatefulSet/db"}
    assert f"{ns}-moved, of the claim other/moved" in item(plan, CLAIM, "data-db-0").reason
    advised = kbackup.plan(backup, exclude_kinds="pv", empty_volumes=True, **given)
    assert "EMPTY" in item(advised, CLAIM, "data-db-0").warnings[0]


def test_a_file_share_may_have_two_volumes(source, target, ns, save):
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ns}
    source.create(None, make.volume(ns, **shared))
    source.create(ns, make.claim("data", **shared))
    eventually(lambda: phase(source, CLAIM, ns, "data") == "Bound")
    other = {"csi": make.volume(ns)["spec"]["csi"], "storageClassName": f"{ns}-other"}
    target.create(None, make.volume(f"{ns}-other", **other))
    report = kbackup.restore(save(), cluster=target.cluster)
    assert "shares its storage" in str(item(report, VOLUME, ns).warnings)
