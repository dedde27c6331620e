"""A transform file's values get the type of the field that they go into."""

import json

import kbackup
from tests.support import make


def patching(type, **values):
    patches = [{"operation": "add", "path": path, "value": text} for path, text in values.items()]
    return {"conditions": {"groupResource": type}, "patches": patches}


def test_the_server_takes_text_that_looks_like_another_type(source, ns, save, tmp_path):
    group, app = f"{ns}.example.com", "/spec/template/spec/containers/0"
    fields = {"version": {"type": "string"}, "size": {"type": "integer"}}
    spec = {"type": "object", "properties": fields}
    schema = {"type": "object", "properties": {"spec": spec}}
    definition = make.definition("Engine", group, schema=schema)
    rules = [
        patching(
            "deployments.apps",
            **{
                "/metadata/labels/restored": "true",
                "/spec/paused": "true",
                f"{app}/env/0/value": "8080",
            },
        ),
        patching("configmaps", **{"/data/json": '{"a": 1}'}),
        patching("services", **{"/spec/selector/v": "1.10", "/spec/ports/0/targetPort": "81"}),
        patching(f"engines.{group}", **{"/spec/version": "16.10", "/spec/size": "3"}),
    ]
    path = tmp_path / "rules.yaml"
    path.write_text(json.dumps({"version": "v1", "resourceModifierRules": rules}))
    with source.having(definition):
        source.define(definition)
        source.create(
            ns,
            make.deployment("web", labels={"app": "web"}, env=[{"name": "PORT"}]),
            make.config_map("web"),
            make.service("web", ports=[{"port": 80, "targetPort": "http"}]),
            make.any(f"{group}/v1", "Engine", "web", spec={"size": 1}),
        )
        backup, options = save(), {"cluster": source.cluster, "existing": "update"}
        kbackup.restore(backup, transforms=path, **options)
        assert "update" not in kbackup.plan(backup, transforms=path, **options).counts
        assert source.get(f"Engine.{group}", ns, "web")["spec"] == {"version": "16.10", "size": 3}
    web, service = source.get("Deployment", ns, "web"), source.get("Service", ns, "web")["spec"]
    assert (web["metadata"]["labels"]["restored"], web["spec"]["paused"]) == ("true", True)
    assert web["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] == "8080"
    assert source.get("ConfigMap", ns, "web")["data"]["json"] == '{"a": 1}'
    assert (service["selector"]["v"], service["ports"][0]["targetPort"]) == ("1.10", 81)
