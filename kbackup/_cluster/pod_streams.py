"""Streaming a command's output out of a container, or its input in, with proof of the end.

A container runtime may drop the last of a stream once the command has ended, and still report
success. So `sh` runs the command, prints a marker with its status, and stays until it is answered.
"""

import contextlib
import re
import secrets
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import websocket
from websocket import ABNF

from kbackup._base.errors import ClusterError
from kbackup._base.threads import check_cancelled
from kbackup._cluster.pod_exec import (
    KEPT_OUTPUT_BYTES,
    PING_SECONDS,
    STATUS_CHANNEL,
    open_exec,
    problem_in,
)
from kbackup._cluster.transport import Transport
from kbackup._kube.identity import Key

# The marker comes in two halves, so that a dump of the process list cannot hold it. A runtime makes
# the shell lead a process group, so `kill -9 -$$` ends the command with its children, and no more.
_READING = """
a=$1 b=$2; shift 2
exec 3<&0
{ read -r _ <&3 || kill -9 -$$; } >/dev/null 2>&1 &
"$@" </dev/null 3<&-
printf '%s%s:%03d' "$a" "$b" $?
wait
"""
# The command's input stays open until the client confirms that it has sent all. If the stream is
# cut, the command is killed, so it never takes half of its input for the whole, nor ends unseen.
# containerd closes the input once an output is closed, so descriptor 4 keeps standard error open.
# An earlier load, whose client vanished without a word, is found by this script's first line.
_WRITING = """: TAG
a=$1 b=$2 size=$3; shift 3
for p in /proc/[0-9]*; do
  read -r line <"$p/cmdline" && [ "${p#/proc/}" != $$ ] &&
    case $line in *"sh-c: TAG") kill -9 "-${p#/proc/}" ;; esac
done 2>/dev/null
exec 4>&2 2>&1 3>&1
say() { printf '%s%s:%03d' "$a" "$b" "$1" >&3; }
command -v head >/dev/null && command -v wc >/dev/null && command -v cat >/dev/null ||
  { say 902; read -r _; exit; }
{ head -c "$size" && say 900 && read -r _ && exec >&- && read -r _ || kill -9 -$$; } |
  { "$@" 3>&-; s=$?; [ $s -ne 0 ] || [ $(wc -c) -eq 0 ] || s=901; say $s; cat >/dev/null; }
"""
_HAS_ARRIVED = 900
_OWN_STATUSES = {
    901: "it ended before it had read all of the dump from its standard input",
    902: "the container lacks head, wc or cat",
}
_INPUT, _OUTPUT = 0, 1
_MESSAGE_BYTES = 128 << 10
_LOOK_SECONDS = 0.2
_LAST_WORDS_SECONDS = 3
_CUT = "the connection ended before the command did"


class StreamError(ClusterError):
    """A command has failed, or its end is not proven."""

    def __init__(self, problem: str, output: bytes = b"") -> None:
        super().__init__(problem)
        self.output = output.decode(errors="replace").strip()
        """The last of what it printed. It may hold secrets."""


@contextlib.contextmanager
def output_of(
    transport: Transport, pod: Key, container: str, command: Sequence[str], most_silence: float
) -> Iterator[Iterator[bytes]]:
    """Run a command, and give its standard output in pieces. They end only once it has succeeded.

    Otherwise they raise StreamError. Leaving the block kills a command that still runs.
    """
    with contextlib.closing(_Shell(transport, pod, container, _READING, command)) as shell:
        yield _pieces(shell, most_silence)


def _pieces(shell: "_Shell", most_silence: float) -> Iterator[bytes]:
    heard = time.monotonic()
    while not shell.statuses:
        if piece := shell.receive():
            yield piece
            heard = time.monotonic()
        elif time.monotonic() - heard > most_silence:
            raise shell.failure(f"it printed nothing for {most_silence:g} s; see --timeout")
    shell.conclude()


def feed(
    transport: Transport,
    pod: Key,
    container: str,
    command: Sequence[str],
    size: int,
    pieces: Iterable[bytes],
) -> None:
    """Run a command on exactly `size` bytes of input, or raise StreamError.

    It first kills any command that an earlier call has left running in that container.
    """
    arguments = [str(size), *command]
    script = _WRITING.replace("TAG", f"kbackup-load-{pod.namespace}.{pod.name}")
    with contextlib.closing(_Shell(transport, pod, container, script, arguments)) as shell:
        shell.keeps_output = True
        messages = (
            piece[at : at + _MESSAGE_BYTES]
            for piece in pieces
            for at in range(0, len(piece), _MESSAGE_BYTES)
        )
        for message in messages:
            if shell.statuses:
                break
            shell.send(message)
        while not shell.statuses or shell.statuses[0] == _HAS_ARRIVED:
            if shell.statuses:
                shell.statuses.popleft()
                shell.send(b"\n")
            shell.receive()
        shell.conclude()


class _Shell:
    """One exec of a script. One thread reads and writes, since a TLS connection allows no more."""

    def __init__(
        self, transport: Transport, pod: Key, container: str, script: str, more: Sequence[str]
    ) -> None:
        halves = secrets.token_hex(8), secrets.token_hex(8)
        self._marker = "".join(halves).encode()
        self._with_status = re.compile(self._marker + rb":([0-9]{3})")
        command = ["sh", "-c", script, "sh", *halves, *more]
        self._stream = open_exec(transport, pod, container, command, with_input=True)
        self.statuses: deque[int] = deque()
        """What the script has said after its marker."""
        self.keeps_output = False
        """Whether standard output is a part of the messages, and not data."""
        self._held = self._said = b""
        self._unsent = memoryview(b"")
        self._pinged = self._looked = time.monotonic()
        self._pongs: list[bytes] = []
        self._channel = _OUTPUT

    def close(self) -> None:
        self._stream.shutdown()  # type: ignore[no-untyped-call]

    def failure(self, problem: str) -> StreamError:
        last = self._said + (self._held if self.keeps_output else b"")
        return StreamError(problem, last[-KEPT_OUTPUT_BYTES:])

    def conclude(self) -> None:
        """Let the script end, and raise StreamError unless the command has succeeded."""
        status, deadline = self.statuses.popleft(), time.monotonic() + _LAST_WORDS_SECONDS
        # More input would be taken for the rest of a dump. Hanging up ends the script too.
        if not (status and self.keeps_output):
            with contextlib.suppress(StreamError):
                self.send(b"\n")
                while time.monotonic() < deadline:  # Standard error may lag behind.
                    self.receive()
        if status:
            raise self.failure(_OWN_STATUSES.get(status, f"it ended with status {status}"))

    def send(self, data: bytes) -> None:
        """Send input. Output is read meanwhile, since the command may wait for that."""
        self._queue(bytes([_INPUT]) + data, ABNF.OPCODE_BINARY)
        while self._unsent:
            self._flush()
            if time.monotonic() - self._looked > _LOOK_SECONDS:
                while self._read_frame(0) is not None:
                    pass

    def receive(self) -> bytes:
        """Read one message, if one comes soon, and return the output that is in it."""
        self._keep_alive()
        return self._read_frame(_LOOK_SECONDS) or b""

    def _read_frame(self, seconds: float) -> bytes | None:
        check_cancelled()
        self._looked = time.monotonic()
        self._wait_at_most(seconds)
        try:
            frame = self._stream.recv_frame()  # type: ignore[no-untyped-call]
        except websocket.WebSocketTimeoutException:
            return None
        except (websocket.WebSocketException, OSError):
            raise self.failure(_CUT) from None
        if frame.opcode == ABNF.OPCODE_PING:
            self._pongs.append(frame.data)
        elif frame.opcode == ABNF.OPCODE_CLOSE:
            raise self.failure(_CUT)
        elif frame.opcode != ABNF.OPCODE_PONG:
            return self._take(frame)
        return b""

    def _take(self, frame: ABNF) -> bytes:
        data = frame.data.encode() if isinstance(frame.data, str) else frame.data
        if frame.opcode != ABNF.OPCODE_CONT and data:
            self._channel, data = data[0], data[1:]
        if self._channel == STATUS_CHANNEL and data:
            raise self.failure(_why_ended(problem_in(data)))
        if self._channel == _OUTPUT:
            data = self._without_markers(data)
            if not self.keeps_output:
                return data
        self._said = (self._said + data)[-KEPT_OUTPUT_BYTES:]
        return b""

    def _without_markers(self, data: bytes) -> bytes:
        """Note the statuses, and hold back an end that may be the start of a marker."""
        data = self._held + data
        if self._marker in data and (found := self._with_status.findall(data)):
            self.statuses += map(int, found)
            if not self.keeps_output:  # What follows is from a process that the command has left.
                self._held = b""
                return data[: data.index(self._marker)]
            data = self._with_status.sub(b"", data)
        safe = max(0, len(data) - len(self._marker) - len(":000"))
        self._held = data[safe:]
        return data[:safe]

    def _keep_alive(self) -> None:
        if self._unsent:
            self._flush()
        elif self._pongs:
            self._queue(self._pongs.pop(), ABNF.OPCODE_PONG)
        elif time.monotonic() - self._pinged > PING_SECONDS:
            self._pinged = time.monotonic()
            self._queue(b"", ABNF.OPCODE_PING)

    def _queue(self, data: bytes, opcode: int) -> None:
        frame = ABNF.create_frame(data, opcode).format()
        self._unsent = memoryview(bytes(self._unsent) + frame)

    def _flush(self) -> None:
        assert self._stream.sock
        self._wait_at_most(_LOOK_SECONDS)
        try:
            self._unsent = self._unsent[self._stream.sock.send(self._unsent) :]
        except TimeoutError:
            pass
        except OSError:
            raise self.failure(_CUT) from None

    def _wait_at_most(self, seconds: float) -> None:
        # With no timeout at all, the library would take an empty socket for a closed one.
        if (seconds := max(seconds, 1e-4)) != self._stream.gettimeout():
            self._stream.settimeout(seconds)


def _why_ended(problem: str) -> str:
    """Say why the shell itself has ended, without the command, which the server quotes."""
    if '"sh"' in problem and "not found" in problem:
        return "the container has no sh, which is needed to prove that the stream is whole"
    if code := re.search(r"exit code (\d+)$", problem):
        return f"its shell was stopped, with status {code[1]}"
    return f"it was stopped: {problem.partition('[sh -c')[0].strip()}" if problem else _CUT
