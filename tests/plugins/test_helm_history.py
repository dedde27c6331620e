"""After a restore over a live release, Helm agrees with the cluster."""

import base64

import pytest

import kbackup
from tests.support import make
from tests.support.checks import item
from tests.support.helm import Helm, packed, unpacked
from tests.support.proxy import admission

pytestmark = pytest.mark.extended

RECORD = "sh.helm.release.v1.shop.v"


@pytest.fixture
def helm(source, ns, tmp_path):
    return Helm(source, ns, tmp_path)


@pytest.fixture
def restore(source):
    def restore(backup, existing="update", **options):
        """Restores, and sees that a second run would write nothing."""
        options |= {"cluster": source.cluster, "existing": existing}
        report = kbackup.restore(backup, **options)
        assert kbackup.plan(backup, **options).waves == []
        return report

    return restore


@pytest.fixture
def green(helm, save):
    """A backup of revision 1."""
    helm.upgrade(colour="green")
    return save()


@pytest.mark.parametrize("kind", ["Secret", "ConfigMap"])
@pytest.mark.slow_after_first
def test_an_update_is_a_rollback(store, save, helm, restore, kind):
    helm.driver = kind.lower()
    helm.upgrade(colour="red")
    helm.upgrade(colour="green")
    backup = save()
    helm.upgrade(colour="bad", extra=True)
    report = restore(backup)
    helm.assert_deployed(4, "green")
    assert helm.history() == {1: "superseded", 2: "superseded", 3: "superseded", 4: "deployed"}
    assert "ConfigMap extra is not in" in item(report, kind, f"{RECORD}4").warnings[0]
    restore(kbackup.open(store, report.safety_backup))
    assert (helm.history()[5], helm.colour()) == ("deployed", "bad")
    restore(backup, "replace")
    helm.upgrade(colour="blue")
    helm.assert_deployed(7, "blue")
    helm("rollback", "shop")
    helm.assert_deployed(8, "green")
    assert restore(backup).counts.keys() == {"unchanged", "skip"}


@pytest.mark.parametrize("status", ["failed", "pending-upgrade", "uninstalled"])
@pytest.mark.slow_after_first
def test_whatever_became_of_the_newest_revision(source, ns, helm, green, restore, status):
    if status == "uninstalled":
        helm.upgrade(colour="bad")
        helm("uninstall", "shop", "--keep-history")
    else:
        with pytest.raises(AssertionError, match="Not_A_Name"):
            helm.upgrade(colour="bad", broken=True)
    if status == "pending-upgrade":  # As when Helm is killed.
        data = source.get("Secret", ns, f"{RECORD}2")["data"]
        release = unpacked(base64.b64decode(data["release"]))
        release["info"]["status"] = status
        data["release"] = make.b64(packed(release))
        patch = {"metadata": {"labels": {"status": status}}, "data": data}
        source.patch("Secret", ns, f"{RECORD}2", patch)
    restore(green)
    assert helm.history() == {1: "superseded", 2: status, 3: "deployed"}
    helm.assert_deployed(3, "green")
    helm.upgrade(colour="blue")
    helm.assert_deployed(4, "blue")


def test_a_clone_is_rolled_back_by_itself(source, ns, tmp_path, helm, green, restore):
    clone, mapping = Helm(source, f"{ns}-copy", tmp_path), {ns: f"{ns}-copy"}
    restore(green, namespace_map=mapping)
    clone.upgrade(colour="bad")
    restore(green, namespace_map=mapping)
    clone.assert_deployed(3, "green")
    clone("uninstall", "shop")
    helm.assert_deployed(1, "green")


def test_a_pruned_revision_does_not_come_back_deployed(helm, green, restore):
    for colour in ("bad", "worse"):
        helm.upgrade("--history-max=1", colour=colour)
    assert 1 not in helm.history()
    assert "--existing update" in item(restore(green, "skip"), "Secret", f"{RECORD}1").reason
    helm.assert_deployed(3, "worse")
    restore(green)
    helm.assert_deployed(4, "green")


def test_a_release_that_was_installed_anew(helm, save, restore):
    for colour in ("red", "yellow", "green"):
        helm.upgrade(colour=colour)
    backup = save()
    helm("uninstall", "shop")
    helm.upgrade(colour="new")
    restore(backup, "skip")
    helm.assert_deployed(1, "new")
    restore(backup)
    helm.assert_deployed(3, "green")
    assert helm.history() == {1: "superseded", 2: "superseded", 3: "deployed"}
    helm("rollback", "shop", "1")
    assert helm.colour() == "new"


def test_an_interrupted_restore_is_finished_under_skip(source, ns, helm, green, save, restore):
    helm.upgrade(colour="blue")
    backup = save()
    source.delete("Secret", ns, f"{RECORD}2")
    restore(backup, "skip")
    helm.assert_deployed(2, "blue")
    assert kbackup.diff(backup, source.cluster).items == ()


def test_the_history_stays_when_the_objects_do(source, ns, helm, green, restore):
    helm.upgrade(colour="bad")
    report = restore(green, kinds="secrets")
    assert "settings is not selected" in item(report, "Secret", f"{RECORD}1").reason
    with admission(source, ns, lambda request: "frozen", ["configmaps"]):
        report = kbackup.restore(
            green, cluster=source.cluster, existing="update", allow_partial=True
        )
    assert "settings, which failed" in item(report, "Secret", f"{RECORD}3").reason
    with pytest.raises(kbackup.Error, match=f"exist already.*{RECORD}1"):
        kbackup.restore(green, cluster=source.cluster, existing="fail", kinds="secrets")
    helm.assert_deployed(2, "bad")


def test_an_upgrade_after_the_plan_is_not_overruled(source, helm, green):
    helm.upgrade(colour="bad")
    plan = kbackup.plan(green, cluster=source.cluster, existing="update")
    helm.upgrade(colour="bad")
    assert "changed since" in item(plan.apply(allow_partial=True), "Secret", f"{RECORD}3").reason
    assert helm.history() == {1: "superseded", 2: "superseded", 3: "deployed"}


def test_a_refused_record_is_written_by_the_next_run(source, ns, helm, green, restore):
    def refuse_new_records(request):
        return "no room" if request["operation"] == "CREATE" else None

    helm.upgrade(colour="bad")
    refusing = admission(source, ns, refuse_new_records, ["secrets"])
    with refusing, pytest.raises(kbackup.PartialError, match="no room"):
        restore(green)
    restore(green)
    helm.assert_deployed(3, "green")
