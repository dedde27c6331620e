"""kbackup's own marks never fail an object, whatever admission says of annotations."""

import pytest

import kbackup
from kbackup._model.marks import ORIGINAL_RECLAIM_POLICY, mark_of
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, owners, uid
from tests.support.proxy import admission

pytestmark = pytest.mark.extended


def annotations(manifest):
    return (manifest or {}).get("metadata", {}).get("annotations") or {}


def frozen(request):
    changed = annotations(request["object"]) != annotations(request["oldObject"])
    return request["operation"] == "UPDATE" and changed and "annotations are frozen"


def forbidden(request):
    return bool(annotations(request["object"])) and "no annotations"


def stripped(request):
    return [{"op": "add", "path": "/metadata/annotations", "value": {}}]


def family(kube, ns):
    parent = kube.apply(ns, make.config_map("parent"))
    kube.create(ns, make.any("v1", "ConfigMap", "blank", owner=parent))


@pytest.mark.parametrize("judge", [frozen, forbidden])
def test_a_restore_is_complete_and_leaves_no_mark(source, target, ns, save, judge):
    family(source, ns)
    backup = save()
    with admission(target, target.new_namespace(ns), judge, ["configmaps"]):
        kbackup.restore(backup, cluster=target.cluster)
        target.patch("ConfigMap", ns, "parent", {"data": {"more": "x"}})
        again = kbackup.restore(backup, cluster=target.cluster, existing="update")
    assert (actions(again, "create"), actions(again, "update")) == (set(), {"ConfigMap/parent"})
    assert owners(target.get("ConfigMap", ns, "blank")) == [
        uid(target.get("ConfigMap", ns, "parent"))
    ]
    assert_unmarked(target, ns, "ConfigMap")


def test_an_object_with_no_fields_is_marked_too(source, target, ns, save):
    family(source, ns)
    backup = save()
    with admission(
        target, target.new_namespace(ns), lambda r: r["name"] == "parent" and "no", ["configmaps"]
    ):
        kbackup.restore(backup, cluster=target.cluster, allow_partial=True)
    report = kbackup.restore(backup, cluster=target.cluster)
    assert "an interrupted restore began it" in item(report, "ConfigMap", "blank").reason
    assert owners(target.get("ConfigMap", ns, "blank"))
    assert_unmarked(target, ns, "ConfigMap")


def test_a_mark_that_cannot_be_removed_is_only_a_warning(source, target, ns, save):
    source.apply(ns, make.config_map("new"))
    old = {"kbackup.io/pending": uid(source.apply(ns, make.config_map("old")))}
    backup = save()
    target.create(target.new_namespace(ns), make.config_map("old", annotations=old))
    with admission(target, ns, lambda r: r["operation"] == "UPDATE" and "never", ["configmaps"]):
        report = kbackup.restore(backup, cluster=target.cluster)
    for name in ("new", "old"):
        assert "stays marked as unfinished" in item(report, "ConfigMap", name).warnings[0]
    kbackup.restore(backup, cluster=target.cluster)
    assert_unmarked(target, ns, "ConfigMap")


def test_a_replace_keeps_dependents_that_take_no_note(source, ns, save):
    source.create(ns, make.secret("s", immutable=True))
    backup = save()
    source.delete("Secret", ns, "s")
    live = source.create(ns, make.secret("s", "newer", immutable=True))
    source.create(ns, make.config_map("child", owner=live))
    with admission(source, ns, frozen, ["configmaps"]):
        kbackup.restore(backup, cluster=source.cluster, existing="replace")
    child = source.get("ConfigMap", ns, "child")
    assert owners(child) == [uid(source.get("Secret", ns, "s"))] != [uid(live)]
    assert "pending" not in str(child)


@pytest.mark.parametrize(("judge", "kind"), [(forbidden, "Validating"), (stripped, "Mutating")])
def test_a_volume_remembers_its_policy_without_an_annotation(source, target, ns, save, judge, kind):
    volume = make.volume(ns, "Delete", storageClassName=ns)
    with source.having(volume):
        source.patch(
            "PersistentVolume", None, ns, {"metadata": {"labels": {"a": "b"}}}, "", "other"
        )
        backup = save(namespaces=None, kinds="pv", names=ns)

    def only_it(request):
        return request["name"] == ns and judge(request)

    try:
        with admission(target, target.new_namespace(ns), only_it, ["persistentvolumes"], kind):
            kbackup.restore(backup, cluster=target.cluster)
            again = kbackup.restore(backup, cluster=target.cluster, existing="update")
        live = target.get("PersistentVolume", None, ns)
        assert (annotations(live), mark_of(live, ORIGINAL_RECLAIM_POLICY)) == ({}, "Delete")
        assert item(again, "PersistentVolume", ns).action == "unchanged"
        assert not kbackup.diff(backup, target.cluster).items
    finally:
        target.remove(volume)
