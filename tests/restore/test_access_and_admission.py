import threading

import pytest

import kbackup
from tests.support import make
from tests.support.checks import actions, item, uid
from tests.support.kube import Refused, eventually
from tests.support.proxy import admission


def token(kube, ns):
    return (kube.get("Secret", ns, "token") or {}).get("data", {}).get("token")


def refuses_config_maps(kube, ns):
    try:
        kube.request("POST", kube.path("ConfigMap", ns), make.config_map("probe"), dryRun="All")
    except Refused:
        return True
    return False


def test_token_secrets_are_reissued(source, target, ns, save):
    annotations = {"kubernetes.io/service-account.name": "robot"}
    source.create(ns, make.account("robot"))
    source.create(
        ns,
        make.any(
            "v1",
            "Secret",
            "token",
            annotations=annotations,
            type="kubernetes.io/service-account-token",
        ),
    )
    old = eventually(lambda: token(source, ns))
    backup = save()
    assert (
        "issued anew"
        in item(kbackup.restore(backup, cluster=target.cluster), "Secret", "token").warnings[0]
    )
    assert eventually(lambda: token(target, ns)) != old
    marks = target.get("Secret", ns, "token")["metadata"]["annotations"]
    assert marks["kubernetes.io/service-account.uid"] == uid(
        target.get("ServiceAccount", ns, "robot")
    )
    assert (
        item(
            kbackup.plan(backup, cluster=target.cluster, existing="update"), "Secret", "token"
        ).action
        == "unchanged"
    )


@pytest.mark.parametrize("namespace_exists", [False, True])
def test_the_default_account_is_filled_in(source, target, ns, save, namespace_exists):
    settings = {"imagePullSecrets": [{"name": "registry"}], "automountServiceAccountToken": False}
    source.patch("ServiceAccount", ns, "default", {**settings, "metadata": {"labels": {"a": "b"}}})
    if namespace_exists:
        target.new_namespace(ns)
    kbackup.restore(save(), cluster=target.cluster)
    restored = target.get("ServiceAccount", ns, "default")
    assert settings.items() <= restored.items()
    assert restored["metadata"]["labels"] == {"a": "b"}


def test_an_aggregated_role_does_not_keep_its_saved_rules(source, target, ns, save):
    rule = {"clusterRoleSelectors": [{"matchLabels": {"into": ns}}]}
    source.create(None, make.any(f"{make.RBAC}/v1", "ClusterRole", ns, aggregationRule=rule))
    left_out = {"into": ns, "velero.io/exclude-from-backup": "true"}
    source.create(None, make.role(f"{ns}-part", "ClusterRole", labels=left_out))
    eventually(lambda: source.get("ClusterRole", None, ns)["rules"])
    backup = save(namespaces=None, kinds="clusterrole", names=ns)
    kbackup.restore(backup, cluster=target.cluster)
    assert not target.get("ClusterRole", None, ns)["rules"]
    assert (
        item(kbackup.plan(backup, cluster=target.cluster), "ClusterRole", ns).action == "unchanged"
    )


def test_dead_guards_in_the_backup_block_nothing(source, target, ns, save):
    source.create(
        ns,
        make.config_map("child", owner=source.apply(ns, make.config_map("parent"))),
        make.deployment("web"),
    )
    match = {
        "resourceRules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["*"],
                "resources": ["configmaps"],
            }
        ]
    }
    policy = {
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": match,
        "validations": [{"expression": "true"}],
    }
    bound = {
        "policyName": ns,
        "validationActions": ["Deny"],
        "paramRef": {"name": "absent", "namespace": ns, "parameterNotFoundAction": "Deny"},
        "matchResources": {"namespaceSelector": make.only_in(ns)},
    }
    guards = [
        make.webhook(ns, make.dead_backend(ns)),
        make.webhook(ns, make.dead_backend(ns), ["pods"], "Mutating"),
        make.any(make.ADMISSION, "ValidatingAdmissionPolicy", ns, spec=policy),
        make.any(make.ADMISSION, "ValidatingAdmissionPolicyBinding", ns, spec=bound),
        make.api_service(f"{ns}.example.com", ns),
    ]
    with source.having(*guards):
        backup = save(
            cluster_resources="all",
            names=[f"*{ns}*", "parent", "child", "web"],
            exclude_kinds="*.example.com",
        )
    try:
        report = kbackup.restore(backup, cluster=target.cluster, allow_partial=True)
    finally:
        target.remove(*guards)
    assert len(actions(report, "create")) == 2 + 4
    assert {each.key for each in report.failures} == {each.key for each in report.lacking}
    assert len(report.failures) == 3
    for failure in report.failures:
        assert f"held back, because Service {ns}/absent is neither restored" in failure.reason


def test_a_dead_webhook_in_the_target_is_waited_for_and_named(source, target, ns, save):
    source.create(ns, make.config_map("a"), make.secret("b"))
    backup, guard = save(), make.webhook(target.new_namespace(ns), make.dead_backend(ns))
    with target.having(guard):
        eventually(lambda: refuses_config_maps(target, ns))
        report = kbackup.restore(backup, cluster=target.cluster, timeout="0.5s", allow_partial=True)
        assert 'failed calling webhook "guard.example.com"' in item(report, "ConfigMap", "a").reason
        assert target.get("Secret", ns, "b")
        assert target.get("ValidatingWebhookConfiguration", None, ns)

        def repair(event):
            if event.detail.startswith("retrying"):
                target.remove(guard)

        assert "ConfigMap/a" in actions(
            kbackup.restore(backup, cluster=target.cluster, progress=repair), "create"
        )


def test_what_admission_refuses_for_want_of_another_object_gets_another_pass(
    source, target, ns, save
):
    source.create(ns, make.config_map("early"), make.deployment("late"))
    target.new_namespace(ns)
    refused = threading.Event()

    def wants_the_deployment(request):
        if not target.get("Deployment", ns, "late"):
            refused.set()
            return "the Deployment is missing"
        return None

    with admission(target, ns, wants_the_deployment, ["configmaps"]):
        assert "ConfigMap/early" in actions(
            kbackup.restore(save(), cluster=target.cluster), "create"
        )
    assert refused.is_set()


def test_sidecars_are_injected_once(source, target, ns, save):
    def inject(request):
        sidecar = {
            "op": "add",
            "path": "/spec/containers/-",
            "value": {"name": "sidecar", "image": "proxy"},
        }
        return [sidecar] if request["operation"] == "CREATE" else None

    with admission(source, ns, inject, ["pods"], "Mutating"):
        source.create(ns, make.deployment("web", replicas=1))
        eventually(lambda: source.list("Pod", ns))
    with admission(target, target.new_namespace(ns), inject, ["pods"], "Mutating"):
        kbackup.restore(save(), cluster=target.cluster)
        (pod,) = eventually(lambda: target.list("Pod", ns))
    assert [each["name"] for each in pod["spec"]["containers"]] == ["app", "sidecar"]


def test_a_webhook_that_quotes_a_secret_is_censored(source, target, ns, save):
    source.create(ns, make.secret("db"))

    def quote(request):
        return f"weak password hunter2-secret in {request['object']['data']}"

    with admission(target, target.new_namespace(ns), quote, ["secrets"]):
        for dry_run in (False, "server"):
            with pytest.raises(kbackup.PartialError, match="weak password") as caught:
                kbackup.restore(save(), cluster=target.cluster, dry_run=dry_run)
            everything = str(caught.value) + caught.value.result.model_dump_json()
            assert "hunter2" not in everything
            assert make.b64("hunter2-secret") not in everything
