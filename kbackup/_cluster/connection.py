"""A connection pool and the headers that authenticate it."""

import hashlib
import re
import threading
import time
from pathlib import Path
from typing import Any, Protocol

import urllib3

from kbackup._base.errors import ClusterError
from kbackup._cluster.credentials import Credential, fetch_credential, impersonation_headers
from kbackup._cluster.kubeconfig import KubeContext, pem
from kbackup._cluster.pools import Tls, close_connections, new_pool, pool_like
from kbackup._cluster.proxies import is_loopback

Headers = list[tuple[str, str]]

_EXPIRY_MARGIN_SECONDS = 10
_HEADER_VALUE = re.compile(r"[\t -~\xa0-\xff]*")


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

    def close(self) -> None:
        """Close the connections. A later request opens new ones."""

    def for_kubeconfig(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the cluster and the user of a kubeconfig that connects in the same way."""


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

    def close(self) -> None:
        if self._pool:
            close_connections(self._pool)

    def for_kubeconfig(self) -> tuple[dict[str, Any], dict[str, Any]]:
        user = dict(self._context.user)
        # A refresh through the copy could spend the refresh token of the original.
        if user.pop("auth-provider", None):
            user |= _token_in(self.session()[1])
        return {**self._context.cluster, "server": self.server}, user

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
        insecure = bool(cluster.get("insecure-skip-tls-verify"))
        tls = Tls(self._authority, credential.certificate, cluster.get("tls-server-name"), insecure)
        return new_pool(self.name, self.server, tls, cluster.get("proxy-url"))


class ApiClientConnection:
    """Borrows the settings and credentials of a `kubernetes.client.ApiClient`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._pool = pool_like(client.rest_client.pool_manager)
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
        return self._pool, headers + own

    def refresh(self, rejected: Headers) -> None:
        """Do nothing: the client's own hook runs before every request."""

    def close(self) -> None:
        close_connections(self._pool)

    def for_kubeconfig(self) -> tuple[dict[str, Any], dict[str, Any]]:
        settings = self._client.configuration
        cluster = {
            "server": self.server,
            "certificate-authority": settings.verify_ssl and _absolute(settings.ssl_ca_cert),
            "insecure-skip-tls-verify": not settings.verify_ssl,
            "proxy-url": settings.proxy,
            "tls-server-name": getattr(settings, "tls_server_name", None),
        }
        user = {
            "client-certificate": _absolute(settings.cert_file),
            "client-key": _absolute(settings.key_file),
            "as": self._client.default_headers.get("Impersonate-User"),
            **_token_in(self.session()[1]),
        }
        return _given(cluster), _given(user)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


def _absolute(path: str | None) -> str | None:
    return path and str(Path(path).absolute())


def _token_in(headers: Headers) -> dict[str, Any]:
    found = (value.partition(" ") for name, value in headers if name.lower() == "authorization")
    return next(({"token": token} for scheme, _, token in found if scheme.lower() == "bearer"), {})


def _fingerprint(server: str, authority: bytes | None) -> str:
    return hashlib.sha256(server.encode() + (authority or b"")).hexdigest()[:32]


def _is_remote(server: str) -> bool:
    """Return whether the server is off loopback, where gzip is of use."""
    try:
        return not is_loopback(urllib3.util.parse_url(server).host or "")
    except ValueError:
        raise ClusterError(f"The server address {server!r} is not a URL.") from None
