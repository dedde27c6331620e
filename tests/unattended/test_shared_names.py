"""Two clusters under one name: a rebuild, or a mistake. Only the user can tell which."""

from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._base.times import now
from tests.support import make
from tests.support.offline import written

OLD, NEW, THIRD = "aaaaaaaa-01", "bbbbbbbb-02", "cccccccc-03"
GATEWAY = "f" * 32


def names(store, **given):
    return sorted(each.name for each in kbackup.backups(store, **given))


def prod(store):
    (row,) = kbackup.status(store, max_age="2h", cluster_name="prod").items
    return row


def test_one_backup_of_another_cluster_displaces_nothing(
    source, target, ns, store, cli, monkeypatch
):
    source.create(ns, make.config_map("of-prod"))
    target.new_namespace(ns)
    target.create(ns, *(make.config_map(f"of-dev-{n}") for n in range(3)))
    monkeypatch.setenv("KBACKUP_CLUSTER_NAME", "prod")
    for name in ("p1", "p2"):
        assert "Another cluster" not in cli("backup", name, "-n", ns, on=source).err
    stray = cli("backup", "stray", "-n", ns, on=target)
    assert (stray.status, "Another cluster has backups under the name 'prod'" in stray.err) == (
        0,
        True,
    )
    assert cli("prune", "--keep-last", "1", "--own-series", "-n", ns, on=target).status == 0
    assert names(store) == ["p1", "p2", "stray"]
    assert cli("prune", "--keep-last", "1").status == 0
    assert names(store) == ["p2", "stray"]

    def restore(*flags):
        return cli("restore", "latest", "--dry-run", "-o", "json", *flags, on=source)

    refused = restore()
    assert (refused.status, "last in p2" in refused.err, "last in stray" in refused.err) == (
        2,
        True,
        True,
    )
    assert "2 clusters have backups under the name 'prod'" in cli("show", "latest").err
    assert restore("--cluster-name", kbackup.open(store, "p2").source.id[:8]).json["backup"] == "p2"
    assert cli("delete", "stray", "--yes").status == 0
    assert restore().json["backup"] == "p2"


@pytest.mark.slow
def test_a_rebuilt_cluster_is_backed_up_and_pruned_unattended(source, target, ns, store, cli):
    source.create(ns, *(make.config_map(f"c{n}") for n in range(9)))
    target.new_namespace(ns)
    flags = ["-n", ns, "--cluster-name", "prod"]

    def job(name, cluster):
        assert cli("backup", name, *flags, on=cluster).status == 0
        assert cli("prune", "--keep-last", "1", "--own-series", *flags, on=cluster).status == 0

    for name, cluster in (("a", source), ("b", source), ("c", target), ("d", target)):
        job(name, cluster)
    assert names(store) == ["b", "d"]
    old = kbackup.open(store, "b").source.id[:8]
    assert cli("prune", "--cluster-name", "prod", "--retire", old).status == 0
    refused = cli("restore", "latest", "--dry-run", "--cluster-name", "prod", on=target)
    assert (refused.status, "'d' has lost most of the objects that 'b'" in refused.err) == (2, True)

    kbackup.restore(kbackup.open(store, cluster_name=old), cluster=target.cluster)
    assert len(kbackup.restores(store, cluster_name="prod")) == 1
    assert not kbackup.restores(store, cluster_name="dev")
    job("e", target)
    assert kbackup.open(store, "e").warnings == ()
    assert cli("restore", "latest", "--dry-run", *flags, on=target).status == 0
    assert "not from this cluster" in cli("diff", "latest", on=source).err


def test_a_predecessor_ages_out_only_once_it_is_retired(put, store):
    for number in range(3):
        put(f"old{number}", hours=900 - number, id=OLD, objects=5)
        put(f"new{number}", hours=1 - number / 10, id=NEW, objects=9)
    kbackup.prune(store, keep_last=2)
    assert names(store) == ["new1", "new2", "old1", "old2"]
    assert (prod(store).state, "as id aaaaaaaa" in prod(store).reason) == ("stale", True)
    assert kbackup.status(store, max_age="2h", exclude=OLD[:8]).ok

    retiring = {"cluster_name": "prod", "retire": OLD[:8]}
    planned = kbackup.prune(store, keep_last=3, dry_run=True, **retiring)
    assert [each.name for each in planned.items if each.action == "delete"] == ["old1"]
    assert prod(store).state == "stale"
    for _ in range(2):
        kbackup.prune(store, **retiring)
    assert (prod(store).state, prod(store).warnings, len(names(store))) == ("ok", (), 4)
    assert not opened_of(kbackup.open(store, cluster_name="prod"))._ambiguity

    put("newest", id=THIRD, objects=9)
    kbackup.prune(store, keep_last=3)
    assert names(store) == ["new1", "new2", "newest", "old2"]
    kbackup.prune(store, cluster_name="prod", retire=NEW, keep_last=1)
    assert names(store) == ["newest"]


def test_a_retired_cluster_that_writes_again_stands_alone(put, store):
    put("old", hours=9, id=OLD)
    put("new", hours=5, id=NEW)
    kbackup.prune(store, cluster_name="prod", retire=OLD)
    put("undead", id=OLD)
    kbackup.prune(store, keep_last=1)
    assert (names(store), prod(store).state) == (["new", "undead"], "stale")
    assert opened_of(kbackup.open(store, cluster_name="prod"))._ambiguity


def test_a_damaged_retirement_only_keeps_the_clusters_apart(put, store):
    put("old", hours=9, id=OLD)
    put("new", id=NEW)
    kbackup.prune(store, cluster_name="prod", retire=OLD)
    next(Path(store, "retired").iterdir()).write_text("{")
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["new", "old"]


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ([OLD], 2, "needs the --cluster-name"),
        (["", "--cluster-name", "prod"], 1, "These have: cccccccc, bbbbbbbb, aaaaaaaa"),
        (["aaaa", "--cluster-name", "prod"], 1, "No cluster with the id 'aaaa'"),
        ([OLD, "--cluster-name", "prod"], 2, "would remain: cccccccc, bbbbbbbb"),
        ([f"{OLD},{NEW},{THIRD}", "--cluster-name", "prod"], 2, "would remain: none"),
        ([f"{OLD},{THIRD}", "--cluster-name", "prod"], 2, "by mistake, delete its backups"),
    ],
)
def test_retiring_the_wrong_cluster_is_refused(put, store, cli, flags, status, text):
    for hours, id in enumerate([THIRD, NEW, OLD]):
        put(id, hours=hours, id=id)
    ran = cli("prune", "--keep-last", "1", "--retire", *flags)
    assert (ran.status, text in ran.err) == (status, True), ran.err
    assert (len(names(store)), Path(store, "retired").exists()) == (3, False)


def test_a_wrong_name_does_not_bring_a_clusters_other_backups_along(put, store):
    put("p1", hours=9, id=OLD)
    for hours in (5, 4):
        put(f"d{hours}", "dev", hours=hours, id=NEW, named=False)
    put("stray", id=NEW)
    kbackup.prune(store, cluster_name="prod", keep_last=1)
    assert names(store, cluster_name="dev") == ["d4", "d5"]


def test_a_stranger_hides_no_loss(put, store):
    put("good", hours=3, id=OLD, objects=20)
    put("stray", hours=2, id=NEW)
    assert "that 'good' has" in put("shrunk", hours=1, id=OLD).warnings[0]


def by(id, fingerprint="", root_ca=""):
    return kbackup.Source(id=id, fingerprint=fingerprint, root_ca=root_ca, server="https://gateway")


@pytest.mark.parametrize("name", ["prod", None])
@pytest.mark.parametrize(
    ("sources", "left"),
    [
        ([by(GATEWAY), by(GATEWAY, GATEWAY, "ca"), by(GATEWAY, GATEWAY)], ["b2"]),
        ([by(GATEWAY, GATEWAY, "prod's"), by(GATEWAY, GATEWAY, "dev's")], ["b0", "b1"]),
    ],
    ids=["one tenant", "two clusters behind a gateway"],
)
def test_tenants_are_told_apart_by_their_clusters_ca(store, name, sources, left):
    write_in_turn(store, sources, name)
    assert bool(opened_of(kbackup.open(store))._ambiguity) == (len(left) > 1)
    kbackup.prune(store, keep_last=1)
    assert names(store) == left


def test_a_tenant_that_fits_two_clusters_does_not_join_them(store):
    write_in_turn(store, [by(OLD, GATEWAY), by(GATEWAY, GATEWAY), by(NEW, GATEWAY)], "prod")
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["b0", "b1", "b2"]


def test_the_id_in_an_error_selects_a_tenants_backups_and_the_administrators(store):
    write_in_turn(store, [by(OLD, GATEWAY), by(GATEWAY, GATEWAY), by(NEW)], "prod")

    assert f"id {OLD[:8]} (" in opened_of(kbackup.open(store))._ambiguity
    assert [each.name for each in kbackup.backups(store, cluster_name=OLD[:8])] == ["b1", "b0"]


def write_in_turn(store, sources, name):
    for number, source in enumerate(sources):
        record = {"source": source, "series": source.id, "cluster_name": name, "named_series": name}
        written(store, f"b{number}", created=now() - timedelta(hours=9 - number), **record)


def test_a_tenant_and_an_administrator_share_their_clusters_name(source, ns, store, save, proxy):
    through = proxy(source)
    given = {"cluster": through.cluster, "cluster_name": "prod"}
    by_administrator = save("first", **given)
    through.fault = lambda r: r.path.endswith("/kube-system") and r.refuse(403)
    by_tenant = save("second", **given)
    assert (by_tenant.source.id != by_administrator.source.id, by_tenant.warnings) == (True, ())
    assert not opened_of(kbackup.open(store, cluster_name="prod"))._ambiguity
    kbackup.prune(store, own_series=True, keep_last=1, namespaces=ns, **given)
    assert names(store) == ["second"]


def test_a_watcher_warns_of_another_cluster_with_its_name(put, source, ns, store, caplog):
    put("periodic", id=OLD)
    with kbackup.watch(store, "live", cluster=source.cluster, cluster_name="prod", namespaces=ns):
        assert "Another cluster has backups under the name 'prod'" in caplog.text
