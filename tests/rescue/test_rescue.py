"""Saving the API server's recent past, on a cluster that is never compacted meanwhile."""

import json
import os
import shlex
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

import kbackup
from tests.support import make
from tests.support.checks import owners, uid
from tests.support.kube import eventually


def lost(rescued):
    return {f"{each.kind}/{each.name}": each.reason for each in rescued.missing}


def value(backup, name="c"):
    return backup.get(f"cm/{name}")["data"]["key"]


def next_second():
    """Timestamps are whole seconds, so this is the condition that tells two writes apart."""
    second = int(time.time())
    eventually(lambda: int(time.time()) > second)
    return datetime.now(UTC)


def bound_claim(kube, ns, policy):
    name = f"{ns}-{policy.lower()}"
    kube.create(None, make.volume(name, policy, storageClassName=name))
    kube.create(ns, make.claim(policy.lower(), storageClassName=name))
    eventually(lambda: kube.get("PersistentVolume", None, name)["status"]["phase"] == "Bound")
    eventually(
        lambda: kube.get("PersistentVolumeClaim", ns, policy.lower())["status"]["phase"] == "Bound"
    )
    return name


def test_a_deleted_namespace_comes_back_as_it_was_at_the_last(source, ns, save, cli, proxy):
    source.create(ns, make.config_map("c"), make.secret("s"), make.deployment("web", replicas=1))
    volume = bound_claim(source, ns, "Retain")
    eventually(lambda: source.observed("Deployment", ns, "web")["status"].get("updatedReplicas"))
    source.patch("ConfigMap", ns, "c", {"data": {"key": "the last edit"}})
    ordinary = save("ordinary")
    source.delete("Namespace", None, ns)
    eventually(
        lambda: source.get("PersistentVolume", None, volume)["status"]["phase"] == "Released"
    )

    through = proxy(source)
    ran = cli("rescue", "oops", "-n", ns, "-o", "json", on=through)
    assert (ran.status, through.writes) == (0, [])
    assert (ran.json["point_in_time"], ran.json["rescued"], ran.json["safety"]) == (
        True,
        True,
        False,
    )
    rescued = kbackup.open(ordinary.store, "oops")
    assert list(rescued.objects()) == list(ordinary.objects())
    assert {"Secret", "Pod", "Namespace"} < {each["kind"] for each in ran.json["missing"]}
    assert abs(rescued.created - ordinary.created) < timedelta(seconds=5)

    command = shlex.split(ran.json["restore_command"])
    assert command[-1] == "--rebind-volumes"
    assert cli(*command[3:]).status == 0
    assert source.get("ConfigMap", ns, "c")["data"] == {"key": "the last edit"}
    assert owners(source.list("ReplicaSet", ns)[0]) == [uid(source.get("Deployment", ns, "web"))]
    eventually(lambda: source.get("PersistentVolume", None, volume)["status"]["phase"] == "Bound")

    again = cli("rescue", "again", "-n", ns, on=source)
    assert f"just before the Namespace {ns} was deleted" in again.out, "though it was made again"
    assert "hunter2" not in again.out + again.err


@pytest.mark.extended
def test_a_namespace_that_is_stuck_and_a_disk_that_is_at_stake(source, ns, rescue):
    source.create(ns, make.config_map("c"), make.config_map("held", meta={"finalizers": ["a.b/c"]}))
    gone, going = bound_claim(source, ns, "Recycle"), bound_claim(source, ns, "Delete")
    source.patch(
        "PersistentVolume", None, gone, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}
    )
    source.delete("Namespace", None, ns, wait=False)
    source.delete("PersistentVolume", None, gone)
    eventually(lambda: source.get("ConfigMap", ns, "c") is None)
    rescued = rescue(namespaces=f"{ns[:-1]}*")
    assert (
        lost(rescued).items()
        >= {"ConfigMap/c": "deleted", "ConfigMap/held": "being deleted"}.items()
    )
    assert not [each for each in rescued.objects() if "deletionTimestamp" in each["metadata"]]
    said = str(rescued)
    assert f"probably DESTROYED: of its volume {gone}, its reclaim policy was Delete" in said
    assert f"kubectl patch pv {going}" in said
    assert f"Still being deleted: Namespace {ns}" in said


@pytest.mark.slow
def test_before_an_object_was_deleted(source, ns, rescue):
    source.create(ns, make.config_map("c"), make.role("a,b=c"))
    source.patch("ConfigMap", ns, "c", {"data": {"key": "edited"}})
    source.delete("Role", ns, "a,b=c")
    source.delete("ConfigMap", ns, "c")
    source.create(ns, make.config_map("c", {"key": "made again"}), make.config_map("later"))
    rescued = rescue(before="cm/c")
    assert (value(rescued), lost(rescued)) == (
        "edited",
        {"ConfigMap/c": "deleted, and created again", "Role/a,b=c": "deleted"},
    )
    assert rescued.restore_command.endswith("--existing update")
    assert "Role/a,b=c" in lost(rescue(before="role/a,b=c", namespaces=None, kinds="roles"))
    with pytest.raises(kbackup.NotFoundError, match="later exists, and no deletion"):
        rescue(before="cm/later")
    with pytest.raises(kbackup.NotFoundError, match="Did you mean 'later'"):
        rescue(before="cm/latter")
    with pytest.raises(kbackup.UsageError, match='use before="crd/NAME"'):
        rescue(before="sprocket/a")


def test_one_name_in_two_namespaces_is_not_guessed(source, ns, rescue):
    both = [ns, source.new_namespace(f"{ns}-b")]
    for each in both:
        source.create(each, make.config_map(ns))
    for each in both:
        source.delete("ConfigMap", each, ns)
    source.create_many(ns, [make.config_map(f"noise{n}") for n in range(3)])
    with pytest.raises(kbackup.UsageError, match=f"each of: {ns}, {ns}-b"):
        rescue(before=f"cm/{ns}", namespaces=None)


def test_at_a_time_for_an_administrator_and_a_tenant(source, ns, rescue, tmp_path):
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))
    source.create(ns, make.config_map("c"), make.config_map("d"))
    source.patch("ConfigMap", ns, "c", {"data": {"key": "good"}})
    moment = next_second()
    source.patch("ConfigMap", ns, "c", {"data": {"key": "bad"}})
    source.delete("ConfigMap", ns, "d")
    source.delete("ConfigMap", ns, "c")
    for rescued in (rescue(at=moment), rescue(at=moment, cluster=tenant, skip_forbidden=True)):
        assert (value(rescued), value(rescued, "d")) == ("good", "value")
        assert timedelta(0) < moment - rescued.moment < timedelta(seconds=3)
        assert rescued.get(f"namespace/{ns}")
    with pytest.raises(kbackup.UsageError, match="has not come yet"):
        rescue(at=moment + timedelta(hours=1))


def test_a_tenant_gets_nothing_from_the_present(source, ns, rescue, tmp_path):
    tenant = kbackup.Cluster(source.tenant(tmp_path / "tenant", ns))
    source.create(ns, make.config_map("c"))
    source.delete("ConfigMap", ns, "c")
    source.patch("Namespace", None, ns, {"metadata": {"labels": {"set": "afterwards"}}})
    with pytest.raises(kbackup.PartialError, match="skip_forbidden=True") as raised:
        rescue(before="cm/c", cluster=tenant)
    rescued = raised.value.result
    assert (value(rescued), list(rescued.objects(kinds="ns", cluster_resources="all"))) == (
        "value",
        [],
    )
    assert "namespaces" in {gap.resource for gap in rescued.gaps}
    source.delete("RoleBinding", ns, "tenant")

    def refusal():
        with pytest.raises(kbackup.Error) as raised:
            rescue(cluster=tenant)
        return "ask an administrator" in str(raised.value)

    eventually(refusal)


@pytest.mark.extended
def test_a_deleted_crd_is_a_gap_until_it_is_created_again(source, ns, rescue, proxy):
    group = f"{ns}.example.com"
    definitions = [make.definition(kind, group) for kind in ("Cog", "Held", "Other")]
    definitions[2]["spec"]["scope"] = "Cluster"
    source.define(*definitions)
    source.create(ns, make.any(f"{group}/v1", "Cog", "c", spec={"teeth": 7}))
    source.create(ns, make.any(f"{group}/v1", "Held", "h", meta={"finalizers": ["a.b/c"]}))
    try:
        source.delete("CustomResourceDefinition", None, f"cogs.{group}")
        source.delete("CustomResourceDefinition", None, f"others.{group}")
        source.delete("CustomResourceDefinition", None, f"helds.{group}", wait=False)
        eventually(
            lambda: source.get(f"Held.{group}", ns, "h")["metadata"].get("deletionTimestamp")
        )
        through = proxy(source)
        arguments = {"before": f"crd/cogs.{group}", "cluster": through.cluster}
        partial = rescue(allow_partial=True, **arguments)
        (gap,) = partial.gaps
        assert (gap.resource, "--recreate-crds" in gap.reason, through.writes) == ("cogs", True, [])
        assert partial.get("held/h"), "a type that is on its way out is still read"

        rescued = rescue(recreate_crds=True, **arguments)
        assert [json.loads(r.body)["metadata"]["name"] for r in through.writes] == [f"cogs.{group}"]
        assert rescued.get("cog/c")["spec"] == {"teeth": 7}
        kbackup.restore(rescued, cluster=source.cluster, kinds="cogs")
        assert source.get(f"Cog.{group}", ns, "c")["spec"] == {"teeth": 7}
    finally:
        source.patch(f"Held.{group}", ns, "h", {"metadata": {"finalizers": None}})
        source.remove(*definitions)


def test_a_deleted_api_service_is_a_gap(source, ns, rescue):
    with source.having(make.api_service(f"{ns}.example.com", ns)):
        source.create(ns, make.config_map("c"))
        source.delete("ConfigMap", ns, "c")
    (gap,) = rescue(before="cm/c", allow_partial=True).gaps
    assert (gap.group, gap.reason) == (f"{ns}.example.com", "its APIService was deleted")


def test_what_was_read_before_a_410_is_kept_and_the_present_is_never_asked(
    source, ns, rescue, proxy
):
    source.create_many(ns, [make.config_map(f"c{n:03}") for n in range(260)])
    source.create(ns, make.secret("s"), make.service("a"))
    source.delete("Secret", ns, "s")
    through = proxy(source)

    def fault(request):
        if "continue" in request.query:
            return request.refuse(410, metadata={"continue": request.query["continue"]})
        if request.path.endswith("/services") and request.query.get("limit") != "1":
            answer = json.loads(request.forward().data)  # As a server that ignores the revision.
            return request.answer(200, answer | {"metadata": {"resourceVersion": "999999"}})
        return False

    through.fault = fault
    rescued = rescue(before="secret/s", cluster=through.cluster, allow_partial=True)
    assert {gap.resource: gap.reason for gap in rescued.gaps} == {
        "configmaps": "etcd was compacted before all of it was read",
        "services": "its server answers only from the present",
    }
    assert (len(list(rescued.objects(kinds="cm"))), list(rescued.objects(kinds="svc"))) == (250, [])
    whole = [r for r in through.requests if r.headers["Accept"] == "application/json"]
    read = [r.path.rpartition("/")[2] for r in whole if f"/{ns}/" in r.path]
    assert read.index("secrets") < read.index("roles") < read.index("endpointslices")


@pytest.mark.extended
def test_it_is_never_the_latest_and_outlives_retention(
    source, ns, store, save, rescue, cli, tmp_path
):
    source.create(ns, make.config_map("c"))
    source.delete("ConfigMap", ns, "c")
    key = tmp_path / "key"
    first = rescue("first", before="cm/c", encrypt_to=kbackup.keygen(key))
    assert (lost(first), first.encrypted) == ({"ConfigMap/c": "deleted"}, True)
    with pytest.raises(kbackup.NotFoundError, match="never the latest; name it: first"):
        kbackup.open(store)
    assert cli("list", "--max-age", "1h").status == 1
    save("old"), save("new"), rescue("second", before="cm/c")
    assert kbackup.open(store).name == "new"
    kbackup.prune(store, keep_last=1)
    assert {each.name for each in kbackup.backups(store)} == {"first", "second", "new"}
    assert value(kbackup.open(store, "first", identity=key)) == "value"
    assert kbackup.copy(kbackup.open(store, "second"), tmp_path / "other").rescued


@pytest.mark.slow
def test_a_namespace_that_is_younger_than_the_oldest_revision_is_no_empty_success(
    ns, rescue, store
):
    with pytest.raises(kbackup.NotFoundError, match='use before="KIND/NAME" or at='):
        rescue()
    with pytest.raises(kbackup.NotFoundError, match=f"Did you mean '{ns}'.*whole history"):
        rescue(namespaces=f"{ns}x")
    assert kbackup.backups(store) == []


@pytest.mark.parametrize("more_files", [0, 1])
@pytest.mark.slow_after_first
def test_the_restore_command_names_the_kubeconfig(
    source, ns, store, tmp_path, monkeypatch, more_files
):
    source.create(ns, make.config_map("c"))
    source.delete("ConfigMap", ns, "c")
    (tmp_path / "more").write_text("kind: Config")
    files = [source.sandbox.kubeconfig, *[tmp_path / "more"] * more_files]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    command = kbackup.rescue(store, namespaces=ns, before="cm/c").restore_command
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "more"))
    subprocess.run(shlex.split(command), check=True)
    assert source.get("ConfigMap", ns, "c")
