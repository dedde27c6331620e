"""A backup that has lost most of its predecessor's objects."""

from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.offline import GAP, written
from tests.support.stores import Spied


def names(store):
    return sorted(each.name for each in kbackup.backups(store))


def objects(**counts):
    return [
        make.config_map(f"c{n}", meta={"namespace": namespace})
        for namespace, count in counts.items()
        for n in range(count)
    ]


@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
@pytest.mark.slow_after_first
def test_one_namespace_is_emptied(source, ns, save, store, cli, tmp_path, encrypted):
    large = source.new_namespace(f"{ns}-large")
    source.create_many(large, [make.config_map(f"c{n}") for n in range(40)])
    source.create_many(ns, [make.config_map(f"c{n}", labels={"a": "b"}) for n in range(20)])
    options = {"namespaces": [ns, large]}
    if encrypted:
        options["encrypt_to"] = kbackup.keygen(tmp_path / "key")
    key = ["--identity", tmp_path / "key"] if encrypted else []
    assert save("older", **options).warnings == save("good", **options).warnings == ()
    source.request("DELETE", source.path("ConfigMap", ns), labelSelector="a=b")

    (warning,) = save("shrunk", **options).warnings
    assert f"that 'good' has: 22 down to 2 in {ns}." in warning
    assert "that 'good' has" in cli("show", "shrunk").out
    for name in ("later", "last"):
        report = cli("restore", "latest", "--dry-run", "-o", "json", *key, on=source)
        assert "that 'good' has: 22 down to 2 in" in report.json["warnings"][0]
        assert report.err.count("that 'good' has") == 1
        assert save(name, **options).warnings == ()
        assert cli("prune", "--keep-last", "1").status == 0
        assert names(store) == ["good", name]
    if encrypted:
        assert not [p for p in Path(store).rglob("*.json") if ns.encode() in p.read_bytes()]

    kbackup.restore(
        kbackup.open(store, "good", identity=key[-1] if key else None), cluster=source.cluster
    )
    save("fixed", **options)
    assert "lost most" not in cli("restore", "latest", "--dry-run", *key, on=source).err
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["fixed", "good"]
    kbackup.delete(store, "good")
    save("next", **options)
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["next"]


def test_a_namespace_in_a_rebuilt_cluster_is_not_called_lost_for_certain(
    source, target, ns, save, tmp_path
):
    source.create_many(ns, [make.config_map(f"c{n}") for n in range(20)])
    options = {"encrypt_to": kbackup.keygen(tmp_path / "key"), "cluster_name": "prod"}
    old = save("old", **options)
    kbackup.restore(
        kbackup.open(old.store, "old", identity=tmp_path / "key"), cluster=target.cluster
    )

    new = kbackup.backup(old.store, cluster=target.cluster, namespaces=ns, **options)

    (warning,) = (each for each in new.warnings if "22 down to 0" in each)
    assert "may have lost" in warning
    assert "was created again counts as lost too" in warning


def test_backups_that_were_never_compared_are_compared_when_it_matters(store, caplog):
    written(store, "older", *objects(shop=20, other=30))
    written(store, "good", *objects(shop=20, other=30))
    written(store, "partial", *objects(shop=1, other=30), gaps=(GAP,))
    written(store, "shrunk", *objects(shop=1, other=30))
    kbackup.open(store, "latest")
    assert "that 'good' has: 20 down to 1 in shop" in caplog.text
    written(store, "last", *objects(shop=20, other=30))
    for _ in range(2):
        kbackup.prune(store, keep_last=1)
        assert {"good", "last"} <= set(names(store))
    assert "older" not in names(store)


def test_the_predecessor_goes_after_30_days(store):
    for name, days, count in (("good", 32, 20), ("shrunk", 31, 1), ("last", 0, 1)):
        written(store, name, *objects(shop=count), created=now() - timedelta(days))
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["last"]


def test_a_damaged_predecessor_gives_its_place_to_the_one_before(store):
    for name, count in (("oldest", 20), ("older", 20), ("good", 20), ("shrunk", 1)):
        written(store, name, *objects(shop=count))
    chunk = next(Path(store, "data/good").rglob("000001*"))
    chunk.write_bytes(chunk.read_bytes()[::-1])
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["good", "older", "shrunk"]


def test_a_copy_is_compared_with_the_backups_of_its_own_store(source, ns, save, tmp_path):
    source.create_many(ns, [make.config_map(f"c{n}", labels={"a": "b"}) for n in range(9)])
    kbackup.copy(save("good"), tmp_path / "offsite")
    save("not-copied")
    source.request("DELETE", source.path("ConfigMap", ns), labelSelector="a=b")
    kbackup.copy(save("shrunk"), tmp_path / "offsite")
    kbackup.prune(tmp_path / "offsite", keep_last=1)
    assert names(tmp_path / "offsite") == ["good", "shrunk"]


def test_a_backup_reads_few_records_and_is_stored_even_if_it_can_read_none(save, store):
    def refuse(call, key):
        if (call, key) == ("open", "commits/first.json"):
            raise kbackup.StoreError("Access denied.")

    for n in range(40):
        written(store, f"other-{n}")
    save("first")
    spy = Spied(store)
    save("second", store=spy)
    assert sum(call == "open" for call, _ in spy.calls) < 20
    kbackup.delete(store, "second")
    (warning,) = save("third", store=Spied(store, refuse)).warnings
    assert "could not be compared" in warning
