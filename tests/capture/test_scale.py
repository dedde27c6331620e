import itertools
import os
import tracemalloc

import pytest

import kbackup
from kbackup._capture import scope
from kbackup._cluster import lists
from tests.support import make


@pytest.mark.slow
def test_memory_does_not_follow_the_bodies(source, ns, save):
    small = [make.config_map(f"a{n:03}") for n in range(260)]
    large = (make.config_map(f"z{n:03}", {"blob": os.urandom(500_000).hex()}) for n in range(120))
    source.create_many(ns, [*small, *large])
    try:
        tracemalloc.start()
        backup = save(kinds="cm")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        source.request("DELETE", source.path("ConfigMap", ns))
    assert backup.object_count == 260 + 120 + 2
    assert peak < 60e6, "half of what was read"


def test_requests_grow_with_types_not_with_namespaces(source, ns, store, proxy):
    names = [f"{ns}-{n}" for n in range(20)]
    source.create_many(None, [make.any("v1", "Namespace", name) for name in names])
    through = proxy(source)
    kbackup.backup(store, cluster=through.cluster, namespaces=f"{ns}-*", selector="app=web")
    listed = [
        request.path for request in through.requests if request.query.get("limit", "1") != "1"
    ]
    assert not [path for path in listed if "/namespaces/" in path]
    paths = [request.path for request in through.requests if "continue" not in request.query]
    assert not [path for path in paths if any(f"/{name}/" in path for name in names[1:])]
    # If anyone writes meanwhile, the revision of the reference type is read five times.
    assert max(map(paths.count, paths)) <= 5


def test_later_pages_send_only_the_continue_token(source, ns, save, proxy, monkeypatch):
    monkeypatch.setattr(lists, "_FIRST_PAGE_OBJECTS", 2)
    source.create_many(ns, [make.secret(f"s{n}") for n in range(5)])
    through = proxy(source)
    save(cluster=through.cluster, kinds="secrets")
    *_, first, second = [
        request.query for request in through.requests if request.path.endswith("/secrets")
    ]
    assert first["resourceVersionMatch"] == "Exact"
    assert second.keys() == {"continue", "limit"}


def test_only_so_many_lists_go_past_their_first_page_at_once(source, ns, save, proxy, monkeypatch):
    monkeypatch.setattr(scope, "_MOST_LONG_LISTS", 1)
    monkeypatch.setattr(lists, "_FIRST_PAGE_OBJECTS", 2)
    monkeypatch.setattr(lists, "_MOST_PAGE_OBJECTS", 2)
    makers = make.secret, make.config_map, make.account
    source.create_many(ns, [maker(f"many-{n}") for maker in makers for n in range(12)])
    through = proxy(source)
    backup = save(cluster=through.cluster, kinds="secrets,cm,sa", names="many-*")
    assert sum(each["kind"] != "Namespace" for each in backup.objects()) == 36
    later = [r.path for r in through.requests if "continue" in r.query and ns in r.path]
    assert len(list(itertools.groupby(later))) == 3


def test_progress_events(source, ns, save):
    events = []
    backup = save(progress=events.append)
    assert {event.stage for event in events} == {"backup"}
    assert [event.finished for event in events].count(True) == 1
    assert events[-1].done == backup.object_count
