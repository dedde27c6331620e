"""Custom kinds that have the names and plurals of built-in ones, beside the real ones."""

import io
import json
import tarfile

import pytest

import kbackup
import kbackup.rules
from kbackup._kube.identity import kind_names
from tests.support import make
from tests.support.checks import owners, uid
from tests.support.kube import eventually

GROUP = "borrowed.example.com"
KINDS = (
    "Namespace Job CronJob Pod Secret Service Deployment Event PersistentVolumeClaim EtcdCluster "
    "DeploymentConfig CustomResourceDefinition ValidatingWebhookConfiguration"
).split()
FIXED_SIZE = {
    "type": "object",
    "x-kubernetes-preserve-unknown-fields": True,
    "properties": {
        "size": {
            "type": "integer",
            "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "is immutable"}],
        }
    },
}
DEFINITIONS = [make.definition(kind, GROUP, schema=FIXED_SIZE) for kind in KINDS]


@pytest.fixture(scope="module", autouse=True)
def defined(source, target):
    source.define(*DEFINITIONS)
    yield
    source.remove(*DEFINITIONS)
    target.remove(*DEFINITIONS)


def custom(kind, name="x", **fields):
    return make.any(f"{GROUP}/v1", kind, name, **{"spec": {"colour": "red"}, **fields})


def custom_kinds(manifests):
    return sorted(each["kind"] for each in manifests if each["apiVersion"] == f"{GROUP}/v1")


def found(result, kind, name="x"):
    (item,) = [i for i in result.items if (i.key.qualified_kind, i.name) == (kind, name)]
    return item


@pytest.fixture
def both(source, ns):
    real = [make.job("x", suspend=True), make.secret("x"), make.service("x")]
    real += [make.deployment("x"), make.claim("x"), make.pod("x")]
    source.create(ns, *real, *map(custom, KINDS))


def test_backup_get_show_and_export(both, ns, cli, source, tmp_path):
    assert cli("backup", "one", "-n", ns, on=source).status == 0
    assert custom_kinds(cli("get", "one", "-n", ns, "-o", "json").json["items"]) == sorted(KINDS)
    for spelling, version in (("job/x", "batch/v1"), (f"job.{GROUP}/x", f"{GROUP}/v1")):
        (job,) = cli("get", "one", spelling, "-o", "json").json["items"]
        assert job["apiVersion"] == version
    table = cli("get", "one").out
    assert "job.batch/x" in table
    assert f"job.{GROUP}/x" in table
    assert f"Job.{GROUP}" in cli("show", "one", "-v").out
    counts = cli("show", "one", "-o", "json").json["counts"]
    jobs = {each["group"]: each["objects"] for each in counts if each["kind"] == "Job"}
    assert jobs == {"batch": 1, GROUP: 1}

    files = cli("export", "one", tmp_path / "out", "-o", "json").json["files"]
    assert len([path for path in files if f".{GROUP}/x.yaml" in path]) == len(KINDS)
    assert f"namespaces/{ns}/secrets/x.yaml" not in files


def test_filters_name_one_of_the_two(both, save, ns):
    without = save(exclude_kinds="secrets,namespaces,jobs")
    assert custom_kinds(without.objects()) == sorted(KINDS)
    assert custom_kinds(save(kinds=f"events.{GROUP}").objects()) == ["Event"]
    elsewhere = save(namespaces=None, exclude_namespaces=ns, kinds=f"namespaces.{GROUP}")
    assert ns not in {each["metadata"].get("namespace") for each in elsewhere.objects()}


def test_restore_diff_and_update(both, ns, cli, source, target, save):
    backup = save("one")
    printed = cli("restore", "one", "-v", on=target)
    assert printed.status == 0
    written = {line.split()[1] for line in printed.out.splitlines() if "it is missing" in line}
    assert {"Job", f"Job.{GROUP}", "Secret", f"Secret.{GROUP}", "EtcdCluster"} <= written
    for kind in KINDS:
        assert target.get(f"{kind}.{GROUP}", ns, "x")["spec"] == {"colour": "red"}
        target.patch(f"{kind}.{GROUP}", ns, "x", {"spec": {"colour": "blue"}})
    assert f"Job.{GROUP}" in cli("diff", "one", on=target).out
    changes = kbackup.diff(backup, target.cluster).items
    assert {(i.group, i.kind, i.fields[0].after) for i in changes} == {
        (GROUP, kind, "blue") for kind in KINDS
    }
    # No Pod runs here, so waiting would fail if a custom kind were taken for a workload.
    report = kbackup.restore(
        backup, cluster=target.cluster, kinds=f"*.{GROUP}", existing="update", wait=True, timeout=5
    )
    assert (report.counts["update"], report.not_ready) == (len(KINDS), ())
    assert not kbackup.diff(backup, target.cluster)


def test_mapping_and_renaming(both, ns, source, save):
    source.create(ns, custom("Secret", "url", data={"url": f"db.{ns}.svc"}))
    copy = f"{ns}-copy"
    report = kbackup.restore(
        save(),
        cluster=source.cluster,
        namespace_map={ns: copy},
        rename={f"namespace.{GROUP}/x": "y"},
    )
    assert source.names(f"Namespace.{GROUP}", copy) == ["y"]
    assert source.names(f"Job.{GROUP}", copy) == source.names("Job", copy) == ["x"]
    assert "data.url" in found(report, f"Secret.{GROUP}", "url").warnings[0]


def test_what_a_custom_kind_owns_comes_back(source, target, ns, save):
    kinds = ("Pod", "CronJob", "EtcdCluster", "DeploymentConfig")
    pod, cron_job, etcd, config = source.create(ns, *map(custom, kinds))
    controller = {"replicas": 0, "template": make.deployment("x")["spec"]["template"]}
    source.create(
        ns,
        make.any("v1", "PersistentVolumeClaim", "x", owner=pod, spec=make.claim("x")["spec"]),
        make.any("v1", "PersistentVolumeClaim", "y", owner=etcd, spec=make.claim("y")["spec"]),
        make.any("batch/v1", "Job", "x", owner=cron_job, spec=make.job("x", suspend=True)["spec"]),
        make.any("v1", "ReplicationController", "x", owner=config, spec=controller),
    )
    backup = save()
    kbackup.restore(backup, cluster=target.cluster)
    assert target.names("PersistentVolumeClaim", ns) == ["x", "y"]
    assert target.names("ReplicationController", ns) == ["x"]
    source.delete("Job", ns, "x", propagationPolicy="Background")
    assert found(kbackup.plan(backup, cluster=source.cluster), "Job.batch").action == "create"


def test_two_owners_of_one_name_are_both_kept(source, target, ns, save):
    real, borrowed = source.create(ns, make.secret("x"), custom("Secret"))
    references = [make.reference(each, controller=False) for each in (real, borrowed)]
    source.create(ns, make.config_map("c", meta={"ownerReferences": references}))
    backup = save()
    kbackup.restore(backup, cluster=target.cluster)
    expected = {uid(target.get(kind, ns, "x")) for kind in ("Secret", f"Secret.{GROUP}")}
    assert set(owners(target.get("ConfigMap", ns, "c"))) == expected

    source.patch("ConfigMap", ns, "c", {"metadata": {"ownerReferences": references[:1]}})
    one_owner = save()
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert set(owners(source.get("ConfigMap", ns, "c"))) == {uid(real), uid(borrowed)}

    source.patch("ConfigMap", ns, "c", {"metadata": {"ownerReferences": references[1:]}})
    (change,) = kbackup.diff(one_owner, source.cluster).items
    assert [field.after for field in change.fields] == [GROUP]


def test_replacing_an_owner_keeps_custom_events(source, ns, save):
    owner = source.create(ns, make.config_map("c", {"a": "1"}, immutable=True))
    backup = save(kinds="cm")
    source.delete("ConfigMap", ns, "c")
    owner = source.create(ns, make.config_map("c", {"a": "2"}, immutable=True))
    source.create(ns, custom("Event", owner=owner))
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace")
    assert "1 dependent relinked" in found(report, "ConfigMap", "c").reason
    assert owners(source.get(f"Event.{GROUP}", ns, "x")) == [uid(source.get("ConfigMap", ns, "c"))]


def test_a_custom_deployment_is_replaced_as_a_custom_resource(source, ns, save):
    kind, selector = f"Deployment.{GROUP}", {"selector": {"matchLabels": {"app": "other"}}}
    source.create(ns, custom("Deployment", size=1, spec=selector))
    backup = save()
    source.delete(kind, ns, "x")
    owner = source.create(ns, custom("Deployment", size=2, spec=selector))
    source.create(ns, make.any("v1", "Pod", "p", owner=owner, spec=make.pod_spec()))
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace", kinds=kind)
    assert (found(report, kind).action, found(report, kind).warnings) == ("replace", ())
    assert owners(source.get("Pod", ns, "p")) == [uid(source.get(kind, ns, "x"))]


@pytest.mark.slow
def test_a_drill_exercises_them_all(both, save):
    drill = kbackup.drill(save())
    assert drill.not_exercised == ()
    assert drill.restored >= 2 * len(KINDS)


def test_a_velero_archive(both, ns, save, store, tmp_path):
    with tarfile.open(tmp_path / "shop.tar.gz", "w:gz") as archive:
        for each in save(kinds=f"jobs,secrets,*.{GROUP}").objects():
            group, metadata = each["apiVersion"].rpartition("/")[0], each["metadata"]
            folder = f"{each['kind'].lower()}s.{group}".rstrip(".")
            place = f"namespaces/{ns}" if "namespace" in metadata else "cluster"
            member = tarfile.TarInfo(f"resources/{folder}/{place}/{metadata['name']}.json")
            body = json.dumps(each).encode()
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    imported = kbackup.import_backup(tmp_path / "shop.tar.gz", store, "imported")
    assert custom_kinds(imported.objects(namespaces=ns)) == sorted(KINDS)
    assert imported.get("job/x")["apiVersion"] == "batch/v1"


def test_a_schedule_may_read_only_the_kind_that_it_names(both, ns, cli, source, tmp_path):
    filters = ["-n", ns, "-k", f"secrets.{GROUP},namespaces.{GROUP}"]
    job = ["--cron", "0 * * * *", "--image", "kbackup", "--store", "s3://acme/prod"]
    printed = cli("schedule", ns, *job, *filters, "-o", "json", on=source)
    manifests = [each for each in printed.json["items"] if "rbac" in each["apiVersion"]]
    (role,) = [each for each in manifests if each["kind"] == "Role"]
    assert [(rule["apiGroups"], rule["resources"]) for rule in role["rules"]] == [
        ([GROUP], ["namespaces", "secrets"])
    ]
    account = manifests[-1]["subjects"][0]
    user = {
        "token": source.token,
        "as": "system:serviceaccount:{namespace}:{name}".format(**account),
    }
    limited = kbackup.Cluster(source.kubeconfig_for(tmp_path / "limited", user))
    arguments = {"namespaces": ns, "kinds": filters[-1], "allow_partial": True}

    def backup_if_complete():
        backup = kbackup.backup(tmp_path / "store", cluster=limited, **arguments)
        return backup.complete and backup

    with source.having(*manifests):
        assert custom_kinds(eventually(backup_if_complete).objects()) == ["Namespace", "Secret"]


def test_a_group_is_shown_only_where_it_tells_kinds_apart():
    shown = {
        ("batch", "Job"): "Job",
        ("a.io", "Job"): "Job.a.io",
        ("a.io", "Widget"): "Widget",
        ("a.io", "Cluster"): "Cluster.a.io",
        ("b.io", "Cluster"): "Cluster.b.io",
    }
    assert kind_names(shown) == shown
    assert str(kbackup.rules.Key("a.io", "Job", "shop", "x")) == "Job.a.io shop/x"
