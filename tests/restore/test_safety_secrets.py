"""A safety backup holds live Secrets, and so needs the same choice of encryption as any backup."""

import pytest

import kbackup
from kbackup.stores import open_store
from tests.support import make
from tests.support.checks import item
from tests.support.proxy import admission


def password(kube, ns):
    return kube.get("Secret", ns, "db")["data"]["password"]


@pytest.fixture
def plain(source, ns, save):
    """A plain backup, whose Secret has been rotated since."""
    source.create(ns, make.secret("db"))
    backup = save()
    source.patch("Secret", ns, "db", {"data": {"password": make.b64("rotated")}})
    return backup


@pytest.fixture
def update(source, plain):
    return lambda **more: kbackup.restore(plain, cluster=source.cluster, existing="update", **more)


def test_a_readable_safety_backup_warns(update):
    assert "1 Secret stored unencrypted" in update().warnings[0]


def test_the_passphrase_of_the_environment_encrypts_it(source, ns, store, update, monkeypatch):
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "a long passphrase")
    report = update()
    assert kbackup.open(store, report.safety_backup).encrypted
    assert kbackup.restores(store)[0].encrypted
    report.undo()
    assert password(source, ns) == make.b64("rotated")


def test_a_remote_store_takes_it_only_by_choice(source, ns, update, minio, tmp_path, monkeypatch):
    monkeypatch.delenv("KBACKUP_NO_ENCRYPTION", raising=False)
    remote, key = minio.url(), tmp_path / "key"
    with pytest.raises(kbackup.UsageError, match=r"encrypt_to=.*no_encryption=True"):
        update(safety_store=remote)
    assert (list(open_store(remote).list("")), password(source, ns)) == ([], make.b64("rotated"))

    report = update(safety_store=remote, encrypt_to=kbackup.keygen(key))
    assert kbackup.backups(remote)[0].encrypted
    assert "--identity KEY_FILE" in report.undo_command
    report.undo(identity=key)
    assert all(each.encrypted for each in kbackup.backups(remote))

    report = update(safety_store=remote, no_encryption=True)
    assert "--no-encryption" in report.undo_command
    with pytest.raises(kbackup.UsageError, match="safety backup would put Secrets"):
        kbackup.undo(remote, cluster=source.cluster)
    report.undo()
    assert password(source, ns) == make.b64("rotated")


def test_a_refusal_does_not_quote_a_password_outside_a_secret(source, ns, save):
    source.create(ns, make.config_map("c", {"DB_PASSWORD": "correct-horse-42"}))
    backup = save()
    source.delete("ConfigMap", ns, "c")
    with admission(source, ns, lambda r: f"refused {r['object']['data']}", ["configmaps"]):
        report = kbackup.restore(backup, cluster=source.cluster, allow_partial=True)
    reason = item(report, "ConfigMap", "c").reason
    assert ("DB_PASSWORD" in reason, "correct-horse" in reason) == (True, False)


def test_a_crash_does_not_quote_a_password_outside_a_secret(source, ns, save):
    def crash(manifest):
        int(manifest["data"]["DB_PASSWORD"])

    source.create(ns, make.config_map("c", {"DB_PASSWORD": "correct-horse-42"}))
    plan = kbackup.plan(save(), cluster=source.cluster, names="c", kinds="cm", transforms=crash)
    reason = item(plan, "ConfigMap", "c").reason
    assert ("invalid literal" in reason, "correct-horse" in reason) == (True, False)
