import threading
import time

import pytest

import kbackup
from kbackup._base import retry
from kbackup._cluster import transport
from kbackup._cluster.cluster import client_of
from kbackup._cluster.discovery import discover
from kbackup.sandbox._processes import free_ports
from tests.support import make
from tests.support.checks import contents


def is_list(request):
    return request.path.endswith("/configmaps") and request.query.get("limit") != "1"


@pytest.mark.parametrize(
    "fault",
    [
        lambda r: r.refuse(429),
        lambda r: r.refuse(500),
        lambda r: r.answer(503, b"plain text from a load balancer"),
        lambda r: r.reset(),
        lambda r: r.cut_short(),
        lambda r: r.answer(200, r.forward().data[:-40]),
    ],
    ids=["429", "500", "503", "reset", "truncated", "truncated-cleanly"],
)
def test_transient_faults_are_retried(source, ns, save, proxy, fault):
    source.create(ns, make.config_map("a"))
    through = proxy(source)
    hit = through.inject(is_list, fault, times=2)
    backup = save(cluster=through.cluster)
    assert len(hit) == 2
    assert backup.point_in_time
    assert "ConfigMap/a" in contents(backup)
    assert kbackup.verify(backup.store, backup.name).ok


def test_each_kind_of_failure_has_its_own_budget(source, proxy, monkeypatch):
    for module in (transport, retry):
        monkeypatch.setattr(module, "pause", lambda seconds: None)
    through = proxy(source)
    statuses = [429] * 11 + [502] * 4
    through.inject(lambda r: True, lambda r: r.refuse(statuses.pop(0)), times=len(statuses))
    assert b"gitVersion" in client_of(through.cluster).transport.request("GET", "/version").body
    assert len(through.requests) == 16


def test_a_list_that_stays_malformed_is_a_gap_with_no_made_up_status(
    source, save, proxy, monkeypatch
):
    monkeypatch.setattr(retry, "pause", lambda seconds: None)
    through = proxy(source)
    through.inject(is_list, lambda r: r.answer(200, r.forward().data[:-40]), times=1000)
    (gap,) = save(cluster=through.cluster, allow_partial=True).gaps
    assert (gap.resource, gap.reason) == ("configmaps", "the list came back cut short or malformed")


def test_retry_after_is_respected(source, save, proxy, monkeypatch):
    pauses = []
    for module in (transport, retry):
        monkeypatch.setattr(module, "pause", pauses.append)
    through = proxy(source)
    through.inject(is_list, lambda r: r.refuse(429, headers={"Retry-After": "7"}))
    assert save(cluster=through.cluster).complete
    assert max(pauses) == pytest.approx(7, abs=0.01)


def test_retries_are_bounded_and_leave_a_gap(source, save, proxy, monkeypatch):
    monkeypatch.setattr(retry, "pause", lambda seconds: None)
    through = proxy(source)
    hit = through.inject(is_list, lambda r: r.refuse(500, "etcd is down"), times=1000)
    (gap,) = save(cluster=through.cluster, allow_partial=True).gaps
    assert (gap.resource, gap.reason) == ("configmaps", "etcd is down (HTTP 500)")
    assert len(hit) == 10


def test_a_stalled_request_times_out_and_is_retried(source, save, proxy):
    through, release = proxy(source), threading.Event()
    through.inject(is_list, lambda r: release.wait(60))
    assert save(cluster=kbackup.Cluster(through.kubeconfig, timeout=3)).complete
    release.set()


def test_an_unreachable_cluster_stores_nothing(source, store, tmp_path):
    server = f"https://127.0.0.1:{free_ports(1)[0]}"
    cluster = kbackup.Cluster(source.kubeconfig_for(tmp_path / "config", {}, server=server))
    with pytest.raises(
        kbackup.ClusterError, match=r"Cannot reach the cluster .* Connection refused"
    ):
        kbackup.backup(store, cluster=cluster)
    assert list(kbackup.stores.open_store(store).list("")) == []


def test_concurrency_is_bounded(source, save, proxy):
    through, running, seen = proxy(source), [], []

    def count(request):
        running.append(1)
        seen.append(len(running))
        time.sleep(0.005)
        real = request.forward()
        running.pop()
        return request.answer(real.status, real.data, real.headers)

    through.fault = count
    save(cluster=kbackup.Cluster(through.kubeconfig, concurrency=3))
    assert max(seen) == 3


def test_qps_spaces_requests(source, monkeypatch):
    pauses = []
    monkeypatch.setattr(transport, "pause", pauses.append)
    sender = client_of(kbackup.Cluster(source.kubeconfig, qps=0.001)).transport
    for _ in range(3):
        sender.request("GET", "/version")
    assert [round(seconds, -2) for seconds in pauses] == [0, 1000, 2000]


def test_gzip_is_understood(source, ns, save):
    source.create(ns, make.config_map("large", {"text": "a" * 500_000}))
    cluster = source.cluster
    client_of(cluster).transport.connection.compress = True
    assert len(save(cluster=cluster).get("cm/large")["data"]["text"]) == 500_000


def test_the_older_discovery_finds_the_same_types(source, proxy):
    through = proxy(source)
    through.fault = lambda request: request.headers.update({"Accept": "application/json"})

    def builtin(cluster):
        return {t for t in discover(client_of(cluster).transport) if "example" not in t.group}

    assert builtin(through.cluster) == builtin(source.cluster)
    assert "/apis/apps/v1" in [request.path for request in through.requests]
