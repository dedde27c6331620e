"""A rescue also saves what was deleted in the run-up to its moment."""

import json
from datetime import timedelta

import pytest

import kbackup
from kbackup._rescue import sweep
from tests.support import make
from tests.support.checks import owners, uid
from tests.support.helm import Helm
from tests.support.kube import eventually

extended = pytest.mark.extended


def held(backup, *kinds):
    return {
        f"{each['kind']}/{each['metadata']['name']}"
        for each in backup.objects()
        if each["kind"] in kinds and each["metadata"]["name"] not in ("kube-root-ca.crt", "default")
    }


def value(backup, name, namespace=None):
    return backup.get(f"cm/{name}", namespace)["data"]["key"]


@extended
@pytest.mark.slow
def test_kubectl_delete_of_a_folder(source, ns, store, cli, tmp_path):
    subject, binding = make.subject(ns, "app"), {"kind": "ClusterRoleBinding"}
    shared = [
        make.role(ns, "ClusterRole"),
        make.binding(ns, "ClusterRole", ns, subject, **binding),
        make.any("scheduling.k8s.io/v1", "PriorityClass", ns, value=1),
    ]
    late = make.role(f"{ns}-late", "ClusterRole")
    strangers = make.binding(f"{ns}-x", "ClusterRole", ns, make.subject("other", "a"), **binding)
    own = [make.config_map("c"), make.account("app"), make.deployment("web", replicas=1)]
    source.create(None, *shared, late, strangers)
    source.create(ns, *own)
    eventually(lambda: source.list("Pod", ns))
    source.patch("ConfigMap", ns, "c", {"data": {"key": "the last edit"}})
    source.remove(strangers)
    folder = tmp_path / "manifests"
    folder.mkdir()
    for number, each in enumerate([*shared, *own, make.any("v1", "Namespace", ns), late]):
        (folder / f"{number}.json").write_text(json.dumps(each))
    source.run("kubectl", "delete", "-n", ns, "-f", folder)

    ran = cli("rescue", "oops", "-n", ns, on=source)
    assert ran.status == 0, ran.err
    assert "from shortly before or after" in ran.out
    assert f"ConfigMap {ns}/c" in ran.err
    rescued = kbackup.open(store, "oops")
    assert (rescued.point_in_time, "configmaps" in rescued.unpinned) == (False, True)
    assert held(rescued, "ClusterRole", "ClusterRoleBinding", "PriorityClass") == {
        f"ClusterRole/{ns}",
        f"ClusterRole/{ns}-late",
        f"ClusterRoleBinding/{ns}",
        f"PriorityClass/{ns}",
    }
    assert len(held(rescued, "ReplicaSet")) == 1
    assert cli("restore", "oops", on=source).status == 0
    assert source.get("ConfigMap", ns, "c")["data"] == {"key": "the last edit"}
    assert owners(source.list("ReplicaSet", ns)[0]) == [uid(source.get("Deployment", ns, "web"))]
    assert all(source.get(e["kind"], None, e["metadata"]["name"]) for e in (*shared, late))


@pytest.mark.parametrize("may_watch", [True, False])
def test_what_was_made_or_edited_in_the_run_up_is_not_lost(source, ns, rescue, proxy, may_watch):
    source.create(ns, *map(make.config_map, ("first", "edited", "replaced", "named")))
    source.create(ns, make.config_map("held", meta={"finalizers": ["a.b/c"]}))
    source.patch("ConfigMap", ns, "first", {"data": {"key": "its last"}})
    for name in ("first", "replaced", "held"):
        source.delete("ConfigMap", ns, name, wait=False)
    source.patch("ConfigMap", ns, "held", {"data": {"key": "a finalizer's doing"}})
    source.create(ns, make.config_map("new"), make.config_map("replaced", {"key": "second"}))
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "later"}})
    source.create(ns, make.config_map("brief"))
    source.delete("ConfigMap", ns, "brief")
    source.delete("ConfigMap", ns, "named")
    through = proxy(source)
    through.fault = lambda r: not may_watch and "watch" in r.query and r.refuse(403)
    rescued = rescue(before="cm/named", kinds="cm", cluster=through.cluster)
    expected = {"first": "its last", "edited": "later", "replaced": "second"}
    expected |= dict.fromkeys(("named", "held", "new", "brief"), "value")
    assert {name: value(rescued, name) for name in expected} == expected
    assert {each.name for each in rescued.missing} == {"first", "held", "brief", "named"}


@extended
@pytest.mark.parametrize("flags", [[], ["--keep-history"]])
@pytest.mark.slow_after_first
def test_helm_uninstall_and_then_the_namespace(source, ns, rescue, tmp_path, flags):
    helm = Helm(source, ns, tmp_path)
    helm.upgrade(colour="red")
    helm.upgrade(colour="blue")
    helm("uninstall", "shop", *flags)
    source.delete("Namespace", None, ns)
    kbackup.restore(rescue(), cluster=source.cluster)
    helm.assert_deployed(2, "blue")
    assert helm.history() == {1: "superseded", 2: "deployed"}


@extended
@pytest.mark.slow
def test_delete_all_with_no_deleted_namespace(source, ns, rescue):
    source.create(ns, make.service("web"), make.deployment("web", replicas=1), make.pod("bare"))
    (replaced,) = eventually(lambda: set(source.names("Pod", ns)) - {"bare"})
    source.delete("Pod", ns, replaced)
    eventually(lambda: len(source.names("Pod", ns)) == 2)
    source.run("kubectl", "delete", "all", "--all", "-n", ns)
    for rescued in (rescue(), rescue(before="deploy/web")):
        saved = held(rescued, "Service", "Deployment", "Pod")
        assert saved >= {"Service/web", "Deployment/web", "Pod/bare"}
        assert f"Pod/{replaced}" not in saved


@extended
def test_each_namespace_is_saved_as_it_was_at_its_own_end(source, ns, rescue):
    later = source.new_namespace(f"{ns}-b")
    source.create(ns, make.config_map("c"))
    source.create(later, make.config_map("c"), make.config_map("d"))
    source.delete("Namespace", None, ns, wait=False)
    source.patch("ConfigMap", later, "c", {"data": {"key": "in between"}})
    source.delete("ConfigMap", later, "d")
    young = source.new_namespace(f"{ns}-c")
    source.create(young, make.config_map("c", {"key": "young"}))
    source.delete("Namespace", None, later, wait=False)
    source.delete("Namespace", None, young, wait=False)
    for namespaces in ([ns, later, young], f"{ns}*"):
        rescued = rescue(namespaces=namespaces)
        values = [value(rescued, "c", each) for each in (ns, later, young)]
        assert (values, value(rescued, "d")) == (["value", "in between", "young"], "value")
        assert len(held(rescued, "Namespace")) == 3


@extended
def test_a_claim_brings_its_volume_and_the_warning_about_its_disk(source, ns, rescue):
    source.create(None, make.volume(ns, "Retain", storageClassName=ns))
    source.create(ns, make.claim("data", storageClassName=ns), make.config_map("c"))
    eventually(lambda: source.get("PersistentVolumeClaim", ns, "data")["spec"].get("volumeName"))
    source.delete("PersistentVolumeClaim", ns, "data")
    source.delete("ConfigMap", ns, "c")
    rescued = rescue(before="cm/c")
    assert held(rescued, "PersistentVolume") == {f"PersistentVolume/{ns}"}
    assert rescued.restore_command.endswith("--rebind-volumes")
    assert "NOT the data in the volumes" in str(rescued)


@extended
def test_a_crd_that_went_first_is_a_gap_until_it_is_created_again(source, ns, rescue):
    definition = make.definition("Cog", f"{ns}.example.com")
    source.define(definition)
    source.create(ns, make.any(f"{ns}.example.com/v1", "Cog", "c", spec={"teeth": 7}))
    source.create(ns, make.config_map("c"))
    source.remove(definition)
    source.delete("ConfigMap", ns, "c")
    try:
        (gap,) = rescue(before="cm/c", allow_partial=True).gaps
        assert (gap.resource, "--recreate-crds" in gap.reason) == ("cogs", True)
        for arguments in ({"recreate_crds": True}, {}):
            assert rescue(before="cm/c", **arguments).get("cog/c")["spec"] == {"teeth": 7}
    finally:
        source.remove(definition)


def test_a_run_up_that_cannot_be_read_is_a_gap(source, ns, rescue, proxy):
    source.create(ns, make.secret("s"), make.config_map("c"))
    source.delete("Secret", ns, "s")
    last = int(source.create(ns, make.config_map("d"))["metadata"]["resourceVersion"])
    source.delete("ConfigMap", ns, "c")
    through = proxy(source)

    def compacted(request):
        is_old = int(request.query.get("resourceVersion", last)) < last
        is_probe = request.query.get("limit") == "1"
        return request.path.endswith("/secrets") and is_old and not is_probe and request.refuse(410)

    through.fault = compacted
    with pytest.raises(kbackup.PartialError, match=r"secrets in .* run-up: etcd was compacted"):
        rescue(before="cm/c", kinds="cm,secrets", cluster=through.cluster)


@extended
def test_what_went_long_before_stays_deleted(source, ns, rescue, monkeypatch):
    def renewals():
        return [each["spec"]["renewTime"] for each in source.list("Lease", "kube-system")]

    monkeypatch.setattr(sweep, "RUN_UP", timedelta(seconds=1))
    source.create(ns, *map(make.config_map, ("old", "recent", "c")))
    source.delete("ConfigMap", ns, "old")
    before = renewals()
    eventually(lambda: renewals() != before)
    source.delete("ConfigMap", ns, "recent")
    source.delete("ConfigMap", ns, "c")
    assert held(rescue(before="cm/c"), "ConfigMap") == {"ConfigMap/recent", "ConfigMap/c"}
