"""The records of Helm's ConfigMap driver hold Secrets, and are treated as Secrets."""

import pytest

import kbackup
from tests.support import make
from tests.support.helm import packed

RECORD = "sh.helm.release.v1.shop.v1"


def record(name=RECORD, password="first"):
    labels = {"owner": "helm", "name": "shop", "version": name[-1], "status": "deployed"}
    release = packed({"name": "shop", "config": {"password": password}, "manifest": ""})
    return make.any("v1", "ConfigMap", name, labels=labels, data={"release": release})


@pytest.fixture(autouse=True)
def _release(source, ns):
    source.create(ns, record())
    source.create(ns, make.config_map("plain"))


def names(backup):
    return {each["metadata"]["name"] for each in backup.objects(kinds="cm")}


@pytest.mark.parametrize("filters", [{"exclude_kinds": "secrets"}, {"kinds": "cm"}])
def test_a_backup_without_secrets_leaves_them_out(source, target, ns, store, save, filters):
    assert RECORD in names(save())
    backup = save(**filters)
    assert names(backup) & {RECORD, "plain"} == {"plain"}
    assert ["Left out with the Secrets: 1 ConfigMap" in each for each in backup.warnings] == [True]
    assert [each.change for each in kbackup.history(store, f"cm/{RECORD}", ns).items] == ["added"]

    target.new_namespace(ns)
    target.create(ns, record())
    plan = kbackup.plan(backup, cluster=target.cluster, existing="update", prune=True)
    assert RECORD not in {each.name for each in (*plan.items, *plan.added)}


def test_a_remote_store_needs_a_choice_of_encryption(source, ns, minio, monkeypatch):
    monkeypatch.delenv("KBACKUP_NO_ENCRYPTION", raising=False)
    with pytest.raises(kbackup.UsageError, match="unencrypted"):
        kbackup.backup(minio.url(), cluster=source.cluster, namespaces=ns)


def test_a_diff_hides_their_data(source, ns, save):
    backup = save()
    source.patch("ConfigMap", ns, RECORD, {"data": record(password="second")["data"]})
    (change,) = kbackup.diff(backup, source.cluster).items
    assert [(each.before, each.after) for each in change.fields] == [("(hidden)", "(hidden)")]


def test_a_diff_does_not_call_them_added(source, save):
    assert not kbackup.diff(save(exclude_kinds="secrets"), source.cluster).items


def test_a_watch_without_secrets_never_records_them(source, ns, store):
    given = {"cluster": source.cluster, "namespaces": ns, "exclude_kinds": "secrets"}
    with kbackup.watch(store, "live", max_delay="0.4s", **given) as running:
        source.create(ns, record("sh.helm.release.v1.shop.v2"))
        source.patch("ConfigMap", ns, RECORD, {"data": record(password="second")["data"]})
        source.delete("ConfigMap", ns, RECORD)
        source.patch("ConfigMap", ns, "plain", {"data": {"key": "changed"}})
        backup = running.flush()
    assert "sh.helm" not in str(names(backup))
    for name in (RECORD, "sh.helm.release.v1.shop.v2"):
        with pytest.raises(kbackup.NotFoundError):
            kbackup.history(store, f"cm/{name}", ns)


def test_a_copy_to_a_remote_store_needs_a_choice(store, save, minio, monkeypatch):
    monkeypatch.delenv("KBACKUP_NO_ENCRYPTION", raising=False)
    with pytest.raises(kbackup.UsageError, match="unencrypted"):
        kbackup.copy(save(), minio.url())
