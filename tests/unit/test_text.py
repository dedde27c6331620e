"""Every file that a user supplies is decoded alike."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kbackup
from kbackup._base.text import decode_text
from kbackup._cluster.credentials import fetch_credential
from kbackup._cluster.kubeconfig import choose_context
from kbackup.stores import MemoryStore

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
ENCODINGS += ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
KUBECONFIG = """\
current-context: café
contexts: [{name: café, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: {tokenFile: token}}]
"""
MANIFEST = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(rest=st.text())
def test_any_text_comes_back_as_written(encoding, rest):
    assert decode_text(f"a:{rest}".encode(encoding), "f") == f"a:{rest}"


@pytest.mark.parametrize(
    "data",
    [
        "a\ncafé\n".encode("cp1252"),
        "a\nb".encode("utf-16")[:-1],
        "a\n\ud800 ".encode("utf-8", "surrogatepass"),
        "a\n\ud800 ".encode("utf-16", "surrogatepass"),
        b"\xef\xbb\xbfa\n\xff",
    ],
)
def test_invalid_text_is_refused_with_its_line(data):
    with pytest.raises(kbackup.UsageError, match=r"^f\.yaml, line 2: the text is neither UTF-8"):
        decode_text(data, "f.yaml")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_kubeconfigs_and_token_files(tmp_path, encoding):
    (tmp_path / "config").write_bytes(KUBECONFIG.encode(encoding))
    (tmp_path / "token").write_bytes("s3cret\r\n".encode(encoding))
    context = choose_context(tmp_path / "config", None)
    assert (context.name, fetch_credential(context).authorization) == ("café", "Bearer s3cret")


@pytest.mark.parametrize("encoding", [*ENCODINGS, "cp1252"])
def test_key_files(tmp_path, encoding):
    key, store = tmp_path / "key", MemoryStore()
    (tmp_path / "a.yaml").write_text(MANIFEST)
    kbackup.import_backup(tmp_path / "a.yaml", store, "b", encrypt_to=kbackup.keygen(key))
    key.write_bytes(f"# Schlüssel\n{key.read_text()}".replace("\n", "\r\n").encode(encoding))
    assert kbackup.open(store, "b", identity=key).get("cm/a", namespace="default")


def test_piped_output_is_utf_8_in_any_locale(tmp_path, store):
    (tmp_path / "a.yaml").write_text(f"{MANIFEST}data: {{city: café}}", "utf-8")
    kbackup.import_backup(tmp_path / "a.yaml", store, "b")
    command = [sys.executable, "-m", "kbackup", "get", "b", "-o", "yaml", "--store", store]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "city: café".encode() in subprocess.check_output(command, env=os.environ | ascii_only)
