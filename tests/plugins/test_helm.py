import json

import pytest

import kbackup
from tests.support import make
from tests.support.checks import contents, item

TEMPLATE = """
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: {{ .Release.Namespace }}
data:
  colour: {{ .Values.colour | quote }}
  flag: "y"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "é", namespace: "{{ .Release.Namespace }}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
- {kind: ServiceAccount, name: default, namespace: {{ .Release.Namespace }}}
---
apiVersion: v1
kind: Secret
metadata:
  name: hook
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/hook: "post-install,post-upgrade,post-rollback"}
{{- if .Values.shared }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Values.shared }}}
{{- end }}
"""


@pytest.fixture
def chart(tmp_path):
    (tmp_path / "chart/templates").mkdir(parents=True)
    (tmp_path / "chart/Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")
    (tmp_path / "chart/templates/all.yaml").write_text(TEMPLATE)
    return tmp_path / "chart"


@pytest.fixture
def released(source, ns, chart):
    def release(*values):
        for colour in ("red", "green"):
            source.run(
                "helm",
                "-n",
                ns,
                "upgrade",
                "--install",
                "shop",
                chart,
                f"--set=colour={colour}",
                *values,
            )

    return release


def colour(kube, ns):
    return kube.get("ConfigMap", ns, "settings")["data"]["colour"]


def use_helm(kube, ns, chart):
    (listed,) = json.loads(kube.run("helm", "-n", ns, "list", "-o", "json"))
    assert (listed["namespace"], listed["revision"]) == (ns, "2")
    kube.run("helm", "-n", ns, "upgrade", "shop", chart, "--set=colour=blue")
    assert colour(kube, ns) == "blue"
    kube.run("helm", "-n", ns, "rollback", "shop", "1")
    assert kube.get("ConfigMap", ns, "settings")["data"] == {"colour": "red", "flag": "y"}
    assert kube.get("RoleBinding", ns, "é")["subjects"][0]["namespace"] == ns


def state(kube, ns):
    return [kube.list(kind, ns) for kind in ("ConfigMap", "Secret", "RoleBinding")], kube.get(
        "ClusterRole", None, ns
    )


def test_a_release_is_selected_and_works_in_another_cluster(
    source, target, ns, save, chart, released, cli
):
    released(f"--set=shared={ns}")
    source.create(ns, make.config_map("unrelated"))
    assert cli("backup", "one", "-n", ns, "--helm-release", "shop", on=source).status == 0
    history = {f"Secret/sh.helm.release.v1.shop.v{n}" for n in (1, 2)}
    expected = {"ConfigMap/settings", "RoleBinding/é", f"ClusterRole/{ns}", *history}
    assert contents(save(cluster_resources="all"), namespaces=ns, helm_releases="shop") == expected
    assert cli("restore", "one", on=target).status == 0
    assert target.get("ConfigMap", ns, "unrelated") is None
    use_helm(target, ns, chart)


def test_a_clone_never_touches_the_original(source, ns, save, chart, released):
    released(f"--set=shared={ns}")
    backup, before, mapping = save(), state(source, ns), {ns: f"{ns}-copy"}
    report = kbackup.restore(backup, cluster=source.cluster, namespace_map=mapping)
    record = item(report, "Secret", "sh.helm.release.v1.shop.v2")
    assert f"helm: the release and its manifests now name {ns}-copy" in record.reason
    assert f"ClusterRole {ns} stays with the original" in record.warnings[0]
    assert (
        "update"
        not in kbackup.plan(
            backup, cluster=source.cluster, namespace_map=mapping, existing="update"
        ).counts
    )
    use_helm(source, f"{ns}-copy", chart)
    source.run("helm", "-n", f"{ns}-copy", "uninstall", "shop")
    assert state(source, ns) == before


def test_a_record_that_cannot_be_rewritten_is_skipped(source, ns, save):
    source.create(
        ns,
        make.any("v1", "Secret", "r", labels={"owner": "helm"}, data={"release": make.b64("junk")}),
    )
    backup, clone = save(), {"cluster": source.cluster, "namespace_map": {ns: f"{ns}-copy"}}
    assert "cannot be rewritten" in item(kbackup.plan(backup, **clone), "Secret", "r").reason
    assert (
        item(kbackup.plan(backup, disable_plugins="helm", **clone), "Secret", "r").action
        == "create"
    )
