"""verify, copy, delete and prune of backups with files."""

import os

import pytest

import kbackup
from kbackup.stores import open_store
from tests.support.proxy import Proxy


def keys(store, part):
    return {e.key: e.size for e in open_store(store).list("volumes/") if f"/{part}/" in e.key}


@pytest.mark.extended
def test_a_copy_has_the_files_and_verify_reads_them(
    save_files, folders, source, ns, store, minio, tmp_path, monkeypatch, cli
):
    files = {"file": os.urandom(100_000)}
    folders.claim(ns, "data", files)
    on_disk = kbackup.copy(save_files("one"), tmp_path / "disk")
    given = {"cluster": source.cluster, "namespace_map": {ns: f"{ns}-copy"}}
    with pytest.raises(kbackup.UsageError, match="Pods cannot reach"):
        kbackup.plan(on_disk, **given)
    kbackup.restore(kbackup.copy(on_disk, minio.url()), **given)
    assert folders.files(f"{ns}-copy", "data") == files

    packs = keys(tmp_path / "disk", "data")
    pack = tmp_path / "disk" / max(packs, key=packs.get)
    pack.chmod(0o600)
    pack.write_bytes(b"x" + pack.read_bytes()[1:-1] + b"x")
    with pytest.raises(kbackup.DamagedError):
        kbackup.verify(tmp_path / "disk", "one")

    monkeypatch.delenv("KBACKUP_VOLUME_PASSWORD")
    ran = cli("verify", "one")
    assert ran.status == 3
    assert "KBACKUP_VOLUME_PASSWORD" in ran.out + ran.err
    with pytest.raises(kbackup.Error, match="KBACKUP_VOLUME_PASSWORD"):
        kbackup.copy(kbackup.open(store, "one"), tmp_path / "other")
    assert not list(open_store(tmp_path / "other").list("commits/"))


@pytest.mark.extended
@pytest.mark.slow
def test_deleting_removes_only_what_no_other_backup_has(
    save, save_files, folders, ns, store, monkeypatch
):
    folders.claim(ns, "data", {"old": os.urandom(300_000), "kept": b"kept"})
    save_files("first")
    (folders.folder(ns, "data") / "old").unlink()
    kbackup.copy(save_files("second"), store, "third")
    save("without")

    with monkeypatch.context() as patch:
        patch.delenv("KBACKUP_VOLUME_PASSWORD")
        kbackup.prune(store, keep_last=1, allow_partial=True)
        assert len(kbackup.backups(store)) == 4
        with pytest.raises(kbackup.PartialError, match="not all of its volume data"):
            kbackup.delete(store, "first")
    assert sum(keys(store, "data").values()) > 300_000

    kbackup.prune(store, keep_last=1)
    names = {each.name for each in kbackup.backups(store)}
    assert len(names) == 2
    assert "without" in names
    assert sum(keys(store, "data").values()) < 100_000
    assert len(keys(store, "snapshots")) == 1
    assert sum(each.volumes for each in kbackup.verify(store).items) == 1


@pytest.mark.slow
def test_prune_spares_a_backup_under_way_and_the_last_with_its_files(
    save_files, folders, ns, store, minio
):
    folders.claim(ns, "data", {"file": b"x"})
    save_files("first")
    proxy, pruned = Proxy(minio.endpoint), []
    proxy.inject(
        lambda r: r.method == "PUT" and "index.jsonl" in r.path,
        lambda r: pruned.extend(kbackup.prune(store, keep_last=1).items),
    )
    proxied = store.replace(minio.endpoint, proxy.url)
    second = save_files("second", store=proxied, mover_endpoint=minio.endpoint)
    proxy.close()
    assert any("may be under way" in each.reason for each in pruned)

    (lost,) = (key for key in keys(store, "snapshots") if second.volumes[0].snapshot in key)
    open_store(store).delete(lost)
    kbackup.prune(store, keep_last=1, allow_partial=True)
    assert kbackup.verify(store, "first").ok


@pytest.mark.extended
def test_prune_keeps_the_backup_before_a_claim_was_emptied(
    save_files, folders, source, ns, store, tmp_path
):
    key, files = kbackup.keygen(tmp_path / "key"), {"table": os.urandom(3_000_000)}
    folders.claim(ns, "data", files)
    save_files("good", encrypt_to=key)
    (folders.folder(ns, "data") / "table").unlink()
    warnings = save_files("empty", encrypt_to=key).warnings
    assert any(f"3.0 MB down to 0 B in {ns}/data" in each for each in warnings)

    kbackup.prune(store, keep_last=1)
    assert kbackup.status(store).items[0].shrunk
    given = {"cluster": source.cluster, "namespace_map": {ns: f"{ns}-copy"}}
    with pytest.raises(kbackup.UsageError, match=r"'latest' is refused.*of the data that 'good'"):
        kbackup.restore(kbackup.open(store, identity=tmp_path / "key"), **given)
    kbackup.restore(kbackup.open(store, "good", identity=tmp_path / "key"), **given)
    assert folders.files(f"{ns}-copy", "data") == files
