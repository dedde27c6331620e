"""What an undo needs outlasts every retention rule for 30 days."""

import os
from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._base.times import now
from tests.support import make
from tests.support.killing import kill_at
from tests.support.offline import redate, written


def names(listed):
    return {each.name for each in listed}


def age(store, report, days):
    then = now() - timedelta(days)
    for path in Path(store, "restores", report.name).rglob("*"):
        os.utime(path, (0, then.timestamp()))
    if report.safety_backup:
        redate(store, report.safety_backup, then)


@pytest.fixture
def restored(source, ns, save):
    """Restores one ConfigMap after an edit, which takes a safety backup, or after a deletion."""
    source.create(ns, *(make.config_map(name) for name in "abcd"))
    backup = save("good")

    def restored(name, edited=True):
        if edited:
            source.patch("ConfigMap", ns, name, {"data": {"key": "edited"}})
        else:
            source.delete("ConfigMap", ns, name)
        return kbackup.restore(backup, cluster=source.cluster, existing="update", names=name)

    return restored


def test_each_restore_can_be_undone_for_30_days(source, ns, store, restored):
    reports = [restored("a"), restored("b", False), restored("c"), restored("d", False)]
    for report in reports[:2]:
        age(store, report, 29)
    for rule in ({"keep_hourly": 24}, {"keep_last": 1}, {"keep_within": "1ms"}):
        assert {each.action for each in kbackup.prune(store, **rule).items} == {"keep"}
    assert reports[0].undo().complete
    assert source.get("ConfigMap", ns, "a")["data"] == {"key": "edited"}

    for report in reports[:2]:
        age(store, report, 31)
    kbackup.prune(store, keep_last=1)
    assert names(reports) & names(kbackup.restores(store)) == names(reports[2:])
    left = names(kbackup.backups(store))
    assert (reports[0].safety_backup in left, reports[2].safety_backup in left) == (False, True)


def test_a_safety_backup_without_a_record_stays_too(store):
    for days in (31, 29, 0):
        written(store, f"s{days}", safety=True, created=now() - timedelta(days))
    kbackup.prune(store, keep_last=1)
    assert names(kbackup.backups(store)) == {"s29", "s0"}


def test_deleting_by_name_never_turns_undo_to_an_earlier_restore(source, store, restored):
    first, last = restored("a", edited=False), restored("b")
    kbackup.delete(store, last.safety_backup)
    kbackup.prune(store)
    with pytest.raises(kbackup.NotFoundError, match=f"{last.safety_backup} was deleted"):
        kbackup.undo(store, cluster=source.cluster)
    kbackup.delete(store, first.name)
    kbackup.prune(store)
    assert not [path for path in Path(store).glob("restores/**/*") if path.is_file()]
    with pytest.raises(kbackup.NotFoundError, match="No backup named"):
        kbackup.delete(store, first.name)


@pytest.mark.extended
def test_a_killed_restore_keeps_the_backup_that_it_restored(source, ns, store, save, proxy):
    source.create(ns, make.config_map("c"))
    save("restored")
    source.delete("ConfigMap", ns, "c")
    arguments = ["restore", "restored", "--store", store]
    assert kill_at(proxy(source), arguments, lambda r: r.method != "GET" and "configmaps" in r.path)
    save("newer")
    kbackup.prune(store, keep_last=1)
    (killed,) = kbackup.restores(store)
    assert kbackup.undo(store, cluster=source.cluster).complete
    assert "c" not in source.names("ConfigMap", ns)
    age(store, killed, 31)
    kbackup.prune(store, keep_last=1)
    assert "restored" not in names(kbackup.backups(store))
