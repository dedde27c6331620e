"""A stand-in for the kubelet's end of `exec`, as a fault of the proxy. It runs no command."""

import base64
import hashlib
import json
import threading

from tests.support import make

_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455.
PRE, POST = (f"{when}.hook.backup.velero.io/command" for when in ("pre", "post"))
HOOKS = {PRE: "freeze", POST: "thaw"}


class Execs:
    def __init__(self, proxy):
        self.cluster, self.kubeconfig = proxy.cluster, proxy.kubeconfig
        self.ran = []
        """Each command with its Pod, as "freeze db"."""
        self.during = {}
        """What to call while a command runs. It returns the command's failure, if any."""
        self.prints = b""
        self.fault = lambda request: False
        proxy.fault = self._answer

    def hold(self, command):
        """Returns an event for the command having begun, and one that lets it end, once."""
        reached, release = threading.Event(), threading.Event()

        def wait():
            del self.during[command]
            reached.set()
            release.wait(60)

        self.during[command] = wait
        return reached, release

    def _answer(self, request):
        if self.fault(request):
            return True
        if not request.path.endswith("/exec"):
            return False
        command = f"{request.query['command']} {request.path.split('/')[-2]}"
        self.ran.append(command)
        accept_websocket(request)
        failure = self.during.get(command, lambda: None)()
        status = {"status": "Failure", "message": failure} if failure else {"status": "Success"}
        for message in (b"\2" + self.prints, b"\3" + json.dumps(status).encode()):
            request._handler.wfile.write(bytes([0x82, len(message)]) + message)
        request._handler.close_connection = True
        return True


def accept_websocket(request):
    digest = hashlib.sha1((request.headers["Sec-WebSocket-Key"] + _GUID).encode()).digest()
    headers = {
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Accept": base64.b64encode(digest).decode(),
        "Sec-WebSocket-Protocol": request.headers["Sec-WebSocket-Protocol"],
    }
    request.answer(101, headers=headers)


def run_pod(kube, ns, name, annotations=HOOKS, claims=(), volumes=(), labels=None, **spec):
    """Make a Pod that seems to run, and mounts each claim as a volume of the same name."""
    mounted = [{"name": c, "persistentVolumeClaim": {"claimName": c}} for c in claims]
    pod = make.pod(name, labels, volumes=[*mounted, *volumes], **spec)
    pod["metadata"]["annotations"] = annotations
    kube.create(ns, pod)
    kube.set_status("Pod", ns, name, phase="Running")
