"""A StatefulSet with `whenScaled: Delete` deletes the claims of the Pods that it gives up."""

import json

import pytest

import kbackup
from tests.support import make
from tests.support.checks import item
from tests.support.kube import eventually

CLAIM, SET = "PersistentVolumeClaim", "StatefulSet"
POLICY = "persistentVolumeClaimRetentionPolicy"


def database(replicas, when_scaled="Delete", **spec):
    manifest = make.stateful_set("db", replicas)
    manifest["spec"] |= {POLICY: {"whenScaled": when_scaled}, **spec}
    return manifest


def settled_claims(kube, ns, pods):
    kube.observed(SET, ns, "db")
    kube.run_pods(ns, pods)
    kube.collect_garbage(ns)
    live = [c["metadata"] for c in kube.list(CLAIM, ns)]
    return {each["name"]: each["uid"] for each in live if "deletionTimestamp" not in each}


@pytest.mark.parametrize(
    ("saved", "live", "existing", "lost"),
    [
        (database(1), database(3), "update", "data-db-1, data-db-2"),
        (database(1), database(3, "Retain"), "update", "data-db-1, data-db-2"),
        (database(1, serviceName="old"), database(3), "replace", "data-db-1, data-db-2"),
        (database(3, ordinals={"start": 1}), database(3), "update", "data-db-0"),
    ],
    ids=["fewer replicas", "a live Retain", "replace", "another start"],
)
@pytest.mark.slow_after_first
def test_a_rollback_that_would_delete_claims_is_refused(
    source, ns, store, saved, live, existing, lost, tmp_path
):
    (tmp_path / "db.json").write_text(json.dumps(saved))
    backup = kbackup.import_backup(tmp_path / "db.json", store, default_namespace=ns)
    source.create(ns, live)
    before = settled_claims(source, ns, 3)

    plan = kbackup.plan(backup, cluster=source.cluster, existing=existing)
    planned = item(plan, SET, "db")
    assert planned.action == "fail"
    assert f"delete {lost}," in planned.reason
    plan.apply(allow_partial=True)
    assert settled_claims(source, ns, 3) == before
    assert item(kbackup.plan(backup, cluster=source.cluster), SET, "db").action == "skip"
    assert kbackup.diff(backup, source.cluster)


def test_both_ways_out_that_the_refusal_names_work(source, ns, save):
    def retain(manifest):
        if manifest["kind"] == SET:
            manifest["spec"][POLICY]["whenScaled"] = "Retain"

    source.create(ns, database(1))
    source.run_pods(ns, 1)
    backup = save()
    source.patch(SET, ns, "db", {"spec": {"replicas": 3}})
    before = settled_claims(source, ns, 3)
    kbackup.restore(backup, cluster=source.cluster, existing="update", transforms=retain)
    assert settled_claims(source, ns, 1) == before

    # Scaled down, the set has no Pods left whose claims the saved policy could take.
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert settled_claims(source, ns, 1) == before
    assert not kbackup.diff(backup, source.cluster, kinds="sts")


def test_a_transform_that_scales_down_is_refused_and_scaling_up_is_not(source, ns, save):
    def stop(manifest):
        if manifest["kind"] == SET:
            manifest["spec"]["replicas"] = 0

    source.create(ns, database(2))
    source.run_pods(ns, 2)
    arguments = {"cluster": source.cluster, "existing": "update", "kinds": "sts"}
    backup = save()
    assert item(kbackup.plan(backup, transforms=stop, **arguments), SET, "db").action == "fail"

    source.patch(SET, ns, "db", {"spec": {"replicas": 1}})
    eventually(lambda: source.names(CLAIM, ns) == ["data-db-0"])
    kbackup.restore(backup, **arguments)
    assert len(settled_claims(source, ns, 2)) == 2


def test_a_new_set_does_not_adopt_orphans_to_delete_their_claims(source, ns, save):
    source.create(ns, database(1))
    source.run_pods(ns, 1)
    backup = save()
    source.patch(SET, ns, "db", {"spec": {"replicas": 2}})
    source.run_pods(ns, 2)
    source.delete(SET, ns, "db", propagationPolicy="Orphan")
    report = kbackup.restore(backup, cluster=source.cluster, allow_partial=True)
    assert "delete data-db-1," in item(report, SET, "db").reason
    assert source.get(SET, ns, "db") is None


def test_a_claim_that_stays_owned_after_the_policy_is_back_to_retain(source, ns, save):
    source.create(ns, database(0, "Retain"))
    backup = save()
    policy = {POLICY: {"whenDeleted": "Delete"}}
    source.patch("StatefulSet", ns, "db", {"spec": {"replicas": 1, **policy}})
    eventually(
        lambda: [
            each
            for each in source.list("PersistentVolumeClaim", ns)
            if each["metadata"].get("ownerReferences")
        ]
    )
    plan = kbackup.plan(backup, cluster=source.cluster, existing="update")
    assert "data-db-0 gets no Pod" in " ".join(item(plan, "StatefulSet", "db").warnings)
