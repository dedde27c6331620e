import pytest

import kbackup
from benchmarks import workload
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import Kube, eventually


def test_a_whole_cluster_restores_into_an_empty_one(store, proxy):
    with Sandbox() as first, Sandbox() as second:
        old, new = Kube(first), proxy(Kube(second))
        old.define(workload.definition())
        old.create_many(None, workload.contents(old.new_namespace("shop")))
        eventually(lambda: len(old.list("ReplicaSet", "shop")) == 20)
        backup = kbackup.backup(store, cluster=old.cluster)

        report = kbackup.restore(backup, cluster=new.cluster)
        assert report.counts["create"] == 200 + 20 + 2
        assert not [each for each in report.items if each.warnings or "differs" in each.reason]
        asked = [r.path for r in new.requests if r.method == "GET" and "/shop/" in r.path]
        asked = [path for path in asked if "/replicasets/" not in path]  # Applying reads those.
        assert len(asked) < 10, "nothing is looked up in a namespace that is missing"
        plain = [r for r in new.writes if "/replicasets" not in r.path]
        assert len(plain) == 200 + 2, "one write for each object that has one manager and no owner"

        new.requests.clear()
        again = kbackup.restore(backup, cluster=new.cluster, existing="update")
        assert again.counts.keys() == {"unchanged", "skip"}
        assert new.writes == []
        assert len(new.requests) < 100, (
            "existence and additions are learnt from a list of each type"
        )
        assert kbackup.diff(backup, new.cluster).items == ()


def test_a_dry_run_writes_nothing(source, target, ns, save, proxy):
    source.create(ns, make.config_map("a"))
    through = proxy(target)
    report = kbackup.restore(save(), cluster=through.cluster, dry_run=True)
    assert actions(report, "create") == {f"Namespace/{ns}", "ConfigMap/a"}
    assert all(each.reason for each in report.items)
    assert {request.method for request in through.requests} == {"GET"}


def test_filters_choose_what_comes_back_with_what_it_needs(source, target, ns, save):
    group = f"{ns}.example.com"
    source.define(make.definition("Thing", group))
    source.create(None, make.any("scheduling.k8s.io/v1", "PriorityClass", ns, value=1))
    source.create(
        ns,
        make.any(f"{group}/v1", "Thing", "web"),
        make.pod("web", priorityClassName=ns),
        make.secret("db"),
    )
    report = kbackup.restore(save(), cluster=target.cluster, namespaces=ns, names="web")
    assert actions(report, "create") == {
        f"Namespace/{ns}",
        f"CustomResourceDefinition/things.{group}",
        f"PriorityClass/{ns}",
        "Thing/web",
        "Pod/web",
    }


def test_a_restore_of_nothing_is_no_success(source, target, ns, save):
    source.create(ns, make.config_map("settings"))
    backup = save()
    plan = kbackup.plan(backup, cluster=target.cluster, names="setings")
    assert (plan.items, "No objects match" in plan.warnings[0]) == ((), True)
    with pytest.raises(kbackup.NotFoundError, match=r"Nothing was restored.*setings"):
        plan.apply()
    with pytest.raises(kbackup.NotFoundError):
        kbackup.restore(backup, cluster=source.cluster, namespaces=ns, names="setings", prune=True)


def test_one_failure_does_not_stop_the_rest(source, target, ns, save):
    source.create(ns, make.config_map("bad"), make.config_map("good"))

    def spoil(manifest):
        if manifest["metadata"]["name"] == "bad":
            manifest["data"] = {"not a key": ""}

    with pytest.raises(kbackup.PartialError, match=r"ConfigMap .*bad") as caught:
        kbackup.restore(save(), cluster=target.cluster, transforms=spoil)
    assert "a valid config key" in item(caught.value.result, "ConfigMap", "bad").reason
    assert target.get("ConfigMap", ns, "good")


def test_odd_names_numbers_and_text_survive(source, target, ns, save):
    group = f"{ns}.example.com"
    source.define(make.definition("Thing", group))
    names = [
        "a:b",
        "with space",
        "what?",
        "#",
        "back\\slash",
        "é",
        "x" * 300,
        "Case",
        "case",
        "a[1]",
    ]
    values = {
        "max": 2**63 - 1,
        "odd": 2**53 + 1,
        "tenth": 0.1,
        "big": 1e21,
        "text": "\0🙂<&>\u2028",
        "none": None,
    }
    source.create(
        ns,
        *map(make.role, names),
        make.config_map("n" * 253),
        make.any(f"{group}/v1", "Thing", "t", spec=values),
    )
    backup = save()
    kbackup.restore(backup, cluster=target.cluster)
    assert target.names("Role", ns) == sorted(names)
    assert (
        target.get(f"Thing.{group}", ns, "t")["spec"]
        == source.get(f"Thing.{group}", ns, "t")["spec"]
    )
    for name in names:
        assert (
            item(kbackup.plan(backup, cluster=target.cluster, names=[name]), "Role", name).action
            == "unchanged"
        )


def test_objects_being_deleted_are_skipped_and_finalizers_kept(source, target, ns, save):
    held = {"finalizers": ["example.com/hold"]}
    source.create(ns, make.config_map("going", meta=held), make.config_map("held", meta=held))
    generated = source.create(ns, {**make.config_map("x"), "metadata": {"generateName": "made-"}})
    source.delete("ConfigMap", ns, "going", wait=False)
    report = kbackup.restore(save(), cluster=target.cluster)
    assert "being deleted" in item(report, "ConfigMap", "going").reason
    assert target.get("ConfigMap", ns, "held")["metadata"]["finalizers"] == held["finalizers"]
    assert target.get("ConfigMap", ns, generated["metadata"]["name"])


def test_records_of_the_old_cluster_stay_out(source, target, ns, save):
    event = make.any("v1", "Event", "e", involvedObject={"namespace": ns, "name": "x"})
    lease = make.any("coordination.k8s.io/v1", "Lease", "l", spec={"holderIdentity": "pod-1"})
    source.create(ns, event, lease, make.service("web"))
    with source.having(make.any("v1", "Node", ns)):
        backup = save(kinds="event,lease,ipaddress,node,csr", cluster_resources="all")
    report = kbackup.restore(backup, cluster=target.cluster)
    assert {each.kind for each in report.items if each.action == "skip"} == {
        "Event",
        "Lease",
        "IPAddress",
        "Node",
    }
    assert actions(report, "create") == {f"Namespace/{ns}"}


@pytest.mark.slow
def test_a_namespace_that_is_being_deleted_is_awaited(source, ns, save):
    source.create(
        ns, make.config_map("a"), make.config_map("held", meta={"finalizers": ["example.com/hold"]})
    )
    backup = save()
    source.delete("Namespace", None, ns, wait=False)
    eventually(lambda: source.get("Namespace", None, ns)["status"].get("conditions"))
    report = kbackup.restore(backup, cluster=source.cluster, timeout="1s", allow_partial=True)
    assert "example.com/hold" in item(report, "Namespace", ns).reason
    assert item(report, "ConfigMap", "a").reason == f"it needs Namespace {ns}, which failed"

    plan = kbackup.plan(backup, cluster=source.cluster, timeout="2m")
    source.patch("ConfigMap", ns, "held", {"metadata": {"finalizers": None}})
    assert actions(plan.apply(), "create") == {f"Namespace/{ns}", "ConfigMap/a", "ConfigMap/held"}
