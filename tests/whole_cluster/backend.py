"""A webhook behind a Service. The API server dials the Service's address, which is on loopback."""

import contextlib
import datetime
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import make

SIDECAR = {"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": "s"}}


def _certificate(host):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=backend"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem), private


class Backend(ThreadingHTTPServer):
    """Injects a sidecar into Pods, but only while `is_up`."""

    def __init__(self, namespace, address, folder):
        super().__init__((address, 0), _Handler)
        self.namespace, self.address, self.is_up = namespace, address, False
        self.certificate, key = _certificate(f"injector.{namespace}.svc")
        (folder / "backend.pem").write_bytes(self.certificate + key)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "backend.pem")
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """The API server drops its connections."""

    def workload(self):
        service = make.service("injector", [{"port": self.server_port}], clusterIP=self.address)
        return make.deployment("injector", replicas=1), service

    def configuration(self, resources, kind="Mutating", **more):
        service = {"namespace": self.namespace, "name": "injector", "port": self.server_port}
        service["path"] = "/mutate" if kind == "Mutating" else "/validate"
        client = {"service": service, "caBundle": make.b64(self.certificate.decode())}
        configuration = make.webhook(self.namespace, client, resources, kind)
        configuration["webhooks"][0] |= {"name": f"{kind.lower()}.example.com", **more}
        return configuration

    @contextlib.contextmanager
    def kubelet(self, kube, is_ready=lambda: True, answers=True):
        """Makes the backend's Pod ready once it exists, and `is_ready()`."""
        stop = threading.Event()

        def run():
            while not stop.wait(0.05):
                pods = kube.list("Pod", self.namespace, labelSelector="app=injector")
                if pods and is_ready():
                    self.is_up = answers
                    ready = [{"type": "Ready", "status": "True"}]
                    name = pods[0]["metadata"]["name"]
                    kube.set_status("Pod", self.namespace, name, phase="Running", conditions=ready)
                    return

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = {"uid": request["uid"], "allowed": True}
        if (request["kind"]["kind"], request["operation"]) == (
            "Pod",
            "CREATE",
        ) and "mutate" in self.path:
            response |= {"patchType": "JSONPatch", "patch": make.b64(json.dumps([SIDECAR]))}
        body = json.dumps({**review, "response": response}).encode()
        self.send_response(200 if self.server.is_up else 503)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
