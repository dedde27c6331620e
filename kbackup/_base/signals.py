"""Letting what must be undone be undone, before Ctrl-C or SIGTERM ends the process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_held: list[object] = []


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Where SIGTERM would end the process at once, let it run the `finally` blocks first."""
    if not _is_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def holding_signals() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends. Its work must have a time limit."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if _is_main_thread() else ()
    earlier = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    _held.append(caught)
    try:
        yield
    finally:
        _held.pop()
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for first in caught[:1]:
            signal.raise_signal(first)


def are_held() -> bool:
    return bool(_held)
