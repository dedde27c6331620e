"""Secrets reach a remote store readable only when that is asked for."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import kbackup
from kbackup._archive import contents as contents_module
from kbackup.stores import MemoryStore, open_store
from tests.support import make
from tests.support.offline import imported

BOTH_WAYS = r"nothing was stored.*encrypt_to=.*no_encryption=True"
TARBALL = Path(__file__).parents[1] / "data/velero/backups/shop/shop.tar.gz"
FROZEN_VOLUMES = Path(__file__).parents[1] / "compatibility/format-2/store"
IN_SHOP = {"meta": {"namespace": "shop"}}
OBJECTS = (make.config_map("c", **IN_SHOP), make.secret("s", **IN_SHOP))


class Remote(MemoryStore):
    """A plugin's store, which remembers every write as a versioned bucket does."""

    url = "sftp://host/backups"

    def __init__(self):
        super().__init__()
        self.written = {}

    def put(self, key, data):
        self.written[key] = data
        super().put(key, data)

    @property
    def is_sealed(self):
        data = [key for key in self.written if ".jsonl" in key]
        return bool(data) and all(key.endswith(".age") for key in data)


@pytest.fixture
def remote():
    return Remote()


@pytest.fixture
def key(tmp_path):
    return kbackup.keygen(tmp_path / "key"), tmp_path / "key"


@pytest.fixture
def small_chunks(monkeypatch):
    """Every object is a chunk, which would be stored before the Secret is read."""
    monkeypatch.setattr(contents_module, "CHUNK_BYTES", 1)


def test_a_bucket_is_untouched_until_the_choice_is_made(source, ns, minio, cli, key, monkeypatch):
    source.create(ns, make.secret("s"))
    bucket = minio.new_bucket(ObjectLockEnabledForBucket=True)

    def backup(*flags):
        return cli(
            "backup", "-n", ns, "--store", minio.url(bucket), "-o", "json", *flags, on=source
        )

    monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", "")
    refused = backup()
    assert (refused.status, "--encrypt-to" in refused.err) == (2, True)
    assert "--no-encryption" in refused.err
    assert backup("--no-encryption", "--encrypt-to", key[0]).status == 2
    assert "Versions" not in minio.client.list_object_versions(Bucket=bucket)
    assert not backup("--no-encryption").json["encrypted"]
    monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", "1")
    assert not backup().json["encrypted"]
    assert backup("--encrypt-to", key[0]).json["encrypted"]


def test_only_a_backup_that_holds_a_secret_is_refused(source, ns, save, remote, small_chunks):
    source.create(ns, make.secret("s"), make.config_map("c", labels={"app": "web"}))
    with pytest.raises(kbackup.UsageError, match=BOTH_WAYS):
        save(store=remote)
    assert remote.written == {}
    for filters in ({"exclude_kinds": "secrets"}, {"kinds": "cm"}, {"selector": "app=web"}):
        assert save(store=remote, **filters).get("cm/c")
    report = kbackup.verify(remote)
    assert (report.ok, len(kbackup.backups(remote))) == (True, 3)


@pytest.mark.extended
def test_several_contexts_give_one_refusal(source, ns, minio, cli, tmp_path):
    source.create(ns, make.secret("s"))
    config = yaml.safe_load(Path(source.kubeconfig).read_text())
    config["contexts"] = [config["contexts"][0] | {"name": name} for name in "ab"]
    (tmp_path / "both").write_text(json.dumps(config | {"current-context": "a"}))
    url = minio.url()
    command = ["backup", "-n", ns, "--all-contexts", "--kubeconfig", tmp_path / "both"]
    refused = cli(*command, "--store", url)
    assert (refused.status, refused.err.count("nothing was stored")) == (2, 1)
    assert list(open_store(url).list("")) == []
    assert cli(*command, "--store", url, "--no-encryption").status == 0


def test_imports(remote, key, small_chunks):
    with pytest.raises(kbackup.UsageError, match=BOTH_WAYS):
        imported(remote, "manifests", *OBJECTS)
    with pytest.raises(kbackup.UsageError, match=BOTH_WAYS):
        kbackup.import_backup(TARBALL, remote)
    assert remote.written == {}
    imported(remote, "sealed", *OBJECTS, encrypt_to=key[0])
    assert remote.is_sealed
    assert imported(remote, "plain", *OBJECTS, no_encryption=True).get("secret/s")
    assert imported(remote, "harmless", OBJECTS[0]).get("cm/c")


@pytest.mark.extended
def test_a_watch_asks_before_there_is_a_secret_and_when_it_resumes(source, ns, remote, store):
    def watch(name, store=remote, **arguments):
        kbackup.watch(store, name, cluster=source.cluster, namespaces=ns, **arguments).close()

    with pytest.raises(kbackup.UsageError, match=BOTH_WAYS):
        watch("live", kinds="cm,secrets")
    assert remote.written == {}
    watch("live", kinds="cm,secrets", no_encryption=True)
    watch("harmless", kinds="cm")
    before = dict(remote.written)
    with pytest.raises(kbackup.UsageError, match=BOTH_WAYS):
        watch("live", kinds="cm,secrets")
    with pytest.raises(kbackup.UsageError, match=BOTH_WAYS):
        kbackup.copy(kbackup.open(remote, "live"), remote, "copy")
    assert remote.written == before
    assert kbackup.copy(kbackup.open(remote, "live"), Remote(), no_encryption=True).complete
    assert kbackup.copy(kbackup.open(remote, "harmless"), Remote()).complete


def test_a_copy_is_encrypted_on_the_way_or_declared_plain(store, remote, key, small_chunks):
    backup = imported(store, "plain", *OBJECTS, labels={"a": "b"})
    with pytest.raises(kbackup.UsageError, match=BOTH_WAYS):
        kbackup.copy(backup, remote)
    assert remote.written == {}
    kbackup.copy(backup, remote, encrypt_to=key[0])
    assert remote.is_sealed
    assert b"shop" not in b"".join(remote.written.values())
    copied = kbackup.open(remote, "plain", identity=key[1])
    assert list(copied.objects()) == list(backup.objects())
    assert (copied.created, copied.labels) == (backup.created, backup.labels)
    assert kbackup.verify(remote, "plain", identity=key[1]).ok
    assert kbackup.copy(backup, Remote(), no_encryption=True).get("secret/s")
    assert kbackup.copy(imported(store, "harmless", OBJECTS[0]), Remote()).get("cm/c")


def test_a_copy_never_loses_its_encryption(store, remote, key, tmp_path, monkeypatch):
    imported(store, "sealed", *OBJECTS, encrypt_to=key[0])
    imported(store, "plain", *OBJECTS)
    locked, other = kbackup.open(store, "sealed"), kbackup.keygen(tmp_path / "other")
    with pytest.raises(kbackup.EncryptionError):
        kbackup.copy(locked, remote, encrypt_to=other)
    assert remote.written == {}
    kbackup.copy(locked, remote, "declined", no_encryption=True)
    kbackup.copy(locked, remote, "same-key", encrypt_to=key[0])
    kbackup.copy(kbackup.open(store, "sealed", identity=key[1]), remote, "new", encrypt_to=other)
    assert kbackup.open(remote, "new", identity=tmp_path / "other").get("secret/s")
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "horse")
    kbackup.copy(locked, remote, "kept")
    assert kbackup.open(remote, "kept", identity=key[1]).get("secret/s")
    assert kbackup.copy(kbackup.open(store, "plain"), remote).get("secret/s")
    assert remote.is_sealed


@pytest.mark.extended
def test_the_key_of_an_encrypted_copy_opens_its_volumes(key, tmp_path, store, monkeypatch):
    monkeypatch.setenv("KBACKUP_VOLUME_PASSWORD", "frozen")
    frozen = shutil.copytree(FROZEN_VOLUMES, tmp_path / "frozen")
    kbackup.copy(kbackup.open(frozen, "files"), store, encrypt_to=key[0])
    monkeypatch.delenv("KBACKUP_VOLUME_PASSWORD")
    assert kbackup.verify(store, "files", identity=key[1]).ok


def scheduled_arguments(store="s3://b", **arguments):
    job = kbackup.schedule(store, "x", image="i", cron="@daily", cluster_name="c", **arguments)[-1]
    return job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["args"]


def test_a_schedule_needs_the_choice_for_any_store(key, monkeypatch):
    for arguments in ({}, {"store": "/backups", "claim": "c"}, {"continuous": True}):
        with pytest.raises(kbackup.UsageError, match=r"encrypt_to=.*no_encryption=True"):
            scheduled_arguments(**arguments)
    with pytest.raises(kbackup.UsageError, match="not both"):
        scheduled_arguments(encrypt_to=key[0], no_encryption=True)
    with pytest.raises(kbackup.UsageError, match="never put into manifests"):
        scheduled_arguments(passphrase="horse")
    assert "--no-encryption" not in scheduled_arguments(exclude_kinds="secrets")
    monkeypatch.setenv("KBACKUP_NO_ENCRYPTION", "1")
    assert "--no-encryption" in scheduled_arguments()
    assert "--no-encryption" not in scheduled_arguments(encrypt_to=key[0])
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "horse")
    with pytest.raises(kbackup.UsageError, match="does not reach the Pod"):
        scheduled_arguments()


@pytest.mark.slow
def test_a_cron_job_carries_the_choice(source, ns, minio, cli, monkeypatch):
    source.create(ns, make.secret("s"))

    def run(**choice):
        return cli(*scheduled_arguments(minio.url(), namespaces=ns, **choice), "-ojson", on=source)

    assert not run(no_encryption=True).json["encrypted"]
    assert run(passphrase=True).status == 2
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "horse")
    assert run(passphrase=True).json["encrypted"]
