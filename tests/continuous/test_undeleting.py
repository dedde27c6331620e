import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.checks import actions, owners, uid
from tests.support.kube import eventually


def roll_out(kube, ns, image):
    """With room for one old revision, the one before it is cleared away."""
    kube.apply(ns, make.deployment("web", image=image, spec={"revisionHistoryLimit": 1}))
    eventually(
        lambda: image in str(kube.list("ReplicaSet", ns)) and len(kube.list("ReplicaSet", ns)) <= 2
    )


def test_what_was_deleted_comes_back_as_it_was_just_before(source, ns, watch, cli):
    source.create(
        ns,
        make.config_map("long-gone"),
        make.config_map("edited"),
        make.config_map("left", labels={"in": "yes"}),
    )
    running = watch(selector="in!=no")
    source.delete("ConfigMap", ns, "long-gone")
    running.flush()
    since = now()
    for version in range(3):
        roll_out(source, ns, f"app:{version}")
    source.create(ns, make.secret("brief"))
    source.patch("ConfigMap", ns, "edited", {"data": {"key": "last"}})
    source.patch("ConfigMap", ns, "left", {"metadata": {"labels": {"in": "no"}}})
    source.delete("Secret", ns, "brief")
    source.delete("ConfigMap", ns, "edited")
    running.flush()
    ran = cli("restore", "live", "--deleted-since", since.isoformat(), "-o", "json", on=source)
    assert {(each["name"], each["action"]) for each in ran.json["items"]} == {
        ("brief", "create"),
        ("edited", "create"),
        (ns, "unchanged"),
    }
    assert source.get("ConfigMap", ns, "edited")["data"] == {"key": "last"}


@pytest.mark.parametrize("victim", ["Background", "Foreground", "Namespace"])
@pytest.mark.slow
def test_history_that_went_down_with_it_returns_but_not_the_debris(source, ns, watch, victim):
    source.create(ns, make.config_map("held", meta={"finalizers": ["example.com/hold"]}))
    running = watch()
    for version in range(3):
        roll_out(source, ns, f"app:{version}")
    history = source.names("ReplicaSet", ns)
    if victim == "Namespace":
        source.delete("Namespace", None, ns, wait=False)
        source.patch(
            "ConfigMap",
            ns,
            "held",
            {"data": {"key": "torn down"}, "metadata": {"finalizers": None}},
        )
        eventually(lambda: source.get("Namespace", None, ns) is None)
    else:
        source.delete("Deployment", ns, "web", propagationPolicy=victim)
        eventually(lambda: not source.list("ReplicaSet", ns))
    report = kbackup.restore(running.flush(), cluster=source.cluster, deleted_since="1h")
    also = {f"Namespace/{ns}", "ConfigMap/held"} if victim == "Namespace" else set()
    assert (
        actions(report, "create")
        == {"Deployment/web", *(f"ReplicaSet/{name}" for name in history)} | also
    )
    assert [owners(each) for each in source.list("ReplicaSet", ns)] == [
        [uid(source.get("Deployment", ns, "web"))]
    ] * 2
    held = source.get("ConfigMap", ns, "held")
    assert (held["data"], held["metadata"]["finalizers"]) == (
        {"key": "value"},
        ["example.com/hold"],
    )


def test_a_namespace_whose_deletion_began_earlier_comes_back_whole(source, target, ns, watch):
    source.create(
        ns, make.config_map("held", meta={"finalizers": ["example.com/hold"]}), make.secret("early")
    )
    running = watch()
    source.delete("Namespace", None, ns, wait=False)
    eventually(lambda: not source.list("Secret", ns))
    since = running.flush().coverage[-1][1]
    plan = kbackup.plan(running.flush(), cluster=target.cluster, deleted_since=since)
    assert actions(plan, "create") == {f"Namespace/{ns}", "ConfigMap/held", "Secret/early"}


def test_an_ordinary_backup_has_no_deletions(source, save):
    with pytest.raises(kbackup.UsageError, match="holds one moment"):
        kbackup.plan(save(), cluster=source.cluster, deleted_since="5m")


@pytest.mark.slow
def test_a_namespace_that_came_back_no_longer_dates_later_deletions(source, ns, watch):
    source.create(ns, make.config_map("c", {"v": "first"}))
    running = watch()
    source.delete("Namespace", None, ns)
    source.new_namespace(ns)
    source.create(ns, make.config_map("c", {"v": "second"}))
    source.delete("ConfigMap", ns, "c")
    kbackup.restore(running.flush(), cluster=source.cluster, deleted_since="1h", names="c")
    assert source.get("ConfigMap", ns, "c")["data"] == {"v": "second"}


def test_custom_kinds_with_built_in_names_are_kinds_of_their_own(source, ns, store, watch):
    group, kinds = "borrowed.example.com", ("Job", "Pod", "Secret", "Namespace")
    definitions = [make.definition(kind, group) for kind in kinds]
    with source.having(*definitions):
        owner = source.create(ns, make.config_map("owner"))
        running = watch()
        source.create(ns, make.secret(ns))
        like_debris = {"labels": {"owner": "helm", "status": "superseded"}, "owner": owner}
        for kind in kinds:
            source.create(ns, make.any(f"{group}/v1", kind, ns, **like_debris))
        assert len(list(running.flush().objects(kinds=f"*.{group}"))) == 4
        for kind in kinds:
            source.delete(f"{kind}.{group}", ns, ns)
        plan = kbackup.plan(running.flush(), cluster=source.cluster, deleted_since="1h")
        created = {(each.group, each.kind) for each in plan.items if each.action == "create"}
        assert created == {(group, kind) for kind in kinds}
        for kind in kinds:
            history = kbackup.history(store, f"{kind}.{group}/{ns}")
            assert [each.change for each in history.items] == ["added", "removed"]
        for kind in ("secret", "namespace"):
            assert [each.change for each in kbackup.history(store, f"{kind}/{ns}").items] == [
                "added"
            ]
        running.close()
