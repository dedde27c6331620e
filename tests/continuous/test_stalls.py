"""Time in which a watch was open and passed nothing on is never covered."""

import pytest

import kbackup
from kbackup._archive.log import writer as log_writer
from kbackup._base.times import now
from kbackup._cluster import transport
from kbackup._continuous import stream
from tests.support import make
from tests.support.killing import start
from tests.support.kube import eventually
from tests.support.stalling import Stall

pytestmark = pytest.mark.extended


@pytest.fixture
def through(source, ns, proxy):
    source.create(ns, make.config_map("c", {"v": "old"}))
    return proxy(source)


@pytest.fixture
def stall(through):
    stall = Stall(through)
    yield stall
    stall.end()


@pytest.fixture
def edit(source, ns):
    def edit():
        source.patch("ConfigMap", ns, "c", {"data": {"v": "new"}})
        return now()

    return edit


def value_at(store, moment):
    try:
        return kbackup.open(store, "live").get("cm/c", at=moment)["data"]["v"]
    except kbackup.NotFoundError as error:
        return "not covered" if "does not cover" in str(error) else error


@pytest.mark.slow
def test_every_watch_stalls(store, watch, through, stall, edit, monkeypatch, caplog):
    monkeypatch.setattr(log_writer, "HEARTBEAT_SECONDS", 1)
    monkeypatch.setattr(transport, "_CONNECT_SECONDS", 3)
    monkeypatch.setattr(stream, "_TRIAL_SECONDS", 2)
    monkeypatch.setattr(stream, "_FOLLOWING_SECONDS", 3)
    running = watch(cluster=through.cluster, kinds="cm")
    before = running.flush().coverage[-1][1]
    stall.every_watch()
    during = edit()

    def is_noticed():
        assert value_at(store, during) == "not covered"
        return "passes nothing on" in caplog.text

    eventually(is_noticed)
    assert running.problem
    with pytest.raises(kbackup.ClusterError, match="has not caught up"):
        running.flush(timeout=1)
    stall.end()
    after = running.flush().coverage[-1][1]
    assert [value_at(store, at) for at in (before, during, after)] == ["old", "not covered", "new"]


def test_one_watch_stalls_while_another_is_busy(
    source, ns, store, watch, through, stall, edit, monkeypatch
):
    monkeypatch.setattr(stream, "_FOLLOWING_SECONDS", 2)
    running = watch(cluster=through.cluster, kinds="cm,secrets", cluster_resources="none")
    before = running.flush().coverage[-1][1]
    stall.open_watches("configmaps")
    during = edit()
    source.create(ns, make.secret("s"))
    eventually(lambda: list(kbackup.open(store, "live").objects(names="s")))
    assert value_at(store, during) == "not covered"
    eventually(lambda: value_at(store, None) == "new")
    after = running.flush().coverage[-1][1]
    assert [value_at(store, at) for at in (before, during, after)] == ["old", "not covered", "new"]


def test_a_watcher_that_is_killed_before_it_notices(source, ns, store, watch, through, stall, edit):
    flags = ["-n", ns, "-k", "cm,secrets", "--max-delay", "0.4s", "--store", store]
    with start("watch", "live", *flags, "--kubeconfig", through.kubeconfig) as watcher:
        try:
            assert any("Watching" in line for line in watcher.stderr)
            stall.open_watches("configmaps")
            during = edit()
            source.create(ns, make.secret("s"))
            eventually(lambda: list(kbackup.open(store, "live").objects(names="s")))
        finally:
            watcher.kill()
    assert value_at(store, during) == "not covered"
    watch(kinds="cm,secrets").flush()
    assert value_at(store, during) == "not covered"


@pytest.mark.parametrize("has_missed", [True, False])
@pytest.mark.slow_after_first
def test_a_reset_costs_the_time_before_it_only_if_something_was_missed(
    store, watch, through, stall, edit, has_missed
):
    running = watch(cluster=through.cluster, kinds="cm")
    running.flush()
    stall.open_watches("configmaps")
    during = edit() if has_missed else now()
    log = running._session._log_writer
    eventually(lambda: log._covered[-1][1] > during)
    through.drop_watches()
    running.flush()
    assert value_at(store, during) == ("not covered" if has_missed else "old")


@pytest.mark.slow
def test_an_idle_minute_costs_one_request_for_each_watch(store, watch, through, stall):
    running = watch(cluster=through.cluster)
    eventually(lambda: not running.problem)
    watches, began = len(through.streams), now()
    through.requests.clear()
    eventually(lambda: kbackup.backups(store)[0].coverage[-1][1] > began, 90)
    assert watches > 20
    assert len(through.requests) <= watches + 10
