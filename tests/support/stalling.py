"""A balancer that keeps watches open, and passes nothing on."""

import contextlib
import threading


class Stall:
    """A fault for the proxy. It must be set before the watches begin."""

    def __init__(self, proxy):
        self._proxy, self._flowing = proxy, threading.Event()
        self._open, self._dead = set(), set()
        self._flowing.set()
        proxy.fault = self._relay

    def every_watch(self):
        """Hold back what arrives for any watch, also for a later one, until `end`."""
        self._flowing.clear()

    def open_watches(self, resource):
        """Never again pass on anything for the watches that are open now. Later ones work."""
        self._dead |= {each for each in set(self._open) if each[0].endswith(f"/{resource}")}

    def end(self):
        self._flowing.set()

    def _relay(self, request):
        if "watch" not in request.query:
            return False
        real, handler, watch = (
            request.forward(stream=True),
            request._handler,
            (request.path, object()),
        )
        self._open.add(watch)
        handler.close_connection = True
        handler.send_response(real.status)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.send_header("Connection", "close")
        handler.end_headers()
        self._proxy.streams.append(handler.connection)
        with contextlib.closing(real):
            for part in real.stream(1 << 16):
                self._pass_on(watch, b"%x\r\n%s\r\n" % (len(part), part), handler.wfile)
        self._pass_on(watch, b"0\r\n\r\n", handler.wfile)
        return True

    def _pass_on(self, watch, data, out):
        self._flowing.wait(120)
        if watch not in self._dead:
            out.write(data)
