import socket
import tempfile

import pytest

import kbackup
from kbackup.sandbox import Sandbox
from tests.support import make
from tests.support.kube import Kube, eventually
from tests.support.offline import imported

pytestmark = pytest.mark.extended


def test_a_sound_backup_passes(source, ns, save, cli, tmp_path, monkeypatch):
    source.create(
        ns,
        make.deployment("web", replicas=1),
        make.stateful_set("db"),
        make.service("web", type="NodePort"),
        make.secret("s"),
    )
    eventually(lambda: source.list("PersistentVolumeClaim", ns) and source.list("ReplicaSet", ns))
    (tmp_path / "t").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "t"))
    ran = cli("drill", save().name, "-o", "json")
    assert (ran.status, ran.json["failures"], ran.json["differences"]) == (0, [], [])
    assert (ran.json["restored"], ran.json["sandbox_version"]) == (8, "v1.34.3")
    assert list((tmp_path / "t").iterdir()) == []


def test_what_would_not_come_back_is_reported_and_nothing_is_called(store):
    with socket.create_server(("127.0.0.1", 0)) as trap:
        port = trap.getsockname()[1]
        client = {"url": f"https://127.0.0.1:{port}/"}
        conversion = {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client},
        }
        strict = {"type": "object", "properties": {"kept": {"type": "string"}}}
        api = make.api_service("far.example.com", "default")
        api["spec"]["service"]["port"] = port
        backup = imported(
            store,
            "one",
            make.webhook("default", client, ["*"], operations=["*"]),
            make.definition(
                "Thing", "example.com", ["v1", "v2"], schema=strict, conversion=conversion
            ),
            make.any("example.com/v2", "Thing", "t", kept="yes", pruned="no"),
            api,
            make.any(
                "v1",
                "Service",
                "absent",
                spec={"type": "ExternalName", "externalName": "localhost"},
            ),
            make.any("far.example.com/v1", "Far", "f"),
            make.any("unknown.example.com/v1", "Orphan", "o"),
            make.service("fixed", clusterIP="127.200.0.10"),
        )
        with pytest.raises(kbackup.PartialError) as caught:
            kbackup.drill(backup)
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()
    drill = caught.value.result
    assert [each.name for each in drill.failures] == ["o"]
    (difference,) = drill.differences
    assert difference.fields == (kbackup.FieldChange(path="pruned", before="no"),)
    assert {each.kind for each in drill.not_exercised} == {
        "ValidatingWebhookConfiguration",
        "CustomResourceDefinition",
        "APIService",
        "Far",
        "Service",
    }
    assert "Not exercised" in str(drill)


@pytest.mark.slow
def test_a_type_that_discovery_is_slow_to_list_does_not_count_as_deleted(store, proxy, monkeypatch):
    hidden = []

    def lag(request):
        real = request.forward()
        found = real.json()
        groups = [each for each in found["items"] if each["metadata"]["name"] != "example.com"]
        return request.answer(200, found | {"items": groups}, real.headers)

    def lagging_cluster(sandbox):
        between = proxy(Kube(sandbox))

        def is_after_the_create(request):
            paths = (each.path for each in between.writes)
            return request.path == "/apis" and any(path.endswith("/things") for path in paths)

        hidden.append(between.inject(is_after_the_create, lag, times=2))
        return between.cluster

    monkeypatch.setattr(Sandbox, "cluster", property(lagging_cluster))
    thing = make.any("example.com/v1", "Thing", "t")
    drill = kbackup.drill(imported(store, "one", make.definition("Thing", "example.com"), thing))
    assert (drill.failures, drill.differences, sum(map(len, hidden))) == ((), (), 2)
