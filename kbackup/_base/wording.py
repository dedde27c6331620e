"""Who reads a message, and which of its words are not kbackup's own."""

import contextlib
import contextvars
from collections import deque
from collections.abc import Iterator

_is_command = contextvars.ContextVar("is_command", default=False)
# Not for each call, because what a plan has heard is told when it is applied.
_verbatim: deque[str] = deque(maxlen=256)


@contextlib.contextmanager
def as_command() -> Iterator[None]:
    """Leave the flags in the block's errors and warnings, because a command shows them."""
    token = _is_command.set(True)
    try:
        yield
    finally:
        _is_command.reset(token)


def is_command() -> bool:
    return _is_command.get()


def note_verbatim(text: str) -> str:
    """Return what a server, a program or a user's function has said, and keep it from rewording."""
    if (" -" in text or "--" in text) and text not in verbatim_texts():
        _verbatim.append(text)
    return text


def verbatim_texts() -> tuple[str, ...]:
    return tuple(_verbatim.copy())
