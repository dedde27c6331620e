"""The one path that every request takes: limits, timeouts and retries."""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlencode

import urllib3

from kbackup._base.errors import ClusterError
from kbackup._base.retry import Budget, with_retries
from kbackup._base.threads import check_cancelled, holding, pause
from kbackup._cluster.connection import Connection, Headers
from kbackup._cluster.errors import ApiError, UnreachableError
from kbackup._cluster.pools import abortable_request, keep_alive
from kbackup._version import __version__

log = logging.getLogger("kbackup")

JSON = "application/json"

_CONNECT_SECONDS = 10
# With the backoff, a server that has answered before gets about a minute to come back from a
# restart; one that never has is given up on within a second.
_THROTTLED = Budget(12)
_SERVER_ERROR = Budget(5)
_RECONNECT = Budget(18)
_TIMED_OUT = Budget(3)
_FIRST_CONTACT = Budget(3)
_UNAUTHORIZED = Budget(2, first_wait=0)
_LONGEST_RETRY_AFTER_SECONDS = 30
_NO_RETRIES = urllib3.Retry(False, redirect=False)


class TooLarge(Exception):
    """The answer is longer than the caller is willing to hold."""


@dataclass(slots=True)
class Answer:
    """The body of a successful answer, and the server's warnings."""

    body: bytes
    warnings: list[str]


class Transport:
    """Sends requests to one cluster, within its limits on concurrency and rate."""

    def __init__(
        self, connection: Connection, concurrency: int, qps: float | None, timeout: float
    ) -> None:
        self.connection = connection
        self.concurrency = concurrency
        self._timeout = urllib3.Timeout(connect=min(_CONNECT_SECONDS, timeout), read=timeout)
        self._slots = threading.Semaphore(concurrency)
        self._interval = 1 / qps if qps else 0
        self._next_start = 0.0
        self._pace_lock = threading.Lock()
        self._has_answered = False
        self._route = lru_cache(1)(self._route_through)

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        body: bytes | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        most_bytes: int | None = None,
    ) -> Answer:
        """Send a request, and retry transient failures. Writes must be safe to repeat."""
        target, gzip = _target(path, query), self.connection.compress
        credentials: Headers = []
        lost_answer = False

        def send() -> Answer:
            nonlocal credentials
            self._pace()
            pool, credentials = self.connection.session()
            headers = _headers(credentials, accept, content_type if body else None, gzip)
            try:
                with holding(self._slots), abortable_request():
                    response = self._open(pool, method, target, headers, body, self._timeout)
                    data = _read(response, most_bytes)
            except (urllib3.exceptions.HTTPError, OSError) as error:
                raise self._unreachable(error) from error
            self._has_answered = True
            log.debug("%s %s: %d", method, target, response.status)
            if response.status >= 300:
                raise ApiError(response.status, data, response.headers.get("Retry-After"))
            return Answer(data, _warnings(response))

        def before_wait(error: Exception, seconds: float) -> float:
            nonlocal lost_answer
            log.debug("Retrying %s %s after: %s", method, target, getattr(error, "status", error))
            if not isinstance(error, ApiError) or error.status not in (401, 429):
                lost_answer = True
            elif error.status == 401:
                self.connection.refresh(credentials)
            return self._wait_after(error, seconds) if isinstance(error, ApiError) else seconds

        try:
            return with_retries(send, partial(self._budget_for, method), before_wait)
        except ApiError as error:
            if error.status == 401:
                raise ClusterError(
                    f"The cluster {self.connection.name!r} rejected the credentials (HTTP 401). "
                    "Log in again, or check the kubeconfig."
                ) from None
            error.after_lost_answer = lost_answer
            raise

    def lines(
        self,
        path: str,
        query: Mapping[str, Any],
        seconds: int,
        on_open: Callable[[Callable[[], None]], None],
    ) -> Iterator[bytes]:
        """Yield the lines of a watch that the server ends after `seconds`. The caller retries.

        Once it has begun, `on_open` gets a function that ends it from another thread.
        """
        self._pace()
        pool, credentials = self.connection.session()
        headers = _headers(credentials, JSON, None, gzip=False)
        target = _target(path, {**query, "timeoutSeconds": seconds})
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds + _CONNECT_SECONDS)
        try:
            response = self._open(pool, "GET", target, headers, None, timeout)
            if response.status == 401:
                self.connection.refresh(credentials)
            if response.status >= 300:
                raise ApiError(response.status, _read(response, None))
            try:
                keep_alive(response)
                on_open(response.shutdown)
            except BaseException:
                response.close()
                response.release_conn()
                raise
            yield from _split_lines(response)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from error

    def connected(self) -> tuple[socket.socket, Headers]:
        """Open a connection to the server, through its proxy and TLS, for another protocol."""
        pool, credentials = self.connection.session()
        own: Any = pool.connection_from_url(self.connection.server)
        try:
            # urllib3 has no public way to hand over a connection.
            connection = own._new_conn()
            connection.timeout = _CONNECT_SECONDS
            if own.proxy and own.scheme == "https":
                own._prepare_proxy(connection)
            else:
                connection.connect()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from error
        return connection.sock, credentials

    def close(self) -> None:
        self.connection.close()
        self._route.cache_clear()

    def _open(
        self,
        pool: urllib3.PoolManager,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: urllib3.Timeout,
    ) -> urllib3.BaseHTTPResponse:
        sender, base = self._route(pool)
        return sender.urlopen(
            method,
            base + target,
            body=body,
            headers=headers,
            timeout=timeout,
            retries=_NO_RETRIES,
            redirect=False,
            preload_content=False,
            assert_same_host=False,
        )

    def _route_through(
        self, pool: urllib3.PoolManager
    ) -> tuple[urllib3.PoolManager | urllib3.HTTPConnectionPool, str]:
        """Return the pool to send through, and the prefix of each target.

        Finding the host's pool for each request would cost a tenth of a restore's own time.
        """
        server = self.connection.server
        if pool.proxy:
            return pool, server
        return pool.connection_from_url(server), urllib3.util.parse_url(server).path or ""

    def _pace(self) -> None:
        check_cancelled()
        if self._interval or self._next_start > time.monotonic():
            with self._pace_lock:
                start = max(self._next_start, time.monotonic())
                self._next_start = start + self._interval
            pause(start - time.monotonic())

    def _wait_after(self, error: ApiError, backoff: float) -> float:
        asked = error.retry_after or ""
        seconds = backoff
        if asked.isdecimal():
            seconds = max(backoff, min(int(asked), _LONGEST_RETRY_AFTER_SECONDS))
        if error.status == 429:
            # The server is overloaded, so every thread holds back, not only this one.
            with self._pace_lock:
                self._next_start = max(self._next_start, time.monotonic() + seconds)
        return seconds

    def _budget_for(self, method: str, error: Exception) -> Budget | None:
        if isinstance(error, ApiError):
            return _budget_for_answer(method, error)
        if not isinstance(error, UnreachableError):
            return None
        if isinstance(_root_cause(error), ssl.SSLCertVerificationError):
            return None
        if not self._has_answered:
            return _FIRST_CONTACT
        timed_out = isinstance(error.__cause__, urllib3.exceptions.ReadTimeoutError)
        return _TIMED_OUT if timed_out else _RECONNECT

    def _unreachable(self, error: Exception) -> UnreachableError:
        cause = _root_cause(error)
        return UnreachableError(
            f"Cannot reach the cluster {self.connection.name!r} at {self.connection.server}: "
            f"{getattr(cause, 'strerror', None) or cause}."
        )


def _headers(
    credentials: Headers, accept: str, content_type: str | None, gzip: bool
) -> Mapping[str, str]:
    own = {"User-Agent": f"kbackup/{__version__}", "Accept": accept}
    if content_type:
        own["Content-Type"] = content_type
    if gzip:
        own["Accept-Encoding"] = "gzip"
    if len(credentials) <= 1:  # The usual case, and urllib3 takes a plain dict much faster.
        return dict(credentials) | own
    headers = urllib3.HTTPHeaderDict(credentials)  # Impersonation repeats a header.
    headers.update(own)
    return headers


def _target(path: str, query: Mapping[str, Any] | None) -> str:
    given = {name: value for name, value in (query or {}).items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _read(response: urllib3.BaseHTTPResponse, most_bytes: int | None) -> bytes:
    try:
        if most_bytes is None:
            return response.read()
        parts, size = [], 0
        while part := response.read(1 << 20):  # stream() would yield each small HTTP chunk.
            parts.append(part)
            size += len(part)
            if size > most_bytes:
                response.close()
                raise TooLarge
        return b"".join(parts)
    finally:
        response.release_conn()


def _split_lines(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    pending = bytearray()
    try:
        for part in response.stream(1 << 16):
            pending += part
            if b"\n" in part:
                *whole, pending = pending.split(b"\n")
                yield from map(bytes, whole)
    except BaseException:
        response.close()
        raise
    finally:
        response.release_conn()


def _budget_for_answer(method: str, error: ApiError) -> Budget | None:
    if error.status == 401:
        return _UNAUTHORIZED
    if error.status == 429 or (error.status == 503 and error.retry_after is not None):
        return _THROTTLED
    if error.is_compacted:
        return None
    # A 500 to a write is usually a webhook's, and the restore's later passes deal with it.
    if error.status in (502, 503, 504) or (error.status == 500 and method == "GET"):
        return _SERVER_ERROR
    return None


def _warnings(response: urllib3.BaseHTTPResponse) -> list[str]:
    quoted = (header.partition('"')[2] for header in response.headers.getlist("Warning"))
    return [text.removesuffix('"').replace('\\"', '"') for text in quoted]


def _root_cause(error: BaseException) -> BaseException:
    inner = error.__cause__ or next((a for a in error.args if isinstance(a, BaseException)), None)
    return _root_cause(inner) if inner else error
