import os
from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._archive.envelope import digest
from kbackup._base.times import now
from kbackup._maintenance import prune
from kbackup.stores import KeyLockedError, MemoryStore, open_store
from tests.support import make
from tests.support.kube import eventually
from tests.support.offline import GAP, imported, written
from tests.support.stores import Spied


def names(store):
    return sorted(each.name for each in kbackup.backups(store))


def test_each_series_is_pruned_by_itself(store, cli):
    for series in "ab":
        for days in (1, 2, 3):
            written(
                store,
                f"{series}{days}",
                series=series,
                created=now() - timedelta(days),
                labels={"s": series},
            )
    written(store, "a0", series="a", gaps=(GAP,))
    assert "4 delete" in cli("prune", "--keep-last", "1", "--dry-run").out
    assert len(names(store)) == 7
    assert cli("prune", "--keep-daily", "2", "--label", "s=b").status == 0
    assert names(store) == ["a0", "a1", "a2", "a3", "b1", "b2"]
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["a0", "a1", "b1"]
    assert cli("prune", "--keep-last", "0").status == 2


def test_series_follow_the_cluster_and_the_meaning_of_the_filters(source, target, save, ns):
    target.new_namespace(ns)
    one = save(kinds="deploy,cm").series
    assert save(kinds=["ConfigMap", "deployments.apps"]).series == one
    assert one not in (
        save(kinds="deploy").series,
        save(kinds="deploy,cm", cluster=target.cluster).series,
    )


def test_expiry_spares_the_last_good_backup(save, store):
    for name, ttl in (("oldest", "0s"), ("older", "1ms"), ("newer", "1ms")):
        save(name, ttl=ttl)
    save("lasting", ttl="1d", kinds="cm")
    kbackup.prune(store)
    assert names(store) == ["lasting", "newer"]


def test_a_backup_with_missing_files_does_not_count(store):
    written(store, "sound")
    written(store, "holed")
    next(Path(store, "data/holed").rglob("000001*")).unlink()
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["holed", "sound"]


def test_only_our_own_abandoned_keys_go(store, monkeypatch):
    written(store, "kept")
    attempt = "data/x/20200101T000000Z-0123456789abcdef"
    ours, young = f"{attempt}/000001.jsonl.zst", f"{attempt[:-1]}0/started"
    foreign = ["notes.txt", "data/x/mine", f"{attempt}/notes.txt", "commits/README"]
    for key in (ours, young, *foreign):
        open_store(store).put(key, b"")
        os.utime(
            Path(store, key), (0, (now() - timedelta(hours=47 if key == young else 49)).timestamp())
        )
    # Only the store's clock counts.
    monkeypatch.setattr(prune, "now", lambda: now() + timedelta(days=30))
    kbackup.prune(store)
    assert [key for key in (ours, young, *foreign) if not Path(store, key).exists()] == [ours]


def test_object_lock_is_reported_and_nothing_hidden(minio):
    bucket = minio.new_bucket(ObjectLockEnabledForBucket=True)
    url = minio.url(bucket)
    written(minio.url(bucket, "&lock_mode=governance&lock_for=1h"), "retained")
    for name in ("held", "free", "newest"):
        written(url, name)
    (chunk,) = [each.key for each in open_store(url).list("data/held/") if "000001" in each.key]
    minio.client.put_object_legal_hold(
        Bucket=bucket, Key=f"some/prefix/{chunk}", LegalHold={"Status": "ON"}
    )
    with pytest.raises(KeyLockedError, match="locked until"):
        kbackup.delete(url, "retained")
    for dry_run in (True, False):
        result = kbackup.prune(url, keep_last=1, dry_run=dry_run)
        assert [each.action for each in result.items] == ["keep", "delete", "locked", "locked"]
    assert "legal hold" in result.items[2].reason
    assert "3 deleted files remain" in str(result)
    assert (names(url), kbackup.verify(url).ok) == (["held", "newest", "retained"], True)


def test_copy_checks_both_sides_and_never_overwrites(store, minio, tmp_path):
    backup, url = written(store, "one", labels={"a": "b"}), minio.url()
    copied = kbackup.copy(backup, url)
    assert copied.model_dump(exclude={"store"}) == backup.model_dump(exclude={"store"})
    assert list(copied.objects()) == list(backup.objects())
    with pytest.raises(kbackup.ExistsError):
        kbackup.copy(backup, url)
    next(Path(store).rglob("000001*")).write_bytes(b"rot")
    with pytest.raises(kbackup.DamagedError):
        kbackup.copy(backup, url, "two")
    assert names(url) == ["one"]


def test_one_dead_api_service_does_not_empty_the_store(source, save, store, ns):
    with source.having(make.api_service(f"{ns}.example.com", ns)):
        eventually(lambda: not save(store=MemoryStore(), allow_partial=True).complete)
        for name in "abcd":
            assert not save(name, allow_partial=True).complete
    kbackup.prune(store, keep_last=10, keep_daily=14)
    assert names(store) == list("abcd")
    kbackup.prune(store, keep_last=2)
    assert names(store) == list("cd")


@pytest.mark.parametrize("file", ["000001*", "index*"])
def test_a_flipped_bit_in_the_newest_spares_the_next(store, file):
    for name in ("old", "sound", "flipped"):
        written(store, name)
    path = next(Path(store, "data/flipped").rglob(file))
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])
    for dry_run in (True, False):
        items = kbackup.prune(store, keep_last=1, dry_run=dry_run).items
        assert [each.action for each in items] == ["keep", "keep", "delete"]
    assert "does not match its checksum" in items[0].reason
    assert names(store) == ["flipped", "sound"]


def test_imports_from_streams_stand_alone(store, cli, source):
    stored_earlier = {
        "source": kbackup.Source(id="x", name="imported"),
        "series": digest(b"-")[:16],
    }
    for name in "ab":
        written(store, f"earlier-{name}", **stored_earlier)
    assert "ambiguous" in cli("restore", "latest", "--dry-run", on=source).err
    for name in "ab":
        imported(store, f"new-{name}", make.config_map(name))
    kbackup.prune(store, keep_last=1)
    assert names(store) == ["earlier-a", "earlier-b", "new-a", "new-b"]


def test_a_backup_that_is_pruned_while_it_is_verified_is_not_damaged(store):
    def prune_once(call, key):
        if key.startswith("data/old/"):
            kbackup.prune(store, keep_last=1)

    written(store, "old")
    written(store, "new")
    result = kbackup.verify(Spied(store, prune_once))
    assert ([each.name for each in result.items], result.ok) == (["new"], True)
    written(store, "old", created=now() - timedelta(1))
    with pytest.raises(kbackup.NotFoundError, match="deleted while"):
        kbackup.verify(Spied(store, prune_once), "old")
