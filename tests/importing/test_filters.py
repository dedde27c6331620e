"""Every import takes the filters of a backup."""

import json
from pathlib import Path

import pytest

import kbackup
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import contents
from tests.support.offline import imported

TARBALL = Path(__file__).parents[1] / "data/velero/backups/shop/shop.tar.gz"
MANIFESTS = (
    make.config_map("settings", meta={"namespace": "shop"}),
    make.config_map("other", meta={"namespace": "other"}),
    make.secret("db", meta={"namespace": "shop"}),
    make.config_map(
        "sh.helm.release.v1.shop.v1", labels={"owner": "helm"}, meta={"namespace": "shop"}
    ),
    make.any("a.io/v1", "Thing", "thing", meta={"namespace": "shop"}),
    make.definition("Thing", "a.io"),
    make.definition("Unused", "a.io"),
)


@pytest.mark.extended
def test_the_advice_to_exclude_secrets_works(minio):
    with pytest.raises(kbackup.Error, match="would put Secrets"):
        imported(minio.url(), "all", *MANIFESTS)
    backup = imported(minio.url(), "some", *MANIFESTS, exclude_kinds="secrets")
    assert backup.object_count == len(MANIFESTS) - 2
    assert not backup.warnings


def test_what_is_selected_brings_what_it_needs(store):
    backup = imported(store, "part", *MANIFESTS, namespaces="shop", kinds="things")
    assert contents(backup) == {"Thing/thing", "CustomResourceDefinition/things.a.io"}
    assert backup.filters.namespaces == ("shop",)
    claims = kbackup.import_backup(TARBALL, store, kinds="pvc", namespaces="shop")
    assert {"PersistentVolume/shop-data", "Namespace/shop"} <= contents(claims)
    assert "Deployment/web" not in contents(claims)
    assert claims.created.year == 2026


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"namespaces": "shpo"}, "No namespace 'shpo'.* Did you mean 'shop'"),
        ({"kinds": "thnigs"}, "Unknown kind"),
        ({"selector": "app=absent"}, "No objects match"),
    ],
)
def test_filters_that_select_nothing_store_nothing(store, filters, message):
    with pytest.raises(kbackup.Error, match=message):
        imported(store, "none", *MANIFESTS, **filters)
    assert list(open_store(store).list("")) == []


def test_each_part_of_a_file_is_a_series(store, tmp_path):
    (tmp_path / "all.json").write_text(json.dumps(MANIFESTS))
    series = [
        kbackup.import_backup(tmp_path / "all.json", store, f"b{at}", namespaces=name).series
        for at, name in enumerate((None, "shop", "other", "shop"))
    ]
    assert (len(set(series)), series[1]) == (3, series[3])


def test_n_selects_from_a_dump_and_places_hand_written_manifests(cli, store, tmp_path):
    dumped = [make.config_map(name, meta={"namespace": name, "uid": name}) for name in "ab"]
    (tmp_path / "dump.json").write_text(json.dumps(dumped))
    (tmp_path / "mixed.json").write_text(json.dumps([dumped[1], make.config_map("c")]))
    cases = (
        ("dump", ["-n", "a"], ["a"]),
        ("dump", ["-n", "a,b"], ["a", "b"]),
        ("mixed", ["-n", "a"], ["a", "b"]),
        ("mixed", ["-n", "a", "--namespace", "a"], ["a"]),
    )
    for at, (name, flags, expected) in enumerate(cases):
        assert cli("import", tmp_path / f"{name}.json", f"b{at}", *flags).status == 0
        backup = kbackup.open(store, f"b{at}")
        assert [each["metadata"]["namespace"] for each in backup.objects()] == expected
    ran = cli("import", TARBALL, "-n", "absent")
    assert (ran.status, "No namespace 'absent'" in ran.err) == (2, True)


MOVED = (
    make.any("extensions/v1beta1", "Deployment", "old"),
    make.any("apps/v1", "Deployment", "new"),
    make.any("extensions/v1beta1", "Ingress", "door"),
)
DEPLOYMENTS = {"Deployment/old", "Deployment/new"}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        *(
            ({"kinds": k}, DEPLOYMENTS)
            for k in ("deploy", "all", "*.apps", "deployments.extensions")
        ),
        ({"kinds": "ing"}, {"Ingress/door"}),
        ({"exclude_kinds": "deploy"}, {"Ingress/door"}),
    ],
)
def test_a_kind_includes_what_was_saved_under_extensions(store, filters, expected):
    assert contents(imported(store, "part", *MOVED, **filters)) == expected
    read = imported(store, "all", *MOVED).objects(**filters)
    assert {f"{each['kind']}/{each['metadata']['name']}" for each in read} == expected


def test_an_object_under_extensions_is_found_by_its_name(store):
    backup = imported(store, "all", *MOVED)
    for reference in ("deploy/old", "deployments.extensions/old", "ing/door"):
        assert backup.get(reference)["apiVersion"] == "extensions/v1beta1"
    assert backup.get("deploy/new")["apiVersion"] == "apps/v1"


def test_n_says_when_it_leaves_nothing_out(cli, store, tmp_path):
    (tmp_path / "all.json").write_text(json.dumps(MANIFESTS))
    for name, flag in (("placed", "-n"), ("filtered", "--namespace")):
        assert cli("import", tmp_path / "all.json", name, flag, "shop").status == 0
        warnings = str(kbackup.open(store, name).warnings)
        assert ("other namespaces were not left out: other." in warnings) == (flag == "-n")
