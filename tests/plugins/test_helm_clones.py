"""However a chart renders what it shares, its clone leaves that to the original."""

import json

import pytest
import yaml

import kbackup
from kbackup.testing import try_rule
from kbackup_plugins import helm
from tests.support import make
from tests.support.helm import Helm, packed, unpacked

RBAC = "apiVersion: rbac.authorization.k8s.io/v1"
TEMPLATES = {
    "list.yaml": f"""
apiVersion: v1
kind: List
items:
- {{{RBAC}, kind: ClusterRole, metadata: {{name: NS-list}}}}
- apiVersion: v1
  kind: ConfigMap
  metadata: {{name: listed, namespace: NS}}
  immutable: no
  data: {{flag: "y", octal: "0o17", tagged: !!str y, text: "a\\nb\\n"}}
""",
    "typed.yaml": f"""
{RBAC}
kind: ClusterRoleList
items:
- {{{RBAC}, kind: ClusterRole, metadata: {{name: NS-typed}}}}
- metadata: {{name: NS-bare}}
""",
    "json.yaml": json.dumps(
        {
            "apiVersion": "v1",
            "kind": "List",
            "items": [
                make.role("NS-json", "ClusterRole"),
                make.config_map("json", meta={"namespace": "NS"}),
            ],
        }
    ),
    "anchors.yaml": f"""
apiVersion: v1
kind: List
items:
- &role
  {RBAC}
  kind: ClusterRole
  metadata: {{name: NS-anchor, labels: &labels {{home: &home NS}}}}
- <<: *role
  metadata: {{name: NS-merged}}
- {{apiVersion: v1, kind: ConfigMap, metadata: {{name: *home, namespace: *home, labels: *labels}}}}
""",
    "hook.yaml": f"""
{RBAC}
kind: ClusterRole
metadata:
  name: NS-hook
  annotations: {{helm.sh/hook: "pre-install,pre-rollback,pre-delete"}}
""",
}


def test_uninstalling_a_clone_deletes_nothing_of_the_original(source, ns, save, tmp_path):
    templates = {name: text.replace("NS", ns) for name, text in TEMPLATES.items()}
    original, copy = Helm(source, ns, tmp_path, templates), f"{ns}-copy"
    original.upgrade("--disable-openapi-validation")

    def state():
        roles = [r for r in source.list("ClusterRole") if r["metadata"]["name"].startswith(ns)]
        return roles, source.list("ConfigMap", ns)

    backup, before = save(), state()
    assert len(before[0]) == 7
    options = {"cluster": source.cluster, "namespace_map": {ns: copy}}
    kbackup.restore(backup, **options)
    assert "update" not in kbackup.plan(backup, existing="update", **options).counts
    clone = Helm(source, copy, tmp_path, templates)
    for name in ("listed", "json", ns):
        source.delete("ConfigMap", copy, name)
    clone("rollback", "shop", "1")
    assert source.names("ConfigMap", copy) == ["json", "kube-root-ca.crt", "listed", ns]
    listed = source.get("ConfigMap", copy, "listed")
    assert listed["data"] == source.get("ConfigMap", ns, "listed")["data"]
    clone("uninstall", "shop")
    assert source.names("ConfigMap", copy) == ["kube-root-ca.crt"]
    assert state() == before


def cloned(manifest, live=()):
    release = packed({"namespace": "shop", "manifest": manifest})
    record = make.config_map("r", {"release": release}, labels={"owner": "helm"})
    record["metadata"]["namespace"] = "shop"
    return try_rule(helm, record, live=live, namespace_map={"shop": "copy"})


def test_only_the_namespace_changes_in_an_ordinary_manifest():
    text = "---\n# Source: a.yaml\nkind: A\nmetadata: {name: shop,   namespace: 'shop'} # Kept.\n"
    release = unpacked(cloned(text).manifest["data"]["release"])
    assert release["manifest"] == text.replace("'shop'", "'copy'")


def test_an_alias_of_a_namespace_keeps_its_value():
    text = "---\n# Source: a.yaml\nkind: A\nmetadata: {namespace: &n shop, name: *n, empty: }\n"
    moved = unpacked(cloned(text).manifest["data"]["release"])["manifest"]
    assert moved.startswith("---\n# Source: a.yaml\n")
    assert yaml.safe_load(moved)["metadata"] == {"namespace": "copy", "name": "shop", "empty": None}


def test_a_list_in_a_list():
    """Helm 4.2 refuses to install one."""

    def nested(*items):
        inner = {"apiVersion": "v1", "kind": "List", "items": list(items)}
        return inner | {"items": [inner]}

    owned = {"meta.helm.sh/release-namespace": "shop"}
    role, own = make.role("shared", "ClusterRole", annotations=owned), make.config_map("own")
    moved = cloned(json.dumps(nested(role, own)), live=[role]).manifest["data"]["release"]
    assert yaml.safe_load(unpacked(moved)["manifest"]) == nested(own)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize("text", ["items: &a [{items: *a}]", BOMB, "a: [b"], ids=range(3))
def test_a_manifest_without_end_is_skipped(text):
    result = cloned(text)
    assert (result.action, "cannot be rewritten" in result.reason) == ("skip", True)
