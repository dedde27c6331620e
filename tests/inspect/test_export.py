import pytest

import kbackup
from tests.support import make
from tests.support.kube import eventually
from tests.support.offline import imported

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
    with pytest.raises(kbackup.ExistsError, match="is not an export's"):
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
