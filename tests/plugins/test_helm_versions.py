"""A release that was installed when Kubernetes still served the beta versions."""

import base64

import pytest

import kbackup
from kbackup.testing import try_rule
from kbackup_plugins import helm as rules
from tests.support import make
from tests.support.checks import actions, item
from tests.support.helm import Helm, packed, unpacked
from tests.support.offline import imported

RECORD = "sh.helm.release.v1.shop.v1"
SETTINGS = """---
# Source: shop/templates/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: "red"}
"""
OLD = f"""{SETTINGS}---
# Source: shop/templates/ingress.yaml
apiVersion: extensions/v1beta1
kind: Ingress
metadata:
  name: web
  annotations: {{"on": "yes", port: '80'}}
spec:
  backend: {{serviceName: web, servicePort: 80}}
---
apiVersion: v1
kind: List
items:
- apiVersion: policy/v1beta1
  kind: PodSecurityPolicy
  metadata: {{name: strict}}
- apiVersion: extensions/v1beta1
  kind: Deployment
  metadata: {{name: web}}
  spec:
    replicas: 0
    template:
      metadata: {{labels: {{app: web}}}}
      spec:
        enableServiceLinks: no
        containers: [{{name: app, image: "app:1"}}]
        volumes: [{{name: v, configMap: {{name: settings, defaultMode: 0644}}}}]
"""
NEW = """
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  defaultBackend: {service: {name: web, port: {number: 81}}}
"""
HOOK = "apiVersion: policy/v1beta1\nkind: PodSecurityPolicy\nmetadata: {name: hook}\n"


def record(namespace, manifest=OLD):
    chart = {"metadata": {"apiVersion": "v2", "name": "shop", "version": "0.9.0"}}
    release = {"name": "shop", "namespace": namespace, "version": 1, "chart": chart}
    hook = {"name": "hook", "kind": "PodSecurityPolicy", "events": ["pre-delete"], "manifest": HOOK}
    release |= {"info": {"status": "deployed"}, "manifest": manifest, "hooks": [hook]}
    labels = {"owner": "helm", "name": "shop", "version": "1", "status": "deployed"}
    fields = {"type": "helm.sh/release.v1", "data": {"release": make.b64(packed(release))}}
    return make.any("v1", "Secret", RECORD, labels, meta={"namespace": namespace}, **fields)


def release_in(secret):
    return unpacked(base64.b64decode(secret["data"]["release"]))


def test_only_the_old_documents_are_rewritten_and_scalars_stay_as_written():
    result = try_rule(rules, record("shop"))
    release = release_in(result.manifest)
    assert release["manifest"].startswith(f"{SETTINGS}---\n# Source: shop/templates/ingress.yaml\n")
    for text in ('"on": "yes"', "port: '80'", "number: 80\n", "Links: no\n", "Mode: 0644\n"):
        assert text in release["manifest"]
    assert "v1beta1" not in release["manifest"]
    assert release["hooks"] == []
    assert "converted from extensions/v1beta1" in result.reason
    assert "PodSecurityPolicy strict has no successor" in result.warnings[0]


@pytest.mark.parametrize("manifest", ["apiVersion: a.io/v1beta1\nkind: A\n", "a/v1beta1: ["])
def test_a_record_with_nothing_to_convert_stays_as_it_is(manifest):
    saved = record("shop")
    release = release_in(saved) | {"manifest": manifest, "hooks": []}
    saved["data"]["release"] = make.b64(packed(release))
    assert try_rule(rules, saved).manifest["data"] == saved["data"]


@pytest.mark.extended
@pytest.mark.parametrize("suffix", ["", "-copy"])
def test_the_real_helm_upgrades_and_rolls_back(target, ns, store, tmp_path, suffix):
    owned = {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": ns}
    labels, backend = (
        {"app.kubernetes.io/managed-by": "Helm"},
        {"serviceName": "web", "servicePort": 80},
    )
    ingress = make.any(
        "extensions/v1beta1", "Ingress", "web", labels, owned, spec={"backend": backend}
    )
    backup = imported(store, "old", record(ns), ingress, default_namespace=ns)
    options = {"cluster": target.cluster, "namespace_map": {ns: ns + suffix} if suffix else {}}
    report = kbackup.restore(backup, **options)
    assert "helm: its manifests are converted" in item(report, "Secret", RECORD).reason
    assert not actions(kbackup.plan(backup, existing="update", **options), "update")
    if not suffix:
        assert not kbackup.diff(backup, target.cluster).items

    def port():
        spec = target.get("Ingress", ns + suffix, "web")["spec"]
        return spec["defaultBackend"]["service"]["port"]["number"]

    helm = Helm(target, ns + suffix, tmp_path, {"ingress.yaml": NEW})
    helm.upgrade()
    assert port() == 81
    helm("rollback", "shop", "1")
    assert port() == 80
    pod = target.get("Deployment", ns + suffix, "web")["spec"]["template"]["spec"]
    assert (pod["enableServiceLinks"], pod["volumes"][0]["configMap"]["defaultMode"]) == (
        False,
        0o644,
    )
    helm("uninstall", "shop")
