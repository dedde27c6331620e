"""The legacy OIDC provider, against an issuer that hands out the cluster's own account tokens."""

import base64
import json
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest
import yaml

import kbackup
from tests.support import make
from tests.support.kube import eventually
from tests.support.signing_in import who, who_by_kubectl

EXPIRED = "e30." + base64.urlsafe_b64encode(b'{"exp":1000}').decode() + ".e30"


class Issuer(BaseHTTPRequestHandler):
    """Takes each refresh token once, and the client's login in one place only."""

    def do_GET(self):
        self.server.requests.append(self.path)
        self.answer(200, {"token_endpoint": f"{self.server.url}/token"})

    def do_POST(self):
        issuer = self.server
        issuer.requests.append(self.path)
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if issuer.wants_header:
            is_known = self.headers["Authorization"] == f"Basic {make.b64('kube:' + issuer.secret)}"
        else:
            is_known = [form.get("client_id"), form.get("client_secret", "")] == [
                "kube",
                issuer.secret,
            ]
        if not is_known or form["refresh_token"] != f"refresh-{issuer.turn}":
            return self.answer(400, {"error": "invalid_grant", "error_description": str(form)})
        issuer.turn += 1
        tokens = {"id_token": issuer.token, "refresh_token": f"refresh-{issuer.turn}"}
        return self.answer(200, {"access_token": "unused", **tokens})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(json.dumps(body))))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer(source, ns):
    eventually(lambda: source.get("ServiceAccount", ns, "default"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(source.folder / "server.crt", source.folder / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"https://127.0.0.1:{server.server_port}"
        server.requests, server.turn, server.secret, server.wants_header = [], 0, "", False
        server.token, server.user = source.token_of(ns, "default"), f"system:serviceaccount:{ns}"
        server.user += ":default"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def expired(source, issuer, tmp_path):
    def write(**changes):
        config = {
            "idp-issuer-url": issuer.url,
            "idp-certificate-authority": str(source.folder / "ca.crt"),
            "client-id": "kube",
            "client-secret": issuer.secret,
            "id-token": EXPIRED,
            "refresh-token": f"refresh-{issuer.turn}",
        }
        kept = {name: value for name, value in (config | changes).items() if value}
        user = {"auth-provider": {"name": "oidc", "config": kept}}
        return source.kubeconfig_for(tmp_path / "config", user)

    return write


def tokens_in(path):
    config = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    return config["id-token"], config["refresh-token"]


@pytest.mark.parametrize("wants_header", [True, False])
@pytest.mark.parametrize("secret", ["", "s3cret"])
def test_the_refresh_is_kubectls(issuer, expired, secret, wants_header):
    issuer.secret, issuer.wants_header = secret, wants_header
    assert who_by_kubectl(expired()) == issuer.user
    by_kubectl, issuer.requests = issuer.requests, []
    config = expired()
    assert who(kbackup.Cluster(config))["username"] == issuer.user
    assert tokens_in(config) == (issuer.token, "refresh-2")
    assert who_by_kubectl(config) == issuer.user
    assert issuer.requests == by_kubectl


def test_an_untrusted_issuer_gets_no_request(issuer, expired):
    config = expired(**{"idp-certificate-authority": ""})
    assert who_by_kubectl(config) is None
    with pytest.raises(kbackup.ClusterError, match=r"OIDC .*certificate verify failed"):
        who(kbackup.Cluster(config))
    assert issuer.requests == []


def test_a_token_that_kubectl_refreshed_meanwhile_is_taken(issuer, expired):
    cluster = kbackup.Cluster(config := expired())
    assert who_by_kubectl(config) == who(cluster)["username"]
    assert issuer.turn == 1


def test_the_rest_of_the_file_stays(issuer, expired, tmp_path):
    config = expired()
    text = yaml.safe_dump(json.loads(config.read_text()))
    extension = "extensions:\n- extension:\n    at: 2024-01-02T03:04:05Z\n  name: x\n"
    config.write_bytes((text + extension).encode("utf-8-sig"))
    config.chmod(0o640)
    (tmp_path / "link").symlink_to(config)
    assert who(kbackup.Cluster(tmp_path / "link"))["username"] == issuer.user
    assert (tmp_path / "link").is_symlink()
    assert config.stat().st_mode & 0o777 == 0o640
    assert config.read_text().endswith(extension)
    assert tokens_in(config)[1] == "refresh-1"


def test_a_file_that_cannot_be_written_is_a_warning(issuer, expired, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(os, "replace", refuse)
    assert who(kbackup.Cluster(config := expired()))["username"] == issuer.user
    assert "Read-only file system" in caplog.text
    assert tokens_in(config) == (EXPIRED, "refresh-0")


@pytest.mark.parametrize(
    ("token", "message"), [("", "no refresh-token"), ("used-up", "HTTP 400 invalid_grant")]
)
def test_a_failed_refresh_says_why(expired, token, message):
    with pytest.raises(kbackup.ClusterError, match=f"{message}.*Log in again") as caught:
        who(kbackup.Cluster(expired(**{"refresh-token": token})))
    assert "used-up" not in str(caught.value)
