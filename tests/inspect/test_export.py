import re
from pathlib import Path

import pytest
import yaml

import kbackup
from kbackup._archive import contents
from kbackup._rules.builtin import workloads
from kbackup.rules import drop, rule
from tests.support import make
from tests.support.kube import eventually
from tests.support.offline import GAP, imported, written

TRICKY = (
    "y Y n N yes off 1e3 1E3 12e03 1.0e3 1_0e3 1234e56 -.5 08 089 0o755 0O7 0X1F 0755 = << ~ null "
    "1:30 2001-01-01 .inf +1 {a} *a &a !a #a %a @a `a - ? é🙂"
).split() + [
    "",
    " a ",
    "a\n",
    "a\r\nb",
    "a\n\n b \n",
    "\ta\n",
    "a\x85b",
    "a\u2028b\n",
    "---\na",
    "\x1b[0m",
    "a: b",
    "\ufeffa",
]


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_text()
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_kubectl_applies_an_export_with_every_string_intact(source, target, ns, save, tmp_path):
    data = {f"k{at}": text for at, text in enumerate(TRICKY)} | {"y": "", "1e3": "", "08": ""}
    names = ["Case", "case", "a:b", "a b", "a-b", "x" * 300, "con", "back\\slash"]
    source.create(
        ns,
        make.config_map("c", data),
        make.secret("s"),
        make.deployment("web", replicas=1),
        make.service("web"),
        *map(make.role, names),
    )
    eventually(lambda: source.list("Pod", ns))
    result = kbackup.export(save(), tmp_path / "out")
    assert len({path.lower() for path in result.files}) == len(names) + 4
    assert "--show-secrets" in next(each.reason for each in result.left_out if each.name == "s")
    first = tree(tmp_path / "out")
    assert not [
        word
        for word in ("uid", "resourceVersion", "status", "managedFields", "clusterIP:")
        if word in str(first)
    ]

    target.run("kubectl", "apply", "-R", "-f", tmp_path / "out")
    assert target.get("ConfigMap", ns, "c")["data"] == data
    assert target.names("Role", ns) == sorted(names)
    kbackup.export(save(cluster=target.cluster), tmp_path / "out")
    assert tree(tmp_path / "out") == first, "the same objects give the same files, from any cluster"


def test_a_ledger_that_is_not_text_is_refused_by_name(store, tmp_path):
    backup = imported(store, "one", make.config_map("c"))
    folder = tmp_path / "out"
    (file,) = kbackup.export(backup, folder).files
    (folder / ".kbackup-export").write_bytes(f"{file}\n".encode() + b"\xff\n")
    with pytest.raises(kbackup.Error, match=r"\.kbackup-export, line 2"):
        kbackup.export(backup, folder)
    assert (folder / file).exists()


def test_exporting_again_removes_only_its_own_stale_files(store, tmp_path):
    out = tmp_path / "out"
    kbackup.export(
        imported(store, "one", make.config_map("a"), make.secret("s")), out, show_secrets=True
    )
    assert (out / "namespaces/default/secrets/s.yaml").stat().st_mode & 0o777 == 0o600
    (out / "namespaces/default/configmaps/mine.yaml").write_text("mine")
    (out / ".kbackup-export").write_text((out / ".kbackup-export").read_text() + "../victim.yaml\n")
    (tmp_path / "victim.yaml").write_text("mine")
    assert len(kbackup.export(imported(store, "two", make.config_map("b")), out).removed) == 2
    assert sorted(path.name for path in tmp_path.rglob("*.yaml")) == [
        "b.yaml",
        "mine.yaml",
        "victim.yaml",
    ]
    with pytest.raises(kbackup.ExistsError, match="not written by kbackup export"):
        kbackup.export(imported(store, "three", make.config_map("mine")), out)


def test_nothing_is_written_outside_the_folder(store, tmp_path):
    out = tmp_path / "deep/out"
    backup = imported(
        store,
        "one",
        make.config_map("../../../../x", meta={"namespace": ".."}),
        make.config_map("/abs"),
    )
    assert (
        len(kbackup.export(backup, out).files)
        == len(list(out.rglob("*.yaml")))
        == len(list(tmp_path.rglob("*.yaml")))
        == 2
    )
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/namespaces").symlink_to(tmp_path / "deep")
    with pytest.raises(kbackup.ExistsError, match="is a link"):
        kbackup.export(backup, tmp_path / "linked")


def placed(manifest, namespace="a"):
    manifest["metadata"]["namespace"] = namespace
    return manifest


def read(folder, path):
    return yaml.safe_load((folder / path).read_text())


@pytest.fixture
def add_rule(monkeypatch):
    def add(function):
        monkeypatch.setattr(workloads, "added", rule("ConfigMap")(function), raising=False)

    return add


def crash_on_b(manifest, restore):
    if restore.source.name == "b":
        manifest.pop("data")
        raise KeyError("oops")


def test_a_crashing_rule_makes_the_export_partial_and_costs_no_file(store, tmp_path, cli, add_rule):
    out = tmp_path / "out"
    kbackup.export(imported(store, "one", *map(make.config_map, "abc")), out)
    before = tree(out)
    add_rule(crash_on_b)
    backup = imported(store, "two", *map(make.config_map, "ab"))
    printed = cli("export", "two", out)
    assert printed.status == 3
    assert "ConfigMap default/b: the rule crash_on_b failed" in printed.err
    with pytest.raises(kbackup.PartialError) as raised:
        kbackup.export(backup, out)
    result, path = raised.value.result, "namespaces/default/configmaps/b.yaml"
    assert ([each.name for each in result.failures], list(result.kept)) == (["b"], [path])
    assert not kbackup.export(backup, out, allow_partial=True).complete
    assert tree(out)[path] == before[path]
    assert sorted(file.stem for file in out.rglob("*.yaml")) == ["a", "b"]


def test_a_diff_says_that_a_rule_crashed_and_invents_no_change(store, add_rule, caplog):
    one = imported(store, "one", make.config_map("b", {"x": "1", "y": "1"}))
    two = imported(store, "two", make.config_map("b", {"x": "1", "y": "2"}))
    add_rule(crash_on_b)
    (change,) = kbackup.diff(one, two).items
    assert [(f.path, f.before, f.after) for f in change.fields] == [("data.y", "1", "2")]
    assert "the rule crash_on_b failed" in caplog.text


def test_a_narrower_export_removes_only_what_it_can_tell_is_gone(source, ns, save, tmp_path):
    out, web = tmp_path / "out", {"app": "web"}
    lease = make.any("coordination.k8s.io/v1", "Lease", "lease")
    source.create(ns, make.config_map("gone", labels=web), make.config_map("moved", labels=web))
    source.create(ns, make.config_map("other"), make.secret("s"), make.role("Role"), lease)
    kbackup.export(save(kinds="cm,secret,role,lease"), out, show_secrets=True)
    source.delete("ConfigMap", ns, "gone")
    source.delete("Role", ns, "Role")
    source.patch("ConfigMap", ns, "moved", {"metadata": {"labels": None}})

    def removed(backup, **filters):
        return [Path(path).stem for path in kbackup.export(backup, out, **filters).removed]

    assert removed(save(kinds="secret")) == removed(save(namespaces="default")) == []
    whole = save()
    assert removed(whole, selector="app=web") == ["gone"]
    assert removed(whole, kinds="cm") == []
    result = kbackup.export(whole, out)
    assert [path.split("/")[2] for path in result.removed] == ["roles.rbac.authorization.k8s.io"]
    assert result.kept[f"namespaces/{ns}/secrets/s.yaml"].startswith("only --show-secrets")
    assert (out / f"namespaces/{ns}/leases.coordination.k8s.io/lease.yaml").exists()


def test_gaps_safety_backups_and_edits_cost_no_file(store, tmp_path):
    out = tmp_path / "out"
    objects = [placed(make.config_map("c")), placed(make.secret("s")), placed(make.account("x"))]
    kbackup.export(written(store, "all", *objects), out, show_secrets=True)
    assert kbackup.export(written(store, "safety", objects[0], safety=True), out).removed == ()
    (out / "namespaces/a/serviceaccounts/x.yaml").write_text("- my notes")
    accepted = GAP.model_copy(update={"accepted": True})
    result = kbackup.export(written(store, "gap", objects[0], gaps=(accepted,)), out)
    assert result.kept == {
        "namespaces/a/secrets/s.yaml": "its object lies in a gap of the backup",
        "namespaces/a/serviceaccounts/x.yaml": "it no longer holds one manifest",
    }


def test_damage_costs_no_file_and_does_not_stop_the_rest(store, tmp_path, monkeypatch):
    out = tmp_path / "out"
    monkeypatch.setattr(contents, "CHUNK_BYTES", 1)
    kbackup.export(imported(store, "one", *map(make.config_map, "abc")), out)
    backup = imported(store, "two", *(make.config_map(name, {"key": "new"}) for name in "abc"))
    next(Path(store, "data/two").rglob("000002.*")).write_bytes(b"junk")
    with pytest.raises(kbackup.DamagedError) as raised:
        kbackup.export(backup, out)
    assert [each.name for each in raised.value.result.failures] == ["b"]
    values = [read(out, path)["data"]["key"] for path in sorted(out.rglob("*.yaml"))]
    assert values == ["new", "value", "new"]


def test_files_have_the_saved_values_and_the_result_says_what_follows(
    source, target, ns, save, tmp_path
):
    claim = make.claim("data", volumeName=ns)
    del claim["spec"]["storageClassName"]
    source.create(None, make.volume(ns, "Delete", storageClassName=""))
    source.create(ns, claim, make.job("done"), make.job("waiting", suspend=True))
    (pod,) = eventually(lambda: source.list("Pod", ns))
    source.set_status("Pod", ns, pod["metadata"]["name"], phase="Succeeded")
    eventually(lambda: source.get("Job", ns, "done")["status"].get("completionTime"))
    out = tmp_path / "out"
    result = kbackup.export(save(), out)

    assert read(out, f"namespaces/{ns}/jobs.batch/done.yaml")["spec"]["suspend"] is False
    assert read(out, f"namespaces/{ns}/jobs.batch/waiting.yaml")["spec"]["suspend"] is True
    volume = read(out, f"cluster/persistentvolumes/{ns}.yaml")
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    assert "kbackup.io" not in str(volume)
    assert "storageClassName" not in tree(out)[f"namespaces/{ns}/persistentvolumeclaims/data.yaml"]
    warnings = {each.name: each.reason for each in result.warnings}
    assert warnings.keys() == {"done", "data", ns}
    assert "runs it again" in warnings["done"]
    assert "destroys the data" in warnings[ns]
    target.run("kubectl", "apply", "-R", "-f", out)
    eventually(lambda: target.list("Pod", ns))


def test_no_rule_can_put_a_value_into_a_file(store, tmp_path, add_rule):
    def meddle(manifest, restore):
        drop(manifest, "data", "removed")
        manifest["data"] |= {"changed": "new", "added": "new"}
        manifest["metadata"]["finalizers"].remove("a.io/b")
        restore.keep_status()

    data, meta = dict.fromkeys(["removed", "changed"], "old"), {"finalizers": ["a.io/b", "a.io/c"]}
    backup = written(store, "one", placed(make.config_map("c", data, meta=meta, status={"a": 1})))
    add_rule(meddle)
    result = kbackup.export(backup, tmp_path / "out")
    manifest = read(tmp_path / "out", result.files[0])
    assert manifest["data"] == {"changed": "old"}
    assert manifest["metadata"]["finalizers"] == ["a.io/c"]
    assert [each.reason for each in result.warnings] == [
        "a restore would change data.added, data.changed, but the file is as saved",
        "a restore would bring its status back, but the file has none",
    ]


def test_a_volume_with_the_default_policy_needs_no_warning(store, tmp_path):
    volume = make.volume("v")
    del volume["spec"]["persistentVolumeReclaimPolicy"]
    result = kbackup.export(imported(store, "one", volume), tmp_path / "out")
    assert (read(tmp_path / "out", result.files[0]), result.warnings) == (volume, ())


def test_the_advice_to_apply_works_for_a_large_crd(target, store, ns, tmp_path, cli):
    definition = make.definition("Large", f"{ns}.example.com")
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "x" * 300_000
    kbackup.export(imported(store, "large", definition), tmp_path / "out")
    advice = re.search(r"kubectl (apply .*) manifests/", cli("export", "--help").out)[1]
    target.run("kubectl", *advice.split(), tmp_path / "out")
    assert target.get("CustomResourceDefinition", None, definition["metadata"]["name"])
    target.delete("CustomResourceDefinition", None, definition["metadata"]["name"])
