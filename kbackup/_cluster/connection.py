"""A connection pool and the headers that authenticate it."""

import hashlib
import ipaddress
import re
import socket
import ssl
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3

from kbackup._base.errors import ClusterError
from kbackup._cluster.credentials import Credential, fetch_credential, impersonation_headers, pem
from kbackup._cluster.kubeconfig import KubeContext

Headers = list[tuple[str, str]]

# A continuous backup holds one connection for each type. Idle slots cost nothing.
_POOL_SIZE = 1024
_EXPIRY_MARGIN_SECONDS = 10
_HEADER_VALUE = re.compile(r"[\t -~\xa0-\xff]*")
# A watch is silent when all is well, so only keepalives show, within 25 s, that its peer is gone.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_NODELAY": 1}
_SOCKET_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, n), v)
        for n, v in _KEEPALIVE.items()
        if hasattr(socket, n)
    ),
]


class Connection(Protocol):
    """Supplies a transport with a cluster's address, a pool and current credentials."""

    name: str
    server: str
    namespace: str | None
    fingerprint: str
    """Tells clusters apart for a caller who may not read kube-system."""
    compress: bool

    def session(self) -> tuple[urllib3.PoolManager, Headers]: ...

    def refresh(self, rejected: Headers) -> None:
        """Renew the credential, unless another thread has done so since `rejected`."""


class KubeconfigConnection:
    """Connects as a kubeconfig context says, and renews its credential before it expires."""

    def __init__(self, context: KubeContext) -> None:
        self.name = context.name
        self.namespace = context.namespace
        server = str(context.cluster["server"]).rstrip("/")
        self.server = server if "://" in server else f"https://{server}"
        self._context = context
        self._authority = pem(context.cluster, "certificate-authority")
        self.fingerprint = _fingerprint(self.server, self._authority)
        self.compress = not context.cluster.get("disable-compression") and _is_remote(self.server)
        self._lock = threading.Lock()
        self._credential = Credential(expires=0)
        self._pool: urllib3.PoolManager | None = None
        self._headers: Headers = []

    def session(self) -> tuple[urllib3.PoolManager, Headers]:
        with self._lock:
            if self._credential.expires - _EXPIRY_MARGIN_SECONDS < time.time():
                self._renew()
            assert self._pool is not None
            return self._pool, self._headers

    def refresh(self, rejected: Headers) -> None:
        with self._lock:
            if rejected is self._headers:
                self._renew()

    def _renew(self) -> None:
        credential = fetch_credential(self._context)
        if self._pool is None or credential.certificate != self._credential.certificate:
            self._pool = self._new_pool(credential)
        headers = impersonation_headers(self._context.user)
        # Like kubectl, send no credential over plain HTTP.
        if credential.authorization and self.server.startswith("https://"):
            headers.append(("Authorization", credential.authorization))
        for name, value in headers:
            if not _HEADER_VALUE.fullmatch(value):  # http.client's own error would quote it.
                raise ClusterError(
                    f"The context {self.name!r} gives {name} a line break or another character "
                    "that a header cannot hold."
                )
        self._credential, self._headers = credential, headers

    def _new_pool(self, credential: Credential) -> urllib3.PoolManager:
        cluster = self._context.cluster
        options: dict[str, Any] = {
            "maxsize": _POOL_SIZE,
            "socket_options": _SOCKET_OPTIONS,
        }
        if self.server.startswith("https://"):
            options["ssl_context"] = self._tls(credential)
            options["server_hostname"] = cluster.get("tls-server-name")
            if cluster.get("insecure-skip-tls-verify"):
                options["cert_reqs"] = ssl.CERT_NONE
        proxy = cluster.get("proxy-url") or _proxy_from_environment(self.server)
        try:
            return _proxied_pool(proxy, options) if proxy else urllib3.PoolManager(**options)
        except ValueError:  # Its text would quote the URL, which may hold a password.
            raise ClusterError(f"The proxy of the context {self.name!r} is not a URL.") from None

    def _tls(self, credential: Credential) -> ssl.SSLContext:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self._context.cluster.get("insecure-skip-tls-verify"):
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            elif self._authority:
                # PEM is ASCII, and ssl refuses anything else, even in the comments around it.
                tls.load_verify_locations(cadata=self._authority.decode("ascii", "ignore"))
                tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            else:
                tls.load_default_certs()
            if credential.certificate:
                # ssl reads keys only from files; this one is gone again within the call.
                with tempfile.TemporaryDirectory() as folder:
                    chain = Path(folder, "client.pem")
                    chain.write_bytes(b"\n".join(credential.certificate))
                    tls.load_cert_chain(chain)
        except (ssl.SSLError, ValueError) as error:
            message = f"The context {self.name!r} has an unusable certificate or key: {error}."
            raise ClusterError(message) from None
        return tls


class ApiClientConnection:
    """Borrows the pool and credentials of a `kubernetes.client.ApiClient`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._lock = threading.Lock()
        self.name = self.server = client.configuration.host.rstrip("/")
        self.namespace: str | None = None
        authority = client.configuration.ssl_ca_cert
        self.fingerprint = _fingerprint(self.server, authority and Path(authority).read_bytes())
        self.compress = _is_remote(self.server)

    def session(self) -> tuple[urllib3.PoolManager, Headers]:
        with self._lock:  # Asking for the settings runs the refresh hook, which has no lock.
            settings = self._client.configuration.auth_settings().values()
        headers = [(each["key"], each["value"]) for each in settings if each["value"]]
        own = [pair for pair in self._client.default_headers.items() if pair[0] != "User-Agent"]
        return self._client.rest_client.pool_manager, headers + own

    def refresh(self, rejected: Headers) -> None:
        """Do nothing: the client's own hook runs before every request."""


def _fingerprint(server: str, authority: bytes | None) -> str:
    return hashlib.sha256(server.encode() + (authority or b"")).hexdigest()[:32]


def _is_remote(server: str) -> bool:
    """Whether the server is off loopback, where gzip and proxies are of use."""
    try:
        host = urllib3.util.parse_url(server).host or ""
    except ValueError:
        raise ClusterError(f"The server address {server!r} is not a URL.") from None
    try:
        return not ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host != "localhost"


def _proxy_from_environment(server: str) -> str | None:
    url = urllib3.util.parse_url(server)
    proxies = getproxies()
    if not _is_remote(server) or proxy_bypass(url.netloc or ""):
        return None
    # Go also reads address ranges in NO_PROXY, and clusters rely on that.
    for exempt in proxies.get("no", "").split(","):
        try:
            address = ipaddress.ip_address((url.host or "").strip("[]"))
            if address in ipaddress.ip_network(exempt.strip(), strict=False):
                return None
        except ValueError:
            continue
    return proxies.get(url.scheme or "https")


def _proxied_pool(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    if proxy.startswith("socks"):
        try:
            from urllib3.contrib.socks import SOCKSProxyManager
        except ImportError:
            raise ClusterError("A SOCKS proxy needs PySocks: pip install PySocks.") from None
        return SOCKSProxyManager(proxy, **options)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
