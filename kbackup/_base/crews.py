"""Keeping track of a call's threads, so that none outlives it."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator

from kbackup._base.stopping import hang_up, stop_with

# Only a thread that hangs inside a store takes this long, and it is left behind.
_ENDING_SECONDS = 1.0

_current: contextvars.ContextVar["Crew | None"] = contextvars.ContextVar("crew", default=None)


class Crew:
    """The threads that work for one call, or for one running watch."""

    def __init__(self) -> None:
        self._disbanded, self._lock = threading.Event(), threading.Lock()
        self._threads: list[threading.Thread] = []

    @contextlib.contextmanager
    def hiring(self) -> Iterator[None]:
        """Make the threads that the block starts, and those that they start, join this crew."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def disband(self) -> None:
        """Give up whatever the threads still do, and wait for them to end."""
        self._disbanded.set()
        deadline = time.monotonic() + _ENDING_SECONDS
        while (others := self._others()) and time.monotonic() < deadline:
            for thread in others:
                hang_up(thread)
            others[0].join(0.05)

    def _others(self) -> list[threading.Thread]:
        with self._lock:
            own = threading.current_thread()
            return [each for each in self._threads if each.is_alive() and each is not own]

    def _start(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            thread.start()


@contextlib.contextmanager
def ending_threads() -> Iterator[None]:
    """End the block's threads with it. Within a call, they end with that call instead."""
    if _current.get():
        yield
        return
    crew = Crew()
    try:
        with crew.hiring():
            yield
    finally:
        crew.disband()


def start_thread(work: Callable[[], object], name: str = "kbackup") -> threading.Thread:
    """Start a daemon thread in the current crew, with the caller's context variables."""
    crew = _current.get()

    def run() -> None:
        if crew:
            stop_with(crew._disbanded)
        work()

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(run,), daemon=True, name=name)
    crew._start(thread) if crew else thread.start()
    return thread
