"""A reference that holds a restored object's UID gets the new one, or a warning."""

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, assert_unmarked, item, uid
from tests.support.proxy import admission

pytestmark = pytest.mark.extended

GROUP = "uids.example.com"
LINK = f"Link.{GROUP}"


@pytest.fixture(scope="module", autouse=True)
def _defined(source, target):
    definition = make.definition("Link", GROUP)
    with source.having(definition), target.having(definition):
        yield


def link(name, **spec):
    return make.any(f"{GROUP}/v1", "Link", name, spec=spec)


def to(manifest, *more):
    fields = {"kind": manifest["kind"], **manifest["metadata"]}
    return {name: fields[name] for name in ("name", "uid", *more)}


def spec(kube, ns, name):
    return kube.get(LINK, ns, name)["spec"]


def test_references_follow_and_a_rerun_a_diff_and_an_undo_agree(source, target, ns, save, store):
    secret, first = source.create(ns, make.secret("s"), link("a"))
    prefixed = {"secretName": "s", "secretUID": uid(secret)}
    second = source.create(ns, link("b", refs=[to(first, "kind"), to(secret)], **prefixed))
    source.patch(LINK, ns, "a", {"spec": {"back": to(second), "own": to(first)}})
    backup, given = save(), {"cluster": target.cluster}

    assert kbackup.restore(backup, dry_run="server", **given).complete
    report = kbackup.restore(backup, **given)
    secret = target.get("Secret", ns, "s")
    first, second = (target.get(LINK, ns, name) for name in "ab")
    assert first["spec"] == {"back": to(second), "own": to(first)}
    assert second["spec"]["refs"] == [to(first, "kind"), to(secret)]
    assert second["spec"]["secretUID"] == uid(secret)
    assert not any(item(report, "Link", name).warnings for name in "ab")
    assert_unmarked(target, ns, LINK)

    for filters in ({}, {"kinds": f"links.{GROUP}"}):
        again = kbackup.restore(backup, existing="update", **given, **filters)
        assert actions(again, "unchanged") >= {"Link/a", "Link/b"}
        assert not kbackup.diff(backup, target.cluster, **filters).items
    target.patch(LINK, ns, "b", {"spec": {"secretUID": uid(first)}})
    assert [each.name for each in kbackup.diff(backup, target.cluster).items] == ["b"]
    target.patch(LINK, ns, "b", {"spec": {"secretUID": uid(secret)}})
    # A real deletion would wait up to 30 s for the garbage collector to learn of the new kind.
    assert actions(report.undo(dry_run=True), "delete") >= {"Link/a", "Link/b"}


def test_a_copy_refers_to_the_copy(source, ns, save):
    settings = source.create(ns, make.config_map("c"))
    source.create(ns, link("a", ref=to(settings, "kind", "namespace")))
    copy = f"{ns}-copy"
    kbackup.restore(save(), cluster=source.cluster, namespace_map={ns: copy})
    assert spec(source, copy, "a")["ref"] == to(
        source.get("ConfigMap", copy, "c"), "kind", "namespace"
    )
    assert spec(source, ns, "a")["ref"]["uid"] == uid(settings)


def test_what_is_not_certain_keeps_its_uid_with_a_warning(source, target, ns, save):
    settings, secret = source.create(ns, make.config_map("c"), make.secret("s"))
    stale = {"name": "c", "uid": "00000000-0000-4000-8000-000000000000"}
    saved = {"bare": uid(settings), "disk": f"pvc-{uid(settings)}", "stale": stale}
    saved["left_out"] = to(secret)
    source.create(ns, link("a", **saved))
    report = kbackup.restore(save(), cluster=target.cluster, exclude_kinds="secrets")
    assert spec(target, ns, "a") == saved
    left_out, bare = item(report, "Link", "a").warnings
    assert f"{ns}/s, which is not restored" in left_out
    assert bare.endswith(f"{ns}/c at spec.bare")


def test_a_rerun_links_what_had_to_wait(source, target, ns, save):
    source.create(ns, link("a", ref=to(source.create(ns, make.config_map("c")))))
    backup = save()
    with admission(target, target.new_namespace(ns), lambda r: "no", ["configmaps"]):
        report = kbackup.restore(backup, cluster=target.cluster, allow_partial=True)
    assert "when a later restore has created that" in item(report, "Link", "a").warnings[0]
    assert not item(kbackup.restore(backup, cluster=target.cluster), "Link", "a").warnings
    assert spec(target, ns, "a")["ref"] == to(target.get("ConfigMap", ns, "c"))
    assert_unmarked(target, ns, LINK)


def test_a_live_object_gets_the_new_uid_only_by_an_update(source, ns, save):
    saved = to(source.create(ns, make.config_map("c")))
    source.create(ns, link("a", ref=saved))
    backup, given = save(), {"cluster": source.cluster}
    source.delete("ConfigMap", ns, "c")
    assert "lacks the new UID" in item(kbackup.plan(backup, **given), "Link", "a").warnings[0]
    report = kbackup.restore(backup, existing="update", **given)
    assert spec(source, ns, "a")["ref"] == to(source.get("ConfigMap", ns, "c"))
    assert report.undo().complete
    assert spec(source, ns, "a")["ref"] == saved


def test_a_reference_follows_a_replace_and_its_undo(source, ns, save):
    sealed, plain = source.create(ns, make.secret("s", immutable=True), make.config_map("c"))
    source.create(ns, link("a", ref=to(sealed)), link("b", ref=to(plain)))
    backup = save()
    source.delete("Secret", ns, "s")
    newer = source.create(ns, make.secret("s", "newer", immutable=True))
    source.patch(LINK, ns, "a", {"spec": {"ref": to(newer)}})
    source.patch("ConfigMap", ns, "c", {"data": {"key": "newer"}})
    report = kbackup.restore(backup, cluster=source.cluster, existing="replace")
    assert spec(source, ns, "a")["ref"] == to(source.get("Secret", ns, "s")) != to(newer)
    assert item(report, "Link", "b").action == "unchanged"
    assert report.undo().complete
    assert spec(source, ns, "a")["ref"] == to(source.get("Secret", ns, "s"))
