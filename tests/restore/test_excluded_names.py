import pytest

import kbackup
from kbackup._archive.series import series_of
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.filters import Filters
from tests.support import make
from tests.support.checks import actions, contents
from tests.support.kube import eventually


def test_one_object_is_left_out_of_a_backup_and_a_diff(source, ns, save):
    source.create(None, make.role(ns, "ClusterRole"))
    source.create(ns, make.secret("db"), make.config_map("db"), make.config_map("tmp-1"))
    source.create(ns, make.binding("b", "ClusterRole", ns))
    backup = save(exclude_names=["secret/db", "tmp-*", ns])
    assert contents(backup) == {f"Namespace/{ns}", "ConfigMap/db", "RoleBinding/b"}
    assert not kbackup.diff(backup, source.cluster).items


def test_an_excluded_object_is_not_written_brought_along_or_pruned(source, target, ns, save):
    from_secret = [{"name": "P", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}]
    source.create(ns, make.secret("db"), make.deployment("web", env=from_secret))
    source.create(ns, make.deployment("old", replicas=1))
    eventually(lambda: len(source.list("ReplicaSet", ns)) == 2)
    backup = save()
    target.create(target.new_namespace(ns), make.config_map("mine"), make.config_map("junk"))
    report = kbackup.restore(
        backup,
        cluster=target.cluster,
        exclude_names=["secret/db", f"{ns}/deploy/old", "cm/mine"],
        with_dependencies=True,
        prune=True,
    )
    assert actions(report, "delete") == {"ConfigMap/junk"}
    assert target.names("Deployment", ns) == ["web"]
    assert not target.list("Secret", ns)
    assert all(name.startswith("web-") for name in target.names("ReplicaSet", ns))


def test_a_misspelt_name_or_kind_is_reported(source, ns, save, cli, tmp_path, caplog):
    source.create(ns, make.config_map("c"), make.secret("db"))
    backup, misspelt = save("saved"), "--name cc matches no object in the backup. Did you mean 'c'?"
    ran = cli("restore", "saved", "--name", "c,cc", on=source)
    assert (ran.status, misspelt in " ".join(ran.out.split())) == (0, True), ran.out + ran.err
    caplog.clear()
    kbackup.export(backup, tmp_path / "out", names="c,cc")
    assert caplog.messages == [misspelt.replace("--name cc", 'names="cc"')]
    assert misspelt in kbackup.diff(backup, source.cluster, names="c,cc").warnings
    assert misspelt in kbackup.diff(source.cluster, backup, names="c,cc").warnings
    reverting = kbackup.plan_revert(backup, save("later"), cluster=source.cluster, names="c,cc")
    assert reverting.warnings.count(misspelt) == 1
    assert save(names="c,cc").warnings == ("--name cc matches no object in the backup.",)

    def warnings(**given):
        return kbackup.plan(backup, cluster=source.cluster, **given).warnings

    assert warnings(kinds="cm,deploy", names="c,db,x*") == (
        "--kind deploy matches no object in the backup.",
        "--name db matches only objects that the other filters leave out.",
    )
    source.create(ns, make.config_map("new"))
    assert not warnings(names="c,new", prune=True)

    plan = kbackup.plan(backup, cluster=source.cluster, exclude_names="secret/bd")
    assert "--exclude-name secret/bd matches no object in the backup." in plan.warnings
    for text, message in (
        ("secrt/db", "secrt"),
        (f"ns/{ns}", "exclude_namespaces="),
        ("a//b", "KIND"),
    ):
        with pytest.raises(kbackup.UsageError, match=message):
            kbackup.plan(backup, cluster=source.cluster, exclude_names=text)


def test_the_series_of_other_backups_stays_as_it_was():
    def series(**filters):
        return series_of("id", Filters(namespaces="shop", **filters), builtin_catalog())

    assert series() == "023726a7877c772d"
    assert series(exclude_names="db") != series()
