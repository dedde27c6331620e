"""The packs for operators that act outside the cluster, or that keep data on claims."""

from copy import deepcopy

import pytest

import kbackup
from kbackup._rules.builtin import volumes
from kbackup.rules import dig, rule
from kbackup.testing import try_rule
from kbackup_plugins import aws_load_balancer, cloudnative_pg, cluster_api, crossplane, kubevirt
from tests.support import make
from tests.support.checks import actions, item, owners, uid

PG, VIRT, CDI = "postgresql.cnpg.io/v1", "kubevirt.io/v1", "cdi.kubevirt.io/v1beta1"
CAPI, BUCKETS = "cluster.x-k8s.io/v1beta2", "s3.aws.example.com/v1"
TAKE_OVER = {"kbackup.io/take-over": "true"}
ELSEWHERE, COPY = {"another_cluster": True}, {"namespace_map": {"shop": "copy"}}
NAME, PAUSED = "crossplane.io/external-name", "crossplane.io/paused"


def saved(version, kind, name, namespace="shop", **rest):
    return make.any(version, kind, name, meta={"namespace": namespace, "uid": name}, **rest)


def run(pack, manifest, change=None, live=(), **options):
    """Try a pack against a target, after a change such as a transform would make."""
    rules = list(vars(pack).values())
    if change:
        kind = rule(f"{manifest['kind']}.*", stage="rewrite")
        rules.append(kind(lambda manifest, _: change(manifest)))
    return try_rule(rules, manifest, live=live, **options)


def annotate(annotations):
    return lambda manifest: manifest["metadata"].setdefault("annotations", {}).update(annotations)


def annotations(result):
    return result.manifest["metadata"].get("annotations", {})


def binding(spec=None, **rest):
    spec = {"targetGroupARN": "arn:1", **(spec or {})}
    return saved("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "web", spec=spec, **rest)


def test_what_the_aws_controller_generates_is_skipped():
    generated = binding(labels={"ingress.k8s.aws/stack-name": "web"})
    targets = saved("v1", "ConfigMap", "aws-lbc-targets-web")
    assert {run(aws_load_balancer, each).action for each in (generated, targets)} == {"skip"}


def test_a_binding_does_not_empty_another_clusters_target_group():
    checked = binding(annotations={"elbv2.k8s.aws/checkpoint": "x"})
    assert annotations(run(aws_load_balancer, checked)) == {}
    assert "deregister" in run(aws_load_balancer, checked, **ELSEWHERE).reason
    own = run(
        aws_load_balancer, checked, lambda m: m["spec"].update(targetGroupARN="2"), **ELSEWHERE
    )
    assert own.action == "restore"
    taken = run(aws_load_balancer, checked, annotate(TAKE_OVER), **ELSEWHERE)
    assert annotations(taken) == {}
    shared = run(aws_load_balancer, binding({"multiClusterTargetGroup": True}), **ELSEWHERE)
    assert "a part of its traffic" in shared.warnings[0]
    live = binding({"targetGroupARN": "arn:2", "multiClusterTargetGroup": True})
    updated = run(aws_load_balancer, checked, live=[live], existing="update", **ELSEWHERE)
    assert updated.manifest["spec"] == live["spec"]


def controller(*arguments):
    container = {"image": "example.com/aws-load-balancer-controller:v3", "args": list(arguments)}
    spec = {"template": {"spec": {"containers": [container]}}}
    return saved("apps/v1", "Deployment", "aws-load-balancer-controller", "kube-system", spec=spec)


def test_two_aws_controllers_do_not_get_one_cluster_name():
    first, second = controller("--cluster-name=a"), controller("--cluster-name", "b")
    assert run(aws_load_balancer, first).action == "restore"
    assert run(aws_load_balancer, first, **ELSEWHERE).action == "skip"
    asked = ELSEWHERE | {"with_infrastructure": True}
    assert run(aws_load_balancer, first, **asked).action == "fail"
    for existing, action in (("skip", "restore"), ("update", "fail")):
        result = run(aws_load_balancer, first, live=[second], existing=existing, **asked)
        assert result.action == action
    service = saved("v1", "Service", "web")
    service["metadata"]["finalizers"] = ["service.k8s.aws/resources"]
    for live, count in ((first, 1), (second, 0)):
        result = run(aws_load_balancer, service, saved=[first], live=[live], **ELSEWHERE)
        assert len(result.warnings) == count


def database(**spec):
    return saved(PG, "Cluster", "db", spec={"instances": 1, **spec})


def instance_claim(name="db-1", state="ready", **rest):
    return saved(
        "v1",
        "PersistentVolumeClaim",
        name,
        labels={"cnpg.io/cluster": "db", "cnpg.io/pvcRole": "PG_DATA"},
        annotations={"cnpg.io/nodeSerial": name[-1], "cnpg.io/pvcStatus": state},
        spec=make.claim(name)["spec"],
        **rest,
    )


def test_a_database_without_claims_is_not_bootstrapped_again():
    assert "bootstrap again" in run(cloudnative_pg, database()).reason
    unfinished = instance_claim(state="initializing")
    assert run(cloudnative_pg, database(), saved=[unfinished]).action == "fail"
    old_source = {"recovery": {"source": "old"}}
    assert run(cloudnative_pg, database(bootstrap=old_source)).action == "fail"
    for result in (
        run(cloudnative_pg, database(), lambda m: m["spec"].update(bootstrap=old_source)),
        run(cloudnative_pg, database(), live=[instance_claim()]),
        run(cloudnative_pg, database(), empty_volumes=True),
        run(cloudnative_pg, database(replica={"primary": "other"})),
    ):
        assert result.action == "restore"


def test_an_old_claim_stays_away_from_a_running_database():
    running = database() | {"status": {"targetPrimary": "db-2"}}
    live = [running, instance_claim("db-2", owner=running)]
    assert "runs on other claims" in run(cloudnative_pg, instance_claim(), live=live).reason


@pytest.mark.parametrize("through_plugin", [False, True])
def test_a_second_database_does_not_write_to_the_originals_archive(through_plugin):
    place = {"destinationPath": "s3://wal"}
    store = saved("barmancloud.cnpg.io/v1", "ObjectStore", "s", spec={"configuration": place})
    cluster = database(backup={"barmanObjectStore": place})
    if through_plugin:
        cluster = database(plugins=[{"parameters": {"barmanObjectName": "s"}}])

    def rename(manifest):
        spec = manifest["spec"]
        settings = dig(spec, "backup", "barmanObjectStore") or spec["plugins"][0]["parameters"]
        settings["serverName"] = "db-2"

    def action(change=None, **options):
        return run(
            cloudnative_pg, cluster, change, saved=[store, instance_claim()], **options
        ).action

    assert action() == "restore"
    for where in (ELSEWHERE, COPY):
        assert action(**where) == "fail"
        assert action(rename, **where) == action(annotate(TAKE_OVER), **where) == "restore"
    recovered = deepcopy(cluster)
    recovered["metadata"]["uid"] = "new"
    assert action(live=[recovered, store], existing="update") == "restore"
    rename(recovered)
    assert action(live=[recovered, store], existing="update") == "fail"


def test_only_a_running_database_is_paused_by_hibernation():
    new = run(cloudnative_pg, database(), saved=[instance_claim()], paused=True)
    assert annotations(new) == {"cnpg.io/reconciliationLoop": "disabled"}
    old = run(cloudnative_pg, database(), live=[database()], paused=True, existing="update")
    assert annotations(old) == {"cnpg.io/hibernation": "on"}


def test_a_database_finds_its_claims_without_an_owner(source, target, ns, save, tmp_path):
    kinds = ("Cluster", "Backup", "ScheduledBackup")
    source.define(*(make.definition(kind, "postgresql.cnpg.io", status=True) for kind in kinds))
    cluster = source.create(ns, make.any(PG, "Cluster", "db", spec={"instances": 1}))
    claim = instance_claim(owner=cluster)
    del claim["metadata"]["namespace"], claim["metadata"]["uid"]
    schedule = {"immediate": True, "cluster": {"name": "db"}}
    source.create(
        ns,
        claim,
        make.secret("db-app", owner=cluster),
        make.any("v1", "Service", "db-rw", owner=cluster, spec={"ports": [{"port": 5432}]}),
        make.any(PG, "Backup", "once"),
        make.any(PG, "ScheduledBackup", "daily", spec=schedule),
    )
    source.set_status("ScheduledBackup.postgresql.cnpg.io", ns, "daily", lastCheckTime="then")
    backup = save()
    report = kbackup.restore(backup, cluster=target.cluster, paused=True)
    assert report.complete
    assert {"Service/db-rw", "Backup/once"} <= actions(report, "skip")
    assert item(report, "PersistentVolumeClaim", "db-1").wave < item(report, "Cluster", "db").wave
    assert kbackup.restore(backup, cluster=target.cluster, existing="update").complete
    restored = target.get("Cluster.postgresql.cnpg.io", ns, "db")
    assert "annotations" not in restored["metadata"]
    assert owners(target.get("PersistentVolumeClaim", ns, "db-1")) == []
    assert owners(target.get("Secret", ns, "db-app")) == [uid(restored)]
    started = target.get("ScheduledBackup.postgresql.cnpg.io", ns, "daily")["spec"]
    assert started == schedule | {"immediate": False}
    # Without its claims it cannot be restored, but it can be exported.
    kbackup.export(save(kinds="clusters.postgresql.cnpg.io"), tmp_path / "files")
    assert list((tmp_path / "files").rglob("*db.yaml"))


def disk(phase="Succeeded"):
    volume = saved(CDI, "DataVolume", "root", status={"phase": phase})
    return volume, saved("v1", "PersistentVolumeClaim", "root", owner=volume, spec={})


def machine(**spec):
    domain = {
        "devices": {"interfaces": [{"name": "lan", "macAddress": "02:00:00:00:00:01"}]},
        "firmware": {"uuid": "first", "serial": "ds=nocloud"},
    }
    template = {"spec": {"domain": domain, "volumes": [{"dataVolume": {"name": "root"}}]}}
    return saved(VIRT, "VirtualMachine", "vm", spec={"template": template, **spec})


def test_instances_come_back_only_if_they_stand_alone_and_run():
    for manifest in (
        saved(VIRT, "VirtualMachineInstance", "vm", owner=machine()),
        saved(VIRT, "VirtualMachineInstance", "vm", status={"phase": "Succeeded"}),
        saved(VIRT, "VirtualMachineInstanceMigration", "move"),
        saved("snapshot.kubevirt.io/v1beta1", "VirtualMachineRestore", "back"),
    ):
        assert run(kubevirt, manifest).action == "skip"
    alone = saved(
        VIRT, "VirtualMachineInstance", "vm", labels={"kubevirt.io/nodeName": "n", "a": "b"}
    )
    assert run(kubevirt, alone).manifest["metadata"]["labels"] == {"a": "b"}
    assert run(kubevirt, alone, paused=True).action == "skip"


def test_a_filled_disk_is_not_imported_again():
    volume, claim = disk()
    marked = annotations(run(kubevirt, claim, saved=[volume]))
    assert marked == {"cdi.kubevirt.io/storage.populatedFor": "root"}
    assert [key.kind for key in run(kubevirt, volume, saved=[claim]).needs] == [claim["kind"]]
    templated = machine(dataVolumeTemplates=[{"metadata": {"name": "root"}}])
    for manifest in (volume, templated):
        assert run(kubevirt, manifest).action == "fail"
        assert run(kubevirt, manifest, live=[claim]).action == "restore"
        assert "filled anew" in run(kubevirt, manifest, empty_volumes=True).warnings[0]


def test_a_claim_that_would_be_empty_is_left_to_its_operator():
    for pack, claim in ((kubevirt, disk()[1]), (cloudnative_pg, instance_claim())):
        claim["spec"]["volumeName"] = "gone"
        rules = [volumes.find_the_volume, *vars(pack).values()]
        assert try_rule(rules, claim).action == "restore"
        assert try_rule(rules, claim, empty_volumes=True).action == "skip"


def test_an_unfinished_import_starts_again():
    volume, claim = disk("ImportInProgress")
    assert run(kubevirt, claim, saved=[volume]).action == "skip"
    assert run(kubevirt, volume, saved=[claim]).action == "restore"


def test_only_a_copied_machine_gets_another_identity():
    assert run(kubevirt, machine(), **ELSEWHERE).manifest["spec"] == machine()["spec"]
    copy = run(kubevirt, machine(), **COPY).manifest
    domain = copy["spec"]["template"]["spec"]["domain"]
    assert domain["devices"]["interfaces"] == [{"name": "lan"}]
    assert (len(domain["firmware"]["uuid"]), domain["firmware"]["serial"]) == (36, "ds=nocloud")
    domain["devices"]["interfaces"][0]["macAddress"] = "02:00:00:00:00:02"
    updated = run(kubevirt, machine(), live=[copy], existing="update", **COPY)
    assert updated.manifest["spec"] == copy["spec"]


def test_a_paused_or_finished_machine_does_not_start():
    assert run(kubevirt, machine(running=True), paused=True).manifest["spec"]["running"] is False
    over = machine(runStrategy="Once") | {"status": {"printableStatus": "Stopped"}}
    for result in (run(kubevirt, machine(runStrategy="Always"), paused=True), run(kubevirt, over)):
        assert result.manifest["spec"]["runStrategy"] == "Halted"
    pool = saved("pool.kubevirt.io/v1beta1", "VirtualMachinePool", "p", spec={"replicas": 2})
    assert run(kubevirt, pool, paused=True).manifest["spec"] == {"replicas": 2, "paused": True}


def bucket(annotations, **spec):
    return saved(BUCKETS, "Bucket", "b", annotations=annotations, spec={"forProvider": {}, **spec})


def test_a_managed_resource_comes_back_paused_with_its_name():
    marks = {NAME: "b-1", "crossplane.io/external-create-succeeded": "2026-01-01T00:00:00Z"}
    assert annotations(run(crossplane, bucket(marks))) == marks | {PAUSED: "true"}
    assert annotations(run(crossplane, bucket(marks, managementPolicies=["Observe"]))) == marks
    updated = run(crossplane, bucket(marks), live=[bucket({NAME: "b-2"})], existing="update")
    assert (annotations(updated), len(updated.warnings)) == ({NAME: "b-2"}, 1)


def test_a_managed_resource_does_not_double_or_share_its_cloud_resource():
    begun = {"crossplane.io/external-create-pending": "2026-01-01T00:00:00Z"}
    failed = begun | {"crossplane.io/external-create-failed": "2026-01-01T00:00:01Z"}
    assert "second cloud resource" in run(crossplane, bucket(begun)).reason
    assert run(crossplane, bucket(begun), annotate({NAME: "b-1"})).action == "restore"
    assert run(crossplane, bucket(failed)).action == "restore"
    original = bucket({NAME: "b"})
    for change, action in (
        (None, "fail"),
        (lambda m: m["metadata"].pop("annotations"), "fail"),
        (annotate({NAME: "b-2"}), "restore"),
        (lambda m: m["spec"].update(managementPolicies=["Observe"]), "restore"),
    ):
        assert run(crossplane, original, change, live=[original], **COPY).action == action


def test_a_claim_follows_its_composite_and_is_not_copied():
    reference = {"apiVersion": "acme.example.com/v1", "kind": "XStore", "name": "s-1"}
    spec = {"resourceRef": reference, "compositionRef": {"name": "aws"}}
    claim = saved("acme.example.com/v1", "Store", "s", spec=spec)
    composite = make.any("acme.example.com/v1", "XStore", "s-1")
    result = run(crossplane, claim, saved=[composite])
    assert [key.kind for key in result.needs] == ["XStore", "Composition"]
    assert (annotations(result), len(result.warnings)) == ({PAUSED: "true"}, 1)
    assert "s-1 is missing" in run(crossplane, claim).warnings[1]
    assert run(crossplane, claim, saved=[composite], **COPY).action == "fail"


@pytest.mark.parametrize(("policy", "action"), [("Automatic", "skip"), ("Manual", "restore")])
def test_revisions_are_left_to_crossplane_unless_users_activate_them(policy, action):
    version = "pkg.crossplane.io/v1"
    package = saved(version, "Provider", "aws", "", spec={"revisionActivationPolicy": policy})
    labels = {"pkg.crossplane.io/package": "aws"}
    revision = saved(version, "ProviderRevision", "aws-1", "", labels=labels, owner=package)
    runtime = saved("apps/v1", "Deployment", "aws-1", owner=revision)
    assert run(crossplane, revision, saved=[package]).action == action
    assert run(crossplane, runtime, saved=[package, revision]).action == action


def test_a_running_cluster_keeps_its_machines_and_is_not_copied():
    labels = {"cluster.x-k8s.io/cluster-name": "prod"}
    running, paused = (saved(CAPI, "Cluster", "prod", spec={"paused": p}) for p in (False, True))
    workers = saved(CAPI, "MachineDeployment", "w", labels=labels, spec={"replicas": 1})
    family = [saved(CAPI, "MachineSet", "w-1", labels=labels, owner=workers)]
    for version, kind in (
        (CAPI, "Machine"),
        ("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfig"),
        ("v1", "Secret"),
    ):
        family.append(saved(version, kind, "w-1-a", labels=labels, owner=family[-1]))
    for cluster, action in ((running, "skip"), (paused, "restore")):
        results = [run(cluster_api, each, saved=family, live=[cluster]) for each in family]
        assert {result.action for result in results} == {action}
    grown = workers | {"spec": {"replicas": 5}}
    for cluster, action in ((running, "fail"), (paused, "restore")):
        assert run(cluster_api, workers, live=[cluster, grown], existing="update").action == action
    assert run(cluster_api, workers, live=[running]).action == "restore"
    assert {run(cluster_api, each, **COPY).action for each in (running, workers)} == {"fail"}


def test_an_update_neither_resumes_nor_pauses(source, target, ns, save):
    source.define(
        make.definition("Cluster", "cluster.x-k8s.io", ["v1beta2"], status=True),
        make.definition("Bucket", "s3.aws.example.com", status=True),
    )
    source.create(
        ns,
        make.any(CAPI, "Cluster", "prod", labels={"tier": "gold"}, spec={"clusterNetwork": {}}),
        make.any(BUCKETS, "Bucket", "b", annotations={NAME: "b-1"}, spec={"forProvider": {}}),
    )
    cluster, managed = (
        ("Cluster.cluster.x-k8s.io", ns, "prod"),
        ("Bucket.s3.aws.example.com", ns, "b"),
    )
    backup = save()
    report = kbackup.restore(backup, cluster=target.cluster)
    assert f"prod -n {ns} --type merge" in item(report, "Cluster", "prod").warnings[0]
    again = kbackup.restore(backup, cluster=target.cluster, existing="update")
    assert {"Cluster/prod", "Bucket/b"} <= actions(again, "unchanged")
    assert target.get(*cluster)["spec"]["paused"] is True
    assert target.get(*managed)["metadata"]["annotations"] == {NAME: "b-1", PAUSED: "true"}

    target.patch(*cluster, {"metadata": {"labels": {"tier": "tin"}}, "spec": {"paused": False}})
    edit = {"metadata": {"annotations": {PAUSED: None}}, "spec": {"forProvider": {"acl": "open"}}}
    target.patch(*managed, edit)
    assert kbackup.restore(backup, cluster=target.cluster, existing="update").complete
    live = target.get(*cluster)
    assert (live["metadata"]["labels"], live["spec"]["paused"]) == ({"tier": "gold"}, False)
    live = target.get(*managed)
    assert (live["metadata"]["annotations"], live["spec"]) == ({NAME: "b-1"}, {"forProvider": {}})
