"""Running one command line, and ending with its exit status."""

import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from cyclopts import CycloptsError

from kbackup._base.errors import Error, PartialError, UsageError
from kbackup._base.wording import as_command
from kbackup._cli import usage
from kbackup._cli.arguments import normalised
from kbackup._cli.command_table import PRINT_NAMES, build_app
from kbackup._cli.settings import settings_applied

FAILED, WRONG_USAGE, PARTIAL, INTERRUPTED = 1, 2, 3, 130


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    verbose = not {"-v", "--verbose"}.isdisjoint(arguments)  # Until the flags are parsed.
    try:
        if arguments[:1] == ["__complete"]:  # The completion scripts ask for backups' names.
            return _complete(arguments)
        arguments = normalised(arguments)
        command, bound = _parsed(arguments)
        if flags := bound.arguments.get("flags"):  # --help and --version have none.
            from kbackup._cli.output import log_to_stderr

            log_to_stderr(flags)
            verbose = flags.verbose
            if flags.output == "name" and arguments[0] not in PRINT_NAMES:
                raise UsageError(f"-o name is only for {', '.join(PRINT_NAMES)}.")
        with as_command(), settings_applied(flags) if flags else contextlib.nullcontext():
            status: int | None = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except CycloptsError as error:
        _complain(usage.explained(error, arguments))
        return WRONG_USAGE
    except KeyboardInterrupt as interruption:
        _complain(str(interruption) or "Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception as error:
        return _failed(error, verbose)
    return status or 0


def _parsed(arguments: list[str]) -> tuple[Callable[..., Any], inspect.BoundArguments]:
    try:
        app = build_app(*arguments[:1])
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
    except CycloptsError:
        usage.refuse_velero_verb(arguments)
        raise
    bound.apply_defaults()
    if name := bound.arguments.get("name"):
        usage.refuse_velero_verb(arguments, name)
    return command, bound


def _complete(arguments: list[str]) -> int:
    words = [*normalised(arguments[1:-1]), *arguments[1:][-1:]]  # The last one is being typed.
    with settings_applied(), contextlib.suppress(SystemExit):
        build_app(*words[:1])([arguments[0], *words])
    return 0


def _failed(error: Exception, verbose: bool) -> int:
    if verbose and not isinstance(error, PartialError):
        traceback.print_exception(error)
    if isinstance(error, Error):
        _complain(str(error))
    elif isinstance(error, MemoryError):
        _complain("There is not enough memory. Raise the limit, or give it less to work on.")
    else:
        hint = "" if verbose else " Run again with -v for a traceback."
        _complain(f"Unexpected {type(error).__name__}: {error}.{hint}")
    if isinstance(error, PartialError):
        return PARTIAL
    return WRONG_USAGE if isinstance(error, UsageError) else FAILED


def _complain(message: str) -> None:
    from kbackup._display.view import printable

    print(f"error: {printable(' '.join(message.split()))}", file=sys.stderr)
