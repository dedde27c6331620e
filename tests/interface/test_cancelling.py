"""`cancel` ends a call as Ctrl-C does, and nothing of a call runs on after it."""

import asyncio
import re
import threading
from pathlib import Path

import kubernetes
import pytest

import kbackup
from kbackup._cluster.cluster import client_of
from tests.support import make
from tests.support.offline import imported


def own_threads():
    return {each for each in threading.enumerate() if each.name.startswith("kbackup")}


@pytest.fixture(autouse=True)
def _no_thread_is_left(source):
    before = own_threads()
    yield
    assert own_threads() <= before


@pytest.fixture
def many(store, ns):
    manifests = [make.config_map(f"c{n}", meta={"namespace": ns}) for n in range(40)]
    return imported(store, "many", *manifests)


@pytest.fixture
def stall(proxy, source):
    """Returns a proxy that never answers the matching requests, and an event for the first."""
    over, began = threading.Event(), threading.Event()

    def start(matches):
        def hold(request):
            began.set()
            over.wait()
            return True

        through = proxy(source)
        through.inject(matches, hold, times=999)
        return through, began

    yield start
    over.set()


def after(count, cancel):
    return lambda event: event.stage == "restore" and event.done == count and cancel.set()


def test_a_cancelled_restore_stops_writing_and_can_be_undone(many, source, ns, store):
    cancel, cluster = threading.Event(), kbackup.Cluster(source.kubeconfig, concurrency=1)
    with pytest.raises(kbackup.CancelledError, match="Run it again") as raised:
        kbackup.restore(many, cluster=cluster, cancel=cancel, progress=after(5, cancel))
    report = raised.value.result
    made = {item.name for item in report if item.action == "create"}
    assert (len(made), report.counts["untried"]) == (5, 35)
    assert set(source.names("ConfigMap", ns)) - {"kube-root-ca.crt"} == made
    assert kbackup.restores(store)[0].outcome == "interrupted"
    cancel = threading.Event()
    with pytest.raises(kbackup.CancelledError) as raised:
        report.undo(cancel=cancel, progress=after(2, cancel))
    assert raised.value.result.counts["delete"] == 2


def test_an_event_that_is_set_at_the_last_write_does_not_cost_the_record(many, source, store):
    cancel, plan = threading.Event(), kbackup.plan(many, cluster=source.cluster)

    def at_the_end(event):
        if event.stage == "restore" and event.finished:
            cancel.set()

    assert plan.apply(cancel=cancel, progress=at_the_end).complete
    assert kbackup.restores(store)[0].outcome == "complete"


def test_an_event_that_is_already_set_does_nothing_at_all(many, source, store, proxy):
    cancel, through = threading.Event(), proxy(source)
    cancel.set()
    with pytest.raises(kbackup.CancelledError):
        kbackup.restore(many, cluster=through.cluster, cancel=cancel)
    with pytest.raises(kbackup.CancelledError):
        kbackup.delete(store, "many", cancel=cancel)
    assert (through.requests, "many" in kbackup.backups(store)) == ([], True)
    with pytest.raises(kbackup.UsageError, match="Invalid cancel"):
        kbackup.backups(store, cancel=asyncio.Event())


@pytest.mark.parametrize(
    ("call", "path"),
    [("backup", "/version"), ("backup", "/configmaps"), ("watch", "/version"), ("rescue", "/apis")],
)
def test_a_server_that_does_not_answer_holds_nothing_up(call, path, stall, ns, store):
    through, began = stall(lambda request: request.path.endswith(path))
    with pytest.raises(kbackup.CancelledError):
        getattr(kbackup, call)(
            store, "new", cluster=through.cluster, namespaces=ns, kinds="cm", cancel=began
        )
    assert kbackup.backups(store) == []


def test_a_failure_ends_the_requests_that_are_still_waiting(stall, many, store, ns):
    through, _ = stall(lambda request: True)
    with pytest.raises(kbackup.ExistsError):
        kbackup.backup(store, "many", cluster=through.cluster, namespaces=ns)


def test_a_watchs_threads_end_when_it_is_closed(source, ns, store):
    cancel, before = threading.Event(), own_threads()
    selected = {"cluster": source.cluster, "namespaces": ns, "kinds": "cm"}
    with kbackup.watch(store, "live", **selected, cancel=cancel) as watch:
        cancel.set()
        with pytest.raises(kbackup.CancelledError):
            watch.wait(cancel=cancel)
        source.create(ns, make.config_map("later"))
        assert "cm/later" in watch.flush()
        assert own_threads() > before


def test_the_manuals_recipe_stops_a_restore_and_not_the_event_loop(many, stall, store):
    manual = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    recipe = {"kbackup": kbackup}
    exec(re.search(r"(?s)import asyncio.*?(?=async def main)", manual)[0], recipe)
    through, began = stall(lambda request: request.method == "POST")

    async def main():
        restoring = recipe["cancellable"](kbackup.restore, many, cluster=through.cluster)
        task = asyncio.create_task(restoring)
        await asyncio.to_thread(began.wait, 60)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(task, 0.01)
        return kbackup.restores(store)[0].outcome

    assert asyncio.run(main()) == "interrupted"


def open_sockets(cluster):
    pool, _ = client_of(cluster).transport.connection.session()
    idle = pool.connection_from_url(cluster.server).pool.queue
    return [each.sock for each in idle if each and each.sock]


def test_leaving_a_cluster_closes_its_connections(many, source):
    with kbackup.Cluster(source.kubeconfig) as cluster:
        report = kbackup.restore(many, cluster=cluster)
        sockets = open_sockets(cluster)
    assert {each.fileno() for each in sockets} == {-1}
    assert report.undo(dry_run=True).counts == {"delete": 40}


def test_a_callers_own_client_with_a_small_pool_logs_nothing(many, source, caplog):
    settings = kubernetes.client.Configuration()
    kubernetes.config.load_kube_config(str(source.kubeconfig), None, settings, False)
    settings.connection_pool_maxsize = 1
    client = kubernetes.client.ApiClient(settings)
    with kbackup.Cluster.from_api_client(client) as cluster:
        assert kbackup.restore(many, cluster=cluster).complete
        assert len(open_sockets(cluster)) > 1
    assert "pool is full" not in caplog.text
    assert client.rest_client.pool_manager.connection_pool_kw["maxsize"] == 1
