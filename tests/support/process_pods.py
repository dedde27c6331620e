"""A stand-in for a kubelet: Pods seem ready, and `exec` runs its command as a process.

The command starts in a folder that stands for the Pod's first claim, or else for its emptyDir.
"""

import contextlib
import json
import math
import os
import selectors
import ssl
import struct
import subprocess
import threading
from selectors import EVENT_READ, EVENT_WRITE
from urllib.parse import parse_qs, urlsplit

from websocket import ABNF

from kbackup._kube.manifests import each
from tests.support.execs import accept_websocket
from tests.support.kube import Refused

_BUFFERED = 1 << 20


class ProcessPods:
    def __init__(self, kube, proxy, folders, root):
        self.kube, self.proxy, self._folders, self._root = kube, proxy, folders, root
        self.claim = folders.claim
        self.cluster, self.kubeconfig = proxy.cluster, proxy.kubeconfig
        self.runs = lambda pod: False
        """Tells which Pods to start."""
        self.ran = []
        """The Pod and the container of each exec."""
        self.processes = []
        self.environment = {}
        """The variables that the containers got at their start."""
        self.cut_output_after = self.cut_input_after = math.inf
        """After so many bytes the stream ends, with a status of success."""
        self.fault = lambda request: False
        proxy.fault = self._answer

    @contextlib.contextmanager
    def running(self):
        stop = threading.Event()
        thread = threading.Thread(target=self._start_pods, args=[stop])
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()

    def folder(self, ns, name):
        pod = self.kube.get("Pod", ns, name)
        if claim := next(each(pod, "spec", "volumes", "persistentVolumeClaim"), None):
            return self._folders.folder(ns, claim["claimName"])
        (folder := self._root / pod["metadata"]["uid"]).mkdir(exist_ok=True)
        return folder

    def _start_pods(self, stop):
        while not stop.wait(0.1):
            for pod in self.kube.list("Pod", fieldSelector="status.phase=Pending"):
                ns, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
                if "kbackup.io/mover" not in pod["metadata"].get("labels", {}) and self.runs(pod):
                    ready = [{"type": "Ready", "status": "True"}]
                    with contextlib.suppress(Refused):
                        self.kube.set_status("Pod", ns, name, phase="Running", conditions=ready)

    def _answer(self, request):
        if self.fault(request):
            return True
        if not request.path.endswith("/exec"):
            return False
        *_, ns, _, name, _ = request.path.split("/")
        query = parse_qs(urlsplit(request._handler.path).query, keep_blank_values=True)
        self.ran.append((name, query["container"][0]))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            query["command"],
            cwd=self.folder(ns, name),
            env=os.environ | self.environment,
            start_new_session=True,
            bufsize=0,
            **pipes,
        )
        self.processes.append(process)
        accept_websocket(request)
        request._handler.close_connection = True
        with process, contextlib.suppress(OSError):
            try:
                _Bridge(request._handler.connection, process, self).run()
            finally:
                process.stdin.close()
                process.wait()  # Like a runtime, it leaves the output open until the end.
        return True


class _Bridge:
    def __init__(self, connection, process, limits):
        self.connection, self.process = connection, process
        self.output_left, self.input_left = limits.cut_output_after, limits.cut_input_after
        self.received, self.to_process, self.to_client = bytearray(), bytearray(), bytearray()
        self.channels = {process.stdout: 1, process.stderr: 2}

    def run(self):
        connection, stdin = self.connection, self.process.stdin
        connection.setblocking(False)
        os.set_blocking(stdin.fileno(), False)
        while self.channels and self.output_left > 0 and (self.input_left > 0 or self.to_process):
            wants_input = len(self.to_process) < _BUFFERED and self.input_left > 0
            reading = [*self.channels] * (len(self.to_client) < _BUFFERED)
            writing = [connection] * bool(self.to_client) + [stdin] * bool(self.to_process)
            readable, writable = _ready(reading + [connection] * wants_input, writing)
            with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError):
                if connection in writable:
                    del self.to_client[: connection.send(self.to_client[:16384])]
                if connection in readable and not self._receive():
                    return
            if stdin in writable:
                with contextlib.suppress(BrokenPipeError):
                    del self.to_process[: stdin.write(self.to_process[:65536]) or 0]
            for pipe in set(readable) & set(self.channels):
                self._relay(pipe)
        self._queue(3, json.dumps({"status": "Success"}).encode())
        connection.setblocking(True)
        connection.sendall(self.to_client)

    def _relay(self, pipe):
        if data := pipe.read(32768):
            if pipe is self.process.stdout:
                data = data[: min(len(data), self.output_left)]
                self.output_left -= len(data)
            self._queue(self.channels[pipe], data)
        else:
            del self.channels[pipe]
            self.input_left = 0  # As in containerd, the end of any output ends the input.

    def _queue(self, channel, data):
        self.to_client += ABNF(1, 0, 0, 0, ABNF.OPCODE_BINARY, 0, bytes([channel]) + data).format()

    def _receive(self):
        if not (data := self.connection.recv(1 << 16)):
            return False
        self.received += data
        while frame := _first_frame(self.received):
            if frame[0] == ABNF.OPCODE_BINARY:
                data = frame[1][1:][: max(0, min(len(frame[1]), self.input_left))]
                self.input_left -= len(data)
                self.to_process += data
        return True


def _ready(reading, writing):
    """Wait as `select` does, which cannot take the high descriptors of a long run."""
    with selectors.PollSelector() as selector:
        for file in {*reading, *writing}:
            selector.register(
                file, EVENT_READ * (file in reading) | EVENT_WRITE * (file in writing)
            )
        found = selector.select()
    return [[k.fileobj for k, has in found if has & event] for event in (EVENT_READ, EVENT_WRITE)]


def _first_frame(buffer):
    """Remove a whole frame from the buffer, and return its opcode and data."""
    size = buffer[1] & 127 if len(buffer) > 1 else 127
    start = {126: 8, 127: 14}.get(size, 6)
    if len(buffer) < start:
        return None
    if size > 125:
        (size,) = struct.unpack_from("!H" if size == 126 else "!Q", buffer, 2)
    if len(buffer) < start + size:
        return None
    data = ABNF.mask(bytes(buffer[start - 4 : start]), bytes(buffer[start : start + size]))
    opcode = buffer[0] & 15
    del buffer[: start + size]
    return opcode, data
