"""`only`, `without`, `Plan.manifest`, plain manifests and checkpoints."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions
from tests.support.kube import eventually


@pytest.fixture
def damaged(source, ns, save):
    """A backup, after which two objects were changed, two deleted and one added."""
    source.create(ns, make.secret("db"), make.config_map("a"), make.deployment("web"))
    source.create(ns, make.deployment("api"))
    eventually(lambda: len(source.list("ReplicaSet", ns)) == 2)
    backup = save()
    source.patch("Secret", ns, "db", {"data": {"password": make.b64("rotated")}})
    source.patch("ConfigMap", ns, "a", {"data": {"key": "bad"}})
    for name in ("web", "api"):
        source.delete("Deployment", ns, name)
    eventually(lambda: not source.list("ReplicaSet", ns))
    source.create(ns, make.config_map("new"))
    return backup


def written(plan):
    names = {f"{i.kind}/{i.name}" for i in plan.items if i.wave}
    return {name.rpartition("-")[0] or name for name in names}


def test_a_plan_is_narrowed_by_references_items_and_predicates(source, ns, damaged):
    plan = kbackup.plan(damaged, cluster=source.cluster, existing="update", prune=True)
    web = {"Deployment/web", "ReplicaSet/web"}
    assert written(plan.only("deploy/web")) == web
    assert written(plan.only(lambda item: item.action == "delete")) == {"ConfigMap/new"}
    assert written(plan.only(f"ns/{ns}")) == written(plan)
    assert written(plan.only([i for i in plan.items if i.name == "a"])) == {"ConfigMap/a"}
    assert written(plan.only()) == set()
    rest = plan.without("secret/db", f"{ns}/cm/new").without("deploy/api")
    assert (written(rest), rest.added) == (web | {"ConfigMap/a"}, ())
    assert plan.manifest("cm/a")["data"] == {"key": "value"}
    assert "uid" not in plan.manifest("deploy/web")["metadata"]
    with pytest.raises(kbackup.UsageError, match="Did you mean 'db'"):
        plan.without("secret/dbb")
    with pytest.raises(kbackup.UsageError, match="no manifest"):
        plan.manifest("cm/new")
    rest.apply()
    assert source.get("Secret", ns, "db")["data"]["password"] == make.b64("rotated")
    assert source.names("Deployment", ns) == ["web"]
    assert source.get("ConfigMap", ns, "new")


def test_a_narrowed_diff_plans_only_what_it_shows(source, damaged):
    diff = kbackup.diff(damaged, source.cluster)
    assert [each.name for each in diff.only("deploy/web").items] == ["web"]
    assert written(diff.only("deploy/web").plan()) == {"Deployment/web", "ReplicaSet/web"}
    assert written(diff.without("secret/db", "deploy/*").plan()) == {"ConfigMap/a"}


def test_a_reference_that_fits_several_namespaces_must_say_so():
    changes = (
        kbackup.Change(group="", kind="Secret", namespace=each, name="db", change="removed")
        for each in "ab"
    )
    diff = kbackup.Diff(first="one", second="two", items=tuple(changes))
    with pytest.raises(kbackup.UsageError, match="a/secret/db"):
        diff.only("secret/db")
    assert (len(diff.only("*/secret/db").items), diff.without("secret/db").items) == (2, ())


def test_plain_manifests_are_restored_and_can_be_undone(source, ns, store, cli):
    source.create(ns, make.config_map("a"))
    manifests = (make.config_map(name, {"key": "new"}, meta={"namespace": ns}) for name in "ab")
    report = kbackup.restore(manifests, cluster=source.cluster, existing="update")
    assert (actions(report, "update"), actions(report, "create")) == (
        {"ConfigMap/a"},
        {"ConfigMap/b"},
    )
    assert cli("undo", report.name, "--yes", on=source).status == 0
    assert source.get("ConfigMap", ns, "a")["data"] == {"key": "value"}
    for wrong in ([], ["nightly"], "nightly"):
        with pytest.raises(kbackup.UsageError, match="Expected a Backup"):
            kbackup.restore(wrong, cluster=source.cluster)


def test_a_checkpoint_rolls_back_only_a_block_that_raises(source, ns):
    source.create(ns, make.config_map("a"), make.secret("db"))
    with kbackup.checkpoint(cluster=source.cluster, namespaces=ns) as point:
        source.create(ns, make.config_map("kept"))
    assert point.report is None

    def upgrade():
        with kbackup.checkpoint(cluster=source.cluster, namespaces=ns, delete_claims=True):
            source.patch("ConfigMap", ns, "a", {"data": {"key": "bad"}})
            source.delete("Secret", ns, "db")
            source.create(ns, make.config_map("new"), make.claim("data"))
            raise KeyError("the block's own")

    with pytest.raises(KeyError, match="the block's own"):
        upgrade()
    assert source.names("ConfigMap", ns) == ["a", "kept", "kube-root-ca.crt"]
    assert source.get("ConfigMap", ns, "a")["data"] == {"key": "value"}
    assert (source.names("Secret", ns), source.list("PersistentVolumeClaim", ns)) == (["db"], [])
    with pytest.raises(kbackup.UsageError, match="whole cluster"), kbackup.checkpoint():
        pass


def test_a_rollback_outlasts_the_first_interrupt(source, ns):
    source.create(ns, *(make.secret(name) for name in "abc"))
    pending = []

    def interrupt(_progress):
        if pending:
            raise pending.pop()

    point = kbackup.checkpoint(
        cluster=source.cluster, namespaces=ns, always=True, progress=interrupt
    )
    with pytest.raises(KeyboardInterrupt), point as saved:  # noqa: PT012
        source.delete("Secret", ns, "b")
        pending.append(KeyboardInterrupt)
    assert (source.names("Secret", ns), saved.report.complete) == (list("abc"), True)
    assert (saved.report.undo_command, saved.backup.warnings) == (None, ())


def test_a_rollback_spares_an_object_that_only_came_into_the_selection(source, ns):
    source.create(ns, make.secret("older"))
    with kbackup.checkpoint(cluster=source.cluster, namespaces=ns, selector="t=1", always=True):
        source.patch("Secret", ns, "older", {"metadata": {"labels": {"t": "1"}}})
        source.create(ns, make.secret("newer", labels={"t": "1"}))
    assert source.names("Secret", ns) == ["older"]


class TestTheFixture:
    @pytest.fixture
    def is_clean_afterwards(self, source, ns):
        yield
        assert not source.get("ConfigMap", ns, "scratch")

    def test_it_rolls_back(self, source, ns, is_clean_afterwards, kbackup_checkpoint):
        point = kbackup_checkpoint(cluster=source.cluster, namespaces=ns)
        source.create(ns, make.config_map("scratch"))
        assert kbackup.diff(point.backup, source.cluster)
