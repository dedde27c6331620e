"""Objects from an older Kubernetes, in today's."""

import copy
import json
import uuid

import pytest

import kbackup
from tests.old_versions import samples
from tests.support import make
from tests.support.checks import actions, item, owners, uid
from tests.support.killing import kill_at
from tests.support.kube import Refused
from tests.support.offline import imported

pytestmark = pytest.mark.extended

ANSWERS = samples.frozen()
EXTENSIONS = "extensions/v1beta1"


@pytest.fixture
def ns():
    """These tests need no source cluster."""
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def load(store, ns):
    names = iter(range(99))
    return lambda *manifests: imported(
        store, f"old-{next(names)}", *manifests, default_namespace=ns
    )


def as_saved(manifest, namespace, **metadata):
    manifest = copy.deepcopy(manifest)
    manifest["metadata"] |= {"namespace": namespace, "uid": str(uuid.uuid4()), **metadata}
    return manifest


def assert_at_rest(backup, target):
    assert not kbackup.diff(backup, target.cluster).items
    again = kbackup.plan(backup, cluster=target.cluster, existing="update")
    assert [(a.name, a.reason) for a in again.items if a.action not in ("unchanged", "skip")] == []


@pytest.mark.parametrize("form", ["old", "new"])
def test_what_kubernetes_1_21_saved_comes_to_rest(target, ns, load, form):
    forms = [answer[form] for answer in ANSWERS.values() if "old" in answer]
    saved = [as_saved(each, ns) for each in forms if each["metadata"].get("namespace")]
    backup = load(*saved)
    report = kbackup.restore(backup, cluster=target.cluster)
    assert [each.warnings for each in report.items if each.warnings] == []
    if form == "old":
        reason = item(report, "Ingress", "extensions").reason
        assert "saved as extensions/v1beta1, written as networking.k8s.io/v1" in reason
        assert "gets one that matches none" in item(report, "PodDisruptionBudget", "empty").reason
    for each in saved:
        kind, name = each["kind"], each["metadata"]["name"]
        restored = target.get(kind, ns, name)
        if name.startswith("modern"):
            (metric,) = restored["spec"]["metrics"]
            assert {"type": "AverageValue", "averageValue": "7"}.items() <= metric["object"][
                "target"
            ].items()
        elif kind == "EndpointSlice":
            assert [(e["nodeName"], e["zone"]) for e in restored["endpoints"]] == [
                ("node-a", "west")
            ]
        elif kind != "CronJob":
            assert restored["spec"] == ANSWERS[f"{kind}/{name}"]["new"]["spec"]
    assert_at_rest(backup, target)


def test_manifests_of_old_workloads_come_to_rest_and_are_undone(target, ns, load, store):
    scaler = samples.scaler("web", "v2beta1")
    scaler["spec"]["scaleTargetRef"]["apiVersion"] = EXTENSIONS
    backup = load(
        samples.workload(EXTENSIONS, "Deployment", "web", replicas=0),
        samples.workload("apps/v1beta1", "Deployment", "api", replicas=0),
        make.deployment("modern"),
        samples.workload(EXTENSIONS, "DaemonSet", "agent"),
        samples.workload("apps/v1beta1", "StatefulSet", "db", replicas=0, serviceName="db"),
        make.any(EXTENSIONS, "NetworkPolicy", "closed", spec={"podSelector": {}}),
        scaler,
    )
    report = kbackup.restore(backup, cluster=target.cluster)
    assert "old default update strategy, OnDelete" in item(report, "DaemonSet", "agent").reason
    assert "written as" not in item(report, "Deployment", "modern").reason
    limits = {
        d["metadata"]["name"]: d["spec"]["revisionHistoryLimit"]
        for d in target.list("Deployment", ns)
    }
    assert limits == {"web": 2**31 - 1, "api": 2, "modern": 10}
    scaled = target.get("HorizontalPodAutoscaler", ns, "web")["spec"]["scaleTargetRef"]
    assert scaled["apiVersion"] == "apps/v1"
    assert_at_rest(backup, target)

    target.patch("Deployment", ns, "web", {"spec": {"revisionHistoryLimit": 1}})
    diff = kbackup.diff(backup, target.cluster)
    assert [f.path for each in diff.items for f in each.fields] == ["spec.revisionHistoryLimit"]
    diff.plan().apply()
    assert_at_rest(backup, target)
    kbackup.undo(store, cluster=target.cluster)
    assert target.get("Deployment", ns, "web")["spec"]["revisionHistoryLimit"] == 1


def test_filters_and_mappings_reach_a_moved_kind(target, ns, load):
    both = samples.ingress("web"), samples.ingress("web", "networking.k8s.io/v1beta1")
    backup = load(*both, samples.workload(EXTENSIONS, "Deployment", "web", replicas=0))
    for kind in ("ing", "ingresses.extensions"):
        plan = kbackup.plan(backup, cluster=target.cluster, kinds=kind)
        assert actions(plan, "create") == {f"Namespace/{ns}", "Ingress/web"}
    options = {"namespace_map": {ns: f"{ns}-copy"}, "image_map": {"app": "mirror/app"}}
    kbackup.restore(backup, cluster=target.cluster, kinds="deploy", **options)
    (container,) = target.get("Deployment", f"{ns}-copy", "web")["spec"]["template"]["spec"][
        "containers"
    ]
    assert container["image"] == "mirror/app:1"


@pytest.mark.parametrize("api_version", [EXTENSIONS, "apps/v1"])
def test_an_owner_that_is_named_in_extensions_is_linked(target, ns, load, api_version):
    owner = as_saved(make.deployment("web"), ns)
    history = make.workload("ReplicaSet", "web-1", selector={"app": "earlier"})
    reference = make.reference(owner, controller=False) | {"apiVersion": EXTENSIONS}
    history = as_saved(history, ns, ownerReferences=[reference])
    backup = load(*(each | {"apiVersion": api_version} for each in (owner, history)))
    kbackup.restore(backup, cluster=target.cluster)
    restored = target.get("ReplicaSet", ns, "web-1")
    assert owners(restored) == [uid(target.get("Deployment", ns, "web"))]
    assert restored["metadata"]["ownerReferences"][0]["apiVersion"] == "apps/v1"


def test_the_status_annotations_of_an_autoscaler_are_status(target, ns, load):
    status = {"conditions": '[{"type":"AbleToScale","status":"True"}]', "current-metrics": "[]"}
    marks = {f"autoscaling.alpha.kubernetes.io/{name}": text for name, text in status.items()}
    scaler = samples.scaler("web", "v1", marks, minReplicas=1, targetCPUUtilizationPercentage=50)
    backup = load(as_saved(scaler, ns))
    assert kbackup.restore(backup, cluster=target.cluster).complete
    conditions = [{"type": "ScalingActive", "status": "False"}]
    target.set_status("HorizontalPodAutoscaler", ns, "web", conditions=conditions)
    assert_at_rest(backup, target)


@pytest.mark.parametrize("version", ["v1", "v2beta1"])
def test_a_measured_object_is_named_in_its_new_group(target, ns, load, version):
    ingress = {"apiVersion": EXTENSIONS, "kind": "Ingress", "name": "web"}
    source = {"target": ingress, "metricName": "hits", "targetValue": "2k"}
    metrics = [{"type": "Object", "object": source}]
    if version == "v1":
        marks = {"autoscaling.alpha.kubernetes.io/metrics": json.dumps(metrics)}
        scaler = samples.scaler("web", version, marks, minReplicas=1)
    else:
        scaler = samples.scaler("web", version, minReplicas=1, metrics=metrics)
    backup = load(as_saved(scaler, ns))
    kbackup.restore(backup, cluster=target.cluster)
    (metric,) = target.get("HorizontalPodAutoscaler", ns, "web")["spec"]["metrics"]
    assert metric["object"]["describedObject"] == ingress | {"apiVersion": "networking.k8s.io/v1"}
    assert_at_rest(backup, target)


def test_a_rollback_is_not_requested_again(target, ns, load):
    old = samples.workload(EXTENSIONS, "Deployment", "old", replicas=0, rollbackTo={"revision": 1})
    new, request = make.deployment("new"), "deprecated.deployment.rollback.to"
    new["metadata"]["annotations"] = {request: "0"}
    backup = load(old, new)
    report = kbackup.restore(backup, cluster=target.cluster)
    for name in ("old", "new"):
        (warning,) = item(report, "Deployment", name).warnings
        assert "the rollback that it asked for is not made" in warning
        target.observed("Deployment", ns, name)
    assert_at_rest(backup, target)


def test_what_kubernetes_1_17_saved_lacks_only_defaults(target, ns, load):
    port = {"port": 80, "protocol": "TCP", "targetPort": 80}
    spec = {"ports": [port], "sessionAffinity": "None", "type": "ClusterIP"}
    specs = {
        "plain": spec | {"clusterIP": "10.0.0.9", "selector": {"app": "a"}},
        "headless": spec | {"clusterIP": "None", "selector": {"app": "a"}},
        "by-hand": spec | {"clusterIP": "None"},
    }
    services = [as_saved(make.any("v1", "Service", n, spec=s), ns) for n, s in specs.items()]
    finalizers = {"finalizers": ["kubernetes"]}
    namespace = make.any("v1", "Namespace", ns, meta={"uid": "old"}, spec=finalizers)
    backup = load(namespace, *services)
    report = kbackup.restore(backup, cluster=target.cluster)
    assert [each.warnings for each in report.items if each.warnings] == []
    assert_at_rest(backup, target)

    target.patch("Service", ns, "plain", {"spec": {"ipFamilyPolicy": "PreferDualStack"}})
    (change,) = kbackup.diff(backup, target.cluster).items
    assert [field.path for field in change.fields] == ["spec.ipFamilyPolicy"]


def test_generated_tokens_stay_behind(target, ns, load):
    saved = [as_saved(ANSWERS[name], ns) for name in ("account", "generated token", "own token")]
    backup = load(*saved)
    kbackup.restore(backup, cluster=target.cluster)
    assert target.names("Secret", ns) == ["robot-token-bcdfg"]
    assert "secrets" not in target.get("ServiceAccount", ns, "robot")
    assert_at_rest(backup, target)


@pytest.fixture
def cleaned_up(target):
    """Removes cluster-scoped objects after the test."""
    manifests = []

    def note(manifest):
        manifests.append(manifest | {"apiVersion": manifest["apiVersion"].partition("beta")[0]})
        return manifest

    yield note
    for each in manifests:
        target.remove(each)


@pytest.mark.parametrize("form", ["manifest", "old", "new"])
def test_a_loose_crd_keeps_its_data_and_its_checks(target, ns, load, cleaned_up, form):
    group = f"{ns}.k8s.io" if form == "old" else f"{ns}.example.com"
    written = samples.definition(
        "Loose", version="v1", validation={"openAPIV3Schema": samples.LOOSE}
    )
    saved = ANSWERS[f"CustomResourceDefinition/looses.{samples.GROUP}"].get(form, written)
    definition = cleaned_up(json.loads(json.dumps(saved).replace(samples.GROUP, group)))
    spec = {"size": 3, "port": "http", "tags": [1, {"a": "b"}], "unlisted": {"x": 1}}
    backup = load(definition, make.any(f"{group}/v1", "Loose", "a", spec=spec, extra="kept"))
    kbackup.restore(backup, cluster=target.cluster)
    restored = target.get(f"Loose.{group}", ns, "a")
    assert (restored["spec"], restored["extra"]) == (spec, "kept")
    for invalid in ({"size": 10}, {"preset": "A"}, {"size": 1, "port": True}, {}):
        with pytest.raises(Refused, match="422"):
            target.create(ns, make.any(f"{group}/v1", "Loose", "b", spec=invalid))
    assert_at_rest(backup, target)


NESTED = {"db": {"host": "h", "none": None}, "list": [{"a": 1}, None, [{"b": 2}]], "none": None}
OPEN = {"type": "object", "additionalProperties": True}
EITHER = [{"type": "integer"}, {"type": "string"}]
# Each form of a schema, with a value that it accepted and kept.
KEPT = {
    "open": (OPEN, NESTED),
    "openAndUntyped": ({"additionalProperties": True}, NESTED),
    "openWithFields": (OPEN | {"properties": {"db": OPEN}}, NESTED),
    "openItems": ({"type": "array", "items": OPEN}, [NESTED]),
    "openValues": ({"type": "object", "additionalProperties": OPEN}, {"a": NESTED}),
    "openBranch": ({"type": "object", "allOf": [OPEN]}, NESTED),
    "anyValues": ({"type": "object", "additionalProperties": {}}, NESTED),
    "untypedMap": ({"additionalProperties": {"description": "Any."}}, NESTED),
    "untypedItems": ({"items": {"properties": {"none": {}}}}, [NESTED, None]),
    "anyItems": ({"type": "array"}, [NESTED, None]),
    "set": ({"type": "array", "x-kubernetes-list-type": "set", "items": {}}, [1, "a"]),
    "onlyInBranch": ({"anyOf": [{"properties": {"db": {}, "none": {}}}]}, NESTED),
    "untyped": ({"description": "Any."}, None),
    "either": ({"anyOf": EITHER}, None),
    "exactlyOne": ({"oneOf": EITHER}, None),
    "nullable": ({"type": "string", "nullable": True}, None),
}


def test_no_form_of_an_old_schema_prunes_a_resource(target, ns, load, cleaned_up):
    group = f"{ns}.example.com"
    fields = {name: copy.deepcopy(schema) for name, (schema, _) in KEPT.items()}
    named = {"properties": {"name": {"maxLength": 9}}}
    root = OPEN | {"properties": {"metadata": named, "spec": {"properties": fields}}}
    old = samples.definition("Open", group, version="v1", validation={"openAPIV3Schema": root})
    spec = {name: value for name, (_, value) in KEPT.items()}
    resource = as_saved(make.any(f"{group}/v1", "Open", "a", spec=spec, extra=NESTED), ns)
    backup = load(cleaned_up(old), resource)
    kbackup.restore(backup, cluster=target.cluster)
    restored = target.get(f"Open.{group}", ns, "a")
    assert (restored["spec"], restored["extra"]) == (spec, NESTED)
    assert_at_rest(backup, target)


def test_a_crd_that_cannot_be_converted_fails_only_if_it_is_written(target, ns, load):
    group = f"{ns}.example.com"
    either = {"properties": {"spec": {"anyOf": [{"type": "object"}, {"type": "array"}]}}}
    old = samples.definition("Thing", group, version="v1", validation={"openAPIV3Schema": either})
    backup = load(old, make.any(f"{group}/v1", "Thing", "t", spec={"a": 1}))
    plan = kbackup.plan(backup, cluster=target.cluster)
    assert actions(plan, "fail") == {f"CustomResourceDefinition/things.{group}", "Thing/t"}
    reason = item(plan, "CustomResourceDefinition", f"things.{group}").reason
    assert "has `type` below allOf, anyOf, oneOf or not, at .spec" in reason

    with target.having(make.definition("Thing", group)):
        report = kbackup.restore(backup, cluster=target.cluster)
        assert actions(report, "skip") == {f"CustomResourceDefinition/things.{group}"}
        assert target.get(f"Thing.{group}", ns, "t")["spec"] == {"a": 1}


def test_a_webhook_with_unknown_side_effects_needs_a_decision(target, ns, load, cleaned_up):
    backup = load(cleaned_up(samples.webhooks(ns, names=("guard", "guard"))))
    (failed,) = kbackup.plan(backup, cluster=target.cluster).items
    assert failed.action == "fail"
    assert "guard.example.com has sideEffects: Unknown" in failed.reason

    def declare(manifest):
        for webhook in manifest["webhooks"]:
            webhook["sideEffects"] = "None"

    kbackup.restore(backup, cluster=target.cluster, transforms=declare)
    hooks = target.get("ValidatingWebhookConfiguration", None, ns)["webhooks"]
    assert [(hook["name"], hook["failurePolicy"]) for hook in hooks] == [
        ("guard.example.com", "Ignore"),
        ("2.guard.example.com", "Ignore"),
    ]
    again = kbackup.plan(backup, cluster=target.cluster, transforms=declare, existing="update")
    assert [each.action for each in again.items] == ["unchanged"]


@pytest.mark.parametrize(("groups", "warnings"), [(["extensions"], 1), (["extensions", "apps"], 0)])
def test_a_webhook_for_removed_versions_alone_is_warned_of(target, ns, load, groups, warnings):
    rule = {"apiGroups": groups, "apiVersions": ["*"], "resources": ["deployments"]}
    backup = load(samples.webhooks(ns, sideEffects="None", rules=[rule]))
    (planned,) = kbackup.plan(backup, cluster=target.cluster).items
    assert sum("is not called for Deployment" in each for each in planned.warnings) == warnings


def test_flow_control_comes_to_rest(target, ns, load, cleaned_up):
    level = samples.level(ns, assuredConcurrencyShares=7)
    spec = {"priorityLevelConfiguration": {"name": ns}, "matchingPrecedence": 9000}
    schema = make.any(level["apiVersion"], "FlowSchema", ns, spec=spec)
    for each in (level, schema):
        each["metadata"]["uid"] = str(uuid.uuid4())
    backup = load(cleaned_up(level), cleaned_up(schema))
    kbackup.restore(backup, cluster=target.cluster)
    limited = target.get("PriorityLevelConfiguration", None, ns)["spec"]["limited"]
    assert limited["nominalConcurrencyShares"] == 7
    assert_at_rest(backup, target)


def test_a_malformed_old_manifest_fails_alone(target, load):
    backup = load(
        make.any(EXTENSIONS, "Ingress", "bad", spec={"backend": "web"}), samples.ingress("a")
    )
    plan = kbackup.plan(backup, cluster=target.cluster)
    assert actions(plan, "fail") == {"Ingress/bad"}
    assert "no valid Ingress of extensions/v1beta1" in item(plan, "Ingress", "bad").reason


def test_two_backups_differ_only_in_meaning(ns, load):
    names = "Ingress/extensions", "PodDisruptionBudget/empty", "HorizontalPodAutoscaler/modern"
    old, new = ([ANSWERS[name][form] for name in names] for form in ("old", "new"))
    assert not kbackup.diff(load(*old), load(*new)).items
    relabelled = old[1] | {"apiVersion": "policy/v1"}
    assert [each.name for each in kbackup.diff(load(old[1]), load(relabelled)).items] == ["empty"]


@pytest.mark.slow
def test_a_drill_converts_as_a_restore_does(load):
    manifests = samples.ingress("web"), samples.workload(EXTENSIONS, "DaemonSet", "agent")
    assert kbackup.drill(load(*manifests, samples.definition("Bare", version="v1"))).complete


def test_a_killed_restore_of_a_moved_kind_is_undone(target, ns, load, store, proxy):
    backup = load(samples.ingress("web"))
    command = ["restore", backup.name, "--store", store, "-y"]
    assert kill_at(proxy(target), command, lambda r: r.method == "POST" and "/ingresses" in r.path)
    assert target.get("Ingress", ns, "web")
    kbackup.undo(store, cluster=target.cluster)
    assert not target.get("Ingress", ns, "web")
