"""An update says how it changes an object's owners."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import item

pytestmark = pytest.mark.extended


def config(name, owner=None, **data):
    manifest = make.any("v1", "ConfigMap", name) | {"data": data}
    if owner:
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "controller": True}
        reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
        manifest["metadata"]["ownerReferences"] = [reference]
    return manifest


def test_an_update_names_the_owners_that_come_and_go(source, ns, save):
    first, second = (source.create(ns, config(name)) for name in ("first", "second"))
    source.create(ns, config("moved", first, p="old"), config("taken", p="old"))
    backup = save()
    for name in ("moved", "taken"):
        source.delete("ConfigMap", ns, name)
        source.create(ns, config(name, second, p="new"))
    old, new = f"ConfigMap {ns}/second", f"ConfigMap {ns}/first"
    options = {"cluster": source.cluster, "existing": "update"}
    plan = kbackup.plan(backup, **options)
    assert item(plan, "ConfigMap", "moved").reason.endswith(f"data.p; it becomes owned by {new}")
    assert item(plan, "ConfigMap", "taken").reason == "it differs in data.p"
    report = kbackup.restore(backup, prune=True, **options)
    assert item(report, "ConfigMap", "moved").reason.endswith(f"owner changes from {old} to {new}")
    assert item(report, "ConfigMap", "taken").reason.endswith(f"it is no longer owned by {old}")
    (owner,) = source.get("ConfigMap", ns, "moved")["metadata"]["ownerReferences"]
    assert owner["name"] == "first"
