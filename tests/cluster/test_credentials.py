import asyncio
import base64
import io
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import kubernetes
import pytest

import kbackup
from kbackup._cluster import exec_plugin, kubeconfig
from tests.support import make
from tests.support.checks import contents
from tests.support.kube import eventually
from tests.support.signing_in import who, who_by_kubectl


@pytest.fixture
def plugin(tmp_path):
    def write(program):
        (tmp_path / "plugin.py").write_text(f"import json, os, sys, time\n{program}")
        version = "client.authentication.k8s.io/v1"
        return {
            "exec": {
                "apiVersion": version,
                "interactiveMode": "IfAvailable",
                "command": sys.executable,
                "args": [str(tmp_path / "plugin.py")],
            }
        }

    return write


def test_first_current_context_wins_as_in_kubectl(source, tmp_path, monkeypatch):
    files = []
    for name in ("first", "second"):
        config = {**source.config, "current-context": name}
        config["contexts"] = [{**source.config["contexts"][0], "name": name}]
        files.append(tmp_path / name)
        files[-1].write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", *files])))
    assert kbackup.Cluster().name == "first"
    assert kbackup.Cluster(context="second").name == "second"
    with pytest.raises(kbackup.UsageError, match="Did you mean 'second'"):
        kbackup.Cluster(context="secnd")


def test_impersonation(source, signed_in):
    user = {
        "token": source.token,
        "as": "ada",
        "as-groups": ["a", "b"],
        "as-user-extra": {"x/y": ["z"]},
    }
    found = who(signed_in(user))
    assert (found["username"], found["groups"][:2], found["extra"]) == (
        "ada",
        ["a", "b"],
        {"x/y": ["z"]},
    )


def test_client_certificate_inline_and_by_relative_path(source, signed_in, tmp_path):
    source.sandbox._authority.issue("grace")
    certificate, key = (
        shutil.copy(source.folder / f"grace.{end}", tmp_path) for end in ("crt", "key")
    )
    assert (
        who(signed_in({"client-certificate": "grace.crt", "client-key": "grace.key"}))["username"]
        == "grace"
    )
    inline = {
        f"client-{name}-data": base64.b64encode((tmp_path / file).read_bytes()).decode()
        for name, file in (("certificate", certificate), ("key", key))
    }
    assert who(signed_in(inline))["username"] == "grace"


def test_a_rejected_token_file_is_read_again(source, ns, signed_in, tmp_path):
    (tmp_path / "token").write_text("expired\n")
    cluster = signed_in({"tokenFile": "token"})
    with pytest.raises(kbackup.ClusterError, match="rejected the credentials"):
        who(cluster)
    (tmp_path / "token").write_text(source.token + "\n")
    assert who(cluster)["username"] == "admin"


def test_exec_plugin_runs_once_for_many_threads_and_again_on_401(
    source, signed_in, plugin, tmp_path
):
    runs = tmp_path / "runs"
    cluster = signed_in(
        plugin(
            f"first = not os.path.exists({str(runs)!r}); open({str(runs)!r}, 'a').write('x')\n"
            f"print(json.dumps({{'status': {{'token': 'stale' if first else {source.token!r}}}}}))"
        )
    )
    with ThreadPoolExecutor(8) as pool:
        assert {user["username"] for user in pool.map(who, [cluster] * 8)} == {"admin"}
    assert runs.read_text() == "xx"


def test_exec_plugin_may_give_a_certificate(source, signed_in, plugin):
    source.sandbox._authority.issue("linus")
    status = {
        "clientCertificateData": (source.folder / "linus.crt").read_text(),
        "clientKeyData": (source.folder / "linus.key").read_text(),
    }
    assert (
        who(signed_in(plugin(f"print(json.dumps({{'status': {status!r}}}))")))["username"]
        == "linus"
    )


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("sys.exit('please log in')", "failed with status 1. please log in"),
        ("print('token-by-mistake')", "printed no valid ExecCredential"),
        ("time.sleep(30)", "gave no answer"),
    ],
)
def test_a_failing_exec_plugin_is_an_error(signed_in, plugin, program, message, monkeypatch):
    monkeypatch.setattr(exec_plugin, "SILENT_SECONDS", 3)
    with pytest.raises(kbackup.ClusterError, match=message) as caught:
        who(signed_in(plugin(program)))
    assert "token-by-mistake" not in str(caught.value)


def test_a_device_code_is_shown_while_the_plugin_waits(
    source, signed_in, plugin, tmp_path, monkeypatch
):
    """A notebook shows `sys.stderr`, and not the kernel's own standard error."""
    monkeypatch.setattr(sys, "stderr", shown := io.StringIO())
    entered = tmp_path / "entered"
    cluster = signed_in(
        plugin(
            "os.write(2, b'Enter the code WDJB-MJHT: ')\n"
            f"while not os.path.exists({str(entered)!r}): time.sleep(0.05)\n"
            f"print(json.dumps({{'status': {{'token': {source.token!r}}}}}))"
        )
    )
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(who, cluster)
        try:
            eventually(lambda: "WDJB-MJHT" in shown.getvalue())
        finally:
            entered.touch()
        assert asking.result()["username"] == "admin"
    assert source.token not in shown.getvalue()


@pytest.mark.parametrize("other", ["certificate", "token"])
def test_a_plugin_does_not_run_beside_another_credential(
    source, signed_in, plugin, tmp_path, other
):
    source.sandbox._authority.issue("edsger")
    files = {"client-certificate": "edsger.crt", "client-key": "edsger.key"}
    given = {name: str(source.folder / file) for name, file in files.items()}
    user = plugin(f"open({str(tmp_path / 'ran')!r}, 'w')")
    cluster = signed_in(user | (given if other == "certificate" else {"token": source.token}))
    assert who(cluster)["username"] == who_by_kubectl(tmp_path / "config")
    assert not (tmp_path / "ran").exists()


def test_basic_authentication_is_sent(source, proxy, signed_in):
    through = proxy(source)
    hit = through.inject(lambda r: True, lambda r: r.refuse(403))
    with pytest.raises(kbackup.ClusterError):
        who(signed_in({"username": "a", "password": "b"}, server=through.url))
    assert hit[0].headers["Authorization"] == f"Basic {make.b64('a:b')}"


def test_in_cluster_account(source, ns, tmp_path, monkeypatch):
    shutil.copy(source.folder / "ca.crt", tmp_path)
    (tmp_path / "token").write_text(source.token_of(ns, "default"))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT_FOLDER", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", source.server.rpartition(":")[2])
    assert who(kbackup.Cluster())["username"] == f"system:serviceaccount:{ns}:default"


def test_from_api_client_inside_an_event_loop(source, ns, save):
    source.create(ns, make.config_map("a"))
    client = kubernetes.config.new_client_from_config(str(source.kubeconfig), persist_config=False)

    async def inside():
        return save(cluster=kbackup.Cluster.from_api_client(client))

    assert "ConfigMap/a" in contents(asyncio.run(inside()))


def test_certificates_are_checked(source, target, signed_in):
    user = {"token": source.token}
    foreign = {
        "certificate-authority-data": target.config["clusters"][0]["cluster"][
            "certificate-authority-data"
        ]
    }
    for wrong in (foreign, {"tls-server-name": "other.example.com"}):
        with pytest.raises(kbackup.ClusterError, match="certificate verify failed"):
            who(signed_in(user, **wrong))
    assert (
        who(signed_in(user, **foreign, **{"insecure-skip-tls-verify": True}))["username"] == "admin"
    )
    assert who(signed_in(user, **{"tls-server-name": "localhost"}))["username"] == "admin"


def test_bad_kubeconfigs_are_named_without_their_secrets(tmp_path):
    with pytest.raises(kbackup.ClusterError, match="No cluster is configured"):
        kbackup.Cluster()
    with pytest.raises(kbackup.UsageError, match="does not exist"):
        kbackup.Cluster(tmp_path / "absent")
    (tmp_path / "broken").write_text("users:\n- user: {token: s3cret-token\n")
    with pytest.raises(kbackup.ClusterError, match="line") as caught:
        kbackup.Cluster(tmp_path / "broken")
    assert "s3cret" not in str(caught.value)
