"""An import has no discovery, so what it knows of a type may be incomplete or guessed."""

import json

import pytest

import kbackup
from kbackup._archive.encryption import Recipients
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._kube.identity import ResourceType, split_api_version
from kbackup._kube.manifests import index_items
from kbackup._kube.types.builtin import builtin_catalog, plural_of
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import actions
from tests.support.offline import imported

pytestmark = pytest.mark.extended


def stored_as_before(store, *manifests):
    """An import as releases stored it: no type has a status, and mirrors are kept."""
    with BackupWriter(open_store(store), "old", Recipients()) as attempt:
        types = []
        for manifest in manifests:
            group, version = split_api_version(manifest["apiVersion"])
            kind, namespaced = manifest["kind"], "namespace" in manifest["metadata"]
            types.append(ResourceType(group, version, plural_of(kind), kind, namespaced))
            attempt.contents.add_all(index_items(types[-1], [json.dumps(manifest).encode()]))
        details = Details(exhaustive=False, imported=True)
        contents = attempt.contents.finish(details, builtin_catalog().joined(types), False)
        attempt.commit(contents, source=kbackup.Source(id="x", name="imported"), series="x")
    return kbackup.open(store, "old")


@pytest.mark.parametrize("load", [stored_as_before, lambda s, *m: imported(s, "new", *m)])
def test_a_status_is_no_data_where_the_imports_crd_has_the_subresource(target, ns, store, load):
    group = f"{ns}.example.com"
    definition = make.definition("Widget", group, ["v1", "v2"], status=True)
    definition["spec"]["versions"][0]["subresources"] = {}
    widgets = [
        make.any(f"{group}/{v}", "Widget", v, meta={"namespace": ns, "uid": v}, status={"ok": True})
        for v in ("v1", "v2")
    ]
    report = kbackup.restore(load(store, definition, *widgets), cluster=target.cluster)
    assert {"Widget/v1", "Widget/v2"} <= actions(report, "create")
    assert target.get(f"Widget.{group}", ns, "v1")["status"] == {"ok": True}
    assert "status" not in target.get(f"Widget.{group}", ns, "v2")


def test_a_guessed_plural_does_not_hide_an_object_from_a_diff(target, ns, store):
    group = f"{ns}.example.com"
    target.define(make.definition("Person", group, plural="people"))
    person = make.any(f"{group}/v1", "Person", "ada", meta={"namespace": ns}, spec={"age": 1})
    backup = imported(store, "guessed", person, kinds="persons")
    kbackup.restore(backup, cluster=target.cluster)
    taken = kbackup.backup(store, "taken", cluster=target.cluster, namespaces=ns)
    assert not kbackup.diff(backup, target.cluster)
    assert not kbackup.diff(backup, taken)
    assert not kbackup.diff(taken, backup)
    target.patch(f"Person.{group}", ns, "ada", {"spec": {"age": 2}})
    for kinds in (None, "persons", f"person.{group}", f"people.{group}"):
        diff = kbackup.diff(backup, target.cluster, kinds=kinds)
        assert [(each.name, each.change) for each in diff.items] == [("ada", "changed")]
    diff.plan().apply()
    assert target.get(f"Person.{group}", ns, "ada")["spec"] == {"age": 1}


@pytest.mark.parametrize("load", [stored_as_before, lambda s, *m: imported(s, "new", *m)])
def test_openshifts_second_copies_are_not_restored(target, ns, store, load):
    binding = make.binding("readers", "ClusterRole", "view", make.subject(ns, "app"))
    binding["metadata"]["namespace"] = ns
    mirror = binding | {"apiVersion": "authorization.openshift.io/v1", "roleRef": {"name": "view"}}
    project = make.any("project.openshift.io/v1", "Project", ns)
    backup = load(store, mirror, binding, project, make.any("v1", "Namespace", ns))
    report = kbackup.restore(backup, cluster=target.cluster)
    assert actions(report, "create") == {f"Namespace/{ns}", "RoleBinding/readers"}
    assert not kbackup.diff(backup, target.cluster)


def test_a_type_that_an_operator_installs_meanwhile_is_asked_about(target, ns, store):
    group, olm = f"{ns}.example.com", "operators.coreos.com"
    target.define(
        *(
            make.definition(kind, olm, ["v1alpha1"], status=True)
            for kind in ("Subscription", "ClusterServiceVersion")
        )
    )
    definition = make.definition("Database", group, status=True)
    owned = {"customresourcedefinitions": {"owned": [{"name": f"databases.{group}"}]}}

    def saved(api_version, kind, name, **fields):
        return make.any(api_version, kind, name, meta={"namespace": ns, "uid": name}, **fields)

    backup = imported(
        store,
        "dump",
        saved(f"{olm}/v1alpha1", "Subscription", "db", spec={}, status={"installedCSV": "db.v1"}),
        saved(f"{olm}/v1alpha1", "ClusterServiceVersion", "db.v1", spec=owned),
        saved(f"{group}/v1", "Database", "orders", status={"ready": True}),
    )

    def act_as_olm(event):
        if event.detail.startswith("retrying"):
            target.define(definition)

    report = kbackup.restore(backup, cluster=target.cluster, progress=act_as_olm)
    assert "Database/orders" in actions(report, "create")
