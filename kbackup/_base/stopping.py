"""How a thread learns that its work is no longer wanted.

A worker gets `Cancelled` at every check. The thread that made a call gets a KeyboardInterrupt,
once, when the call's `cancel` event is set, and so cleans up and reports exactly as after Ctrl-C.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

LOOK_SECONDS = 0.05
"""How often a thread that waits for something else looks at a `cancel` event."""


class Cancelled(BaseException):
    """The work that this thread belongs to was given up."""


@dataclass
class Cancellation:
    """A caller's `cancel` event, and the interrupt that it has caused."""

    event: threading.Event
    raised: KeyboardInterrupt | None = None

    @property
    def is_due(self) -> bool:
        return self.raised is None and self.event.is_set()


class _Local(threading.local):
    stops: tuple[threading.Event, ...] = ()
    cancellations: tuple[Cancellation, ...] = ()


_local = _Local()
_blocked: dict[threading.Thread, Callable[[], None]] = {}


def stop_with(*events: threading.Event) -> None:
    """Make this thread's pauses raise Cancelled once one of the events is set."""
    _local.stops += events


def stops_for_workers() -> tuple[threading.Event, ...]:
    """Return the events that end this thread's work. Workers that clean up are not cancelled."""
    return (*_local.stops, *(each.event for each in _pending()))


def may_be_interrupted() -> bool:
    return bool(_pending())


def _pending() -> list[Cancellation]:
    return [each for each in _local.cancellations if each.raised is None]


def check_interrupted() -> None:
    """Raise KeyboardInterrupt if this thread's call has been cancelled, and does not know yet."""
    for each in _local.cancellations:
        if each.is_due:
            each.raised = KeyboardInterrupt()
            raise each.raised


def check_cancelled() -> None:
    check_interrupted()
    for stop in _local.stops:
        if stop.is_set():
            raise Cancelled


@contextlib.contextmanager
def interrupted_by(cancellation: Cancellation) -> Iterator[None]:
    """Let the event interrupt this thread, also while it waits for an answer."""
    caller, done = threading.current_thread(), threading.Event()

    def look() -> None:
        while not done.wait(LOOK_SECONDS):
            if cancellation.is_due:
                hang_up(caller)

    looking = threading.Thread(target=look, daemon=True, name="kbackup cancel")
    earlier, _local.cancellations = _local.cancellations, (*_local.cancellations, cancellation)
    try:
        looking.start()
        check_interrupted()
        yield
    finally:
        _local.cancellations = earlier
        done.set()
        looking.join()


@contextlib.contextmanager
def holding_interrupts() -> Iterator[None]:
    """Put off the call's `cancel` event until the block ends."""
    earlier, _local.cancellations = _local.cancellations, ()
    try:
        yield
    finally:
        _local.cancellations = earlier


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold off cancellation, for steps that would do harm if only the first were taken."""
    check_cancelled()
    with despite_cancellation():
        yield


@contextlib.contextmanager
def despite_cancellation() -> Iterator[None]:
    """Go on even if the work was given up, for steps that clean up after it."""
    stops, _local.stops = _local.stops, ()
    try:
        with holding_interrupts():
            yield
    finally:
        _local.stops = stops


@contextlib.contextmanager
def abortable(abort: Callable[[], None]) -> Iterator[None]:
    """Let another thread end a blocking step with `abort`, once this thread's work is given up."""
    if not (_local.stops or _local.cancellations):
        yield
        return
    thread, was_aborted = threading.current_thread(), False

    def end() -> None:
        nonlocal was_aborted
        was_aborted = True
        abort()

    _blocked[thread] = end
    try:
        yield
    finally:
        _blocked.pop(thread, None)
        if was_aborted:  # The step's failure is of our own making.
            check_cancelled()


def hang_up(thread: threading.Thread) -> None:
    """End the `abortable` step that a thread is in, if any."""
    if end := _blocked.get(thread):
        with contextlib.suppress(OSError):
            end()
