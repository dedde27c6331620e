"""What the platform makes, in the shapes of OpenShift 4.21's manifests and controllers."""

import pytest

import kbackup
from kbackup.testing import try_rule
from kbackup_plugins import openshift
from tests.support import make
from tests.support.checks import actions, item

SCC = "SecurityContextConstraints.security.openshift.io"
INJECT = {"service.beta.openshift.io/inject-cabundle": "true"}
PAYLOAD = {"include.release.openshift.io/self-managed-high-availability": "true"}
AUTOUPDATE = "rbac.authorization.kubernetes.io/autoupdate"
CLIENT = {"service": {"namespace": "shop", "name": "web"}, "caBundle": "b2xk"}


def made(kind, name, by="an-operator", **rest):
    """`kind` is `Secret` or `Kind.group`, and `name` is `namespace/name` or `name`."""
    (kind, _, group), (home, _, name) = kind.partition("."), name.rpartition("/")
    meta = {"namespace": home, "managedFields": [{"manager": by, "fieldsV1": {"f:spec": {}}}]}
    return make.any(f"{group}/v1".lstrip("/"), kind, name, meta=meta, **rest)


@pytest.mark.parametrize(
    "manifest",
    [
        made("ConfigMap", "shop/ca", annotations=INJECT, data={"service-ca.crt": "b2xk"}),
        made(
            "ConfigMap",
            "shop/trusted",
            labels={"config.openshift.io/inject-trusted-cabundle": "true"},
            data={"ca-bundle.crt": "b2xk"},
        ),
        *(
            made(
                f"{way}WebhookConfiguration.admissionregistration.k8s.io",
                "web",
                annotations=INJECT,
                webhooks=[{"clientConfig": CLIENT}],
            )
            for way in ("Validating", "Mutating")
        ),
        made("APIService.apiregistration.k8s.io", "v1.a.test", annotations=INJECT, spec=CLIENT),
        made(
            "CustomResourceDefinition.apiextensions.k8s.io",
            "widgets.a.test",
            annotations=INJECT,
            spec={"conversion": {"webhook": {"clientConfig": CLIENT}}},
        ),
    ],
    ids=lambda manifest: manifest["kind"],
)
def test_only_an_injected_bundle_is_left_out(manifest):
    assert "b2xk" not in str(try_rule(openshift, manifest).manifest)
    own = manifest | {"metadata": manifest["metadata"] | {"annotations": {}, "labels": {}}}
    assert "b2xk" in str(try_rule(openshift, own).manifest)


@pytest.mark.parametrize(
    ("host", "kept"), [("web-v1-shop.apps.a.test", False), ("www.example.test", True)]
)
def test_a_host_that_was_edited_is_a_chosen_one(host, kept):
    marks = {"openshift.io/host.generated": "true"}
    route = made("Route.route.openshift.io", "shop/web.v1", annotations=marks, spec={"host": host})
    assert ("host" in try_rule(openshift, route).manifest["spec"]) == kept


def test_the_route_of_an_ingress_is_left_to_its_controller():
    ingress = make.any("networking.k8s.io/v1", "Ingress", "front", meta={"uid": "1"})
    route = made("Route.route.openshift.io", "shop/front-7mdkx", owner=ingress)
    assert try_rule(openshift, route).action == "skip"


ROLE, BINDING = f"ClusterRole.{make.RBAC}", f"ClusterRoleBinding.{make.RBAC}"
STREAM = "ImageStream.image.openshift.io"
THE_PLATFORMS = [
    made("Namespace", "openshift-ingress"),
    made("Namespace", "openshift-of-a-later-release", annotations=PAYLOAD),
    made("Secret", "openshift-service-ca/signing-key"),
    made("Secret", "openshift-config/pull-secret", "kubectl-set"),
    made("Secret", "openshift-machine-api/host-credentials", "kubectl-create"),
    made("OperatorGroup.operators.coreos.com", "openshift-operators/global-operators"),
    made(STREAM, "openshift/php", labels={"samples.operator.openshift.io/managed": "true"}),
    made("Ingress.config.openshift.io", "cluster"),
    made("MachineConfig.machineconfiguration.openshift.io", "99-chrony", "kubectl-create"),
    made("IngressController.operator.openshift.io", "openshift-ingress-operator/default"),
    made("OAuthClient.oauth.openshift.io", "console"),
    made(SCC, "anyuid"),
    made(ROLE, "system:openshift:scc:anyuid", annotations=PAYLOAD),
    made(BINDING, "self-provisioners", "openshift-apiserver", annotations={AUTOUPDATE: "true"}),
]
THE_USERS = [
    made("Namespace", "openshift-gitops"),
    made("ConfigMap", "openshift-logging/settings"),
    made("Secret", "openshift-config/htpasswd"),
    made("Secret", "openshift-ingress/wildcard", "kubectl-create"),
    made("ConfigMap", "openshift-monitoring/cluster-monitoring-config"),
    made("Subscription.operators.coreos.com", "openshift-operators/pipelines"),
    made("CatalogSource.operators.coreos.com", "openshift-marketplace/own", "argocd-controller"),
    made(STREAM, "openshift/own"),
    made("CertManager.operator.openshift.io", "cluster"),
    made("ImagePolicy.config.openshift.io", "shop/signed"),
    made(SCC, "copy-of-anyuid", annotations=PAYLOAD),
    made(ROLE, "copy-of-a-role", "kubectl-create", annotations=PAYLOAD),
    made(BINDING, "system:openshift:scc:anyuid", "oc"),
    made(BINDING, "self-provisioners", "openshift-apiserver", annotations={AUTOUPDATE: "false"}),
]


@pytest.mark.parametrize(
    "manifest", THE_PLATFORMS + THE_USERS, ids=lambda manifest: manifest["metadata"]["name"]
)
def test_the_platform_stays_behind_and_its_users_objects_do_not(manifest):
    action = try_rule(openshift, manifest, another_cluster=True).action
    assert action == ("skip" if manifest in THE_PLATFORMS else "restore")
    assert try_rule(openshift, manifest).action == "restore"


@pytest.mark.slow
def test_another_clusters_default_constraints_gain_the_grants_alone(source, target, ns, store):
    definitions = (
        make.definition("ClusterVersion", "config.openshift.io", scope="Cluster"),
        make.definition(
            "SecurityContextConstraints",
            "security.openshift.io",
            scope="Cluster",
            plural="securitycontextconstraints",
        ),
    )

    def constraints(name, **rest):
        return make.any("security.openshift.io/v1", "SecurityContextConstraints", name, **rest)

    source.define(*definitions)
    target.define(*definitions)
    robot, version = f"system:serviceaccount:{ns}:robot", f"{ns}-version"
    with source.having(make.any("config.openshift.io/v1", "ClusterVersion", version)) as (owner,):
        saved = constraints("nonroot", owner=owner, users=[robot], priority=3)
        with source.having(saved, constraints(f"{ns}-copy", owner=owner)):
            names = ["nonroo[t]", f"{ns}-*"]  # A name that is spelt out is always restored.
            backup = kbackup.backup(store, cluster=source.cluster, names=names)
    with target.having(constraints("nonroot", users=["local"], priority=1)):
        report = kbackup.restore(backup, cluster=target.cluster)
        again = kbackup.plan(backup, cluster=target.cluster, existing="update")
        live = target.get(SCC, None, "nonroot")
    assert (sorted(live["users"]), live["priority"]) == (["local", robot], 1)
    assert item(report, "SecurityContextConstraints", "nonroot").warnings == ()
    assert f"SecurityContextConstraints/{ns}-copy" in actions(report, "create")
    assert "SecurityContextConstraints/nonroot" in actions(again, "skip")
