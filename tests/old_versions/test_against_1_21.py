"""Kubernetes 1.21 serves both the removed versions and their successors.

`FREEZE=1` stores its answers for the tests that have no such server.
"""

import json
import os

import pytest

import kbackup
from kbackup._kube.types.builtin import plural_of
from kbackup.sandbox import Sandbox
from tests.old_versions import samples
from tests.old_versions.checks import assert_converts_alike, by_name
from tests.support import make
from tests.support.checks import actions, item
from tests.support.kube import Kube, eventually
from tests.support.offline import imported

pytestmark = pytest.mark.slow

CLUSTER_SCOPED = ("WebhookConfiguration", "CustomResourceDefinition")


@pytest.fixture(scope="module")
def old():
    with Sandbox("1.21", controller_flags=["--controllers=*,-horizontalpodautoscaling"]) as sandbox:
        yield Kube(sandbox)


def path(manifest, api_version, namespace="shop"):
    scope = "" if manifest["kind"].endswith(CLUSTER_SCOPED) else f"/namespaces/{namespace}"
    return f"/apis/{api_version}{scope}/{plural_of(manifest['kind'])}"


def with_tokens(old, namespace):
    """Return an account, the token that the cluster generates for it, and one that is asked for."""
    old.create(namespace, make.account("robot"))
    marks = {"kubernetes.io/service-account.name": "robot"}
    (listed,) = eventually(lambda: old.get("ServiceAccount", namespace, "robot").get("secrets"))
    own = make.any("v1", "Secret", "robot-token-bcdfg", annotations=marks)
    old.create(namespace, own | {"type": "kubernetes.io/service-account-token"})
    eventually(lambda: old.get("Secret", namespace, "robot-token-bcdfg").get("data"))
    generated = eventually(lambda: old.get("Secret", namespace, listed["name"]))
    made = old.get("Secret", namespace, "robot-token-bcdfg")
    return old.get("ServiceAccount", namespace, "robot"), generated, made


def test_each_conversion_is_the_servers_own(old):
    old.new_namespace("shop")
    answers = {}
    for sample, read_as in samples.SAMPLES:
        kind, name = sample["kind"], sample["metadata"]["name"]
        old.request("POST", path(sample, sample["apiVersion"]), sample, fieldManager="tester")
        newest = samples.NEWEST_IN_1_21.get(kind, f"{read_as.partition('/')[0]}/v1")
        forms = [old.request("GET", f"{path(sample, one)}/{name}") for one in (read_as, newest)]
        answers[by_name(sample)] = dict(zip(("old", "new"), forms, strict=True))
    account, *tokens = with_tokens(old, "shop")
    for token in tokens:
        token["data"] = {name: make.b64("withheld") for name in token["data"]}
    if os.environ.get("FREEZE"):
        answers |= {"account": account, "generated token": tokens[0], "own token": tokens[1]}
        lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in answers.items())
        samples.FROZEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for sample, _ in samples.SAMPLES:
        assert_converts_alike(sample, **answers[by_name(sample)])


def test_a_backup_of_it_comes_to_rest_in_a_new_cluster(old, target, ns, store):
    old.new_namespace(ns)
    for sample, _ in samples.SAMPLES:
        if not sample["kind"].endswith(CLUSTER_SCOPED):
            old.request("POST", path(sample, sample["apiVersion"], ns), sample)
    old.create(ns, make.service("web"), make.stateful_set("db", 0), make.deployment("web"))
    _, generated, made = with_tokens(old, ns)
    backup = kbackup.backup(store, cluster=old.cluster, namespaces=ns)

    report = kbackup.restore(backup, cluster=target.cluster)
    assert item(report, "Secret", generated["metadata"]["name"]).action == "skip"
    assert target.names("Secret", ns) == [made["metadata"]["name"]]
    target.observed("Deployment", ns, "web")
    assert not kbackup.diff(backup, target.cluster).items
    assert not actions(kbackup.plan(backup, cluster=target.cluster, existing="update"), "update")
    assert kbackup.drill(backup).complete


def test_a_version_that_is_still_served_is_written_as_it_is(old, ns, store):
    loose = {"openAPIV3Schema": samples.LOOSE}
    definition = samples.definition("Kept", version="v1", validation=loose)
    definition["spec"]["preserveUnknownFields"] = True
    manifests = definition, samples.webhooks(ns), samples.ingress("web")
    backup = imported(store, "old", *manifests, default_namespace=ns)
    report = kbackup.restore(backup, cluster=old.cluster)
    assert [each.kind for each in report.items if "written as" in each.reason] == ["Ingress"]
    assert not kbackup.diff(backup, old.cluster).items
