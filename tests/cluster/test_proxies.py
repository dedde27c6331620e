"""Proxies and keepalives. kubectl is the authority on what goes through a proxy."""

import socket

import kubernetes
import pytest

import kbackup
from kbackup._cluster import pools
from kbackup._cluster.cluster import client_of
from kbackup._cluster.proxies import proxy_from_environment
from tests.support.signing_in import who, who_by_kubectl
from tests.support.tunnels import Tunnel

# If it is looked up at all, a name under localhost stays on this machine.
HOST = "api.prod.localhost"
BEHIND = {"tls-server-name": "localhost"}
WATCH = {"watch": 1, "resourceVersion": "0"}


@pytest.fixture(autouse=True)
def _no_proxy_of_the_machine(monkeypatch):
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_the_proxy_gets_the_name_and_the_login(source, signed_in, tmp_path, scheme):
    with Tunnel(source, scheme) as tunnel:
        server = source.server.replace("127.0.0.1", HOST)
        proxy = {"proxy-url": f"{scheme}://me:p%40ss%3A1@{tunnel.address}"}
        cluster = signed_in({"token": source.token}, server=server, **BEHIND, **proxy)
        assert who_by_kubectl(tmp_path / "config") == who(cluster)["username"] == "admin"
        connection, _ = client_of(cluster).transport.connected()
        connection.close()
        lines = client_of(cluster).transport.lines("/api/v1/namespaces", WATCH, 1, id)
        assert b"ADDED" in next(lines)
        lines.close()
    assert set(tunnel.asked) == {HOST}
    assert len(tunnel.logins) == len(tunnel.asked)
    assert len(set(tunnel.logins)) == 1


def test_a_proxy_of_another_authority_is_not_trusted(source, target, signed_in, tmp_path):
    with Tunnel(target, "https") as tunnel:
        cluster = signed_in({"token": source.token}, **{"proxy-url": f"https://{tunnel.address}"})
        assert who_by_kubectl(tmp_path / "config") is None
        with pytest.raises(kbackup.ClusterError, match="certificate verify failed"):
            who(cluster)
    assert not tunnel.asked


def test_no_proxy_exempts_what_it_does_for_kubectl(source, tmp_path, monkeypatch):
    port = source.server.rpartition(":")[2]
    server = f"https://{HOST}:{port}"
    config = source.kubeconfig_for(
        tmp_path / "config", {"token": source.token}, server=server, **BEHIND
    )
    entries = [
        *("", "*", "x,*", "*.prod.localhost", ".prod.localhost", "prod.localhost", f"*.{HOST}"),
        *(f".{HOST}", "rod.localhost", f"{HOST}:{port}", f"{HOST}:443", f"x, {HOST.upper()} "),
        *("api.*", f"*{HOST}", "127.0.0.0/8"),
    ]
    with Tunnel(source, "http") as tunnel:
        monkeypatch.setenv("HTTPS_PROXY", tunnel.address)
        for entry in entries:
            tunnel.asked.clear()
            who_by_kubectl(config, HTTPS_PROXY=tunnel.address, NO_PROXY=entry)
            monkeypatch.setenv("NO_PROXY", entry)
            assert bool(proxy_from_environment(server)) == bool(tunnel.asked), entry
        tunnel.asked.clear()
        assert who(kbackup.Cluster(config))["username"] == "admin"
        assert tunnel.asked == [HOST]


@pytest.mark.parametrize(
    ("entry", "server", "is_exempt"),
    [
        ("a.example:443", "https://a.example", True),
        ("a.example:443", "https://a.example:6443", False),
        ("192.0.2.0/24", "https://192.0.2.7:6443", True),
        ("192.0.2.7:6443", "https://192.0.2.7:6443", True),
        ("2.7", "https://192.0.2.7", False),
        ("2001:db8::1", "https://[2001:db8:0::1]:6443", True),
        ("[2001:db8::1]:443", "https://[2001:db8::1]:6443", False),
        ("2001:db8::/32,a/b", "https://192.0.2.7", False),
        ("", "https://localhost:6443", True),
    ],
)
def test_addresses_and_default_ports(monkeypatch, entry, server, is_exempt):
    monkeypatch.setenv("no_proxy", entry)
    monkeypatch.setenv("HTTPS_PROXY", "upper")
    monkeypatch.setenv("https_proxy", "lower")
    assert proxy_from_environment(server) == (None if is_exempt else "upper")


def test_macos_has_another_name_for_the_idle_time(monkeypatch):
    monkeypatch.delattr(socket, "TCP_KEEPIDLE", raising=False)
    monkeypatch.setattr(socket, "TCP_KEEPALIVE", 0x10, raising=False)
    assert (socket.IPPROTO_TCP, 0x10, 10) in pools.socket_options()


def test_a_watch_through_the_callers_own_client_has_keepalives(source):
    client = kubernetes.config.new_client_from_config(str(source.kubeconfig), persist_config=False)
    transport, stops = client_of(kbackup.Cluster.from_api_client(client)).transport, []
    lines = transport.lines("/api/v1/namespaces", WATCH, 5, stops.append)
    next(lines)
    connection = stops[0].__self__.connection.sock
    for level, option, _ in pools.socket_options():
        assert 0 < connection.getsockopt(level, option) <= 10
    lines.close()
