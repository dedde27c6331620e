"""Connection pools, with their TLS settings, proxy and keepalives."""

import copy
import functools
import socket
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import urllib3

from kbackup._base.errors import ClusterError
from kbackup._base.stopping import abortable
from kbackup._cluster.proxies import proxy_from_environment

# A continuous backup holds one connection for each type. Idle slots cost nothing.
_POOL_SIZE = 1024

_local = threading.local()


@dataclass(frozen=True)
class Tls:
    """The CA to trust, and the client certificate and key. The default CA is the system's."""

    authority: bytes | None = None
    certificate: tuple[bytes, bytes] | None = field(default=None, repr=False)
    server_name: str | None = None
    insecure: bool = False


def new_pool(context: str, url: str, tls: Tls, proxy: str | None = None) -> urllib3.PoolManager:
    """Return a pool for this URL, through the proxy or else the environment's.

    Errors name `context`.
    """
    options: dict[str, Any] = {"maxsize": _POOL_SIZE, "socket_options": socket_options()}
    if url.startswith("https://"):
        options["ssl_context"] = _ssl_context(context, tls)
        options["server_hostname"] = tls.server_name
        if tls.insecure:
            options["cert_reqs"] = ssl.CERT_NONE
    proxy = proxy or proxy_from_environment(url)
    if not proxy:
        return _adapted(urllib3.PoolManager(**options))
    try:
        address = proxy if "://" in proxy else f"http://{proxy}"
        return _adapted(_through(address, context, tls, options))
    except ValueError:  # Its text would quote the URL, which may hold a password.
        raise ClusterError(f"The proxy of the context {context!r} is not a URL.") from None


def pool_like(theirs: urllib3.PoolManager) -> urllib3.PoolManager:
    """Return a pool with the same TLS settings and proxy, but with connections of its own.

    A kubernetes client's pool keeps only a few, and logs a warning for each one more.
    """
    own = copy.copy(theirs)
    own.pools = type(theirs.pools)()
    own.connection_pool_kw = theirs.connection_pool_kw | {"maxsize": _POOL_SIZE, "block": False}
    return _adapted(own)


def close_connections(pool: urllib3.PoolManager) -> None:
    """Close the idle connections now, and the others when their requests end."""
    hosts = [pool.pools.get(key) for key in pool.pools.keys()]  # noqa: SIM118
    pool.clear()
    for each in filter(None, hosts):
        each.close()


@contextmanager
def abortable_request() -> Iterator[None]:
    """Hang up on the block's request if its work is given up, rather than wait for a timeout."""
    sockets: list[socket.socket] = []

    def abort() -> None:
        for each in sockets:
            socket.socket.shutdown(each, socket.SHUT_RDWR)  # Beneath TLS, which is being read.

    _local.sockets = sockets
    try:
        with abortable(abort):
            yield
    finally:
        _local.sockets = None


def _adapted(pool: urllib3.PoolManager) -> urllib3.PoolManager:
    classes: dict[str, Any] = pool.pool_classes_by_scheme
    pool.pool_classes_by_scheme = {scheme: _pool_class(each) for scheme, each in classes.items()}
    return pool


@functools.cache
def _pool_class(plain_pool: Any) -> Any:
    """Return a pool class whose connections send a request in one piece, and can be aborted."""
    plain = plain_pool.ConnectionCls

    def request(connection: Any, *arguments: Any, **options: Any) -> None:
        # urllib3 sends the headers and the body apart, which wakes the server twice for each write.
        parts: list[bytes] = []
        connection.send = parts.append
        try:
            plain.request(connection, *arguments, **options)
        finally:
            del connection.send
        connection.send(b"".join(parts))

    def getresponse(connection: Any) -> Any:
        if (sockets := getattr(_local, "sockets", None)) is not None:
            # TLS through an HTTPS proxy wraps the socket once more.
            sockets.append(getattr(connection.sock, "socket", connection.sock))
        return plain.getresponse(connection)

    own = type(plain.__name__, (plain,), {"request": request, "getresponse": getresponse})
    return type(plain_pool.__name__, (plain_pool,), {"ConnectionCls": own})


def socket_options() -> list[tuple[int, int, int]]:
    """Return keepalive options that detect a lost peer within 25 s.

    Silence does not show that, because a healthy watch is silent too.
    """
    idle = "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE"  # macOS
    wanted = {idle: 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_NODELAY": 1}
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    for name, value in wanted.items():
        if hasattr(socket, name):
            options.append((socket.IPPROTO_TCP, getattr(socket, name), value))
    return options


def keep_alive(response: urllib3.BaseHTTPResponse) -> None:
    """Turn keepalives on for this answer's connection, which may be from the caller's own pool."""
    with socket.fromfd(response.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate:
        for option in socket_options():
            duplicate.setsockopt(*option)


def _through(proxy: str, context: str, tls: Tls, options: dict[str, Any]) -> urllib3.PoolManager:
    url = urllib3.util.parse_url(proxy)
    if (url.scheme or "").startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager

        user, _, password = (url.auth or "").partition(":")
        # The proxy resolves the name, which may exist only behind it.
        scheme = "socks5h" if url.scheme == "socks5" else url.scheme
        address = url._replace(scheme=scheme, auth=None).url
        return SOCKSProxyManager(
            address, unquote(user) or None, unquote(password) or None, **options
        )
    if url.scheme == "https":
        options["proxy_ssl_context"] = _ssl_context(context, tls)
        options["proxy_ssl_context"].load_default_certs()
    headers = urllib3.make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def _ssl_context(context: str, tls: Tls) -> ssl.SSLContext:
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls.insecure:
            made.check_hostname, made.verify_mode = False, ssl.CERT_NONE
        elif tls.authority:
            # PEM is ASCII, and ssl refuses anything else, even in the comments around it.
            made.load_verify_locations(cadata=tls.authority.decode("ascii", "ignore"))
            made.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        else:
            made.load_default_certs()
        if tls.certificate:
            # ssl reads keys only from files; this one is gone again within the call.
            with tempfile.TemporaryDirectory() as folder:
                chain = Path(folder, "client.pem")
                chain.write_bytes(b"\n".join(tls.certificate))
                made.load_cert_chain(chain)
    except (ssl.SSLError, ValueError) as error:
        message = f"The context {context!r} has an unusable certificate or key: {error}."
        raise ClusterError(message) from None
    return made
