import pytest

import kbackup
from tests.support import make
from tests.support.checks import assert_unmarked, item, owners, uid
from tests.support.killing import kill_at
from tests.support.kube import eventually

PLAIN = {"app": "etcd"}
LONGER = {**PLAIN, "app.kubernetes.io/component": "etcd"}
KINDS = ("Pod", "PersistentVolumeClaim")


@pytest.fixture
def upgraded(source, ns, save):
    def upgrade(old, new, image="app:1"):
        source.apply(ns, make.stateful_set("etcd", selector=old))
        source.run_pods(ns, 2)
        backup = save()
        source.delete("StatefulSet", ns, "etcd", propagationPolicy="Orphan")
        for name in source.names("Pod", ns):
            source.delete("Pod", ns, name)
        for name in source.names("ControllerRevision", ns):
            source.delete("ControllerRevision", ns, name)
        source.apply(ns, make.stateful_set("etcd", selector=new, image=image))
        source.run_pods(ns, 2)
        eventually(lambda: all(map(owners, source.list("PersistentVolumeClaim", ns))))
        return backup, {kind: source.uids(kind, ns) for kind in KINDS}

    return upgrade


def settled(source, ns, selector, uids):
    def synced():
        """The controller deletes an outdated Pod before it reports on a generation."""
        live = source.get("StatefulSet", ns, "etcd")
        status = live["status"]
        is_current = status.get("observedGeneration") == live["metadata"]["generation"]
        restarted = source.uids("Pod", ns) != uids["Pod"]
        return (restarted or (is_current and status.get("readyReplicas") == 2)) and live

    live = eventually(synced)
    is_rolling = live["spec"]["updateStrategy"]["type"] == "RollingUpdate"
    assert live["status"].get("updatedReplicas", 0) == (2 if is_rolling else 0)
    assert live["spec"]["selector"]["matchLabels"] == selector
    assert {kind: source.uids(kind, ns) for kind in KINDS} == uids
    assert all(owners(each) == [uid(live)] for kind in KINDS for each in source.list(kind, ns))
    assert_unmarked(source, ns, "StatefulSet", "ControllerRevision", *KINDS)
    return live


@pytest.mark.parametrize(
    ("old", "new"),
    [(PLAIN, LONGER), (LONGER, PLAIN), (LONGER, {**LONGER, "app": "other"})],
    ids=["label added", "label removed", "value changed"],
)
@pytest.mark.slow_after_first
def test_a_changed_selector_rolls_back_without_a_restart(source, ns, upgraded, cli, old, new):
    backup, uids = upgraded(old, new)
    ran = cli("restore", backup.name, "--existing", "replace", "--yes", on=source)
    assert ran.status == 0, ran.out
    assert "2 Pods kept running" in ran.out
    live = settled(source, ns, old, uids)
    assert live["spec"]["updateStrategy"]["type"] == "RollingUpdate"
    assert (
        item(kbackup.plan(backup, cluster=source.cluster), "StatefulSet", "etcd").action
        == "unchanged"
    )


def test_pods_of_another_template_are_not_passed_off_as_current(source, ns, upgraded):
    backup, uids = upgraded(PLAIN, LONGER, image="app:2")
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace", allow_partial=True)
    (failure,) = report.failures
    assert (failure.kind, "OnDelete" in failure.reason) == ("StatefulSet", True)
    assert settled(source, ns, PLAIN, uids)["spec"]["updateStrategy"] == {"type": "OnDelete"}


@pytest.mark.parametrize("method", ["DELETE", "POST"])
@pytest.mark.slow_after_first
def test_a_killed_replacement_is_finished_by_the_next_run(
    source, ns, upgraded, proxy, store, method
):
    backup, uids = upgraded(LONGER, PLAIN)
    arguments = ["restore", backup.name, "--store", store, "--existing", "replace", "--yes"]
    assert kill_at(
        proxy(source), arguments, lambda r: r.method == method and "dryRun" not in r.query
    )
    kbackup.restore(backup, cluster=source.cluster, existing="replace")
    assert settled(source, ns, LONGER, uids)["spec"]["updateStrategy"]["type"] == "RollingUpdate"
