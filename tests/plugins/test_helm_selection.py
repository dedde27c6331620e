"""Selecting a release whole, and what is said when a selection splits one."""

import json

import pytest

import kbackup
from tests.support import make
from tests.support.kube import eventually

CLAIMS = ["data-db-0", "data-db-1"]


@pytest.fixture
def helm(source, ns, tmp_path):
    """Installs a chart of the given manifests as the release `shop`."""
    chart = tmp_path / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")

    def install(*manifests):
        (chart / "templates/all.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))
        source.run("helm", "-n", ns, "upgrade", "--install", "shop", chart)

    return install


@pytest.fixture
def shop(helm):
    for colour in ("red", "green"):
        settings = make.config_map("settings", {"colour": colour}, labels={"app": "mine"})
        helm(settings, make.service("web"))


def stateful_set(name, replicas):
    manifest = make.stateful_set(name, replicas)
    del manifest["spec"]["persistentVolumeClaimRetentionPolicy"]
    manifest["spec"]["podManagementPolicy"] = "Parallel"
    return manifest


@pytest.fixture
def database(source, ns, helm):
    """A release whose set was scaled down, beside sets and claims with similar names."""
    helm(stateful_set("db", 2))
    source.create(ns, stateful_set("db-1", 1), make.claim("data-db-01"), make.claim("logs-db-0"))
    eventually(lambda: len(source.list("PersistentVolumeClaim", ns)) == 5)
    helm(stateful_set("db", 1))
    source.create(None, make.volume(ns, claimRef={"namespace": ns, "name": "data-db-1"}))
    eventually(
        lambda: source.get("PersistentVolumeClaim", ns, "data-db-1")["spec"].get("volumeName")
    )


def about_helm(result):
    return [warning for warning in result.warnings if "Helm" in warning]


def claims_in(backup, **filters):
    return [each["metadata"]["name"] for each in backup.objects(kinds="pvc", **filters)]


@pytest.mark.slow
def test_a_backup_warns_of_objects_without_their_history(shop, source, ns, cli, save):
    for name, filters in {
        "labels": ["-l", "app=mine"],
        "either": ["--or-selector", "app=mine"],
        "names": ["--name", "settings"],
        "kinds": ["-k", "cm"],
        "excluded": ["--exclude-kind", "secrets"],
        "release": ["--helm-release", "shop", "--exclude-kind", "secrets"],
        "outdated": ["--name", "settings,sh.helm.release.v1.shop.v1"],
    }.items():
        printed = cli("backup", name, "-n", ns, *filters, on=source)
        (warning,) = [w for w in cli("show", name, "-o", "json").json["warnings"] if "Helm" in w]
        assert f"objects of the Helm release {ns}/shop, but not the current history" in warning
        assert f"-n {ns} --helm-release shop" in warning
        assert (printed.status, warning in printed.err) == (0, True)
    (warning,) = about_helm(save(kinds="secrets"))
    assert f"the history of the Helm release {ns}/shop, but none of the objects" in warning


@pytest.mark.slow
def test_a_backup_is_quiet_when_nothing_is_split(shop, source, ns, save):
    for filters in (
        {},
        {"helm_releases": "shop"},
        {"kinds": "cm,secrets"},
        {"or_selectors": ["app=mine", "owner=helm"]},
        {"kinds": "sa"},
    ):
        assert about_helm(save(**filters)) == [], filters
    for name in source.names("Secret", ns):
        source.delete("Secret", ns, name)
    assert about_helm(save(selector="app=mine")) == []


def test_a_backup_warns_when_it_may_not_read_the_history(shop, source, ns, save, tmp_path):
    reader = {"kind": "User", "name": ns}
    source.create(ns, make.role("r", verbs=["list"]), make.binding("r", "Role", "r", reader))
    limited = kbackup.Cluster(
        source.kubeconfig_for(tmp_path / "k", {"token": source.token, "as": ns})
    )
    assert len(about_helm(save(cluster=limited, kinds="cm", skip_forbidden=True))) == 1


@pytest.mark.slow
def test_a_plan_warns_of_either_split(shop, source, target, ns, save):
    backup = save()

    def warnings(cluster, **arguments):
        return about_helm(kbackup.plan(backup, cluster=cluster.cluster, **arguments))

    (warning,) = warnings(target, selector="app=mine")
    assert f"objects of the Helm release {ns}/shop, but not the current history" in warning
    assert f"-n {ns} --helm-release shop" in warning
    whole = kbackup.plan(backup, cluster=target.cluster)
    assert about_helm(whole) == warnings(target, helm_releases="shop") == []
    assert about_helm(whole.narrow(selector="app=mine")) == [warning]
    (reverse,) = warnings(target, kinds="secrets,cm")
    assert f"history of the Helm release {ns}/shop, but not Service {ns}/web." in reverse

    source.delete("ConfigMap", ns, "settings")
    assert warnings(source, selector="app=mine") == [], "Helm knows the release there"
    assert warnings(source, selector="app=mine", namespace_map={ns: f"{ns}-copy"}) == [warning]
    source.delete("Secret", ns, "sh.helm.release.v1.shop.v2")
    assert warnings(source, kinds="secrets,cm") == [], "the Service is live"


@pytest.mark.slow
def test_a_release_is_saved_with_its_claims_and_their_volumes(database, source, target, ns, save):
    backup = save(helm_releases="shop")
    assert claims_in(backup) == CLAIMS
    assert backup.get(f"pv/{ns}")["spec"]["claimRef"]["name"] == "data-db-1"
    assert about_helm(backup) == []
    assert not kbackup.diff(backup, source.cluster)

    only_claims = save(helm_releases="shop", kinds="pvc")
    assert claims_in(only_claims) == claims_in(only_claims, helm_releases="shop") == CLAIMS
    for name in ("data-db-0", "logs-db-0"):
        source.patch("PersistentVolumeClaim", ns, name, {"metadata": {"labels": {"a": "b"}}})
    for saved in (backup, only_claims):
        assert [each.name for each in kbackup.diff(saved, source.cluster).items] == ["data-db-0"]


def test_a_release_is_taken_from_a_whole_backup_with_its_claims(
    database, source, target, ns, save, tmp_path
):
    backup = save()
    assert claims_in(backup, helm_releases="shop") == CLAIMS
    files = kbackup.export(backup, tmp_path / "out", helm_releases="shop").files
    assert [path.rpartition("/")[2] for path in files if "claims" in path] == [
        f"{name}.yaml" for name in CLAIMS
    ]
    missing = kbackup.diff(backup, target.cluster, helm_releases="shop", kinds="pvc")
    assert [each.name for each in missing.items] == CLAIMS
    kbackup.restore(backup, cluster=target.cluster, helm_releases="shop")
    assert target.names("PersistentVolumeClaim", ns) == CLAIMS
    assert target.get("PersistentVolume", None, ns)["spec"]["claimRef"]["name"] == "data-db-1"
    (listed,) = json.loads(target.run("helm", "-n", ns, "list", "-o", "json"))
    assert listed["revision"] == "2"


@pytest.mark.slow
def test_a_watch_follows_claims_that_are_made_later(source, ns, store, helm):
    arguments = {"namespaces": ns, "helm_releases": "shop", "max_delay": "0.4s"}
    with kbackup.watch(store, "live", cluster=source.cluster, **arguments) as running:
        since = running.flush().coverage[-1][1]
        source.create(ns, make.claim("data-other-0"))
        helm(stateful_set("db", 2))
        eventually(lambda: claims_in(running.flush()) == CLAIMS)
        source.run("helm", "-n", ns, "uninstall", "shop")
        source.delete("PersistentVolumeClaim", ns, "data-db-1")
        eventually(lambda: claims_in(running.flush()) == CLAIMS[:1])
    plan = kbackup.plan(
        kbackup.open(store, "live"),
        cluster=source.cluster,
        deleted_since=since,
        helm_releases="shop",
    )
    assert [each.name for each in plan.items if each.kind == "PersistentVolumeClaim"] == CLAIMS[1:]


def test_a_schedule_may_read_the_sets_that_tell_the_claims():
    manifests = kbackup.schedule(
        "s3://acme/prod",
        "claims",
        image="kbackup",
        cron="0 * * * *",
        namespaces="shop",
        kinds="pvc",
        helm_releases="shop",
    )
    (role,) = [each for each in manifests if each["kind"] == "Role"]
    assert [rule["resources"] for rule in role["rules"]] == [
        ["persistentvolumeclaims"],
        ["statefulsets"],
    ]
