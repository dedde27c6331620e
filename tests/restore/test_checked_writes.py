"""The server's answer to each write is compared with what was wanted."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, owners
from tests.support.kube import eventually
from tests.support.offline import imported
from tests.support.proxy import admission


def mutating(kube, ns, resource, *operations):
    return admission(kube, ns, lambda _: list(operations), [resource], "Mutating")


def set_at(path, value):
    return {"op": "add", "path": path, "value": value}


def things(ns, **spec):
    properties = {"spec": {"type": "object", "properties": spec}}
    properties["status"] = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"type": "object", "properties": properties}
    return make.definition("Thing", f"{ns}.example.com", schema=schema, status=True)


def thing(ns, **spec):
    return make.any(f"{ns}.example.com/v1", "Thing", "t", spec=spec)


def test_what_admission_changes_in_a_create_is_reported_at_no_cost(source, target, ns, save, proxy):
    source.create(ns, make.secret("s"))
    backup, through = save(kinds="secret"), proxy(target)
    changes = set_at("/data/password", make.b64("swapped")), set_at("/metadata/labels", {"a": "b"})
    with mutating(target, target.new_namespace(ns), "secrets", *changes):
        plan = kbackup.plan(backup, cluster=through.cluster)
        through.requests.clear()
        report = plan.apply()
    (warning,) = item(report, "Secret", "s").warnings
    assert "data.password" in warning
    assert "metadata.labels.a (added)" in warning
    assert make.b64("swapped") not in warning
    assert [r.method for r in through.requests if "/secrets" in r.path] == ["POST", "GET"]


def test_an_update_that_admission_undoes_fails_and_deletes_nothing(source, ns, save):
    source.create(ns, make.config_map("c", {"pinned": "saved", "free": "saved"}))
    backup = save()
    before = source.patch("ConfigMap", ns, "c", {"data": {"pinned": "live", "free": "live"}})
    with mutating(source, ns, "configmaps", set_at("/data/pinned", "live")):
        for arguments in ({"dry_run": "server"}, {}):
            report = kbackup.restore(
                backup, cluster=source.cluster, existing="replace", allow_partial=True, **arguments
            )
            failed = item(report, "ConfigMap", "c")
            assert (failed.action, report.complete) == ("fail", False)
            assert [(f.path, f.before, f.after) for f in failed.fields] == [
                ("data.pinned", "live", "saved")
            ]
    after = source.get("ConfigMap", ns, "c")
    assert after["data"] == {"pinned": "live", "free": "saved"}
    assert after["metadata"]["uid"] == before["metadata"]["uid"]


def test_an_owner_reference_that_admission_removes_fails(source, target, ns, save):
    source.create(ns, make.secret("child", owner=source.create(ns, make.config_map("parent"))))
    backup = save()
    with mutating(
        target, target.new_namespace(ns), "secrets", set_at("/metadata/ownerReferences", [])
    ):
        report = kbackup.restore(backup, cluster=target.cluster, allow_partial=True)
    assert "ownerReferences did not take effect" in item(report, "Secret", "child").reason
    assert owners(target.get("Secret", ns, "child")) == []
    assert_unmarked(target, ns, "Secret")


def test_an_update_keeps_a_saved_null_and_reports_a_default(source, ns, save):
    nullable = {"type": "string", "nullable": True, "default": "default"}
    source.define(things(ns, mode=nullable))
    source.create(ns, thing(ns, mode=None))
    backup, kind = save(), f"Thing.{ns}.example.com"
    newer = things(ns, mode=nullable, added={"type": "integer", "default": 1})
    source.patch("CustomResourceDefinition", None, newer["metadata"]["name"], newer)
    eventually(lambda: source.get(kind, ns, "t")["spec"].get("added"))
    source.patch(kind, ns, "t", {"spec": {"mode": "edited"}})
    report = kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert source.get(kind, ns, "t")["spec"] == {"mode": None, "added": 1}
    assert item(report, "Thing", "t").warnings == (
        "admission or defaulting changed spec.added (added)",
    )


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.slow_after_first
def test_an_update_restores_the_status_if_asked(source, ns, save, size):
    source.define(things(ns, size={"type": "integer"}))
    source.create(ns, thing(ns, size=1))
    kind = f"Thing.{ns}.example.com"
    source.set_status(kind, ns, "t", state="saved", observedGeneration=1)
    backup, given = save(), {"cluster": source.cluster, "existing": "update"}
    source.patch(kind, ns, "t", {"spec": {"size": size}})
    source.set_status(kind, ns, "t", state="later", extra=True)
    assert actions(kbackup.restore(backup, restore_status=kind, **given), "update") == {"Thing/t"}
    live = source.get(kind, ns, "t")
    assert live["status"] == {
        "state": "saved",
        "observedGeneration": live["metadata"]["generation"],
    }
    assert not kbackup.plan(backup, restore_status=kind, **given).waves
    source.set_status(kind, ns, "t", state="later")
    assert not kbackup.plan(backup, **given).waves


def test_an_update_does_not_leave_a_service_headless_unsaid(source, ns, save):
    source.create(ns, make.service("web"))
    backup = save()
    source.delete("Service", ns, "web")
    source.create(ns, make.service("web", clusterIP="None"))
    with pytest.raises(kbackup.PartialError, match=r'spec\.clusterIP.*existing="replace"'):
        kbackup.restore(backup, cluster=source.cluster, existing="update")
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace")
    assert actions(report, "replace") == {"Service/web"}
    assert source.get("Service", ns, "web")["spec"]["clusterIP"].startswith("127.")


def test_a_renamed_port_keeps_its_node_port(source, ns, save):
    saved = source.create(ns, make.service("web", [{"name": "http", "port": 80}], type="NodePort"))
    backup, ports = save(), saved["spec"]["ports"]
    source.patch("Service", ns, "web", {"spec": {"ports": [ports[0] | {"name": "web"}]}})
    kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert source.get("Service", ns, "web")["spec"]["ports"] == ports


def test_a_crd_and_its_objects_roll_back_together(source, ns, save):
    old = things(ns, size={"type": "integer"}, dropped={"type": "string"})
    source.define(old)
    source.create(ns, thing(ns, size=1, dropped="saved"))
    name, kind = old["metadata"]["name"], f"Thing.{ns}.example.com"
    backup = save(kinds=[kind, "crd"], names=["t", name], cluster_resources="all")
    newer = things(ns, size={"type": "integer"}, added={"type": "integer", "default": 1})
    (first,) = newer["spec"]["versions"]
    newer["spec"]["versions"] = [first | {"storage": False}, first | {"name": "v2"}]
    source.patch(kind, ns, "t", {"spec": {"size": 2}})
    source.patch("CustomResourceDefinition", None, name, newer)
    eventually(lambda: source.get(kind, ns, "t")["spec"].get("added"))
    report = kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert "it keeps v2" in item(report, "CustomResourceDefinition", name).warnings[0]
    versions = source.get("CustomResourceDefinition", None, name)["spec"]["versions"]
    assert [(each["name"], each["storage"]) for each in versions] == [("v1", True), ("v2", False)]
    assert source.get(kind, ns, "t")["spec"] == {"size": 1, "dropped": "saved"}
    assert not kbackup.plan(backup, cluster=source.cluster, existing="update").waves


def test_a_crd_that_preserves_unknown_fields_comes_back_with_them(target, ns, store):
    definition = things(ns, size={"type": "integer"})
    definition["spec"]["preserveUnknownFields"] = True
    manifest = thing(ns, size=1, unknown={"deep": 1}) | {"other": "kept"}
    backup = imported(store, "old", definition, manifest, default_namespace=ns)
    kbackup.restore(backup, cluster=target.cluster)
    live = target.get(f"Thing.{ns}.example.com", ns, "t")
    assert (live["spec"], live["other"]) == (manifest["spec"], "kept")
    assert not kbackup.diff(backup, target.cluster)
