import io
import json
import os
import subprocess
import sys

import pytest

import kbackup
from kbackup._kube.yaml.reading import read_documents
from tests.support import make
from tests.support.checks import actions, contents, owners, uid
from tests.support.kube import eventually
from tests.support.offline import imported

CLEAN = """apiVersion: v1
kind: ConfigMap
metadata:
  name: a
  labels: {app: café}
data:
  text: |
    one
    two
---
apiVersion: v1
kind: Secret
metadata:
  name: b
  labels: {app: café}
stringData: {password: hunter2}
"""
ANCHORED = CLEAN.replace(
    "name: a\n  labels: {app: café}", "name: a\n  labels: {<<: &x {app: café}}"
)


@pytest.fixture
def load(tmp_path):
    def load(files, **options):
        folder = tmp_path / f"in{len(list(tmp_path.iterdir()))}"
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return kbackup.import_backup(folder, kbackup.stores.MemoryStore(), **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"# comment\n---\n---\n{CLEAN}...\n---\n# only a comment\n",
        ANCHORED,
        f"{CLEAN}---\n{CLEAN}",
        "\ufeff" + CLEAN.replace("---\n", "--- # next\n\ufeff").replace("\n", "\r\n"),
        CLEAN.replace("---\n", "\ufeff---\n"),
    ],
    ids=[
        *("bom", "powershell", "utf-16 without bom", "empty documents", "anchors", "repeated"),
        *("joined with boms", "joined before the dashes"),
    ],
)
def test_files_as_people_save_them(load, content):
    assert list(load({"sub/X.YML": content}).objects()) == list(load({"x.yaml": CLEAN}).objects())


def test_json_and_lists(load):
    a, b, c = (make.config_map(name) for name in "abc")
    untyped = {"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": "d"}}]}
    files = {
        "1.json": f"{json.dumps(a, indent=1)}\n{json.dumps(untyped)}",
        "2.yaml": json.dumps({"kind": "List", "items": [b, c]}),
    }
    assert contents(load(files)) == {"ConfigMap/a", "ConfigMap/b", "ConfigMap/c", "Secret/d"}


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("Secret", {"stringData": {"a": "text"}, "data": {"b": 1}}),
        ("ConfigMap", {"data": {"a": [1]}}),
        ("Namespace", {}),
        ("CustomResourceDefinition", {"spec": {"names": 1}}),
        ("AccessList", {"items": ["alice"]}),
        ("AccessList", {"items": []}),
        ("List", {"items": [make.config_map("inner")]}),
        ("SecretList", {"items": [{"metadata": {"name": "inner"}}]}),
    ],
)
@pytest.mark.parametrize("group", ["example.com", "kustomize.config.k8s.io.example.com"])
def test_custom_kinds_with_borrowed_names_are_imported_unchanged(load, group, kind, fields):
    manifest = make.any(f"{group}/v1", kind, "a", meta={"namespace": "shop"}, **fields)
    listed = {"apiVersion": f"{group}/v1", "kind": f"{kind}List", "items": [manifest]}
    for document in (manifest, listed, listed | {"metadata": {"name": "all"}}):
        assert list(load({"a.json": json.dumps(document)}).objects()) == [manifest]


def test_each_stream_has_a_series_of_its_own(store, tmp_path):
    (tmp_path / "a.yaml").write_text(CLEAN)
    for name in ("a", "b"):
        kbackup.import_backup(io.BytesIO(CLEAN.encode()), store, f"stream-{name}")
        kbackup.import_backup(tmp_path / "a.yaml", store, f"file-{name}")
        with (tmp_path / "a.yaml").open() as file:
            kbackup.import_backup(f"/dev/fd/{file.fileno()}", store, f"descriptor-{name}")
    backups = kbackup.backups(store)
    assert len({each.series for each in backups}) == len({each.source.id for each in backups}) == 5
    assert {(each.source.name, each.source.server) for each in backups} == {("imported", "")}


def test_scalars_are_read_as_kubectl_reads_them(source):
    scalars = (
        "y N yes Off tRue ~ null 1e3 1.0e3 1_0e3 1234e56 -.5 .5 1. 08 089 0755 0o755 0O7 "
        "0X1F 0b11 -0x1F +1 1_000 "
        "= 1:30 2001-01-01 2001-01-01T00:00:00Z 1.10 1.2.3 0x 1e "
        "9223372036854775807 '1' \"y\" _1 -_1 0.0 1e999"
    ).split() + ["!!str 1", "!!binary aGk="]
    text = "apiVersion: a.io/v1\nkind: A\nmetadata: {name: a}\n"
    text += "spec:\n  y: key\n  1e3: key\n  values:\n"
    text += "".join(f"  - {scalar}\n" for scalar in scalars)
    theirs = json.loads(
        source.run("kubectl", "label", "--local", "-f", "-", "a=b", "-o", "json", input=text)
    )
    ((_, ours),) = read_documents(text.encode(), "x")
    assert list(zip(scalars, ours["spec"]["values"], strict=True)) == list(
        zip(scalars, theirs["spec"]["values"], strict=True)
    )
    assert ours["spec"].keys() == theirs["spec"].keys()


def test_strays_are_ignored_and_listed(load):
    strays = ["etcd.yaml.orig", "README.md", "._etcd.yaml", "kustomization.yaml"]
    backup = load({"etcd.yaml": CLEAN} | dict.fromkeys(strays, "\0"))
    assert backup.object_count == 2
    assert all(name in backup.warnings[1] for name in strays)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("two", "three"),
            r"defined twice, and differently: in .*a\.yaml, line 1, and in .*b\.yaml, line 1",
        ),
        (CLEAN.replace("hunter2}", "hunter2"), r"b\.yaml, line 17: not valid YAML"),
        (CLEAN.replace("---\n", ""), r"b\.yaml, line 11: the key 'kind' has two values"),
        (CLEAN.replace("name: b", "name: 1e3"), r"b\.yaml, line 11: metadata\.name must be text"),
        (
            CLEAN.replace("hunter2", "0755"),
            r"line 11: the value of 'password' in stringData is not text",
        ),
        (CLEAN.replace("ConfigMap", "configmap"), "line 1: .* Did you mean 'ConfigMap'"),
        (CLEAN.replace("Secret", "Secert"), "line 11: .* Did you mean 'Secret'"),
        (CLEAN.replace("v1", "V1"), "is no apiVersion"),
        ("kind: Pod\nmetadata: {name: a}", r"b\.yaml, line 1: apiVersion is missing"),
        ("name: {{ .Values.name }}", "template that was not rendered"),
        (CLEAN.encode("latin-1"), r"b\.yaml, line 5: the text is neither"),
        (LAUGHS, "aliases expand beyond"),
        ("[" * 100_000, "nest(ed|ing) de"),
        (CLEAN.replace("  name: b", "\tname: b"), "line 14: .* indented with a tab"),
        (CLEAN.replace("    two", "  \ttwo"), "line 9: .* indented with a tab"),
    ],
    ids=range(15),
)
def test_errors_name_the_file_and_line_but_no_value(load, content, message):
    with pytest.raises(kbackup.UsageError, match=message) as caught:
        load({"a.yaml": CLEAN, "b.yaml": content})
    assert "hunter2" not in str(caught.value)


def test_standard_input(store):
    command = [
        sys.executable,
        "-m",
        "kbackup",
        "import",
        "-",
        "piped",
        "-n",
        "shop",
        "--store",
        store,
    ]
    subprocess.run(command, input=CLEAN.encode("utf-16"), check=True, capture_output=True)
    assert kbackup.open(store, "piped").get("secret/b", "shop")["data"] == {
        "password": make.b64("hunter2")
    }


@pytest.mark.slow
def test_hand_written_manifests_restore_and_show_only_real_drift(target, ns, load):
    group = f"{ns}.example.com"
    manifests = [
        make.deployment("web"),
        make.service("web"),
        make.any(f"{group}/v1", "Mouse", ns),
        make.definition("Mouse", group, plural="mice", scope="Cluster"),
    ]
    backup = load({"all.json": json.dumps(manifests)}, default_namespace=ns)
    assert len(actions(kbackup.restore(backup, cluster=target.cluster), "create")) == 5
    target.create(ns, make.service("unrelated"))
    assert not kbackup.diff(backup, target.cluster)
    target.patch("Deployment", ns, "web", {"spec": {"replicas": 2}})
    diff = kbackup.diff(backup, target.cluster)
    assert [field.path for each in diff.items for field in each.fields] == ["spec.replicas"]
    diff.plan().apply()
    assert target.get("Deployment", ns, "web")["spec"]["replicas"] == 0


def test_a_manifest_is_compared_in_its_own_version(target, ns, load):
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 2,
    }
    scaler = make.any(
        "autoscaling/v1",
        "HorizontalPodAutoscaler",
        "web",
        spec=spec | {"targetCPUUtilizationPercentage": 9},
    )
    backup = load({"hpa.json": json.dumps(scaler)}, default_namespace=ns)
    kbackup.restore(backup, cluster=target.cluster)
    assert not kbackup.diff(backup, target.cluster)


def test_a_kubectl_dump_keeps_its_owners(source, target, ns, load):
    source.create(ns, make.deployment("web"), make.service("web"))
    eventually(lambda: source.list("ReplicaSet", ns))
    kbackup.restore(
        load({"dump.yaml": source.run("kubectl", "-n", ns, "get", "all", "-o", "yaml")}),
        cluster=target.cluster,
    )
    assert [owners(each) for each in target.list("ReplicaSet", ns)] == [
        [uid(target.get("Deployment", ns, "web"))]
    ]


def test_a_hook_with_a_generated_name_is_left_out_with_a_warning(load):
    hook = "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: migrate-}\n"
    backup = load({"a.yaml": f"{CLEAN}---\n{hook}"})
    assert len(list(backup.objects())) == 2
    assert "line 18: the Job 'migrate-' is left out" in backup.warnings[0]


@pytest.mark.parametrize(
    ("api_version", "kind", "advice"),
    [
        ("extensions/v1beta1", "Job", "moved it to batch/v1; convert"),
        (
            "node.k8s.io/v1alpha1",
            "RuntimeClass",
            "only in v1, and no safe conversion is known; con",
        ),
        ("extensions/v1beta1", "PodSecurityPolicy", "1.25 removed it"),
        ("policy/v1beta1", "PodSecurityPolicy", "1.25 removed it"),
    ],
)
def test_a_removed_built_in_version_needs_no_crd(target, ns, load, api_version, kind, advice):
    manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "old"}}
    backup = load({"a.json": json.dumps(manifest)}, default_namespace=ns)
    plan = kbackup.plan(backup, cluster=target.cluster)
    (failed,) = (a for a in plan.items if a.action == "fail")
    assert advice in failed.reason
    assert "CRD" not in f"{failed.reason} {backup.warnings}"


def test_data_output_is_utf_8_whatever_the_locale(store):
    city = make.config_map("a", {"city": "Zürich 日本"}, meta={"namespace": "a"})
    imported(store, "one", city)
    for form in ("yaml", "json"):
        command = [sys.executable, "-m", "kbackup", "get", "one", "cm/a", "-o", form]
        environment = os.environ | {"PYTHONIOENCODING": "cp1252", "KBACKUP_STORE": store}
        printed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
        assert "Zürich 日本" in str(read_documents(printed, form))


def test_each_manifest_is_restored_in_its_own_version(target, ns, store):
    def scaler(version, **spec):
        spec |= {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "maxReplicas": 2,
        }
        return make.any(f"autoscaling/{version}", "HorizontalPodAutoscaler", version, spec=spec)

    manifests = scaler("v1", targetCPUUtilizationPercentage=50), scaler("v2")
    backup = imported(store, "mixed", *manifests, default_namespace=ns)
    kbackup.restore(backup, cluster=target.cluster)
    (metric,) = target.get("HorizontalPodAutoscaler", ns, "v1")["spec"]["metrics"]
    assert metric["resource"]["target"]["averageUtilization"] == 50
    assert not kbackup.diff(backup, target.cluster)
    target.patch("HorizontalPodAutoscaler", ns, "v1", {"spec": {"maxReplicas": 3}})
    (changed,) = kbackup.diff(backup, target.cluster).items
    assert (changed.name, [field.path for field in changed.fields]) == ("v1", ["spec.maxReplicas"])
