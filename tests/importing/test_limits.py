import io
import json
import subprocess
import sys

import pytest

import kbackup
from kbackup._importing import manifest_files
from kbackup.stores import MemoryStore, open_store
from tests.support import make


def widget(name, spec):
    head = f"apiVersion: a.io/v1\nkind: Widget\nmetadata: {{name: w{name}, namespace: a}}"
    return f"---\n{head}\nspec: {spec}\n"


def multiplied(value, times):
    """A list that holds the value 100 * `times` times, and is the anchor c."""
    return f"[&a {value}, &b [{'*a,' * 100}], &c [{'*b,' * times}]]"


def import_text(text):
    return kbackup.import_backup(io.BytesIO(text.encode()), MemoryStore())


@pytest.fixture
def limited(store):
    """Runs a command with under 1 GB of address space."""

    def run(*arguments):
        command = [sys.executable, "-m", "kbackup", *map(str, arguments), "--store", store]
        shell = ["sh", "-c", 'ulimit -v 1000000 && exec "$@"', "sh"]
        return subprocess.run([*shell, *command], capture_output=True, text=True)

    return run


@pytest.mark.parametrize("value", ["x", "x" * 100, "'" + "<" * 20 + "'", "[]"])
def test_aliases_are_counted_across_documents(value):
    first = widget(0, multiplied(value, 100))
    assert import_text(first + widget(1, "*c")).object_count == 2
    with pytest.raises(kbackup.UsageError, match=r"line \d+: the aliases expand beyond"):
        import_text(first + "".join(widget(number, "*c") for number in range(1, 300)))


def test_aliases_are_counted_across_files(tmp_path):
    for number in range(50):
        (tmp_path / f"{number}.yaml").write_text(widget(number, multiplied("x" * 1000, 10)))
    assert kbackup.import_backup(tmp_path / "0.yaml", MemoryStore()).object_count == 1
    with pytest.raises(kbackup.UsageError, match="aliases expand beyond"):
        kbackup.import_backup(tmp_path, MemoryStore())


def test_a_long_text_counts_inside_an_aliased_mapping():
    with pytest.raises(kbackup.UsageError, match="aliases expand beyond"):
        import_text(widget(0, multiplied("{k: " + "x" * 10_000 + "}", 100)))


def test_larger_input_may_expand_further():
    shared = widget("", "&shared " + "x" * 10_000)
    own = "y" * 500
    text = shared + "".join(widget(number, f"[*shared, {own}]") for number in range(4000))
    assert import_text(text).object_count == 4001


def test_aliases_cannot_nest_beyond_the_limit():
    levels = ", ".join(f"&a{n + 1} {'[' * 100}*a{n}{']' * 100}" for n in range(50))
    with pytest.raises(kbackup.UsageError, match="line 5: it is nested deeper"):
        import_text(widget(0, f"[&a0 x, {levels}]"))


def test_a_list_cannot_multiply_a_long_kind():
    listed = {"apiVersion": "a.io/v1", "kind": "A" * 9999 + "List"}
    with pytest.raises(kbackup.UsageError, match="longer than Kubernetes allows"):
        import_text(json.dumps(listed | {"items": [{"metadata": {"name": "a"}}]}))


def test_a_stream_is_read_no_further_than_the_limit(monkeypatch):
    monkeypatch.setattr(manifest_files, "MAX_FILE_BYTES", 3 << 20)
    stream = io.BytesIO(b" " * (9 << 20))
    with pytest.raises(kbackup.UsageError, match="larger than the limit of 3 MiB"):
        manifest_files.Manifests("a").read(stream, "the stream")
    assert stream.tell() == (3 << 20) + 1


def test_imports_under_an_address_space_limit(limited, tmp_path):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in/a.yaml"
    path.write_text(json.dumps(make.config_map("a")))
    for origin in (path, path.parent):
        assert limited("import", origin).returncode == 0
    with path.open("wb") as file:
        file.truncate(3 << 30)
    for origin in (path, path.parent):
        refused = limited("import", origin)
        assert (refused.returncode, "limit of 1024 MiB" in refused.stderr) == (2, True)


def test_a_stream_that_outgrows_the_address_space_is_explained(limited, store):
    ran = limited("import", "/dev/zero")
    assert (ran.returncode, "not enough memory" in ran.stderr) == (1, True)
    assert list(open_store(store).list("")) == []


@pytest.mark.slow
def test_parallel_commands_under_an_address_space_limit(limited, source, ns, monkeypatch):
    source.create_many(ns, [make.config_map(f"c{number}") for number in range(40)])
    monkeypatch.setenv("KUBECONFIG", str(source.kubeconfig))
    monkeypatch.setenv("KBACKUP_PASSPHRASE", "correct horse")
    for arguments in (
        ["backup", "one", "-n", ns],
        ["restore", "one", "--map-namespace", f"{ns}:{ns}-copy"],
        ["verify", "one"],
    ):
        ran = limited(*arguments)
        assert ran.returncode == 0, ran.stderr
