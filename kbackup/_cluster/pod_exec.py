"""Running a command in a container, over the API server's websocket."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlencode

import msgspec
import websocket

from kbackup._base.retry import Budget, with_retries
from kbackup._cluster.errors import ApiError, UnreachableError
from kbackup._cluster.paths import path_of
from kbackup._cluster.transport import Transport
from kbackup._kube.identity import Key
from kbackup._kube.manifests import dig
from kbackup._kube.types.constants import PODS

# Each message begins with its channel. The third has the command's end, as a Status.
_PROTOCOL, STATUS_CHANNEL = "v4.channel.k8s.io", 3
KEPT_OUTPUT_BYTES = 1000
_HANDSHAKE_SECONDS = 30
_NOT_BEGUN = Budget(8)
# As client-go. A load balancer cuts a connection that is idle, as that of a quiet command is.
PING_SECONDS = 5


class ExecResult(NamedTuple):
    """How a command ended, and the last of its output."""

    problem: str
    """What went wrong. Empty only if the server said that the command succeeded."""
    output: str = ""
    state: Literal["not begun", "ended", "unknown"] = "not begun"
    """The command's state. If it is unknown, the command may still be running."""


def run_in_pod(
    transport: Transport,
    pod: Key,
    container: str,
    command: Sequence[str],
    why_stop: Callable[[], str],
) -> ExecResult:
    """Run a command with no shell. It is given up once `why_stop` returns a reason."""
    try:
        stream = open_exec(transport, pod, container, command)
    except (ApiError, UnreachableError) as error:
        may_run = isinstance(error, ApiError) and error.status in (502, 504)
        problem = f"it could not be started: {error}".rstrip(".")
        return ExecResult(problem, state="unknown" if may_run else "not begun")
    try:
        return _follow(stream, why_stop)
    finally:
        stream.shutdown()  # type: ignore[no-untyped-call]


def open_exec(
    transport: Transport, pod: Key, container: str, command: Sequence[str], with_input: bool = False
) -> websocket.WebSocket:
    """Start a command, and return its stream. Raise ApiError or UnreachableError."""
    given = {"container": container, "command": command, "stdout": 1, "stderr": 1}
    query = urlencode(given | ({"stdin": 1} if with_input else {}), True)
    address = f"{transport.connection.server}{path_of(PODS, pod.namespace, pod.name)}/exec?{query}"
    return with_retries(lambda: _connect(transport, address), _budget_for)


def _budget_for(error: Exception) -> Budget | None:
    """Retry only what cannot have started the command."""
    is_refused = isinstance(error, ApiError) and error.status in (401, 429, 503)
    return _NOT_BEGUN if is_refused or isinstance(error, UnreachableError) else None


def _connect(transport: Transport, address: str) -> websocket.WebSocket:
    connection, credentials = transport.connected()
    connection.settimeout(_HANDSHAKE_SECONDS)
    try:
        return websocket.create_connection(
            "ws" + address.removeprefix("http"),
            socket=connection,
            header=[f"{name}: {value}" for name, value in credentials],
            subprotocols=[_PROTOCOL],
            suppress_origin=True,
            redirect_limit=0,
        )
    except websocket.WebSocketBadStatusException as error:
        if error.status_code == 401:
            transport.connection.refresh(credentials)
        raise ApiError(error.status_code, error.resp_body or b"") from None
    except (websocket.WebSocketException, OSError) as error:
        raise ApiError(502, f"no answer came, so it may have run ({error})".encode()) from None


def _follow(stream: websocket.WebSocket, why_stop: Callable[[], str]) -> ExecResult:
    output, problem, pinged = b"", None, time.monotonic()
    stream.settimeout(0.2)
    while not (stop := why_stop()):
        if time.monotonic() - pinged > PING_SECONDS:
            pinged = time.monotonic()
            # The next read reports the failure.
            with contextlib.suppress(websocket.WebSocketException, OSError):
                stream.ping()
        try:
            kind, message = stream.recv_data()
        except websocket.WebSocketTimeoutException:
            continue
        except (websocket.WebSocketException, OSError):
            break
        if kind == websocket.ABNF.OPCODE_CLOSE:
            break
        if len(message) > 1 and message[0] == STATUS_CHANNEL:
            problem = problem_in(message[1:])
            break
        output = (output + message[1:])[-KEPT_OUTPUT_BYTES:]
    said = output.decode(errors="replace").strip()
    if problem is None:
        return ExecResult(stop or "the connection ended before its status arrived", said, "unknown")
    return ExecResult(problem, said, "ended")


def problem_in(message: bytes) -> str:
    try:
        status = msgspec.json.decode(message)
    except msgspec.DecodeError:
        return "its status could not be read"
    return "" if dig(status, "status") == "Success" else str(dig(status, "message") or "it failed")
