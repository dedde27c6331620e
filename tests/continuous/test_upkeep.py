from pathlib import Path

import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.checks import contents
from tests.support.kube import eventually


@pytest.fixture
def moments(source, ns, store, watch):
    """Three stretches, each with a base of its own, and a moment in each."""
    running, found = watch(kinds="cm", base_every="0.5s"), []
    for n in range(3):
        bases = len(list(Path(store).rglob("bases/*")))
        source.create(ns, make.config_map(f"c{n}"))
        eventually(lambda bases=bases: len(list(Path(store).rglob("bases/*/index*"))) > bases)
        found.append(running.flush().coverage[-1][1])
    running.close()
    return found


def count_at(store, at):
    return len(contents(kbackup.open(store, "live", at=at), kinds="cm"))


def test_routine_bases_leave_no_hole(store, moments):
    assert len(kbackup.open(store, "live").coverage) == 1
    assert [count_at(store, at) for at in moments] == [1, 2, 3]


def test_prune_drops_only_what_no_kept_moment_needs(store, moments, tmp_path):
    assert [each.action for each in kbackup.prune(store).items] == ["keep"]
    span = kbackup.backups(store)[0].created - moments[1]
    assert [each.action for each in kbackup.prune(store, keep_within=span).items] == ["delete"]
    kbackup.copy(kbackup.open(store, "live"), tmp_path / "copy")
    for where in (store, tmp_path / "copy"):
        assert [count_at(where, at) for at in moments[1:]] == [2, 3]
        with pytest.raises(kbackup.NotFoundError, match="does not cover"):
            count_at(where, moments[0])
        assert kbackup.verify(where).ok
    kbackup.prune(store, keep_last=1)
    assert (
        len(list(Path(store).rglob("bases/*"))),
        count_at(store, None),
        kbackup.verify(store).ok,
    ) == (1, 3, True)
    assert kbackup.open(store, "live").coverage[0][0] < now()


def test_verify_finds_a_missing_or_damaged_segment(store, moments):
    records = sorted(Path(store).rglob("log/*"))
    for path in (
        records[0],
        records[3],
        next(Path(store).rglob("changes/*")),
        next(Path(store).rglob("bases/*/0*")),
    ):
        sound = path.read_bytes()
        path.write_bytes(sound[:-1] + b"x")
        assert not kbackup.verify(store, allow_damaged=True).ok
        path.unlink()
        with pytest.raises(kbackup.DamagedError, match="missing"):
            kbackup.verify(store, "live")
        assert len(kbackup.backups(store)) == 1
        path.write_bytes(sound)
    assert kbackup.verify(store).ok


def bases_in(store):
    return sorted(Path(store).rglob("bases/*/index*"))


@pytest.mark.slow
def test_partial_bases_fill_the_quota(source, ns, store, watch, tmp_path):
    tenant = kbackup.Cluster(source.tenant(tmp_path / "t", ns))
    for _ in range(4):
        watch(cluster=tenant, kinds="cm,podtemplates").close()
    assert (len(bases_in(store)), kbackup.open(store, "live").complete) == (4, False)
    kbackup.prune(store, keep_last=3)
    assert len(bases_in(store)) == 3


def test_a_damaged_newest_base_spares_the_one_before(store, moments):
    *_, sound, newest = bases_in(store)
    newest.write_bytes(newest.read_bytes()[::-1])
    kbackup.prune(store, keep_last=1)
    assert bases_in(store) == [sound, newest]


@pytest.mark.slow
def test_the_base_before_a_loss_stays(source, ns, store, watch):
    source.create_many(ns, [make.config_map(f"c{n}", labels={"a": "b"}) for n in range(9)])
    for _ in range(2):
        with watch(kinds="cm") as running:
            before = running.flush().coverage[-1][1]
    source.request("DELETE", source.path("ConfigMap", ns), labelSelector="a=b")
    for _ in range(2):
        watch(kinds="cm").close()
    for _ in range(2):
        (item,) = kbackup.prune(store, keep_last=1).items
    assert (len(bases_in(store)), "has lost most" in item.reason) == (3, True)
    assert count_at(store, before) == 9
