"""`restore --prune`, and what a restore says about objects that were added since the backup."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item, owners, uid
from tests.support.kube import eventually
from tests.support.offline import imported, redate

DENY_ALL = make.any("networking.k8s.io/v1", "NetworkPolicy", "deny-all", spec={"podSelector": {}})
EXCLUDED = {"velero.io/exclude-from-backup": "true"}


@pytest.fixture
def prune(source):
    def prune(backup, **arguments):
        given = {"cluster": source.cluster, "existing": "update", "prune": True} | arguments
        return kbackup.restore(backup, **given)

    return prune


def remaining(result):
    return {f"{each.kind}/{each.name}": each.reason for each in result.added}


def test_a_bad_change_is_rolled_back_fully(source, ns, store, save, cli, proxy):
    source.create(ns, make.config_map("edited"), make.config_map("deleted"))
    backup, through = save(), proxy(source)
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "bad"}})
    source.delete("ConfigMap", ns, "deleted")
    policy = source.create(ns, DENY_ALL)
    plan = kbackup.plan(backup, cluster=source.cluster, existing="update")
    assert remaining(plan) == {"NetworkPolicy/deny-all": "--prune deletes it"}
    assert "deny-all" in plan.warnings[0]

    command = "restore", backup.name, "--existing", "update", "--prune", "-o", "json"
    assert cli(*command, on=through).status == 2
    report = cli(*command, "--yes", on=through).json
    assert {k: report["counts"][k] for k in ("create", "update", "delete")} == dict.fromkeys(
        ("create", "update", "delete"), 1
    )
    assert source.names("NetworkPolicy", ns) == []
    (deletion,) = [json.loads(r.body) for r in through.writes if r.method == "DELETE"]
    assert deletion["preconditions"] == {
        k: policy["metadata"][k] for k in ("uid", "resourceVersion")
    }
    assert kbackup.open(store, report["safety_backup"]).get("netpol/deny-all") == policy


def test_what_the_backup_would_not_have_held_stays(source, ns, store, save, prune):
    mine = {"app": "mine"}
    web = source.create(ns, make.deployment("web", replicas=1, labels=mine, selector=mine))
    backup = save(selector="app=mine", exclude_kinds="sa")
    source.create(ns, make.config_map("other"), make.account("kind", labels=mine))
    source.create(ns, make.config_map("opted-out", labels=mine | EXCLUDED))
    source.create(ns, make.secret("made", labels=mine, owner=web))
    eventually(lambda: source.list("Pod", ns))
    assert not actions(prune(backup), "delete")
    # As if it had got the label only after the backup.
    source.create(ns, make.config_map("older", labels=mine))
    redate(store, backup.name, datetime.now(UTC) + timedelta(seconds=5))
    report = prune(kbackup.open(store, backup.name))
    assert "older than the backup" in remaining(report)["ConfigMap/older"]
    assert {"older", "opted-out", "other"} <= set(source.names("ConfigMap", ns))
    assert (source.names("Secret", ns), "kind" in source.names("ServiceAccount", ns)) == (
        ["made"],
        True,
    )


def test_nothing_is_deleted_in_a_gap(source, ns, save, proxy, prune):
    through = proxy(source)
    through.inject(lambda r: r.path.endswith("/secrets"), lambda r: r.refuse(403), times=99)
    backup = save(cluster=through.cluster, skip_forbidden=True)
    source.create(ns, make.secret("s"), make.config_map("c"))
    assert "in a gap" in remaining(prune(backup))["Secret/s"]
    assert (source.names("Secret", ns), source.get("ConfigMap", ns, "c")) == (["s"], None)


def test_a_target_that_cannot_be_listed_makes_a_prune_partial(source, ns, save, proxy, prune):
    backup, through = save(), proxy(source)
    through.inject(lambda r: r.path.endswith("/secrets"), lambda r: r.refuse(403), times=99)
    with pytest.raises(kbackup.PartialError, match="secrets"):
        prune(backup, cluster=through.cluster)
    assert (
        "not known for secrets" in prune(backup, cluster=through.cluster, prune=False).warnings[0]
    )


def test_backups_of_chosen_objects_are_refused(source, ns, store, save, prune):
    backup = save()
    source.create(ns, make.config_map("c"))
    with pytest.raises(kbackup.UsageError, match="diff"):
        kbackup.diff(backup, source.cluster).plan(prune=True)
    safety = kbackup.open(store, prune(backup).safety_backup)
    for other in (safety, imported(store, "files", make.secret("s"), default_namespace=ns)):
        with pytest.raises(kbackup.UsageError, match="imported or a safety"):
            prune(other)


def test_claims_go_only_by_name_and_never_along(source, ns, save, prune):
    backup = save()
    source.create(ns, make.stateful_set("db", replicas=1))
    eventually(lambda: [c for c in source.list("PersistentVolumeClaim", ns) if owners(c)])
    eventually(lambda: source.list("Pod", ns))
    report = prune(backup)
    assert "data-db-0 will stay" in item(report, "StatefulSet", "db").warnings[-1]
    source.collect_garbage(ns)
    assert source.list("Pod", ns) == source.list("ControllerRevision", ns) == []
    (claim,) = source.list("PersistentVolumeClaim", ns)
    assert (owners(claim), claim["metadata"].get("deletionTimestamp")) == ([], None)
    assert (
        "--kind persistentvolumeclaims"
        in remaining(prune(backup))["PersistentVolumeClaim/data-db-0"]
    )
    assert actions(prune(backup, kinds="pvc"), "delete") == {"PersistentVolumeClaim/data-db-0"}
    assert source.list("PersistentVolumeClaim", ns) == []


@pytest.mark.parametrize("existing", ["skip", "update"])
def test_a_deletion_takes_nothing_along_that_should_stay(source, ns, save, prune, existing):
    saved = source.create(ns, make.secret("saved"))
    backup = save()
    adopter, holder = source.create(ns, make.config_map("adopter"), make.config_map("holder"))
    source.patch(
        "Secret", ns, "saved", {"metadata": {"ownerReferences": [make.reference(adopter)]}}
    )
    outsider = make.secret("outsider", labels=EXCLUDED)
    outsider["metadata"]["ownerReferences"] = [make.reference(holder, controller=False)]
    source.create(ns, outsider)
    report = prune(backup, existing=existing, allow_partial=True)
    assert f"would delete Secret {ns}/outsider too" in item(report, "ConfigMap", "holder").reason
    source.collect_garbage(ns)
    assert source.names("ConfigMap", ns) == ["holder", "kube-root-ca.crt"]
    assert source.names("Secret", ns) == ["outsider", "saved"]
    live = source.get("Secret", ns, "saved")
    assert (uid(live), owners(live)) == (uid(saved), [])


def test_what_changed_after_the_plan_is_not_deleted_and_narrowing_adds_nothing(source, ns, save):
    backup = save()
    source.create(ns, make.config_map("edited"), make.config_map("anew"), make.secret("other"))
    plan = kbackup.plan(backup, cluster=source.cluster, prune=True)
    source.create(ns, make.config_map("later"))
    narrow = plan.narrow(kinds="cm")
    assert actions(narrow, "delete") == {"ConfigMap/edited", "ConfigMap/anew"}
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "newer"}})
    source.delete("ConfigMap", ns, "anew")
    source.create(ns, make.config_map("anew"))
    assert len(narrow.apply(allow_partial=True).failures) == 2
    assert source.names("ConfigMap", ns) == ["anew", "edited", "kube-root-ca.crt", "later"]


def test_a_clone_is_pruned_and_its_original_is_not(source, ns, save, prune):
    source.create(ns, make.config_map("saved"))
    backup, copy = save(), source.new_namespace(f"{ns}-copy")
    for namespace in (ns, copy):
        source.create(namespace, make.secret("added"))
    dry = prune(backup, namespace_map={ns: copy}, dry_run="server")
    assert (actions(dry, "delete"), source.names("Secret", copy)) == ({"Secret/added"}, ["added"])
    prune(backup, namespace_map={ns: copy})
    assert (source.names("Secret", ns), source.names("Secret", copy)) == (["added"], [])
    assert not kbackup.plan(
        backup, cluster=source.cluster, namespace_map={ns: copy}, prune=True
    ).waves


def test_a_plan_names_the_backups_cluster_if_it_is_another(source, target, save):
    backup = save()
    assert kbackup.plan(backup, cluster=source.cluster).source is None
    assert source.server in str(kbackup.plan(backup, cluster=target.cluster))


@pytest.mark.parametrize("labels", [{"app": "mine"} | EXCLUDED, {"app": "other"}])
def test_what_the_backup_left_out_does_not_go_with_a_controller(source, ns, save, prune, labels):
    backup = save(selector="app=mine")  # It is empty, but has looked into the namespace.
    holder = source.create(ns, make.config_map("holder", labels={"app": "mine"}))
    source.create(ns, make.secret("outsider", labels=labels, owner=holder))
    report = prune(backup, allow_partial=True)
    assert f"would delete Secret {ns}/outsider too" in item(report, "ConfigMap", "holder").reason
    assert source.get("ConfigMap", ns, "holder")


def test_all_that_the_selection_gained_and_keeps_is_named(source, ns, save, prune):
    mine = {"app": "mine"}
    stays, _ = source.create(ns, make.config_map("stays", labels=mine), make.secret("moved-in"))
    backup = save()
    source.patch("Secret", ns, "moved-in", {"metadata": {"labels": mine}})
    goes = source.create(ns, make.config_map("goes", labels=mine))
    source.create(ns, make.secret("kept", labels=mine, owner=stays))
    source.create(ns, make.secret("along", labels=mine, owner=goes))
    assert remaining(prune(backup, selector="app=mine")) == {
        "Secret/kept": "ConfigMap stays controls it",
        "Secret/moved-in": "the backup has it, but outside the selection, so it is left as it is",
    }
