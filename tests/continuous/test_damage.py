"""Each file of a log is damaged in turn, and every moment is read."""

import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._archive.log.format import record_name
from kbackup._archive.log.reader import Timeline
from tests.support import make
from tests.support.checks import actions
from tests.support.kube import eventually
from tests.support.marks import slow

pytestmark = pytest.mark.extended


@dataclass
class Log:
    store: Path
    folder: Path
    ns: str
    moments: list
    segments: list
    selected: dict

    def needed_by(self, moment):
        """The files without which it may be refused, worked out from the format alone."""
        base = [each for each in self.segments if each.base and each.end <= moment][-1]
        last = next(each for each in self.segments if each.end >= moment)
        replayed = self.segments[base.base.replay_from - 1 : last.number]
        names = {each.name for each in base.base.contents.blobs} | {record_name(base.number)}
        for each in replayed:
            if each.changes:
                names |= {each.changes.name, record_name(each.number)}
        return names


def values(manifests):
    return {m["metadata"]["name"]: m["data"]["v"] for m in manifests if "v" in m["data"]}


@pytest.fixture(scope="module")
def log(source, tmp_path_factory):
    """Two runs of a watcher, with routine bases, changes and records without any."""
    store, rng = tmp_path_factory.mktemp("damage"), random.Random(1)
    ns = source.new_namespace("damaged-log")
    selected = {"cluster": source.cluster, "namespaces": ns, "kinds": "cm", "max_delay": "0.4s"}
    moments, live = [], set()

    def act():
        name = f"c{rng.randrange(5)}"
        if name in live and rng.random() < 0.5:
            source.delete("ConfigMap", ns, name)
            live.remove(name)
        else:
            source.apply(ns, make.config_map(name, {"v": str(rng.random())}))
            live.add(name)

    for _ in range(2):
        act()
        with kbackup.watch(store, "live", **selected) as running:
            for step in range(4):
                for _ in range(3 * (step != 1)):
                    act()
                if step == 2:
                    bases = len(list(store.rglob("index*")))
                    running._session._watches._based_at -= 48 * 3600
                    eventually(lambda bases=bases: len(list(store.rglob("index*"))) > bases)
                moment = running.flush().coverage[-1][1]
                moments.append((moment, values(source.list("ConfigMap", ns))))
    files = opened_of(kbackup.open(store, "live")).reader
    segments, _ = Timeline(files).sound_segments()
    return Log(store, store / files.record.prefix, ns, moments, segments, selected)


@pytest.fixture
def copy(log, tmp_path):
    shutil.copytree(log.store, tmp_path / "store")
    return tmp_path / "store" / log.folder.relative_to(log.store)


def read(backup, moment):
    """The ConfigMaps' values, or why they are refused."""
    try:
        return values(backup.objects(at=moment, kinds="cm"))
    except kbackup.DamagedError as error:
        return str(error)


def damaged_in_turn(folder, how):
    for path in sorted(p for p in folder.rglob("*") if p.is_file() and p.name != "started"):
        sound = path.read_bytes()
        if how == "cut":
            path.write_bytes(sound[: len(sound) // 2])
        else:
            path.unlink()
        yield str(path.relative_to(folder))
        path.write_bytes(sound)


@pytest.mark.parametrize("how", ["cut", slow("missing")])
@pytest.mark.slow
def test_damage_costs_only_the_moments_that_need_the_file(log, copy, store, how):
    refused = 0
    versions = [len(kbackup.history(store, f"cm/c{n}").items) for n in (0, 1)]
    for name in damaged_in_turn(copy, how):
        is_last = name == record_name(len(log.segments))
        assert kbackup.backups(store)[0].damage is None
        assert kbackup.verify(store, allow_damaged=True).ok == (is_last and how == "missing")
        backup = kbackup.open(store, "live")
        assert "live" in backup._repr_html_()
        for moment, expected in log.moments:
            found = read(backup, moment)
            if isinstance(found, dict):
                assert found == expected, name
            else:
                refused += 1
                assert name in log.needed_by(moment)
                assert name in found
                assert opened_of(backup).at(moment, salvage=True).gaps or "bases/" in name
        for n, count in enumerate(versions):
            history = kbackup.history(store, f"cm/c{n}")
            assert len(history.items) == count or name in str(history.gaps)
    assert refused > len(log.moments)


@pytest.mark.slow
def test_deleted_since_is_right_or_names_the_damage(source, log, copy, store):
    def plan(since, **options):
        backup = kbackup.open(store, "live")
        return kbackup.plan(backup, cluster=source.cluster, deleted_since=since, **options)

    since = log.moments[5][0]
    expected = plan(since).items
    assert expected
    needed = log.needed_by(since).union(*(log.needed_by(at) for at, _ in log.moments[6:]))
    for each in log.segments:
        if each.changes and each.end > since:
            needed |= {each.changes.name, record_name(each.number)}
    for name in damaged_in_turn(copy, "cut"):
        try:
            assert plan(since).items == expected, name
        except kbackup.DamagedError:
            assert name in needed
            assert name in str(plan(since, salvage=True).gaps)


def test_salvage_restores_what_is_left_and_names_the_loss(target, log, copy, cli, ns):
    moment, expected = log.moments[0]
    flags = ["--at", moment.isoformat(), "--map-namespace", f"{log.ns}:{ns}", "-o", "json"]
    name = record_name(next(each.number for each in log.segments if each.changes))
    (copy / name).write_bytes(b"{")
    refused = cli("restore", "live", *flags, on=target)
    assert (refused.status, name in refused.err, "--salvage" in refused.err) == (1, True, True)
    salvaged = cli("restore", "live", *flags, "--salvage", on=target)
    assert (salvaged.status, name in salvaged.json["gaps"][0]["reason"]) == (3, True)
    assert values(target.list("ConfigMap", ns)) == expected


def test_without_any_base_the_changes_are_salvaged(target, log, copy, store):
    for index in copy.rglob("index*"):
        index.unlink()
    backup = kbackup.open(store, "live")
    assert not backup.complete
    plan = kbackup.plan(backup, cluster=target.cluster, salvage=True)
    assert "index" in plan.gaps[0].reason
    assert actions(plan, "create") > {f"Namespace/{log.ns}"}


@pytest.mark.parametrize("everything", [False, True])
def test_a_watcher_resumes_after_a_cut_last_record(source, log, copy, store, everything):
    records = sorted((copy / "log").iterdir())
    for path in records if everything else records[-1:]:
        path.write_bytes(b'{"format":1,')
    if not everything:
        plan = kbackup.plan(kbackup.open(store, "live"), cluster=source.cluster)
        assert "last record is damaged" in plan.gaps[0].reason
    with kbackup.watch(store, "live", **log.selected) as running:
        backup = running.flush()
    assert values(backup.objects(at=backup.coverage[-1][1], kinds="cm")) == log.moments[-1][1]
    assert backup.complete
    assert records[-1].read_bytes() == b'{"format":1,'
    assert not kbackup.verify(store, allow_damaged=True).ok


def test_a_copy_keeps_the_sound_moments_and_the_damage(log, copy, cli, tmp_path):
    next(each for each in sorted((copy / "changes").iterdir())).unlink()
    (copy / record_name(len(log.segments))).write_bytes(b"{")
    ran = cli("copy", "live", "--to", tmp_path / "other")
    assert (ran.status, "is missing" in ran.err) == (3, True)
    copied = kbackup.open(tmp_path / "other", "live")
    assert values(copied.objects(at=log.moments[-1][0], kinds="cm")) == log.moments[-1][1]
    with pytest.raises(kbackup.DamagedError):
        copied.objects(at=log.moments[0][0])
    assert len(kbackup.verify(tmp_path / "other", allow_damaged=True).items[0].problems) == 2
