"""A read-only server of restic's REST protocol, through which restic here reads a view."""

import contextlib
import logging
import os
import re
import secrets
import socketserver
import threading
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from weakref import WeakValueDictionary

import msgspec

from kbackup._archive import layout
from kbackup._archive.tampering import RESTIC_FILE
from kbackup._base.errors import StoreError
from kbackup._volumes.repositories import folder_of
from kbackup.stores import KeyMissingError
from kbackup.stores._protocol import KeyVersion
from kbackup.stores._view import PastStore

log = logging.getLogger("kbackup")

_PATH = re.compile(
    rf"/(?P<token>[0-9a-f]{{32}})/(?P<repository>{layout.REPOSITORY})/"
    r"(?:config|(?P<type>data|index|keys|locks|snapshots)/(?P<id>[0-9a-f]{64})?)"
)
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")
_READ_BY_RESTIC = re.compile(RESTIC_FILE)
_WITH_SIZES = "application/vnd.x.restic.rest.v2"

_views: WeakValueDictionary[str, PastStore] = WeakValueDictionary()
_starting = threading.Lock()


def serve(view: PastStore) -> str:
    """Return the URL of a view's volumes/, which works while the view is in use.

    Every user of this machine can reach loopback, so the URL holds a random token.
    """
    token = secrets.token_hex(16)
    _views[token] = view
    with _starting:
        return f"http://127.0.0.1:{_port(os.getpid())}/{token}/"


@cache
def _port(_process: int) -> int:
    """Start this process's server. A fork does not inherit the thread."""
    try:
        server = _RestServer(("127.0.0.1", 0), _Handler)
    except OSError as error:
        raise StoreError(f"Cannot listen on loopback, where restic reads as_of: {error}.") from None
    threading.Thread(target=server.serve_forever, daemon=True, name="kbackup view").start()
    return server.server_address[1]


class _RestServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 300

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # restic hangs up on what it no longer needs.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since each path has the token."""

    def do_GET(self) -> None:
        found = _PATH.fullmatch(self.path)
        view = _views.get(found["token"]) if found else None
        if found is None or view is None:
            self._begin(HTTPStatus.NOT_FOUND)
            return
        folder, type, id = folder_of(found["repository"]), found["type"], found["id"]
        try:
            view.versions_below(folder)  # One listing then serves all of the repository.
            if type and not id:
                self._send_listing(view, folder, type)
            else:
                name = f"data/{id[:2]}/{id}" if type == "data" else f"{type}/{id}"
                self._send_file(view, view.version_of(folder + (name if type else "config")))
        except KeyMissingError:
            self._begin(HTTPStatus.NOT_FOUND)
        except StoreError as error:
            log.warning("%s", error)
            # The store has tried again already. After a 5xx, restic would go on for 15 minutes.
            self._begin(HTTPStatus.FORBIDDEN)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        self._begin(HTTPStatus.FORBIDDEN, headers={"Connection": "close"})

    do_DELETE = do_POST

    def _send_listing(self, view: PastStore, folder: str, type: str) -> None:
        files = [
            {"name": each.key.rpartition("/")[2], "size": each.size}
            for each in view.versions_below(f"{folder}{type}/")
            if _READ_BY_RESTIC.fullmatch(each.key, len(folder))
        ]
        body = msgspec.json.encode(files)
        self._begin(HTTPStatus.OK, len(body), {"Content-Type": _WITH_SIZES})
        if self.command == "GET":
            self.wfile.write(body)

    def _send_file(self, view: PastStore, version: KeyVersion) -> None:
        part, status, headers = range(version.size), HTTPStatus.OK, {}
        if asked := _RANGE.fullmatch(self.headers.get("Range", "")):
            part = part[int(asked[1]) : int(asked[2]) + 1 if asked[2] else None]
            status = HTTPStatus.PARTIAL_CONTENT
            headers["Content-Range"] = f"bytes {part.start}-{part.stop - 1}/{version.size}"
        if not part and asked and asked[0] != "bytes=0-":
            self._begin(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
        elif not part or self.command == "HEAD":
            self._begin(HTTPStatus.OK, version.size)
        else:
            with contextlib.closing(view.live.open_version(version, part)) as stream:
                self._begin(status, len(part), headers)
                try:
                    while data := stream.read(1 << 17):
                        self.wfile.write(data)
                except StoreError:
                    self.close_connection = True  # restic sees the short answer, and asks again.

    def _begin(self, status: int, size: int = 0, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(size), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
