"""One file of a repository is lost or corrupt. `DAMAGE_SEEDS=0-19` chooses the seeds."""

import os
import random
from datetime import timedelta

import pytest

import kbackup
from kbackup._volumes import repositories
from kbackup.stores import open_store
from tests.support.checks import item
from tests.support.volumes import Folders, read
from tests.volumes.test_filling import CLAIM

pytestmark = pytest.mark.extended

PARTS = ("data/", "data/", "index/", "snapshots/", "keys/", "config", "init.json")


def seeds():
    first, _, last = os.environ.get("DAMAGE_SEEDS", "0").partition("-")
    return range(int(first), int(last or first) + 1)


def damage(store, chance, part, loses):
    opened = open_store(store)
    keys = sorted((each.size, each.key) for each in opened.list("volumes/"))
    key = chance.choice([key for _, key in keys if key.split("/", 2)[2].startswith(part)])
    content = bytearray(read(store, key))
    opened.delete(key)
    if not loses:
        content[chance.randrange(min(len(content), 100))] ^= 0x55
        opened.put(key, bytes(content))


def hold(folders, ns, files):
    for each in folders.folder(ns, "data").iterdir():
        each.unlink()
    for name, content in files.items():
        (folders.folder(ns, "data") / name).write_bytes(content)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", seeds())
def test_no_run_lies_or_ends_with_neither_version(source, ns, store, folders, save_files, seed):
    """Fourteen seeds in a row lose and corrupt each kind of file."""
    chance = random.Random(seed)
    shared = {"shared": chance.randbytes(20_000)}
    saved, live = (shared | {name: chance.randbytes(5_000)} for name in ("saved", "live"))
    folders.claim(ns, "data", saved)
    first = save_files("first")
    damage(store, chance, PARTS[seed % len(PARTS)], loses=seed % 2 == 0)

    def restores_right(backup):
        copy = f"{ns}-{backup.name}"
        given = {"cluster": source.cluster, "namespace_map": {ns: copy}, "allow_partial": True}
        is_complete = kbackup.restore(backup, **given).complete
        assert not is_complete or folders.files(copy, "data") == saved
        return is_complete

    second = save_files("second", allow_partial=True)
    # Only a corrupt pack of file data can escape a backup's own check, and verify then finds it.
    if not restores_right(second):
        assert seed % 2
        with pytest.raises(kbackup.DamagedError):
            kbackup.verify(store, "second")
        assert restores_right(save_files("third"))

    hold(folders, ns, live)
    given = {"cluster": source.cluster, "overwrite_volumes": True, "allow_partial": True}
    report = kbackup.restore(first, **given)
    assert folders.files(ns, "data") == (saved if report.complete else live)
    if report.name:
        assert report.undo().complete
    assert folders.files(ns, "data") == live


@pytest.mark.slow
def test_live_files_that_share_a_corrupt_pack_are_saved_anew(
    source, ns, store, folders, save_files
):
    wanted, live = {"a": b"wanted"}, {"b": os.urandom(50_000)}
    folders.claim(ns, "data", wanted)
    backup = save_files("wanted")
    hold(folders, ns, live)
    save_files("later")
    opened = open_store(store)
    _, key = max((each.size, each.key) for each in opened.list("volumes/"))
    content = read(store, key)
    opened.delete(key)
    opened.put(key, bytes(100) + content[100:])
    report = kbackup.restore(backup, cluster=source.cluster, overwrite_volumes=True)
    assert folders.files(ns, "data") == wanted
    report.undo()
    assert folders.files(ns, "data") == live


def test_nothing_is_overwritten_without_a_store_for_the_live_files(
    source, ns, folders, save_files, tmp_path
):
    folders.claim(ns, "data", {"a": b"saved"})
    backup = save_files()
    hold(folders, ns, {"a": b"live"})
    given = {"cluster": source.cluster, "overwrite_volumes": True}
    assert (
        "saved in the safety backup"
        in item(kbackup.plan(backup, **given), CLAIM, "data").warnings[0]
    )
    with pytest.raises(kbackup.UsageError, match="must be saved first"):
        kbackup.restore(backup, safety_store=tmp_path / "folder", **given)
    assert folders.files(ns, "data") == {"a": b"live"}


@pytest.mark.slow
def test_only_a_rebuilt_cluster_goes_on_with_the_repository(
    source, target, ns, store, folders, save_files, tmp_path
):
    files = {"table": os.urandom(200_000)}
    folders.claim(ns, "data", files)
    first = save_files("first", cluster_name="prod")
    with Folders(target, tmp_path / "volumes").running() as there:
        there._scratch = folders._scratch  # In a Pod, the volume always has the same path.
        kbackup.restore(first, cluster=target.cluster)
        stranger = save_files("stranger", cluster=target.cluster, store=store, cluster_name="dev")
        assert stranger.volumes[0].repository != first.volumes[0].repository
        for each in open_store(store).list(f"volumes/{stranger.volumes[0].repository}/"):
            open_store(store).delete(each.key)
        (rebuilt,) = save_files("rebuilt", cluster=target.cluster, cluster_name="prod").volumes
        assert (rebuilt.repository, rebuilt.bytes_added < 20_000) == (
            first.volumes[0].repository,
            True,
        )
        assert there.files(ns, "data") == files


def test_a_name_alone_gives_no_cluster_anothers_repository(
    source, target, ns, folders, save_files, tmp_path
):
    folders.claim(ns, "data")
    first = save_files("first", cluster_name="prod")
    with Folders(target, tmp_path / "volumes").running() as there:
        there.claim(target.new_namespace(ns), "data")
        stray = save_files("stray", cluster=target.cluster, cluster_name="prod")
    assert stray.volumes[0].repository != first.volumes[0].repository


@pytest.mark.slow
def test_a_damaged_repository_goes_with_its_last_backup(
    ns, store, folders, save_files, monkeypatch
):
    def packs(backup):
        return list(open_store(store).list(f"volumes/{backup.volumes[0].repository}/data/"))

    folders.claim(ns, "data", {"a": b"first"})
    first = save_files("first")
    damage(store, random.Random(0), "data/", loses=True)
    second = save_files("second")
    assert any("saved anew" in each for each in second.warnings)
    kbackup.delete(store, "first")
    assert packs(first), "a backup that is under way may still use it"
    monkeypatch.setattr(repositories, "_LONGEST_BACKUP", timedelta())
    kbackup.prune(store, keep_last=1)
    assert (packs(first), kbackup.verify(store, "second").items[0].ok) == ([], True)


@pytest.mark.slow
def test_copies_go_on_after_the_other_store_has_lost_a_pack(ns, folders, save_files, tmp_path):
    folders.claim(ns, "data", {"table": random.Random(0).randbytes(50_000)})
    offsite = tmp_path / "offsite"
    kbackup.copy(save_files("first"), offsite)
    max(offsite.glob("volumes/*/data/*/*"), key=lambda pack: pack.stat().st_size).unlink()
    with pytest.raises(kbackup.DamagedError, match="next backup begins a new repository"):
        kbackup.copy(save_files("second"), offsite)
    kbackup.copy(save_files("third"), offsite)
    assert kbackup.verify(offsite, "third").ok


@pytest.mark.slow
def test_copies_leave_a_repository_that_verify_has_marked(ns, folders, save_files, tmp_path):
    folders.claim(ns, "data", {"table": b"rows"})
    first, offsite = save_files("first"), tmp_path / "offsite"
    kbackup.copy(first, offsite)
    (marked,) = (each.name for each in offsite.glob("volumes/*"))
    repositories.mark_damaged(open_store(offsite), marked)
    kbackup.copy(save_files("second"), offsite)
    kbackup.copy(save_files("third"), offsite)
    assert len(list(offsite.glob("volumes/*/config"))) == 2
