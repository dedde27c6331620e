"""Running clean-up code before a signal ends the process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kbackup._base.stopping import holding_interrupts

# SIGHUP comes when the terminal closes, and SIGQUIT from Ctrl-Backslash. Windows has neither.
_ENDING = [getattr(signal, n) for n in ("SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, n)]

_held: list[object] = []


class _Terminated(KeyboardInterrupt):
    pass


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Make SIGTERM, SIGHUP and SIGQUIT run the `finally` blocks before they end the process."""
    numbers = [n for n in _ENDING if _is_main_thread() and signal.getsignal(n) == signal.SIG_DFL]
    caught: list[int] = []

    def terminate(number: int, _frame: object) -> None:
        caught.append(number)
        if len(caught) == 1:  # A second signal would cut the unwinding short.
            raise _Terminated

    for number in numbers:
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        for first in caught[:1]:
            signal.raise_signal(first)


@contextmanager
def holding_signals() -> Iterator[None]:
    """Put off Ctrl-C and the like until the block ends. Its work must have a time limit."""
    caught: list[int] = []
    numbers = (signal.SIGINT, *_ENDING) if _is_main_thread() else ()
    heeded = [n for n in numbers if signal.getsignal(n) != signal.SIG_IGN]
    earlier = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in heeded}
    try:
        with holding_interrupts(), despite_deadline():
            yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for first in caught[:1]:
            signal.raise_signal(first)


@contextmanager
def despite_deadline() -> Iterator[None]:
    """Keep the command from ending itself soon after SIGTERM. The work must have a time limit."""
    _held.append(None)
    try:
        yield
    finally:
        _held.pop()


def are_held() -> bool:
    return bool(_held)
