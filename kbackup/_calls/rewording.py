"""Making errors and logged warnings name arguments, unless a command is going to show them.

Messages are written once, with flags. The text in results is left as it is, because it is also
stored in backups and records, and printed by commands.
"""

import contextlib
import contextvars
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from kbackup._base.errors import Error, Interrupted
from kbackup._base.wording import is_command, verbatim_texts


class Call(NamedTuple):
    """The parameters of a public call, and the values that it was given."""

    parameters: Collection[str]
    values: tuple[object, ...]

    def reworded(self, message: str) -> str:
        if is_command() or "-" not in message:
            return message
        from kbackup._calls.flags import with_arguments  # Its patterns take a while to compile.

        return with_arguments(message, self.parameters, _texts(self.values), verbatim_texts())

    @contextlib.contextmanager
    def rewording_errors(self) -> Iterator[None]:
        try:
            yield
        except (Error, Interrupted) as failure:
            error: BaseException | None = failure
            while isinstance(error, Error | Interrupted):  # A traceback shows the causes too.
                error.args = tuple(
                    self.reworded(a) if isinstance(a, str) else a for a in error.args
                )
                error = error.__cause__
            raise


_current: contextvars.ContextVar[Call | None] = contextvars.ContextVar("call", default=None)


@contextlib.contextmanager
def speaking_python(call: Call) -> Iterator[None]:
    """Reword what the block raises, and what it and its threads log."""
    outer = _current.get()
    # The user knows only the call that they made.
    call = outer._replace(values=outer.values + call.values) if outer else call
    token = _current.set(call)
    try:
        with call.rewording_errors():
            yield
    finally:
        _current.reset(token)


def _reword_record(record: logging.LogRecord) -> bool:
    if record.levelno >= logging.INFO and (call := _current.get()):
        message = record.getMessage()
        if (reworded := call.reworded(message)) != message:
            record.msg, record.args = reworded, ()
    return True


logging.getLogger("kbackup").addFilter(_reword_record)


def _texts(values: Iterable[object]) -> list[str]:
    """Return the strings and paths among a call's values."""
    found: list[str] = []
    for value in values:
        if isinstance(value, str | os.PathLike):
            found.append(os.fsdecode(value))
        elif isinstance(value, Mapping):
            found += (each for pair in value.items() for each in pair if isinstance(each, str))
        elif isinstance(value, list | tuple | set | frozenset):
            found += (each for each in value if isinstance(each, str))
    return found
