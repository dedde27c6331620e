"""An API server that decodes stored objects without ever acting on them.

The objects are put into etcd and deleted again before the server starts. It finds an empty
cluster, so it calls no webhook or APIService, and changes nothing. A list at the revision between
still has every object, and nothing that the server wrote.
"""

import http.client
import json
import ssl
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

from kbackup._base.errors import Error
from kbackup._base.threads import poll
from kbackup.sandbox._binaries import version_from
from kbackup.sandbox._sandbox import Sandbox

Pairs = Iterable[tuple[bytes, bytes]]

_PREFIX = b"/registry"
_BATCH_KEYS = 500
_BATCH_BYTES = 1 << 20
_SECONDS = 120


class Decoder(Sandbox):
    """A sandbox with `past` keys at `revision`, and `present` keys now. Both come in order."""

    _etcd_flags = (
        f"--max-txn-ops={_BATCH_KEYS}",
        f"--max-request-bytes={32 << 20}",
        f"--quota-backend-bytes={64 << 30}",
    )

    def __init__(
        self, release: str, all_apis: bool, past: Callable[[], Pairs], present: Callable[[], Pairs]
    ) -> None:
        flags = ["--etcd-compaction-interval=0", "--watch-cache=false", "--request-timeout=5m"]
        flags += ["--runtime-config=api/all=true"] if all_apis else []
        super().__init__(
            version_from(release), controllers=False, api_server_flags=flags, progress=False
        )
        self._past, self._present = past, present
        self.revision = 0

    def _start_api_server(self) -> None:
        folder = self._processes.folder
        tls = ssl.create_default_context(cafile=folder / "ca.crt")
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        tls.load_cert_chain(folder / "etcd.crt", folder / "etcd.key")
        address = self._etcd.removeprefix("https://")
        with closing(http.client.HTTPSConnection(address, timeout=_SECONDS, context=tls)) as etcd:
            poll(lambda: self._is_ready(etcd), _SECONDS)
            try:
                self._load(etcd)
            except Error:
                if failure := poll(self._processes.first_failure, 1):  # It tells the cause.
                    raise Error(f"The sandbox did not start: {failure}") from None
                raise
        super()._start_api_server()

    def _load(self, etcd: http.client.HTTPConnection) -> None:
        self.revision = _call(etcd, "range", {"key": _text(b"/")})
        loaded = []
        for batch in _batches(self._past()):
            self.revision = _put(etcd, batch)
            loaded.append((batch[0][0], batch[-1][0] + b"\0"))
        # In the same batches, since etcd gives each request only a few seconds.
        for first, end in loaded:
            _call(etcd, "deleterange", {"key": _text(first), "range_end": _text(end)})
        for batch in _batches(self._present()):
            _put(etcd, batch)

    def _is_ready(self, etcd: http.client.HTTPConnection) -> bool:
        if failure := self._processes.first_failure():
            raise Error(f"The sandbox did not start: {failure}")
        try:
            return bool(_call(etcd, "range", {"key": _text(b"/")}))
        except Error:
            return False


def _batches(pairs: Pairs) -> Iterator[list[tuple[bytes, bytes]]]:
    batch, size = [], 0
    for key, value in pairs:
        batch.append((_PREFIX + key, value))
        size += len(key) + len(value)
        if len(batch) == _BATCH_KEYS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def _put(etcd: http.client.HTTPConnection, batch: Pairs) -> int:
    puts = [{"request_put": {"key": _text(key), "value": _text(value)}} for key, value in batch]
    return _call(etcd, "txn", {"success": puts})


def _call(etcd: http.client.HTTPConnection, method: str, request: dict[str, Any]) -> int:
    """Send a request to etcd's JSON gateway, and return the revision after it."""
    try:
        etcd.request("POST", f"/v3/kv/{method}", json.dumps(request).encode())
        response = etcd.getresponse()
        answer = response.read()
    except (OSError, http.client.HTTPException) as error:
        etcd.close()
        raise Error(f"The sandbox's etcd does not answer: {error}. Is its disk full?") from error
    if response.status != 200:
        raise Error(f"The sandbox's etcd refused the objects: {answer[:200].decode().strip()}")
    return int(json.loads(answer)["header"]["revision"])
