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
