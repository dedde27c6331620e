from pathlib import Path

import pytest

import kbackup
from kbackup._archive import contents
from tests.support import make
from tests.support.offline import GAP, imported, written
from tests.support.stores import Spied


def test_one_object_takes_the_index_and_one_chunk(store, monkeypatch):
    monkeypatch.setattr(contents, "CHUNK_BYTES", 1000)
    imported(store, "one", *(make.config_map(f"c{n}") for n in range(200)))
    spy = Spied(store)
    assert (
        kbackup.open(spy, "one").get("configmap/c150", namespace="default")["kind"] == "ConfigMap"
    )
    record, index, chunk = (key.rpartition("/")[2] for _, key in spy.calls)
    assert (record, index, chunk[0]) == ("one.json", "index.jsonl.zst", "0")
    spy.calls.clear()
    next(kbackup.open(spy, "one").objects())
    assert len(spy.calls) < 15, "objects() is lazy"


def test_get_explains_what_it_cannot_find(store):
    places = [make.config_map("web", meta={"namespace": name}) for name in ("a", "b")]
    backup = written(store, "one", *places, gaps=(GAP,))
    for arguments, error, message in [
        (["cm/web"], kbackup.UsageError, "in each of: a, b"),
        (["cm/web", "c"], kbackup.NotFoundError, "There is one in: a, b"),
        (["cm/wep", "a"], kbackup.NotFoundError, "Did you mean 'web'"),
        (["secret/s", "a"], kbackup.NotFoundError, "in a gap"),
        (["web"], kbackup.UsageError, "KIND/NAME"),
    ]:
        with pytest.raises(error, match=message):
            backup.get(*arguments)


def test_history_across_backups(source, ns, save, store, cli, tmp_path, monkeypatch):
    # A tenant learns another id of the cluster, so only a name joins its backups to the others.
    monkeypatch.setenv("KBACKUP_CLUSTER_NAME", "prod")
    save("before")
    source.create(ns, make.any("v1", "PodTemplate", "p", template={"spec": make.pod_spec()}))
    save("made")
    save("same")
    source.patch(
        "PodTemplate", ns, "p", {"template": {"spec": make.pod_spec("app:2")}}, manager="editor"
    )
    save("edited")
    save("elsewhere", kinds="secrets")
    save("blind", cluster=kbackup.Cluster(source.tenant(tmp_path / "t", ns)), allow_partial=True)
    source.delete("PodTemplate", ns, "p")
    save("gone")
    save("still-gone")
    history = kbackup.history(store, "podtemplate/p", ns)
    assert [(each.backup, each.change) for each in history.items] == [
        ("made", "added"),
        ("same", "unchanged"),
        ("edited", "changed"),
        ("blind", "unknown"),
        ("gone", "removed"),
    ]
    assert (history.items[2].manager, history.items[2].fields[0].after) == ("editor", "app:2")
    assert '+ "app:2"' in cli("history", "podtemplate/p", "-n", ns).out
    assert [cli("history", each).status for each in ("podtemplate/q", "podtemplte/p", "p")] == [
        1,
        2,
        2,
    ]


def test_history_names_a_lost_chunk(store, monkeypatch):
    monkeypatch.setattr(contents, "CHUNK_BYTES", 1)
    for name in ("damaged", "sound"):
        imported(store, name, make.config_map("a"), make.config_map("b"))
    chunk = min(Path(store).glob("data/damaged/*/0*"))
    chunk.unlink()
    key = str(chunk.relative_to(store))
    lost, spared = (kbackup.history(store, f"cm/{name}") for name in "ab")
    assert [each.change for each in lost.items] == ["unknown", "added"]
    assert [key in gap.reason for gap in lost.gaps] == [True]
    assert [each.change for each in spared.items] == ["added", "unchanged"]
    assert (spared.gaps, [key in each for each in spared.warnings]) == ((), [True])
