"""However large a backup is, each needed chunk is fetched a bounded number of times."""

import os
from collections import Counter

import pytest

import kbackup
from kbackup._archive import contents, objects, reader
from kbackup._cluster import lists
from tests.support import make
from tests.support.stores import Spied

NAMESPACES = 24


@pytest.fixture
def fetches(source, ns, store, monkeypatch):
    """A backup of many times what the caches hold, and a way to count its chunks' fetches."""
    monkeypatch.setattr(contents, "CHUNK_BYTES", 8000)
    monkeypatch.setattr(contents, "_SHARED_BELOW_BYTES", 1)
    monkeypatch.setattr(objects, "_OPEN_CHUNKS", 2)
    monkeypatch.setattr(objects, "PREFETCH_BYTES", 0)
    monkeypatch.setattr(reader, "_KEPT_BYTES", 0)
    monkeypatch.setattr(lists, "_FIRST_PAGE_OBJECTS", 5)
    monkeypatch.setattr(lists, "_MOST_PAGE_OBJECTS", 5)
    for number in range(NAMESPACES):
        name = f"{ns}-{number}"
        source.create(None, make.any("v1", "Namespace", name))
        source.create(name, make.secret("s", os.urandom(2000).hex()))
    given = {"cluster": source.cluster, "namespaces": f"{ns}-*", "kinds": "secrets"}
    for name in ("one", "two"):
        kbackup.backup(store, name, **given)
    spied = Spied(store)

    def most_fetches(work):
        backup = kbackup.open(spied, "one")
        spied.calls.clear()
        work(backup, kbackup.open(spied, "two"))
        opened = Counter(key for call, key in spied.calls if call == "open" and "/0000" in key)
        assert len(opened) >= NAMESPACES / 2
        return max(opened.values())

    return most_fetches


def test_plan_apply_diff_and_export(fetches, source, target, ns, tmp_path):
    backwards = {f"{ns}-{n}": f"{ns}-to-{99 - n}" for n in range(NAMESPACES)}
    mapped = {"cluster": target.cluster, "namespace_map": backwards}
    works = {
        "plan": lambda one, _: kbackup.plan(one, cluster=target.cluster),
        "plan over live": lambda one, _: kbackup.plan(one, cluster=source.cluster),
        "restore": lambda one, _: kbackup.restore(one, **mapped),
        "update": lambda one, _: kbackup.restore(one, existing="update", **mapped),
        "diff": lambda one, _: kbackup.diff(one, source.cluster),
        "diff of two": kbackup.diff,
        "export": lambda one, _: kbackup.export(one, tmp_path / "out", show_secrets=True),
    }
    most = {name: fetches(work) for name, work in works.items()}
    # A restore reads to plan and again to apply, and a page of the target may end within a chunk.
    assert most == {name: min(count, 3) for name, count in most.items()}
