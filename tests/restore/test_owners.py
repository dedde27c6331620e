import json

import kbackup
from tests.support import make
from tests.support.checks import assert_unmarked, item, managers, owners, uid
from tests.support.kube import eventually
from tests.support.proxy import admission

TRICKY = [{"name": "URL", "value": "a?b=1&c=<é>\u2028"}]


def image(kube, kind, ns, name):
    return kube.get(kind, ns, name)["spec"]["template"]["spec"]["containers"][0]["image"]


def test_history_comes_back_and_rollout_undo_works(source, target, ns, save):
    daemons = make.workload("DaemonSet", "agent", env=TRICKY)
    del daemons["spec"]["replicas"]
    for version in (1, 2):
        daemons["spec"]["template"]["spec"]["containers"][0]["image"] = f"app:{version}"
        source.apply(ns, daemons)
        source.apply(ns, make.deployment("web", image=f"app:{version}"))
        source.apply(ns, make.stateful_set("db", replicas=1, image=f"app:{version}", env=TRICKY))
        eventually(
            lambda: (
                len(source.list("ReplicaSet", ns) + source.list("ControllerRevision", ns))
                == 3 * version
            )
        )
    eventually(
        lambda: (
            source.list("Pod", ns) and owners(source.get("PersistentVolumeClaim", ns, "data-db-0"))
        )
    )

    report = kbackup.restore(save(), cluster=target.cluster)
    assert item(report, "Pod", "db-0").action == "skip"
    eventually(lambda: target.get("Pod", ns, "db-0"))
    for kind in ("ReplicaSet", "ControllerRevision", "PersistentVolumeClaim"):
        assert target.names(kind, ns) == source.names(kind, ns)
    live = {
        uid(each)
        for kind in ("Deployment", "StatefulSet", "DaemonSet")
        for each in target.list(kind, ns)
    }
    for kind in ("ReplicaSet", "ControllerRevision", "PersistentVolumeClaim"):
        assert all(owners(each) and set(owners(each)) <= live for each in target.list(kind, ns))
    assert_unmarked(
        target,
        ns,
        "Deployment",
        "ReplicaSet",
        "StatefulSet",
        "ControllerRevision",
        "PersistentVolumeClaim",
    )

    for kind, name in (("Deployment", "web"), ("StatefulSet", "db"), ("DaemonSet", "agent")):
        target.run("kubectl", "-n", ns, "rollout", "undo", f"{kind}/{name}")
        assert image(target, kind, ns, name) == "app:1"


def test_custom_owners_are_linked_and_collect_their_children(source, target, ns, save):
    group = f"{ns}.example.com"
    source.define(
        make.definition("Parent", group), make.definition("Fleet", group, scope="Cluster")
    )
    fleet = source.create(None, make.any(f"{group}/v1", "Fleet", ns))
    parent = source.create(ns, make.any(f"{group}/v1", "Parent", "p", owner=fleet))
    web = source.create(ns, make.deployment("web"))
    both = {"ownerReferences": [make.reference(parent), make.reference(web, controller=False)]}
    source.create(
        ns,
        make.secret("ca", meta=both),
        make.any("v1", "Service", "web", owner=web, spec={"ports": [{"port": 80}]}),
    )

    report = kbackup.restore(
        save(kinds=f"*.{group},secret,deploy,svc", cluster_resources="all"), cluster=target.cluster
    )
    new_parent, new_web = (
        target.get(f"Parent.{group}", ns, "p"),
        target.get("Deployment", ns, "web"),
    )
    assert owners(target.get("Secret", ns, "ca")) == [uid(new_parent), uid(new_web)]
    assert owners(new_parent) == [uid(target.get(f"Fleet.{group}", None, ns))]
    assert item(report, "Secret", "ca").wave < item(report, "Parent", "p").wave
    saved, restored = (
        json.dumps(k.get("Secret", ns, "ca")["metadata"]["managedFields"]) for k in (source, target)
    )
    assert restored.count(uid(new_parent)) == saved.count(uid(parent)) == 1
    assert managers(target.get("Secret", ns, "ca")) == {("tester", "Update")}

    target.delete("Deployment", ns, "web")
    eventually(lambda: target.get("Service", ns, "web") is None, 90)


def test_an_owner_outside_the_restore_is_looked_up_or_dropped(source, target, ns, save):
    there, gone = source.create(ns, make.account("there"), make.account("gone"))
    source.create(ns, make.config_map("a", owner=there), make.config_map("b", owner=gone))
    live = target.create(target.new_namespace(ns), make.account("there"))
    report = kbackup.restore(save(), cluster=target.cluster, kinds="cm")
    assert owners(target.get("ConfigMap", ns, "a")) == [uid(live)]
    assert owners(target.get("ConfigMap", ns, "b")) == []
    assert "left unowned" in item(report, "ConfigMap", "b").warnings[0]


def test_objects_that_own_each_other(source, target, ns, save):
    first = source.create(ns, make.config_map("first"))
    second = source.create(ns, make.config_map("second", owner=first))
    source.patch(
        "ConfigMap", ns, "first", {"metadata": {"ownerReferences": [make.reference(second)]}}
    )
    kbackup.restore(save(), cluster=target.cluster)
    first, second = (target.get("ConfigMap", ns, name) for name in ("first", "second"))
    assert (owners(first), owners(second)) == ([uid(second)], [uid(first)])


def test_a_child_that_admission_refuses_alone_is_created_with_its_owner(source, target, ns, save):
    source.create(ns, make.secret("child", owner=source.create(ns, make.config_map("parent"))))
    target.new_namespace(ns)

    def demand_owner(request):
        return None if owners(request["object"]) else "a child needs its owner"

    with admission(target, ns, demand_owner, ["secrets"]):
        kbackup.restore(save(), cluster=target.cluster)
    assert owners(target.get("Secret", ns, "child")) == [uid(target.get("ConfigMap", ns, "parent"))]


def test_history_is_left_to_an_owner_that_has_moved_on(source, ns, save):
    source.create(ns, make.deployment("web"))
    (old,) = eventually(lambda: source.names("ReplicaSet", ns))
    backup = save()
    source.delete("Deployment", ns, "web", propagationPolicy="Foreground")
    source.create(ns, make.deployment("web", image="app:2"))
    report = kbackup.restore(backup, cluster=source.cluster)
    assert "is live" in item(report, "ReplicaSet", old).reason
    assert old not in source.names("ReplicaSet", ns)


def test_server_side_apply_meets_no_conflict_and_removes_fields(source, target, ns, save):
    source.apply(ns, make.config_map("c", {"a": "1", "b": "2"}))
    source.apply(ns, make.deployment("web"))
    source.patch("ConfigMap", ns, "c", {"data": {"by-hand": "3"}}, manager="editor")
    kbackup.restore(save(), cluster=target.cluster)
    assert managers(target.get("ConfigMap", ns, "c")) == {("gitops", "Apply"), ("editor", "Update")}
    assert target.get("Deployment", ns, "web")["metadata"]["generation"] == 1
    assert target.apply(ns, make.config_map("c", {"a": "9"}))["data"] == {"a": "9", "by-hand": "3"}
    target.apply(ns, make.deployment("web", image="app:2"))
    assert_unmarked(target, ns, "ConfigMap", "Deployment", "ReplicaSet")


def test_status_is_restored_on_request(source, target, ns, save):
    group = f"{ns}.example.com"
    source.define(
        make.definition("Asked", group, status=True), make.definition("Other", group, status=True)
    )
    source.define(make.definition("Plain", group))
    source.create(ns, make.any(f"{group}/v1", "Plain", "x", status={"phase": "Done"}))
    for kind in ("Asked", "Other"):
        source.create(ns, make.any(f"{group}/v1", kind, "x", spec={"n": 1}))
        source.patch(f"{kind}.{group}", ns, "x", {"spec": {"n": 2}})
        source.set_status(f"{kind}.{group}", ns, "x", phase="Done", observedGeneration=2)
    kbackup.restore(save(), cluster=target.cluster, restore_status=f"askeds.{group}")
    assert target.get(f"Asked.{group}", ns, "x")["status"] == {
        "phase": "Done",
        "observedGeneration": 1,
    }
    assert "status" not in target.get(f"Other.{group}", ns, "x")
    assert target.get(f"Plain.{group}", ns, "x")["status"] == {"phase": "Done"}


def test_a_deployment_does_not_adopt_the_history_of_its_canary(source, target, ns, save):
    canary = make.deployment("canary", selector={"app": "web", "track": "canary"})
    source.create(ns, make.deployment("web", selector={"app": "web"}), canary)
    eventually(lambda: len(source.list("ReplicaSet", ns)) == 2)
    report = kbackup.restore(save(), cluster=target.cluster)
    sets = {i.name.partition("-")[0]: i for i in report.items if i.kind == "ReplicaSet"}
    assert (sets["web"].action, sets["canary"].action) == ("create", "skip")
    assert "the Deployment web selects it too" in sets["canary"].reason
    eventually(lambda: target.names("ReplicaSet", ns) == source.names("ReplicaSet", ns))
    for each in target.list("ReplicaSet", ns):
        (owner,) = each["metadata"]["ownerReferences"]
        assert each["metadata"]["name"].startswith(owner["name"])
