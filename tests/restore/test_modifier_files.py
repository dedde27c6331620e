"""Velero's resource modifiers in a restore, and strategic patches against kubectl's."""

import json
import random

import kbackup
from kbackup._kube.patches import strategically_merged
from kbackup._kube.yaml.reading import read_documents
from tests.support import make


def test_a_rule_that_matches_nothing_is_a_warning(source, target, ns, save, tmp_path):
    source.create(ns, make.deployment("web", replicas=3))
    copy, patches = f"{ns}-copy", [{"operation": "add", "path": "/spec/replicas", "value": "0"}]
    saved_place = [{"path": "/metadata/namespace", "value": ns}]
    rules = [
        {"conditions": {"groupResource": "deployments.apps", **conditions}, "patches": patches}
        for conditions in (
            {"namespaces": [f"{ns[:4]}*"], "matches": saved_place},
            {"namespaces": [copy]},
        )
    ]
    (tmp_path / "rules").write_text(json.dumps({"version": "v1", "resourceModifierRules": rules}))
    report = kbackup.restore(
        save(kinds="deployments"),
        cluster=target.cluster,
        namespace_map={ns: copy},
        transforms=tmp_path / "rules",
    )
    assert target.get("Deployment", copy, "web")["spec"]["replicas"] == 0
    (warning,) = (each for each in report.warnings if "matched no object" in each)
    assert warning.startswith("Rule 2 of")


def test_strategic_patches_order_lists_as_kubectl_does(source):
    chance = random.Random(1)

    def some():
        return chance.sample("abcdef", chance.randint(1, 4))

    def pod(containers):
        spec = {"initContainers": containers}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"finalizers": some()}, "spec": spec}

    for _ in range(5):
        patch = pod(
            [{"name": n, "env": [{"name": e, "value": "new"} for e in some()]} for n in some()]
        )
        patch["spec"]["initContainers"][0]["env"].insert(0, {"name": "g", "$patch": "delete"})
        patch["spec"]["initContainers"][0]["name"] = "z"
        pods = [
            pod([{"name": n, "env": [{"name": e} for e in [*some(), "g"]]} for n in [*some(), "z"]])
            for _ in range(10)
        ]
        command = ["patch", "--local", "-f", "-", "-o", "json", "-p", json.dumps(patch)]
        printed = source.run("kubectl", *command, input="\n".join(map(json.dumps, pods)))
        expected = [each for _, each in read_documents(printed.encode(), "kubectl")]
        assert [strategically_merged(each, patch) for each in pods] == expected
