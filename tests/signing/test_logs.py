"""Signed continuous backups."""

from pathlib import Path

import pytest

import kbackup
from kbackup._archive.commits import read_record
from kbackup._archive.envelope import seal, unseal
from kbackup._archive.log.format import Segment, mark_name, record_name
from kbackup.stores import open_store
from tests.support import make
from tests.support.signing import forge, overwrite, read

pytestmark = pytest.mark.extended


@pytest.fixture
def follow(source, store, ns):
    def follow(*created, where=store, **arguments):
        given = {"cluster": source.cluster, "namespaces": ns, "kinds": "cm", "max_delay": "0.2s"}
        with kbackup.watch(where, "live", **given | arguments) as watch:
            for name in created:
                source.create(ns, make.config_map(name))
                watch.flush()

    return follow


def names(store, **given):
    found = kbackup.open(store, "live", **given).objects(kinds="cm")
    return {each["metadata"]["name"] for each in found} - {"kube-root-ca.crt"}


def segments(store):
    prefix = read_record(open_store(store), "live").prefix
    keys = sorted(each.key for each in open_store(store).list(f"{prefix}log/"))
    return prefix, {key: unseal(read(store, key), Segment, key) for key in keys}


def test_a_forged_segment_is_never_replayed_or_salvaged(follow, source, store, ns, keys):
    follow("good", "evil", writer_key=keys.prod)
    key, last = [(key, each) for key, each in segments(store)[1].items() if each.changes][-1]
    overwrite(store, key, seal(last))
    source.delete("ConfigMap", ns, "evil")
    backup = kbackup.open(store, "live", identity=keys.identity)
    given = {"cluster": source.cluster, "salvage": True, "allow_partial": True}
    report = kbackup.restore(backup, **given)
    assert "not trusted" in str(report.gaps)
    assert "evil" not in source.names("ConfigMap", ns)
    with pytest.raises(kbackup.DamagedError, match="not trusted"):
        kbackup.verify(store, "live", trust=keys.trust)


def test_planted_marks_and_stray_segments_change_nothing(follow, store, keys):
    follow("one", writer_key=keys.prod)
    follow("two", "three", writer_key=keys.prod)
    prefix, found = segments(store)
    base = [each for each in found.values() if each.base][-1]
    far = 999_999_999_998
    for mark in ((base.base.replay_from, base.number), (1, base.number), (far, far)):
        open_store(store).put(prefix + mark_name(*mark), b"")
    open_store(store).put(prefix + record_name(far), seal(base.model_copy(update={"number": far})))
    kbackup.prune(store, keep_within="1d", writer_key=keys.prod)
    assert found.keys() <= segments(store)[1].keys()
    assert kbackup.verify(store, trust=keys.trust).ok
    assert names(store, identity=keys.identity) == {"one", "two", "three"}
    kbackup.prune(store, keep_last=1, writer_key=keys.prod)
    assert not Path(store, next(iter(found))).exists()
    assert kbackup.verify(store, trust=keys.trust).ok


def test_a_successor_resumes_the_log_and_so_does_a_watcher_of_its_copy(
    follow, store, keys, tmp_path
):
    follow("one", writer_key=keys.prod)
    kbackup.copy(kbackup.open(store, "live"), tmp_path / "copy")
    successor = keys.successor()
    follow("two", writer_key=successor, where=tmp_path / "copy")
    assert names(tmp_path / "copy", identity=keys.identity) == {"one", "two"}
    assert kbackup.verify(tmp_path / "copy", identity=keys.identity).ok


@pytest.mark.slow
def test_a_watcher_resumes_only_its_own_log(follow, store, keys, tmp_path):
    follow(writer_key=keys.prod)
    with pytest.raises(kbackup.ExistsError, match="no key was given to sign"):
        follow(encrypt_to=keys.public, cluster_name="prod")
    forge(store, "live")
    with pytest.raises(kbackup.ExistsError, match="not trusted"):
        follow(writer_key=keys.prod)

    other = {"where": tmp_path / "other", "passphrase": "long enough"}
    follow(**other)
    forge(other["where"], "live", recipients=(kbackup.keygen(tmp_path / "theirs"),))
    with pytest.raises(kbackup.ExistsError, match="encrypted differently"):
        follow(**other)


@pytest.mark.parametrize("has_new_keys", [False, True])
@pytest.mark.slow_after_first
def test_copying_again_brings_a_log_up_to_date(follow, store, ns, keys, tmp_path, has_new_keys):
    new = type(keys)(tmp_path / "new") if has_new_keys else keys
    given = {"identity": keys.identity, "writer_key": new.prod} if has_new_keys else {}
    copy = tmp_path / "copy"
    for name in ("one", "two"):
        follow(name, writer_key=keys.prod)
        assert kbackup.copy_all(store, copy, **given).items[0].action == "copy"
    assert kbackup.copy_all(store, copy, **given).items[0].action == "present"
    assert names(copy, identity=new.identity) == {"one", "two"}
    assert kbackup.verify(copy, identity=new.identity).items[0].signed
    assert kbackup.status(copy, trust=new.trust).ok
    start = kbackup.open(store, "live").coverage[0][0]
    assert names(copy, identity=new.identity, at=start) == set()


def test_a_plain_log_is_encrypted_whole(follow, store, ns, keys, tmp_path):
    follow("one")
    copy = tmp_path / "copy"
    kbackup.copy(kbackup.open(store, "live"), copy, writer_key=keys.prod, allow_unsigned=True)
    assert names(copy, identity=keys.identity) == {"one"}
    assert not [p for p in copy.rglob("*") if p.is_file() and ns.encode() in p.read_bytes()]
    assert not list(copy.glob("data/**/*.zst"))
    follow("two", writer_key=keys.prod, where=copy)
    assert names(copy, identity=keys.identity) == {"one", "two"}
