"""The boundary between a program and the library."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar, cast

from kbackup._base.arguments import check_type, checked
from kbackup._base.crews import ending_threads
from kbackup._base.errors import CancelledError, Interrupted
from kbackup._base.stopping import Cancellation, Cancelled, interrupted_by
from kbackup._calls.docstrings import full_docstring
from kbackup._calls.rewording import Call, speaking_python
from kbackup._calls.signatures import full_signature

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function or a method part of the library's interface.

    Its signature and docstring get every option, and its arguments are checked. Its errors and
    warnings name arguments instead of flags, and its threads end with it. If it declares `cancel`,
    that event is heeded here, and the function's body has nothing to do with it.
    """
    signature, run = full_signature(function), checked(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        cancel: Any = kwargs.get("cancel") if "cancel" in signature.parameters else None
        check_type("cancel", cancel, threading.Event | None)
        this = Call(signature.parameters, (*args, *kwargs.values()))
        with speaking_python(this), ending_threads(), _cancelled_by(cancel):
            result = run(*args, **kwargs)
        return cast(R, _lazily(this, result)) if inspect.isgenerator(result) else result

    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__doc__ = full_docstring(function.__doc__, signature.parameters)
    return call


@contextlib.contextmanager
def _cancelled_by(event: threading.Event | None) -> Iterator[None]:
    """Interrupt the block as Ctrl-C would, but end it with an ordinary exception."""
    if event is None:
        yield
        return
    cancellation = Cancellation(event)
    try:
        with interrupted_by(cancellation):
            yield
    except Interrupted as error:
        if cancellation.raised is None:
            raise
        raise CancelledError(str(error), error.result) from None
    except (KeyboardInterrupt, Cancelled) as error:
        if not (error is cancellation.raised or (isinstance(error, Cancelled) and event.is_set())):
            raise
        raise CancelledError("The call was cancelled.") from None


def _lazily(call: Call, items: Iterator[Any]) -> Iterator[Any]:
    """Reword what an iterator raises after its call has returned."""
    with call.rewording_errors():
        yield from items
