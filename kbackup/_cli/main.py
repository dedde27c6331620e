"""The entry point, with the process-wide settings that do not belong in the library."""

import contextlib
import gc
import io
import os
import signal
import socket
import sys
import threading
import time
from typing import NoReturn

from kbackup._base.signals import are_held

# From SIGTERM to the end of the process. Kubernetes sends SIGKILL after 30 seconds.
STOP_SECONDS = 17

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def main() -> NoReturn:
    # Imports and indexes make many objects and few cycles. At its default threshold, and again at
    # exit, the collector would spend a tenth of a short run walking them.
    gc.set_threshold(100_000)
    # Or pydantic would search every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    _tune_memory()
    _run_as_batch_job()
    _stop_on_sigterm()
    _stop_on_hangup()
    _set_output_encoding()
    from kbackup._cli.app import run

    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def _set_output_encoding() -> None:
    """Write UTF-8 to files and pipes whatever the locale, since YAML allows no other 8-bit text."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def _tune_memory() -> None:
    """Give large blocks back once they are free, and fit within `ulimit -v`."""
    if sys.platform != "linux":
        return
    import ctypes
    import resource

    # Left to itself, glibc raises the thresholds until what a large plan has freed is a quarter
    # of it, and keeps what each thread has freed for that thread alone.
    settings = {_M_MMAP_THRESHOLD: 2 << 20, _M_TRIM_THRESHOLD: 4 << 20, _M_ARENA_MAX: 1}
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        threading.stack_size(2 << 20)  # Each thread would reserve 8 MiB.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting in settings.items():
            mallopt(*setting)


def _run_as_batch_job() -> None:
    """Keep a thread that wakes from preempting another, only to wait for the interpreter's lock."""
    with contextlib.suppress(OSError):  # Some container runtimes refuse it.
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _stop_on_sigterm() -> None:
    """Clean up as after Ctrl-C, and end the process after STOP_SECONDS whatever it is doing.

    Python runs a handler only once the main thread is back from native code, where a plugin's
    store or a dead mount can hold it. The wakeup socket is written to at once.
    """
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32":
        signal.signal(signal.SIGURG, lambda *_: None)
    threading.Thread(
        target=_enforce_deadline, args=(receiver,), daemon=True, name="kbackup deadline"
    ).start()


def _stop_on_hangup() -> None:
    """Clean up as after Ctrl-C when the terminal closes, unless nohup has said to go on."""

    def interrupt(number: int, _frame: object) -> NoReturn:
        signal.signal(number, signal.SIG_IGN)  # The kernel sends one, and the shell another.
        raise KeyboardInterrupt

    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, interrupt)


def _enforce_deadline(signals: socket.socket) -> None:
    while signal.SIGTERM not in signals.recv(64):
        pass
    time.sleep(0.1)
    if sys.platform != "win32":
        # A wait on a lock misses a signal that came just before it, or went to another thread.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
    time.sleep(STOP_SECONDS)
    while are_held():  # A post hook or a drill's removal has a time limit of its own.
        while are_held():
            time.sleep(0.1)
        time.sleep(1)  # For the work to end by itself.
    message = (
        f"error: Still waiting {STOP_SECONDS} s after SIGTERM, so it stopped without finishing. "
        "What the store has not confirmed may not be stored.\n"
    )
    # In a thread, because stderr may be a full pipe.
    writer = threading.Thread(target=os.write, args=(2, message.encode()), daemon=True)
    try:
        writer.start()
        writer.join(0.5)
    finally:
        os._exit(130)
