import importlib
import json
import os
import threading
from datetime import UTC, datetime

import pytest
import urllib3

import kbackup
from kbackup._archive import contents as chunks
from kbackup._capture import revision
from kbackup._cluster import lists
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.etcd import external_etcd
from tests.support.kube import Kube


def test_all_kinds_are_from_one_moment(source, ns, save):
    kinds = ("ConfigMap", "Secret", "ServiceAccount")
    source.create(ns, *(make.any("v1", kind, "turn", labels={"n": "0"}) for kind in kinds))
    stop = threading.Event()

    def write_in_turn():
        for number in range(1, 100_000):
            for kind in kinds:
                source.patch(kind, ns, "turn", {"metadata": {"labels": {"n": str(number)}}})
            if stop.is_set():
                return

    writer = threading.Thread(target=write_in_turn)
    writer.start()
    try:
        backups = [save() for _ in range(6)]
    finally:
        stop.set()
        writer.join()
    seen = [
        [int(b.get(f"{kind}/turn")["metadata"]["labels"]["n"]) for kind in kinds] for b in backups
    ]
    assert all(backup.point_in_time for backup in backups)
    assert all(first >= second >= third >= first - 1 for first, second, third in seen)
    assert seen[0] != seen[-1]


def etcd_call(url, call, **request):
    return urllib3.request("POST", f"{url}/v3/kv/{call}", json=request).json()


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """An external etcd, with ConfigMaps in one that is ahead and PodTemplates in one behind."""
    config = tmp_path_factory.mktemp("split") / "encryption.json"
    provider = {"aescbc": {"keys": [{"name": "k", "secret": make.b64(os.urandom(16).hex())}]}}
    resources = [{"resources": ["secrets"], "providers": [provider]}]
    config.write_text(
        json.dumps(
            {
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "EncryptionConfiguration",
                "resources": resources,
            }
        )
    )
    with external_etcd() as main, external_etcd() as ahead, external_etcd() as behind:
        for _ in range(1500):
            etcd_call(ahead, "put", key=make.b64("filler"))
        flags = [
            f"--etcd-servers-overrides=/configmaps#{ahead},/podtemplates#{behind}",
            f"--encryption-provider-config={config}",
            "--watch-cache=false",
        ]
        with Sandbox(etcd=main, controllers=False, api_server_flags=flags) as sandbox:
            kube = Kube(sandbox)
            kube.etcd = main
            yield kube


@pytest.mark.slow
def test_kinds_in_another_etcd_are_whole_but_not_pinned(split, store):
    split.create_many("default", [make.config_map(f"c{n}") for n in range(60)])
    template = {"spec": make.pod_spec()}
    split.create_many(
        "default", [make.any("v1", "PodTemplate", f"p{n}", template=template) for n in range(5)]
    )
    backup = kbackup.backup(store, cluster=split.cluster)
    assert (backup.complete, backup.point_in_time) == (True, False)
    assert backup.unpinned == ("configmaps", "podtemplates")
    assert len(list(backup.objects(kinds="cm", namespaces="default"))) == 60
    assert len(list(backup.objects(kinds="podtemplates"))) == 5


def test_encryption_at_rest_is_invisible(split, store):
    split.create("default", make.secret("at-rest"))
    (stored,) = etcd_call(split.etcd, "range", key=make.b64("/registry/secrets/default/at-rest"))[
        "kvs"
    ]
    assert stored["value"].startswith(make.b64("k8s:enc:aescb")[:16])
    backup = kbackup.backup(store, cluster=split.cluster, kinds="secrets")
    assert backup.point_in_time
    assert backup.get("secret/at-rest")["data"] == {"password": make.b64("hunter2-secret")}


@pytest.mark.parametrize("compactions", [1, 1000], ids=["once", "at every page"])
def test_after_compaction_a_type_is_read_again_and_tries_are_not_mixed(
    split, store, proxy, monkeypatch, compactions
):
    monkeypatch.setattr(lists, "_FIRST_PAGE_OBJECTS", 4)
    monkeypatch.setattr(lists, "_MOST_PAGE_OBJECTS", 4)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)
    ns = f"compacted-{compactions}"
    split.create(None, make.any("v1", "Namespace", ns))
    split.create_many(ns, [make.secret(f"s{n:02}") for n in range(12)])
    through, passes = proxy(split), []

    def compact(request):
        if not passes:
            split.delete("Secret", ns, "s00")
        passes.append(split.create("default", make.account(f"{ns}-{len(passes)}")))
        etcd_call(split.etcd, "compaction", revision=passes[-1]["metadata"]["resourceVersion"])

    through.inject(
        lambda r: "continue" in r.query and "secrets" in r.path and len(passes) < 3,
        compact,
        compactions,
    )
    backup = kbackup.backup(store, cluster=through.cluster, namespaces=ns, kinds="secrets")
    assert [each["metadata"]["name"] for each in backup.objects(kinds="secret")] == split.names(
        "Secret", ns
    )
    assert (backup.complete, backup.point_in_time, backup.unpinned) == (True, False, ("secrets",))
    assert len(list(kbackup.stores.open_store(store).list("data/"))) == 11 + 1 + 2


def test_a_slow_store_does_not_date_a_backup_after_its_contents(source, ns, save, monkeypatch):
    api, pinned, made = importlib.import_module("kbackup._backup"), threading.Event(), []
    choose_pin, open_store = api.choose_pin, api.open_store

    def choose_and_tell(scope):
        pin = choose_pin(scope)
        pinned.set()
        return pin

    def open_late(store):
        assert pinned.wait(60)
        made.append(datetime.now(UTC))
        source.create(ns, make.config_map("late"))
        return open_store(store)

    monkeypatch.setattr(api, "choose_pin", choose_and_tell)
    monkeypatch.setattr(api, "open_store", open_late)
    backup = save()
    assert not list(backup.objects(names="late"))
    assert backup.created < made[0]


@pytest.mark.extended
def test_a_second_counter_that_passes_by_the_first_is_not_pinned(store, proxy):
    with external_etcd() as other:
        flags = [f"--etcd-servers-overrides=/configmaps#{other}", "--watch-cache=false"]
        with Sandbox(controllers=False, api_server_flags=flags) as sandbox:
            kube = Kube(sandbox)
            through, kinds = proxy(kube), "configmaps,secrets"

            def coincide(request):
                """Both counters move during the reading, and the second one runs on afterwards."""
                first = int(kube.create("default", make.secret("a"))["metadata"]["resourceVersion"])
                while int(etcd_call(other, "put", key=make.b64("k"))["header"]["revision"]) < first:
                    pass
                answer = request.forward()
                for number in range(40):
                    kube.create("default", make.config_map(f"later-{number}"))
                return request.answer(200, answer.data)

            hit = through.inject(
                lambda r: r.path.endswith("/configmaps") and r.query.get("limit") == "1", coincide
            )
            backup = kbackup.backup(store, cluster=through.cluster, kinds=kinds)
            assert (len(hit), backup.point_in_time, backup.unpinned) == (1, False, ("configmaps",))


def test_one_custom_resource_is_asked_for_the_revision_of_all(source, ns, save, proxy, monkeypatch):
    monkeypatch.setattr(revision, "_FEW_TYPES", 1)
    group, kinds = "probed.example.com", ("One", "Two", "Three")
    source.define(*(make.definition(kind, group) for kind in kinds))
    source.create(ns, *(make.any(f"{group}/v1", kind, "it") for kind in kinds))
    through = proxy(source)

    def asked_by(name):
        asked = set()

        def note(request):
            if group in request.path and request.query.get("limit") == "1":
                asked.add(request.path)
            return refuses(request) and (request.refuse(403) or True)

        through.fault = note
        chosen = [f"{kind}.{group}" for kind in kinds]
        backup = save(name, cluster=through.cluster, kinds=chosen, cluster_resources="none")
        assert (backup.point_in_time, len(list(backup.objects(names="it")))) == (True, 3)
        return len(asked)

    def refuses(request):
        return is_tenant and request.path.endswith("/apiservices")

    is_tenant = False
    assert asked_by("admin") == 1
    is_tenant = True
    assert asked_by("tenant") == 3
