import socket
import tempfile

import pytest

import kbackup
from tests.support import make
from tests.support.kube import eventually
from tests.support.offline import imported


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
