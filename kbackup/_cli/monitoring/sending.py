"""Calling a dead man's switch, and pushing to a Pushgateway.

A failure is a warning: the missing call is itself what raises the alarm. The URLs may hold a
secret, so only their hosts are ever shown.
"""

import base64
import http.client
import logging
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from urllib.parse import unquote, urlsplit

from prometheus_client import pushadd_to_gateway

from kbackup._base.retry import Budget, with_retries
from kbackup._cli.monitoring.metrics import Sample, registry_of

log = logging.getLogger("kbackup")

_SECONDS = 5
_RETRIES = Budget(3, first_wait=0.5)


def ping(url: str) -> None:
    _send("--ping", url, "GET", {}, None)


def push(gateway: str, command: str, sample: Sample) -> None:
    """Replace only the gauges that have a value, so that a failure keeps the last success."""

    def handler(
        url: str, method: str, timeout: object, headers: Sequence[tuple[str, str]], data: bytes
    ) -> Callable[[], None]:
        return lambda: _send("--push-gateway", url, method, dict(headers), data)

    registry = registry_of([sample._replace(labels={})])
    group = {"command": command, **sample.labels}
    pushadd_to_gateway(gateway, "kbackup", registry, group, handler=handler)


def _send(flag: str, url: str, method: str, headers: dict[str, str], body: bytes | None) -> None:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), body, headers)
    request.method = method
    if login:
        basic = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")

    def call() -> None:
        with urllib.request.urlopen(request, timeout=_SECONDS) as answer:
            # urllib follows a redirect with a GET, and drops the body.
            if body is not None and answer.url != request.full_url:
                raise urllib.error.URLError("it was redirected; give the final URL")

    try:
        with_retries(call, _budget_for)
    except urllib.error.HTTPError as error:
        log.warning("%s: %s answered with HTTP %d.", flag, host, error.code)
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = getattr(error, "reason", None) or type(error).__name__
        log.warning("%s: %s was not reached: %s.", flag, host, cause)


def _budget_for(error: Exception) -> Budget | None:
    is_refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
    return _RETRIES if isinstance(error, OSError) and not is_refused else None
