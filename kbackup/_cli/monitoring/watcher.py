"""Serving and sending the state of a running watcher."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import kbackup
from kbackup._base.errors import Error, UsageError
from kbackup._base.threads import poll
from kbackup._cli.monitoring import sending
from kbackup._cli.monitoring.metrics import Sample, as_text
from kbackup._cli.options import AlertFlags

_REPORT_SECONDS = 60
# How long to wait for the first segment, so that the first report is no false alarm.
_FIRST_SECONDS = 10


class WatchMonitor:
    """Knows the state of a watcher, from before it has started until after it has stopped."""

    def __init__(self, labels: dict[str, str], alerts: AlertFlags) -> None:
        self._labels, self._alerts = labels, alerts
        self._watch: kbackup.Watch | None = None
        self._stop = threading.Event()

    @property
    def problem(self) -> str:
        return self._watch.problem if self._watch else "it is starting"

    @property
    def sample(self) -> Sample:
        values: dict[str, float | None] = {"watch_healthy": not self.problem}
        if self._watch and (covered := self._watch.covered_until):
            values["watch_covered_timestamp_seconds"] = covered.timestamp()
            values["watch_objects"] = self._watch.object_count
        return Sample(self._labels, values)

    def follow(self, watch: "kbackup.Watch") -> None:
        self._watch = watch
        threading.Thread(target=self._keep_reporting, daemon=True, name="kbackup alerts").start()

    @contextlib.contextmanager
    def running(self, address: str | None) -> Iterator[None]:
        self._alerts.check()
        with contextlib.ExitStack() as stack:
            if address is not None:
                server = stack.enter_context(_Server(address, self))
                threading.Thread(target=server.serve_forever, daemon=True).start()
                stack.callback(server.shutdown)
            stack.callback(self._report)
            stack.callback(self._stop.set)
            yield

    def _keep_reporting(self) -> None:
        poll(lambda: not self.problem or self._stop.is_set(), _FIRST_SECONDS)
        while not self._stop.is_set():
            self._report()
            self._stop.wait(_REPORT_SECONDS)

    def _report(self) -> None:
        if self._alerts.push_gateway:
            sending.push(self._alerts.push_gateway, "watch", self.sample)
        if self._alerts.ping and not self.problem:
            sending.ping(self._alerts.ping)


class _Server(ThreadingHTTPServer):
    def __init__(self, address: str, monitor: WatchMonitor) -> None:
        host, _, port = address.rpartition(":")
        if not (port.isascii() and port.isdecimal() and 0 < int(port) < 65536):
            raise UsageError(f"--listen takes HOST:PORT or :PORT, not {address!r}.")
        self.monitor = monitor
        is_dual = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual or ":" in host else socket.AF_INET
        try:
            place = host.strip("[]"), int(port)
            listener = socket.create_server(place, family=family, dualstack_ipv6=is_dual)
        except (OSError, ValueError, TypeError) as error:
            raise Error(f"Cannot listen on {address}: {error}.") from None
        super().__init__(place, _RequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener

    def handle_error(self, *_: object) -> None:
        """Ignore errors, since a client that hangs up does not affect the watcher."""


class _RequestHandler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        monitor, path = self.server.monitor, self.path.partition("?")[0]
        status, text = 404, "There is /metrics and /healthz.\n"
        if path == "/metrics":
            status, text = 200, as_text([monitor.sample])
        elif path == "/healthz":
            problem = monitor.problem
            status, text = 503 if problem else 200, f"{problem or 'ok'}\n"
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: object) -> None:
        """Log nothing, because probes would fill the log."""
