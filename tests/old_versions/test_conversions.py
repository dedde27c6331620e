"""The conversions, with no server."""

import copy

import pytest

from kbackup._kube.conversion.managed_fields import rename_owned_fields
from kbackup._kube.conversion.steps import ConversionError, convert, later_versions
from kbackup._kube.manifests import key_of
from kbackup._rules.fingerprint import Fingerprinter
from tests.old_versions import samples
from tests.old_versions.checks import EACH_SAMPLE, assert_converts_alike
from tests.support import make
from tests.support.planning import decided, stored

ANSWERS = samples.frozen()
UNLIMITED = 2**31 - 1


def newest(manifest):
    return convert(manifest, later_versions(manifest["apiVersion"], manifest["kind"])[-1])


@pytest.mark.parametrize("name", EACH_SAMPLE)
def test_a_conversion_gives_what_kubernetes_1_21_gave(name):
    sample = copy.deepcopy(EACH_SAMPLE[name])
    assert_converts_alike(sample, **ANSWERS[name])
    assert sample == EACH_SAMPLE[name]


def test_a_webhook_gets_every_default_that_v1_changed():
    (converted,) = newest(samples.webhooks("a")).manifest["webhooks"]
    (servers,) = ANSWERS["ValidatingWebhookConfiguration/defaults"]["new"]["webhooks"]
    changed = "failurePolicy matchPolicy timeoutSeconds sideEffects admissionReviewVersions".split()
    assert [converted[name] for name in changed] == [servers[name] for name in changed]


ONE_AT_A_TIME = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}


@pytest.mark.parametrize(
    ("api_version", "kind", "defaults"),
    [
        (
            "extensions/v1beta1",
            "Deployment",
            {
                "strategy": ONE_AT_A_TIME,
                "revisionHistoryLimit": UNLIMITED,
                "progressDeadlineSeconds": UNLIMITED,
            },
        ),
        ("extensions/v1beta1", "DaemonSet", {"updateStrategy": {"type": "OnDelete"}}),
        ("extensions/v1beta1", "ReplicaSet", {}),
        ("apps/v1beta1", "Deployment", {"revisionHistoryLimit": 2}),
        ("apps/v1beta1", "StatefulSet", {"updateStrategy": {"type": "OnDelete"}}),
    ],
)
def test_a_workload_keeps_its_versions_defaults(api_version, kind, defaults):
    old = samples.workload(api_version, kind, "web")
    new = newest(old).manifest
    assert new["apiVersion"] == "apps/v1"
    assert new["metadata"]["labels"] == {"app": "web"}
    assert new["spec"] == old["spec"] | defaults | {"selector": {"matchLabels": {"app": "web"}}}


def test_what_a_workload_chose_stays():
    chosen = {"revisionHistoryLimit": 0, "progressDeadlineSeconds": 9, "selector": {"a": "b"}}
    chosen["strategy"] = {"type": "Recreate"}
    old = samples.workload("extensions/v1beta1", "Deployment", "web", **chosen)
    assert newest(old).manifest["spec"] == old["spec"]
    assert newest(old).notes == ()
    beta = samples.workload("apps/v1beta2", "DaemonSet", "agent")
    assert newest(beta).manifest == beta | {"apiVersion": "apps/v1"}


@pytest.mark.parametrize(
    ("kind", "field", "annotation"),
    [
        ("Deployment", {"rollbackTo": {"revision": 3}}, "deprecated.deployment.rollback.to"),
        ("DaemonSet", {"templateGeneration": 3}, "deprecated.daemonset.template.generation"),
    ],
)
def test_a_removed_field_becomes_its_annotation(kind, field, annotation):
    new = newest(samples.workload("extensions/v1beta1", kind, "web", **field)).manifest
    assert new["metadata"]["annotations"] == {annotation: "3"}
    assert field.keys().isdisjoint(new["spec"])


MEANS_ZERO = {"flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares": ""}


@pytest.mark.parametrize(
    ("level", "shares"),
    [
        (samples.level("a", "v1beta1", assuredConcurrencyShares=7), 7),
        (samples.level("a", "v1beta2", assuredConcurrencyShares=0), 30),
        (samples.level("a", "v1beta3", nominalConcurrencyShares=0), 30),
        (samples.level("a", "v1beta3", MEANS_ZERO, nominalConcurrencyShares=0), 0),
    ],
)
def test_a_priority_level_keeps_its_shares(level, shares):
    new = newest(level).manifest
    assert new["spec"] == samples.level("a", nominalConcurrencyShares=shares)["spec"]
    assert not new["metadata"].get("annotations")


@pytest.mark.parametrize(
    "spec", [5, {"backend": "web"}, {"rules": [{"http": {"paths": [{"backend": 1}]}}]}]
)
def test_a_malformed_manifest_is_named_and_not_guessed_at(spec):
    kind = "Deployment" if spec == 5 else "Ingress"
    with pytest.raises(ConversionError, match=f"no valid {kind} of extensions/v1beta1"):
        newest(make.any("extensions/v1beta1", kind, "a", spec=spec))


def test_a_manager_owns_its_fields_under_their_new_names():
    (entry,) = copy.deepcopy(ANSWERS["Ingress/extensions"]["new"]["metadata"]["managedFields"])
    rename_owned_fields(entry, "Ingress")
    owned = entry["fieldsV1"]["f:spec"]
    assert owned.keys() == {"f:defaultBackend", "f:rules", "f:tls"}
    assert owned["f:defaultBackend"]["f:service"].keys() == {"f:name", "f:port"}


def test_an_autoscalers_status_changes_no_fingerprint_but_an_earlier_releases():
    bare = stored(samples.scaler("web", "v1"))
    status = {"autoscaling.alpha.kubernetes.io/conditions": "[]"}
    live, key, fingerprint = stored(bare, annotations=status), key_of(bare), Fingerprinter()
    assert fingerprint(key, live) == fingerprint(key, bare)
    assert "58c9ad3c18666674d08e78f1" in fingerprint.as_earlier_releases(key, live)


def without_managers(manifest):
    return stored(manifest, managedFields=None)


@pytest.mark.parametrize("form", [stored, without_managers])
def test_only_a_token_that_someone_made_comes_back(form):
    account = [ANSWERS["account"]]
    assert decided(form(ANSWERS["generated token"]), saved=account).action == "skip"
    assert decided(form(ANSWERS["own token"]), saved=account).action == "create"


def test_a_token_that_someone_made_comes_back_even_if_its_account_lists_it():
    account = ANSWERS["account"] | {"secrets": [{"name": "robot-token-bcdfg"}]}
    assert decided(ANSWERS["own token"], saved=[account]).action == "create"


def test_a_generated_token_comes_back_for_a_workload_that_names_it():
    token = ANSWERS["generated token"]
    volume = {"name": "token", "secret": {"secretName": token["metadata"]["name"]}}
    decision = decided(token, saved=[stored(make.deployment("ci", volumes=[volume]))])
    assert decision.action == "create"
    assert "Deployment ci names it" in decision.reason
