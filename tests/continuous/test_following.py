from datetime import timedelta
from pathlib import Path

import pytest

import kbackup
from kbackup._api.stored_backup import opened_of
from kbackup._archive.log import writer as log_writer
from kbackup._archive.log.reader import Timeline
from kbackup._base.times import now
from kbackup.sandbox import Sandbox
from kbackup.stores import MemoryStore
from tests.support import make
from tests.support.checks import contents
from tests.support.killing import start
from tests.support.kube import Kube, eventually
from tests.support.stores import Spied

pytestmark = pytest.mark.extended


def latest(store, **options):
    return contents(kbackup.open(store, "live", **options))


def moment(running):
    """A moment that is covered, and after everything that was done so far."""
    return running.flush().coverage[-1][1]


def test_any_moment_can_be_read_compared_exported_and_restored(
    source, target, ns, store, watch, cli, tmp_path
):
    running = watch()
    source.create(ns, make.config_map("brief", {"v": "1"}))
    first = moment(running)
    source.patch("ConfigMap", ns, "brief", {"data": {"v": "2"}}, manager="editor")
    second = moment(running)
    source.delete("ConfigMap", ns, "brief")
    backup = running.flush()
    assert [backup.get("cm/brief", at=at)["data"]["v"] for at in (first, second)] == ["1", "2"]
    assert "ConfigMap/brief" not in contents(backup)

    at = ["--at", first.isoformat()]
    assert cli("show", "live", *at, "-o", "json").json["objects"] == backup.object_count + 1
    assert "brief" in cli("get", "live", *at).out
    assert cli("diff", "live", *at, "-o", "json", on=source).json["items"][0]["change"] == "removed"
    assert cli("export", "live", tmp_path / "out", *at).status == 0
    assert cli("restore", "live", *at, on=target).status == 0
    assert target.get("ConfigMap", ns, "brief")["data"] == {"v": "1"}
    assert kbackup.drill(backup, at=first).restored == 2
    for outside in ("1h", (now() + timedelta(hours=1)).isoformat()):
        assert "It covers: 20" in cli("get", "live", "--at", outside).err

    history = kbackup.history(store, "cm/brief", ns)
    assert [(each.change, each.manager) for each in history.items] == [
        ("added", "tester"),
        ("changed", "editor"),
        ("removed", None),
    ]
    assert "timeline" in history._repr_html_().partition("</style>")[2]


def test_changes_become_durable_unasked_and_status_is_coalesced(source, ns, store, watch):
    source.define(make.definition("Meter", "status.example.com", status=True))
    running = watch(max_delay="1h")
    source.create(ns, make.any("status.example.com/v1", "Meter", "m", spec={"n": 1}))
    for n in range(1, 21):
        source.set_status("Meter.status.example.com", ns, "m", n=n)
        if n == 10:
            source.patch("Meter.status.example.com", ns, "m", {"spec": {"changed": True}})
    assert running.flush().get("meter/m")["status"] == {"n": 20}
    assert [each.note for each in kbackup.history(store, "meter/m").items] == [
        "",
        "status only",
        "",
        "status only",
    ]
    assert kbackup.history(store, "meter/m").items[-1].manager == "controller"
    running.close()
    watch()
    source.create(ns, make.config_map("later"))
    eventually(lambda: "ConfigMap/later" in latest(store))


def test_an_idle_watch_only_records_its_coverage(source, store, watch, proxy, monkeypatch):
    monkeypatch.setattr(log_writer, "HEARTBEAT_SECONDS", 0.3)
    through = proxy(source)
    began = moment(watch(cluster=through.cluster))
    through.requests.clear()
    eventually(lambda: any("watch" in request.query for request in through.requests))
    eventually(lambda: kbackup.backups(store)[0].coverage[-1][1] > began + timedelta(seconds=1))
    assert list(Path(store).rglob("changes/*")) == []
    assert {r.query.get("timeoutSeconds") for r in through.requests if "watch" in r.query} == {"1"}


def test_later_types_and_namespaces_are_followed(source, ns, watch):
    running = watch(namespaces=None, namespace_selector=f"group={ns}")
    new, group = source.new_namespace(f"{ns}-new", group=ns), f"{ns}.example.com"
    source.define(make.definition("Later", group))
    source.create(new, make.any(f"{group}/v1", "Later", "l"))
    source.create(ns, make.config_map("outside"))
    expected = {f"Namespace/{new}", "Later/l", f"CustomResourceDefinition/laters.{group}"}
    eventually(lambda: contents(running.flush()) == expected)

    source.patch("Namespace", None, ns, {"metadata": {"labels": {"group": ns}}})
    source.delete("CustomResourceDefinition", None, f"laters.{group}")
    eventually(
        lambda: (
            contents(running.flush())
            == {f"Namespace/{new}", f"Namespace/{ns}", "ConfigMap/outside"}
        )
    )


@pytest.mark.parametrize("may_watch_crds", [True, False])
@pytest.mark.slow
def test_the_time_before_a_new_type_is_followed_is_not_covered(
    source, ns, watch, proxy, may_watch_crds
):
    through, group, is_held = proxy(source), f"{ns}.example.com", True

    def fault(request):
        if request.path.endswith("/customresourcedefinitions") and "watch" in request.query:
            return not may_watch_crds and request.refuse(403)
        if request.path.endswith("/laters"):
            eventually(lambda: not is_held)
        return False

    through.fault = fault
    running = watch(cluster=through.cluster)
    before, definition = moment(running), make.definition("Later", group)
    source.define(definition)
    try:
        source.create(ns, make.any(f"{group}/v1", "Later", "l"))
        unseen, is_held = now(), False
        backup = running.flush()
        assert "Later/l" in contents(backup)
        covered = [any(a <= at <= b for a, b in backup.coverage) for at in (before, unseen)]
        assert covered == [True, False]
    finally:
        running.close()
        source.remove(definition)


def test_what_a_later_object_needs_is_fetched(source, ns, watch):
    source.create(None, make.volume(ns, storageClassName=ns))
    running = watch()
    source.create(ns, make.claim("data", storageClassName=ns, volumeName=ns))
    eventually(lambda: source.get("PersistentVolume", None, ns)["status"]["phase"] == "Bound")
    assert running.flush().get(f"pv/{ns}")["status"]["phase"] == "Bound"


def test_one_absurdly_deep_object_does_not_stop_it(source, ns, watch):
    source.define(make.definition("Deep", "deep.example.com"))
    running, nested = watch(), {}
    for _ in range(250):
        nested = {"a": nested}
    source.create(ns, make.any("deep.example.com/v1", "Deep", "d", spec=nested), make.secret("s"))
    assert running.flush().get("secret/s")
    source.delete("Deep.deep.example.com", ns, "d")


def test_a_tenant_can_watch(source, ns, watch, tmp_path):
    running = watch(cluster=kbackup.Cluster(source.tenant(tmp_path / "t", ns)), skip_forbidden=True)
    source.create(ns, make.config_map("c"))
    assert "ConfigMap/c" in contents(running.flush())


def test_a_dropped_connection_loses_nothing(source, ns, store, watch, proxy):
    through = proxy(source)
    running = watch(cluster=through.cluster, kinds="cm")
    tried = through.inject(lambda request: True, lambda request: request.reset(), times=10**6)
    through.drop_watches()
    eventually(lambda: any("watch" in request.query for request in tried))
    source.create(ns, make.config_map("unseen"))
    during = now()
    source.delete("ConfigMap", ns, "unseen")
    through.fault = lambda request: False
    backup = running.flush()
    assert [each.change for each in kbackup.history(store, "cm/unseen").items] == [
        "added",
        "removed",
    ]
    with pytest.raises(kbackup.NotFoundError, match="does not cover"):
        backup.objects(at=during)


@pytest.mark.slow
def test_after_a_restart_of_the_api_server_a_new_base_follows(store, watch):
    with Sandbox(controllers=False) as sandbox:
        kube = Kube(sandbox)
        kube.create("default", make.secret("before"))
        running = watch(cluster=kube.cluster, namespaces="default", kinds="secret,cm")
        before = moment(running)
        kube.create("default", make.account("moves-the-revision-on"))
        sandbox._processes.stop("kube-apiserver")
        sandbox._start_api_server()
        kube.pool.clear()
        kube.create("default", make.secret("after"))
        eventually(lambda: "Secret/after" in contents(running.flush()))
        running.close()
    backup = kbackup.open(store, "live")
    assert len(backup.coverage) >= 2
    assert contents(kbackup.open(store, "live", at=before), kinds="secret") == {"Secret/before"}
    assert len(list(Path(store).rglob("bases/*"))) >= 2


@pytest.mark.slow
def test_while_the_store_is_down_memory_is_bounded_and_nothing_is_skipped(
    source, ns, store, watch, monkeypatch, caplog
):
    monkeypatch.setattr(log_writer, "MOST_WAITING_BYTES", 1 << 20)
    monkeypatch.setattr(log_writer, "CHUNK_BYTES", 1 << 18)
    spy = Spied(store)
    running, unhindered = watch(spy, kinds="cm"), watch(MemoryStore(), kinds="cm")

    def down(call, key):
        raise kbackup.StoreError("The store is down.")

    spy.before = down
    source.create_many(ns, [make.config_map(f"c{n}", {"k": "x" * 100_000}) for n in range(40)])
    eventually(lambda: "not durable yet" in caplog.text)
    eventually(lambda: len(contents(unhindered.flush())) == 41)
    back = now()
    spy.before = lambda call, key: None
    eventually(lambda: len(contents(running.flush())) == 41)
    timeline = Timeline(opened_of(running.flush()).reader)
    held = [c for c, _ in timeline.changes(range(1, timeline.last + 1)) if c.time < back]
    assert 0 < len(held) * 100_000 < 2 << 20, "it stopped reading, while the other one read all"
    assert len(running.flush().coverage) > 1, "the time when it could not listen is not claimed"


def test_of_two_watchers_one_stops(source, ns, store, watch):
    same = {"cluster": source.cluster, "namespaces": ns, "kinds": "cm"}
    first = kbackup.watch(store, "live", **same)
    first.flush()
    second = kbackup.watch(store, "live", **same)
    second.flush()
    source.create(ns, make.config_map("c"))
    failures = []
    for running in (first, second):
        try:
            running.close()
        except kbackup.ExistsError as error:
            failures.append(str(error))
    assert failures == ["Another watcher is writing this backup, so this one stops."]
    assert ("ConfigMap/c" in latest(store), kbackup.verify(store).ok) == (True, True)


def test_what_it_refuses(source, ns, store, watch, save, moto, proxy):
    through = proxy(moto.endpoint)
    through.fault = lambda request: request.headers.discard("If-None-Match")
    with pytest.raises(kbackup.Error, match="ignores create-only writes"):
        watch(moto.url(endpoint=through.url), no_encryption=True)
    running = kbackup.watch(store, "live", cluster=source.cluster, namespaces=ns, kinds="cm")
    with pytest.raises(kbackup.ExistsError, match="other filters"):
        watch()
    running.flush()
    kbackup.delete(store, "live")
    with pytest.raises(kbackup.NotFoundError, match="was deleted"):
        running.close()
    save("live")
    with pytest.raises(kbackup.ExistsError, match="is not continuous"):
        watch()


@pytest.mark.slow
def test_sigterm_flushes_and_an_encrypted_watch_resumes_without_the_key(
    source, ns, store, tmp_path
):
    public = kbackup.keygen(tmp_path / "key")
    arguments = [
        "watch",
        "live",
        "-n",
        ns,
        "--encrypt-to",
        public,
        "--max-delay",
        "1h",
        "--store",
        store,
        "--kubeconfig",
        source.kubeconfig,
    ]
    for name in ("first", "second"):
        with start(*arguments) as watcher:
            assert "Watching" in watcher.stderr.readline()
            source.create(ns, make.secret(name))
            watcher.terminate()
            assert watcher.wait(60) == 0
    assert {"Secret/first", "Secret/second"} <= latest(store, identity=tmp_path / "key")
    assert kbackup.backups(store)[0].coverage
    assert not [
        path
        for path in Path(store).rglob("*")
        if path.is_file() and ns.encode() in path.read_bytes()
    ]
