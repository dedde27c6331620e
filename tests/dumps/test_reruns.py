"""Overwrites that fail midway, and the reruns and undos that follow them."""

import pytest

import kbackup
from tests.dumps.databases import add_clients, commands, item

pytestmark = pytest.mark.extended

# A file named `broken` in a Pod makes its load fail midway, and `mute` makes its dump fail.
FRAGILE = commands(
    dump="[ ! -e mute ] && cat rows",
    load="cat >new; [ ! -e broken ] || { printf half >rows; exit 3; }; mv new rows",
)


def test_a_rerun_overwrites_only_what_the_failed_run_has_left(databases, dump, store):
    databases.stateful_set(b"old", b"old", b"old", annotations=FRAGILE)
    databases.deployment(b"old", name="sound")
    backup = dump()
    databases.write(b"zero", b"one", b"two")
    databases.write(b"today", name="sound")
    (broken := databases.folders(3)[1] / "broken").touch()

    first = databases.restore(backup, overwrite_volumes=True)

    assert "the dump of db-0 is loaded, but the load" in item(first, "StatefulSet").reason
    assert databases.rows(3) == [b"old", b"half", b"two"]
    assert [gap.reason[:16] for gap in dump(allow_partial=True).gaps] == ["the dump of db-1"]
    databases.write(b"since", b"half", b"two")
    databases.write(b"since", name="sound")
    assert not databases.restore(backup, overwrite_volumes=True).complete
    broken.unlink()

    rerun = databases.restore(backup, overwrite_volumes=True)

    assert rerun.complete, rerun.failures
    assert databases.rows(3) == [b"since", b"old", b"old"]
    assert databases.rows(name="sound") == [b"since"]
    assert f"{first.name} has given it its data" in item(rerun, "Deployment", "sound").warnings[0]

    assert databases.undo(store).complete
    assert databases.rows(3) == [b"zero", b"one", b"two"]
    assert databases.rows(name="sound") == [b"today"]
    databases.write(b"later", b"later", b"later")
    again = kbackup.undo(store, first.name, cluster=databases.pods.cluster)
    assert any("has undone it already" in each for each in again.warnings)
    assert databases.rows(3) == [b"later"] * 3

    assert databases.restore(backup, overwrite_volumes=True).complete
    assert [*databases.rows(3), *databases.rows(name="sound")] == [b"old"] * 4


def test_a_rerun_without_the_flag_touches_no_live_database(databases, dump, ns):
    databases.stateful_set(b"old", b"old", annotations=FRAGILE)
    backup = dump()
    databases.write(b"zero", b"one")
    (broken := databases.folders(2)[0] / "broken").touch()
    assert not databases.restore(backup, overwrite_volumes=True).complete
    broken.unlink()
    add_clients(databases.kube, ns)
    databases.folders(name="web")

    assert "Stop those clients first" in item(databases.restore(backup), "StatefulSet").reason
    assert databases.rows(2) == [b"half", b"one"]
    databases.kube.delete("Deployment", ns, "web", propagationPolicy="Foreground")

    assert "db-1 is NOT loaded" in item(databases.restore(backup), "StatefulSet").reason
    assert databases.rows(2) == [b"old", b"one"]


def test_a_rerun_of_an_undo_loads_only_the_rest(databases, dump, store):
    databases.stateful_set(b"old", b"old", annotations=FRAGILE)
    backup = dump()
    databases.write(b"zero", b"one")
    assert databases.restore(backup, overwrite_volumes=True).complete
    (broken := databases.folders(2)[1] / "broken").touch()
    assert not databases.undo(store).complete
    databases.write(b"since", b"half")
    broken.unlink()

    assert databases.undo(store).complete
    assert databases.rows(2) == [b"since", b"one"]
    assert dump().complete


def test_half_loaded_data_that_comes_back_is_a_gap_again(databases, dump, store):
    databases.deployment(b"old", annotations=FRAGILE)
    old = dump()
    databases.write(b"good")
    good = dump()
    (broken := databases.folders()[0] / "broken").touch()
    failed = databases.restore(old, overwrite_volumes=True)
    broken.unlink()
    assert databases.restore(good, overwrite_volumes=True).complete

    undone = databases.undo(store)

    assert (undone.complete, databases.rows()) == (False, [b"half"])
    assert any("had only HALF loaded db" in each for each in item(undone, "Deployment").warnings)
    (gap,) = dump(allow_partial=True).gaps
    assert f"a restore of {old.name} has not finished" in gap.reason
    assert failed.undo().complete
    assert databases.rows() == [b"good"]
    assert dump().complete


def test_an_undo_is_partial_if_one_replica_was_overwritten_unsaved(databases, dump, store):
    databases.stateful_set(b"old", b"old", annotations=FRAGILE)
    backup = dump()
    databases.write(b"zero", b"one")
    (mute := databases.folders(2)[1] / "mute").touch()
    assert databases.restore(backup, overwrite_volumes=True, allow_unsaved=True).complete
    mute.unlink()

    undone = databases.undo(store)

    assert not undone.complete
    assert "the dump of db-1" in undone.gaps[0].reason
    assert databases.rows(2) == [b"zero", b"old"]
