"""Servers and a private folder that cannot outlive their owner."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Waits for the end of a pipe, which comes however the owner dies, kill -9 included.
_WATCHDOG = """
trap '' INT HUP TERM
while read -r line; do running=$line; done
[ -z "$running" ] || { kill -9 $running; sleep 1; }
rm -rf "$1"
"""
_LEAST_FREE_BYTES = 1 << 20


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


class Processes:
    """Starts the control plane's programs in a private folder, and removes both at the end."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="kbackup-sandbox-"))
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._groups: list[int] = []
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "kbackup-watchdog", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            bufsize=0,
        )

    def start(
        self, name: str, command: list[str], environment: dict[str, str] | None = None
    ) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                # No credential or proxy setting of the user's reaches these servers.
                env={"PATH": os.defpath, "HOME": str(self.folder), **(environment or {})},
                start_new_session=True,
            )
        self._tell_watchdog()

    def adopt_group(self, leader: int) -> None:
        """Kill another's process group too, should the owner die."""
        self._groups.append(-leader)
        self._tell_watchdog()

    def stop(self, name: str) -> None:
        process = self._running.pop(name)
        process.send_signal(signal.SIGKILL)  # The data is thrown away, so nothing needs flushing.
        self._tell_watchdog()
        process.wait()

    def first_failure(self) -> str | None:
        for name, process in self._running.items():
            if process.poll() is not None:
                log = (self.folder / f"{name}.log").read_text(errors="replace")
                if self._is_full(log):
                    return (
                        f"the temporary folder {self.folder.parent} is full. Make room there, or "
                        "set TMPDIR to a larger one."
                    )
                return f"{name} exited: {' '.join(log.splitlines()[-3:])[-600:]}"
        return None

    def _is_full(self, log: str) -> bool:
        # A full disk may have no room for the message either.
        is_said = any(words in log.lower() for words in ("no space left", "disk quota exceeded"))
        return is_said or shutil.disk_usage(self.folder).free < _LEAST_FREE_BYTES

    def close(self) -> None:
        for name in reversed(list(self._running)):
            self.stop(name)
        if self._groups:
            self._groups.clear()
            self._tell_watchdog()
        self._watchdog.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _tell_watchdog(self) -> None:
        assert self._watchdog.stdin
        ids = " ".join(map(str, [*(each.pid for each in self._running.values()), *self._groups]))
        self._watchdog.stdin.write(f"{ids}\n".encode())


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """Yield a folder that only its owner can read, and that is removed even after kill -9."""
    with contextlib.closing(Processes()) as processes:
        yield processes.folder
