"""Forward proxies on loopback that lead to one server, whatever name is asked for."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading


class Tunnel(socketserver.ThreadingTCPServer):
    """Speaks SOCKS 5 or HTTP's CONNECT. `asked` has each host, and `logins` each login."""

    daemon_threads = True
    idle_seconds = None
    """After which it cuts a connection, as a load balancer does."""

    def __init__(self, kube, scheme):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scheme, self.asked, self.logins = scheme, [], []
        self.upstream = ("127.0.0.1", int(kube.server.rpartition(":")[2]))
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(kube.folder / "server.crt", kube.folder / "server.key")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            client = self.request
            if self.server.scheme == "https":
                client = stack.enter_context(self.server.tls.wrap_socket(client, server_side=True))
            read = stack.enter_context(client.makefile("rb"))
            (self._socks if self.server.scheme == "socks5" else self._connect)(client, read)
            upstream = stack.enter_context(socket.create_connection(self.server.upstream))
            other = {client: upstream, upstream: client}
            while ready := select.select(list(other), [], [], self.server.idle_seconds)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    break
                other[ready[0]].sendall(data)

    def _connect(self, client, read):
        self.server.asked.append(read.readline().split()[1].decode().rpartition(":")[0])
        while line := read.readline().strip():
            if line.lower().startswith(b"proxy-authorization"):
                self.server.logins.append(line.split()[-1].decode())
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")

    def _socks(self, client, read):
        def counted():
            return read.read(read.read(1)[0])

        read.read(1)
        if 2 in counted():
            client.sendall(b"\5\2")
            read.read(1)
            self.server.logins.append(f"{counted().decode()}:{counted().decode()}")
            client.sendall(b"\1\0")
        else:
            client.sendall(b"\5\0")
        is_name = read.read(4)[3] == 3
        self.server.asked.append(counted().decode() if is_name else socket.inet_ntoa(read.read(4)))
        read.read(2)
        client.sendall(b"\5\0\0\1" + bytes(6))
