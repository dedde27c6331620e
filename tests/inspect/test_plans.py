import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item
from tests.support.proxy import admission


def test_a_plan_that_was_overtaken_overwrites_nothing(source, ns, save):
    source.create(
        ns, *map(make.config_map, ["edited", "appeared", "deleted"]), make.deployment("busy")
    )
    backup = save()
    for name in ("edited", "deleted"):
        source.patch("ConfigMap", ns, name, {"data": {"key": "drifted"}})
    source.patch("Deployment", ns, "busy", {"spec": {"minReadySeconds": 5}})
    source.delete("ConfigMap", ns, "appeared")
    plan = kbackup.plan(backup, cluster=source.cluster, existing="replace")

    source.patch("ConfigMap", ns, "edited", {"data": {"key": "newer"}})
    source.create(ns, make.config_map("appeared", {"key": "newer"}))
    source.delete("ConfigMap", ns, "deleted")
    source.set_status("Deployment", ns, "busy", collisionCount=1)
    report = plan.apply(allow_partial=True)
    assert actions(report, "fail") == {
        "ConfigMap/edited",
        "ConfigMap/appeared",
        "ConfigMap/deleted",
    }
    assert actions(report, "update") == {"Deployment/busy"}, "a new status is no newer change"
    assert [
        source.get("ConfigMap", ns, name)["data"]["key"] for name in ("edited", "appeared")
    ] == ["newer"] * 2


def test_a_change_between_reading_and_writing_is_not_overwritten(source, ns, save, proxy):
    source.create(ns, make.config_map("c"))
    backup, through = save(), proxy(source)
    source.patch("ConfigMap", ns, "c", {"data": {"key": "drifted"}})
    through.inject(
        lambda r: r.method == "PATCH",
        lambda r: not source.patch("ConfigMap", ns, "c", {"data": {"key": "newer"}}),
    )
    with pytest.raises(kbackup.PartialError, match="changed since the plan"):
        kbackup.restore(backup, cluster=through.cluster, existing="update")
    assert source.get("ConfigMap", ns, "c")["data"] == {"key": "newer"}


def test_narrowing_keeps_what_is_needed_and_unlinks_what_is_not(source, target, ns, save):
    source.create(ns, make.secret("child", owner=source.create(ns, make.config_map("parent"))))
    plan = kbackup.plan(save(), cluster=target.cluster)
    narrow = plan.narrow(kinds="secret")
    assert [[each.name for each in wave] for wave in narrow.waves] == [[ns], ["child"]]
    assert "left unowned" in item(narrow, "Secret", "child").warnings[0]
    assert [[each.name for each in wave] for wave in plan.waves] == [[ns], ["child"], ["parent"]]


def test_the_servers_dry_run_asks_admission_and_says_what_it_could_not(
    source, target, ns, save, proxy, cli
):
    source.create(
        ns,
        make.config_map("refused"),
        make.config_map("frozen", immutable=True),
        make.account("robot"),
    )
    source.create(ns, make.pod("p", serviceAccountName="robot"))
    backup = save()
    ran = cli("restore", backup.name, "--dry-run=server", "-o", "json", on=target)
    assert {each["reason"] for each in ran.json["unchecked"]} == {
        f"Namespace {ns} does not exist yet"
    }

    target.create(
        target.new_namespace(ns), make.config_map("frozen", {"key": "other"}, immutable=True)
    )
    through = proxy(target)
    with admission(
        target, ns, lambda r: "not today" if r["name"] == "refused" else None, ["configmaps"]
    ):
        report = kbackup.restore(
            backup,
            cluster=through.cluster,
            dry_run="server",
            existing="replace",
            allow_partial=True,
        )
    assert "not today" in item(report, "ConfigMap", "refused").reason
    assert actions(report, "replace") == {"ConfigMap/frozen"}
    assert [(each.name, each.reason) for each in report.unchecked] == [
        ("p", f"ServiceAccount {ns}/robot does not exist yet")
    ]
    assert (through.writes, report.safety_backup) == ([], None)
