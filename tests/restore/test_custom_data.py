"""What looks like noise in a built-in kind can be a custom resource's data."""

import pytest

import kbackup
from kbackup._kube.manifests import key_of
from kbackup._rules.fingerprint import Fingerprinter
from tests.support import make
from tests.support.checks import actions, item, owners, uid
from tests.support.offline import imported

pytestmark = pytest.mark.extended
GROUP = "data.example.com"
POLICY = f"Policy.{GROUP}"


@pytest.fixture(scope="module", autouse=True)
def defined(source):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    priority = {"type": "integer", "nullable": True}
    limits = free | {"properties": {"strict": {"type": "integer"}}}
    fields = {"priority": priority, "limits": limits}
    schema = free | {"required": ["priority"], "properties": fields}
    with source.having(make.definition("Policy", GROUP, schema=schema, plural="policies")):
        yield


def policy(name, priority=1, **fields):
    return make.any(f"{GROUP}/v1", "Policy", name, **fields) | {"priority": priority}


def put(kube, ns, name, **fields):
    live = kube.get(POLICY, ns, name)
    return kube.request("PUT", kube.path(POLICY, ns, name), live | fields)


def test_a_required_null_is_created_updated_and_undone(source, ns, save, cli):
    source.create(ns, policy("gone", None), policy("edited", None), policy("spelled"))
    backup = save()
    source.delete(POLICY, ns, "gone")
    put(source, ns, "edited", priority=10)
    put(source, ns, "spelled", users=None)
    result = kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert actions(result, "update") == {"Policy/edited"}
    assert [source.get(POLICY, ns, name)["priority"] for name in ("gone", "edited")] == [None, None]
    assert cli("undo", "--yes", on=source).status == 0
    assert source.get(POLICY, ns, "edited")["priority"] == 10


def test_a_nested_null_is_compared_and_updated(source, ns, save):
    source.create(ns, policy("a", limits={"free": None, "k": 1}))
    backup = save()
    put(source, ns, "a", limits={"k": 1})
    (changed,) = kbackup.diff(backup, source.cluster).items
    assert [(f.path, f.before, f.after) for f in changed.fields] == [
        ("limits.free", "(null)", None)
    ]
    result = kbackup.restore(backup, cluster=source.cluster, existing="update")
    assert item(result, "Policy", "a").reason == "it differs in limits.free"
    assert source.get(POLICY, ns, "a")["limits"] == {"free": None, "k": 1}


def test_a_null_that_the_schema_drops_is_named(source, ns, store):
    saved = policy("a", meta={"uid": "1", "namespace": ns}, limits={"strict": None, "k": 1})
    backup = imported(store, "null", saved)
    for action in ("create", "update"):
        result = kbackup.restore(backup, cluster=source.cluster, existing="update")
        written = item(result, "Policy", "a")
        assert (written.action, written.warnings) == (
            action,
            ("admission or defaulting changed limits.strict (its null is dropped)",),
        )


def test_neither_a_null_nor_status_changes_a_fingerprint():
    plain = make.any(f"{GROUP}/v1", "Policy", "a", meta={"uid": "1"})
    fuller = plain | {"priority": None, "status": {"step": 1}}
    assert Fingerprinter()(key_of(plain), fuller) == Fingerprinter()(key_of(plain), plain)


def test_status_without_a_subresource_is_compared_and_updated(source, ns, save, cli):
    saved = {"step": 1, "observedGeneration": 7}
    source.create(ns, policy("edited", status=saved), policy("gained"))
    backup = save()
    for name in ("edited", "gained"):
        put(source, ns, name, status={"step": 2})
    assert [each.name for each in kbackup.diff(backup, source.cluster).items] == [
        "edited",
        "gained",
    ]
    plan = kbackup.plan(backup, cluster=source.cluster, existing="update")
    put(source, ns, "edited", status={"step": 3})  # Its controller is busy.
    plan.apply()
    assert source.get(POLICY, ns, "edited")["status"] == saved
    assert "status" not in source.get(POLICY, ns, "gained")
    assert not actions(kbackup.plan(backup, cluster=source.cluster, existing="update"), "update")
    assert cli("undo", "--yes", on=source).status == 0
    assert source.get(POLICY, ns, "gained")["status"] == {"step": 2}


def test_a_revision_that_holds_data_comes_back_beside_its_live_owner(source, ns, save):
    owner = source.create(ns, policy("machine"))
    contents = {"data": {"cpu": 2}, "history": {"spec": {"template": {"$patch": "replace"}}}}
    for name, data in contents.items():
        revision = make.any(
            "apps/v1", "ControllerRevision", name, owner=owner, revision=1, data=data
        )
        source.create(ns, revision)
    backup = save()
    for name in contents:
        source.delete("ControllerRevision", ns, name)
    assert [each.name for each in kbackup.diff(backup, source.cluster).items] == ["data"]
    result = kbackup.restore(backup, cluster=source.cluster)
    assert item(result, "ControllerRevision", "history").action == "skip"
    restored = source.get("ControllerRevision", ns, "data")
    assert (restored["data"], owners(restored)) == ({"cpu": 2}, [uid(owner)])
