"""Servers on loopback that stand beside a real API server: a faulty proxy, and a webhook."""

import base64
import contextlib
import json
import socket
import ssl
import struct
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import urllib3

import kbackup
from tests.support import make
from tests.support.kube import Refused, eventually


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    _handler: BaseHTTPRequestHandler = field(repr=False)
    _proxy: "Proxy" = field(repr=False)

    def forward(self, stream=False):
        url = self._proxy.upstream + self._handler.path
        headers = urllib3.HTTPHeaderDict(self.headers)
        return self._proxy.pool.request(
            self.method,
            url,
            body=self.body or None,
            headers=headers,
            retries=False,
            preload_content=not stream,
        )

    def answer(self, status, body=b"", headers=None, length=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._handler.send_response(status)
        given = urllib3.HTTPHeaderDict(headers or {"Content-Type": "application/json"})
        given.discard("Transfer-Encoding")
        if self.method != "HEAD":
            given["Content-Length"] = str(len(body) if length is None else length)
        for name, value in given.items():
            self._handler.send_header(name, value)
        self._handler.end_headers()
        self._handler.wfile.write(body)
        return True

    def refuse(self, status, message="injected fault", headers=None, **more):
        return self.answer(
            status, {"kind": "Status", "code": status, "message": message, **more}, headers
        )

    def reset(self):
        self._handler.connection.setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        self._handler.close_connection = True
        return True

    def lose_answer(self):
        self.forward()
        return self.reset()

    def cut_short(self):
        real = self.forward()
        self.answer(real.status, real.data[: len(real.data) // 2], real.headers, len(real.data))
        return self.reset()

    def relay(self):
        if "watch" not in self.query:
            real = self.forward()
            real.headers.discard("Content-Encoding")  # urllib3 has decoded it.
            return self.answer(real.status, real.data, real.headers)
        real, out = self.forward(stream=True), self._handler.wfile
        self._handler.close_connection = True
        self._handler.send_response(real.status)
        self._handler.send_header("Transfer-Encoding", "chunked")
        self._handler.send_header("Connection", "close")
        self._handler.end_headers()
        self._proxy.streams.append(self._handler.connection)
        with contextlib.closing(real):
            for part in real.stream(1 << 16):
                out.write(b"%x\r\n%s\r\n" % (len(part), part))
        out.write(b"0\r\n\r\n")
        return True


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handle, certificates=None):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def serve(self):
                handle(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))

            do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        if certificates:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificates / "server.crt", certificates / "server.key")
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self.url = f"http{'s' * bool(certificates)}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """Clients are killed, and connections reset, on purpose."""

    def close(self):
        self.shutdown()
        self.socket.close()


class Proxy:
    """Passes requests on to a Kube or a URL, unless `fault(request)` returns true."""

    def __init__(self, upstream, kubeconfig=None):
        self.requests, self.streams = [], []
        self.fault = lambda request: False
        folder = None if isinstance(upstream, str) else upstream.folder
        self.upstream = upstream.server if folder else upstream
        self.pool = urllib3.PoolManager(
            maxsize=512, **({"ca_certs": str(folder / "ca.crt")} if folder else {})
        )
        self._server = _Server(self._handle, folder)
        self.url = self._server.url
        if folder:
            self.kubeconfig = upstream.kubeconfig_for(
                kubeconfig, {"token": upstream.token}, server=self.url
            )

    def _handle(self, handler, body):
        path, _, query = handler.path.partition("?")
        headers = urllib3.HTTPHeaderDict(handler.headers.items())
        headers.discard("Expect")
        request = Request(
            handler.command, path, dict(parse_qsl(query)), headers, body, handler, self
        )
        self.requests.append(request)
        if not self.fault(request):
            request.relay()

    @property
    def cluster(self):
        return kbackup.Cluster(self.kubeconfig)

    @property
    def writes(self):
        return [r for r in self.requests if r.method != "GET" and "dryRun" not in r.query]

    def inject(self, matches, fault, times=1):
        """Returns the list of the requests that were hit."""
        hit, lock = [], threading.Lock()

        def maybe(request):
            with lock:
                if len(hit) >= times or not matches(request):
                    return False
                hit.append(request)
            return fault(request)

        self.fault = maybe
        return hit

    def drop_watches(self):
        while self.streams:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.streams.pop(), socket.SHUT_RDWR)

    def close(self):
        self.drop_watches()
        self._server.close()


@contextlib.contextmanager
def admission(kube, namespace, judge, resources, kind="Validating"):
    """A real webhook. `judge(request)` returns a refusal, a JSON Patch or None."""
    called = threading.Event()

    def handle(handler, body):
        review = json.loads(body)
        request = review.pop("request")
        is_probe = request.get("name") == "probe"
        verdict = "probe" if is_probe else judge(request)
        response = {"uid": request["uid"], "allowed": not isinstance(verdict, str)}
        if isinstance(verdict, list):
            response |= {"patchType": "JSONPatch", "patch": make.b64(json.dumps(verdict))}
        elif verdict:
            response["status"] = {"message": verdict}
        called.set()
        Request("POST", "", {}, {}, b"", handler, None).answer(
            200, {**review, "response": response}
        )

    def is_in_force():
        with contextlib.suppress(Refused):
            kube.request("POST", kube.path("PodTemplate", namespace), probe, dryRun="All")
        return called.is_set()

    probe = make.any("v1", "PodTemplate", "probe", template={"spec": make.pod_spec()})
    server = _Server(handle, kube.folder)
    authority = base64.b64encode((kube.folder / "ca.crt").read_bytes()).decode()
    client = {"url": server.url, "caBundle": authority}
    try:
        with kube.having(make.webhook(namespace, client, [*resources, "podtemplates"], kind)):
            eventually(is_in_force)
            yield
    finally:
        server.close()
