"""What selected objects need or own comes along, on every way into and out of a backup."""

import contextlib

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, contents, item, owners, uid
from tests.support.kube import eventually

pytestmark = pytest.mark.extended
SHOP = {"app": "shop"}


def aggregated(name, selects, **rest):
    rule = {"clusterRoleSelectors": [{"matchLabels": selects}]}
    return make.any(f"{make.RBAC}/v1", "ClusterRole", name, aggregationRule=rule, **rest)


def rights(ns):
    """A grant to a namespace's accounts, of a role that is fed through another aggregated one."""
    group = {"kind": "Group", "name": f"system:serviceaccounts:{ns}"}
    return [
        make.role(f"{ns}-leaf", "ClusterRole", labels={ns: "middle"}),
        aggregated(f"{ns}-middle", {ns: "middle"}, labels={ns: "top"}),
        aggregated(f"{ns}-top", {ns: "top"}),
        make.binding(ns, "ClusterRole", f"{ns}-top", group, kind="ClusterRoleBinding"),
    ]


def strangers(ns):
    everyone = {"kind": "Group", "name": "system:serviceaccounts"}
    return [
        make.role(f"{ns}-other", "ClusterRole", labels={ns: "other"}),
        make.binding(f"{ns}-all", "ClusterRole", f"{ns}-none", everyone, kind="ClusterRoleBinding"),
    ]


def named(manifests):
    return {f"{each['kind']}/{each['metadata']['name']}" for each in manifests}


@contextlib.contextmanager
def removing(kube, manifests):
    try:
        yield
    finally:
        kube.remove(*manifests)


def family(kube, ns, labels=SHOP):
    parent = kube.create(ns, make.config_map("parent", labels=labels))
    child = kube.create(ns, make.secret("child", owner=parent))
    kube.create(ns, make.config_map("grandchild", owner=child))
    other = kube.create(ns, make.config_map("other"))
    kube.create(ns, make.secret("others", owner=other))
    return {f"Namespace/{ns}", "ConfigMap/parent", "Secret/child", "ConfigMap/grandchild"}


def test_an_account_gets_its_rights_back_through_a_group_and_aggregated_roles(
    source, target, ns, save, tmp_path
):
    with source.having(*rights(ns), *strangers(ns)), removing(target, rights(ns)):
        backup, larger = save(), save("larger", namespaces=None, kinds="ns,sa,clusterrole*")
        expected = named(rights(ns)) | {f"Namespace/{ns}"}
        assert contents(backup) == expected
        assert contents(kbackup.copy(larger, str(tmp_path / "part"), namespaces=ns)) == expected
        assert (
            actions(kbackup.plan(larger, cluster=target.cluster, namespaces=ns), "create")
            == expected
        )
        kbackup.restore(backup, cluster=target.cluster)
        eventually(lambda: target.get("ClusterRole", None, f"{ns}-top").get("rules"))


def test_a_clone_neither_takes_over_nor_widens_the_rights_of_its_original(source, ns, save):
    leaf, *_, binding = rights(ns)
    with source.having(*rights(ns)):
        backup = save()
        source.remove(leaf)
        clone = kbackup.restore(
            backup, cluster=source.cluster, namespace_map={ns: f"{ns}-copy"}, existing="update"
        )
        live = source.get("ClusterRoleBinding", None, ns)
        assert [each["name"] for each in live["subjects"]] == [binding["subjects"][0]["name"]]
        assert source.get("ClusterRole", None, f"{ns}-leaf") is None
        assert "would gain its rights" in str(item(clone, "ClusterRole", f"{ns}-middle").warnings)
        in_place = kbackup.restore(backup, cluster=source.cluster)
        assert actions(in_place, "create") == {f"ClusterRole/{ns}-leaf"}


def test_rare_classes_come_along_and_cost_nothing_where_they_are_not_named(
    source, target, ns, save, proxy
):
    watched = proxy(source)
    source.create(ns, make.binding("viewer", "ClusterRole", "view", make.subject(ns, "default")))
    save("plain", cluster=watched.cluster)
    paths = [request.path for request in watched.requests]
    assert not [p for p in paths if "volumeattributesclasses" in p or "deviceclasses" in p]
    searches = [r for r in watched.requests if r.path.endswith("/clusterroles")]
    assert all(request.query["limit"] == "1" for request in searches)

    classes = [
        make.any(
            "storage.k8s.io/v1",
            "VolumeAttributesClass",
            ns,
            driverName="a.example.com",
            parameters={"iops": "9"},
        ),
        make.any("resource.k8s.io/v1", "DeviceClass", ns, spec={}),
    ]
    devices = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": ns}}]}}
    with source.having(*classes), removing(target, classes):
        source.create(
            ns,
            make.claim("data", volumeAttributesClassName=ns),
            make.any("resource.k8s.io/v1", "ResourceClaimTemplate", "gpu", spec={"spec": devices}),
        )
        backup = save()
        assert backup.point_in_time
        assert named(classes) <= actions(kbackup.restore(backup, cluster=target.cluster), "create")


def test_a_backup_by_label_has_what_the_selected_objects_own(
    source, target, ns, save, proxy, tmp_path
):
    expected, watched = family(source, ns), proxy(source)
    backup, larger = save(selector="app=shop", cluster=watched.cluster), save("larger")
    assert contents(backup) == expected
    lists = [r for r in watched.requests if r.path.endswith("/secrets") and r.query["limit"] != "1"]
    assert len(lists) == 1
    assert contents(kbackup.copy(larger, str(tmp_path / "part"), selector="app=shop")) == expected
    result = kbackup.restore(larger, cluster=target.cluster, selector="app=shop")
    assert actions(result, "create") == expected
    assert owners(target.get("Secret", ns, "child")) == [uid(target.get("ConfigMap", ns, "parent"))]

    source.patch("ConfigMap", ns, "grandchild", {"data": {"key": "edited"}})
    assert [each.name for each in kbackup.diff(backup, source.cluster).items] == ["grandchild"]


def test_other_filters_and_excluded_labels_hold_for_dependents(source, ns, save):
    expected = family(source, ns)
    parent = source.get("ConfigMap", ns, "parent")
    source.create(ns, make.config_map("cache", labels={"scratch": "yes"}, owner=parent))
    assert contents(save("a", selector="app=shop,!scratch")) == expected
    assert contents(save("b", or_selectors=["app=shop", "app=till"], exclude_kinds="secrets")) == {
        f"Namespace/{ns}",
        "ConfigMap/parent",
        "ConfigMap/cache",
    }


def test_prune_spares_the_dependents_that_a_backup_by_label_lacks(source, ns, save):
    parent = source.create(ns, make.config_map("parent", labels=SHOP))
    backup = save(selector="app=shop")
    late = make.config_map("late", meta={"ownerReferences": [make.reference(parent, False)]})
    source.create(ns, late, make.config_map("added", labels=SHOP))
    plan = kbackup.plan(backup, cluster=source.cluster, existing="update", prune=True)
    assert actions(plan, "delete") == {"ConfigMap/added"}


def test_a_watch_follows_dependents_whichever_comes_first(source, ns, store):
    expected = family(source, ns, labels=None)
    options = {"cluster": source.cluster, "namespaces": ns, "selector": "app=shop"}
    with kbackup.watch(store, "live", max_delay="0.4s", **options) as running:
        source.patch("ConfigMap", ns, "parent", {"metadata": {"labels": SHOP}})
        eventually(lambda: contents(running.flush()) == expected)
        source.create(ns, make.account("late", owner=source.get("Secret", ns, "child")))
        source.delete("ConfigMap", ns, "grandchild")
        expected ^= {"ServiceAccount/late", "ConfigMap/grandchild"}
        eventually(lambda: contents(running.flush()) == expected)
    source.patch("Secret", ns, "child", {"data": {"password": make.b64("new")}})
    with kbackup.watch(store, "live", max_delay="0.4s", **options) as running:
        resumed = running.flush()
        assert contents(resumed) == expected
        assert resumed.get("secret/child")["data"]["password"] == make.b64("new")


def test_a_watch_finds_the_rights_that_were_there_before_their_account(source, ns, store):
    options = {"cluster": source.cluster, "namespaces": ns, "selector": "app=shop"}
    with (
        source.having(*rights(ns), *strangers(ns)),
        kbackup.watch(store, "live", max_delay="0.4s", **options) as running,
    ):
        source.create(ns, make.account("app", labels=SHOP))
        expected = named(rights(ns)) | {f"Namespace/{ns}", "ServiceAccount/app"}
        eventually(lambda: contents(running.flush()) == expected)
        source.patch("ClusterRole", None, f"{ns}-leaf", {"metadata": {"labels": None}})
        leaf = f"clusterrole/{ns}-leaf"
        eventually(lambda: "labels" not in running.flush().get(leaf)["metadata"])
