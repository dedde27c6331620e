import shlex

import pytest

import kbackup
from kbackup._cluster import transport
from kbackup.stores import FileStore
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, managers, owners, uid
from tests.support.kube import eventually
from tests.support.proxy import admission


def data(kube, ns, name="c"):
    return kube.get("ConfigMap", ns, name)["data"]


@pytest.fixture
def drifted(source, ns, save):
    source.apply(ns, make.config_map("c", {"a": "1", "b": "2"}))
    source.create(ns, make.config_map("same"), make.config_map("lost"))
    backup = save()
    source.patch(
        "ConfigMap", ns, "c", {"data": {"a": "9", "b": None, "new": "3"}}, manager="editor"
    )
    source.delete("ConfigMap", ns, "lost")
    source.create(ns, make.config_map("newer"))
    return backup


@pytest.fixture
def frozen(source, ns, save):
    """An immutable ConfigMap that was made again with other data."""

    def refreeze(**rest):
        source.create(ns, make.config_map("c", {"v": "old"}, immutable=True))
        backup = save()
        source.delete("ConfigMap", ns, "c")
        source.create(ns, make.config_map("c", {"v": "new"}, immutable=True, **rest))
        return backup

    return refreeze


def test_skip_tells_unchanged_from_differing(source, ns, drifted):
    report = kbackup.restore(drifted, cluster=source.cluster)
    assert (item(report, "ConfigMap", "same").action, item(report, "ConfigMap", "c").action) == (
        "unchanged",
        "skip",
    )
    assert "differs in data.a, data.b, data.new" in item(report, "ConfigMap", "c").reason
    assert (data(source, ns)["a"], report.safety_backup) == ("9", None)


def test_fail_writes_nothing(source, drifted, proxy):
    through = proxy(source)
    with pytest.raises(kbackup.ExistsError, match="Nothing was written"):
        kbackup.restore(drifted, cluster=through.cluster, existing="fail")
    assert through.writes == []
    assert kbackup.restore(drifted, cluster=source.cluster, existing="fail", names="lost").complete


def test_update_rolls_back_and_can_be_undone(source, ns, drifted, cli, store):
    report = kbackup.restore(drifted, cluster=source.cluster, existing="update")
    assert data(source, ns) == {"a": "1", "b": "2"}
    assert source.get("ConfigMap", ns, "newer"), "nothing is ever pruned"
    assert managers(source.get("ConfigMap", ns, "c")) == {("gitops", "Apply")}
    assert_unmarked(source, ns, "ConfigMap")
    assert kbackup.open(store, report.safety_backup).safety
    assert kbackup.open(store, "latest").name == drifted.name

    assert cli(*shlex.split(report.undo_command)[3:]).status == 0
    assert data(source, ns) == {"a": "9", "new": "3"}


def test_a_read_only_store_needs_a_safety_store(source, ns, drifted, store, tmp_path):
    class ReadOnly(FileStore):
        def put(self, key, data):
            raise kbackup.StoreError("Access denied.")

    backup = kbackup.open(ReadOnly(store))
    with pytest.raises(kbackup.StoreError, match="safety_store="):
        kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert (data(source, ns)["a"], source.get("ConfigMap", ns, "lost")) == ("9", None)
    report = kbackup.restore(
        backup, cluster=source.cluster, existing="update", safety_store=tmp_path / "safe"
    )
    assert kbackup.open(tmp_path / "safe", report.safety_backup).get("cm/c")["data"]["a"] == "9"


def test_namespaces_are_updated_but_shared_objects_never(source, ns, save):
    source.create(None, make.role(ns, "ClusterRole"))
    source.create(ns, make.binding("b", "ClusterRole", ns))
    backup = save()
    for kind in ("Namespace", "ClusterRole"):
        source.patch(kind, None, ns, {"metadata": {"labels": {"changed": "yes"}}})
    narrow = kbackup.plan(backup, cluster=source.cluster, existing="update", kinds="rolebinding")
    assert actions(narrow, "update") == set()
    assert actions(
        kbackup.restore(backup, cluster=source.cluster, existing="update"), "update"
    ) == {f"Namespace/{ns}"}
    assert "changed" not in source.get("Namespace", None, ns)["metadata"]["labels"]
    named = kbackup.plan(backup, cluster=source.cluster, existing="update", kinds="clusterrole")
    assert actions(named, "update") == {f"ClusterRole/{ns}"}


def test_update_keeps_assigned_addresses_and_relinks_orphans(source, ns, save):
    source.create(
        ns,
        make.service("web", type="NodePort"),
        make.secret("child", owner=source.create(ns, make.account("owner"))),
    )
    backup = save()
    before = source.get("Service", ns, "web")["spec"]
    source.patch(
        "Service", ns, "web", {"spec": {"ports": [{**before["ports"][0], "targetPort": 8080}]}}
    )
    source.delete("ServiceAccount", ns, "owner", propagationPolicy="Orphan")
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert source.get("Service", ns, "web")["spec"] == before
    assert owners(source.get("Secret", ns, "child")) == [
        uid(source.get("ServiceAccount", ns, "owner"))
    ]


def test_update_names_an_immutable_field(source, ns, frozen):
    report = kbackup.restore(
        frozen(), cluster=source.cluster, existing="update", allow_partial=True
    )
    assert item(report, "ConfigMap", "c").reason.startswith(
        "data cannot be updated; --existing replace"
    )
    assert data(source, ns) == {"v": "new"}


def test_replace_deletes_only_what_it_must_and_relinks(source, ns, save, frozen, proxy):
    source.create(ns, make.config_map("plain"))
    backup = frozen()
    old = source.get("ConfigMap", ns, "c")
    source.create(ns, make.secret("not-in-backup", owner=old))
    source.patch("ConfigMap", ns, "plain", {"data": {"key": "changed"}})
    through = proxy(source)
    report = kbackup.restore(backup, cluster=through.cluster, existing="replace")
    assert (actions(report, "replace"), actions(report, "update")) == (
        {"ConfigMap/c"},
        {"ConfigMap/plain"},
    )
    (deletion,) = [
        request.body.decode() for request in through.writes if request.method == "DELETE"
    ]
    assert all(text in deletion for text in ("Orphan", uid(old), "resourceVersion"))
    assert data(source, ns) == {"v": "old"}
    assert owners(source.get("Secret", ns, "not-in-backup")) == [
        uid(source.get("ConfigMap", ns, "c"))
    ]
    assert_unmarked(source, ns, "Secret", "ConfigMap")


def test_replace_handles_the_other_immutable_fields(source, ns, save):
    def objects(n):
        return [
            make.deployment("web", selector={"app": f"v{n}"}),
            make.binding("b", "Role", f"role-{n}"),
            make.service("s", clusterIP=f"127.96.0.{200 + n}"),
            make.job("j", suspend=True, completionMode=["NonIndexed", "Indexed"][n], completions=1),
        ]

    source.create(ns, *objects(0))
    backup = save()
    for each in objects(0):
        source.delete(each["kind"], ns, each["metadata"]["name"], propagationPolicy="Background")
    source.create(ns, *objects(1))
    eventually(lambda: source.list("ReplicaSet", ns, labelSelector="app=v1"))
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace")
    assert actions(report, "replace") == {"Deployment/web", "RoleBinding/b", "Service/s", "Job/j"}
    assert "does not match the saved selector" in item(report, "Deployment", "web").warnings[0]
    assert source.get("Service", ns, "s")["spec"]["clusterIP"] == "127.96.0.200"


def test_replace_never_deletes_a_claim(source, ns, save):
    source.create(ns, make.claim("data"))
    backup = save()
    source.delete("PersistentVolumeClaim", ns, "data")
    live = source.create(ns, make.claim("data", accessModes=["ReadWriteMany"]))
    report = kbackup.restore(
        backup, cluster=source.cluster, existing="replace", kinds="pvc", allow_partial=True
    )
    assert "never replaced" in item(report, "PersistentVolumeClaim", "data").reason
    assert uid(source.get("PersistentVolumeClaim", ns, "data")) == uid(live)


def test_replace_wants_risky_kinds_named(source, ns, save, frozen):
    group = f"{ns}.example.com"
    fixed = {
        "type": "string",
        "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "it is immutable"}],
    }
    source.define(
        make.definition("Disk", group, schema={"type": "object", "properties": {"zone": fixed}})
    )

    def risky(n):
        balancer = make.service("lb", type="LoadBalancer", loadBalancerClass=f"example.com/{n}")
        return make.any(f"{group}/v1", "Disk", "d", zone=n), balancer

    source.create(ns, *risky("a"))
    backup = frozen(meta={"finalizers": ["example.com/hold"]})
    source.delete(f"Disk.{group}", ns, "d")
    source.delete("Service", ns, "lb")
    source.create(ns, *risky("b"))
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace", allow_partial=True)
    assert actions(report, "fail") == {"Disk/d", "Service/lb", "ConfigMap/c"}
    assert all("pass --kind" in each.reason for each in report.failures)
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace", kinds="svc")
    assert actions(report, "replace") == {"Service/lb"}


@pytest.mark.parametrize("foreseeable", [True, False])
def test_a_refused_replacement_leaves_the_old_one(source, ns, frozen, foreseeable):
    backup = frozen()
    before = source.get("ConfigMap", ns, "c")
    source.create(ns, make.secret("child", owner=before))

    def refuse_old(request):
        creating = request["operation"] == "CREATE" and (foreseeable or not request["dryRun"])
        return "no old data" if creating and request["object"]["data"] == {"v": "old"} else None

    with admission(source, ns, refuse_old, ["configmaps"]):
        report = kbackup.restore(
            backup, cluster=source.cluster, existing="replace", allow_partial=True
        )
    after = source.get("ConfigMap", ns, "c")
    assert ("was not deleted" if foreseeable else "was put back") in item(
        report, "ConfigMap", "c"
    ).reason
    assert (after["data"], uid(after) == uid(before)) == ({"v": "new"}, foreseeable)
    assert owners(source.get("Secret", ns, "child")) == [uid(after)]


def test_a_dependent_restored_with_a_replaced_owner_gets_its_new_uid(source, ns, save):
    owner = source.create(ns, make.config_map("c", {"v": "old"}, immutable=True))
    source.create(ns, make.secret("child", owner=owner))
    backup = save()
    source.delete("ConfigMap", ns, "c", propagationPolicy="Foreground")
    eventually(lambda: source.get("Secret", ns, "child") is None)
    source.create(ns, make.config_map("c", {"v": "new"}, immutable=True))
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace")
    assert item(report, "Secret", "child").wave < item(report, "ConfigMap", "c").wave
    assert owners(source.get("Secret", ns, "child")) == [uid(source.get("ConfigMap", ns, "c"))]


def test_a_replacement_whose_create_does_not_get_through_is_tried_again(
    source, ns, frozen, proxy, monkeypatch
):
    monkeypatch.setattr(transport, "_RECONNECT", transport.Budget(2))
    backup, through = frozen(), proxy(source)
    through.inject(lambda r: r.method == "POST" and "dryRun" not in r.query, lambda r: r.reset(), 2)
    report = kbackup.restore(backup, cluster=through.cluster, existing="replace")
    assert (actions(report, "replace"), data(source, ns)) == ({"ConfigMap/c"}, {"v": "old"})


def test_replace_needs_yes_without_a_terminal(source, ns, frozen, cli):
    name = frozen().name
    refused = cli("restore", name, "--existing", "replace", on=source)
    assert (refused.status, "--yes" in refused.err, data(source, ns)) == (2, True, {"v": "new"})
    assert cli("restore", name, "--existing", "replace", "--yes", on=source).status == 0
