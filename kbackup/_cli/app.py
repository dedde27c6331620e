"""The table of commands, and how a run ends. A command's module loads only when it is run."""

import inspect
import os
import re
import sys
import traceback
from importlib import import_module
from keyword import iskeyword
from typing import Any

from cyclopts import App, CycloptsError, Group, Parameter

from kbackup._base.errors import Error, PartialError, UsageError
from kbackup._base.wording import as_command
from kbackup._version import __version__

FAILED, WRONG_USAGE, PARTIAL, INTERRUPTED = 1, 2, 3, 130

_COMMANDS = {
    "Save and restore": {
        "backup": "Save a cluster's objects to a store.",
        "restore": "Put a backup's objects into a cluster.",
        "revert": "Take back one incident, and keep the changes since.",
        "rescue": "Save what was deleted minutes ago, with no earlier backup.",
        "undo": "Take a restore back.",
        "watch": "Back up continuously, to restore to any second.",
        "schedule": "Print a CronJob that takes backups.",
    },
    "Look": {
        "list": "List the backups in a store.",
        "restores": "List the restores that were made, or show one.",
        "show": "Describe a backup.",
        "get": "Print objects from a backup.",
        "files": "List a claim's saved files, or fetch them.",
        "diff": "Compare a backup with the cluster, or with another.",
        "log": "Show what changed in a continuous backup, and who did it.",
        "history": "Follow one object through the backups.",
        "export": "Write a backup out as a folder of YAML.",
    },
    "Look after backups": {
        "status": "Tell whether every cluster has a recent backup.",
        "verify": "Check every stored byte.",
        "drill": "Rehearse a restore in a sandbox.",
        "prune": "Remove old backups by a retention policy.",
        "delete": "Delete a backup.",
        "copy": "Copy backups to another store, or to new keys.",
        "import": "Make a backup from Velero's, or from manifests.",
    },
    "Set up": {
        "keygen": "Make the keys that encrypt and sign backups.",
        "demo": "Back up, restore and rescue on a throwaway control plane.",
    },
}

_SECRET = re.compile(r"(?i)AGE-SECRET-KEY-|^signing_key\b|^--passphrase=")
_ABOUT_SECRETS = (
    "The arguments are wrong, and are not shown, since they hold a secret. Give a key as a file, "
    "and a passphrase in KBACKUP_PASSPHRASE."
)

_SUMMARY = "Back up Kubernetes objects through the API, and restore them."
_EPILOGUE = """Examples:
  kbackup backup nightly -n shop --store s3://acme/prod --passphrase
  kbackup restore nightly --dry-run --store s3://acme/prod
  kbackup COMMAND --help

Exit status: 0 complete, 1 failed, 2 wrong usage, 3 partial."""


def build_app(running: str = "") -> App:
    app = App(
        name="kbackup",
        help=_SUMMARY,
        help_epilogue=_examples(running) if _is_command(running) else _EPILOGUE,
        help_format="plaintext",
        version=__version__,
        suppress_keyboard_interrupt=False,
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
    )
    for order, (title, commands) in enumerate(_COMMANDS.items()):
        group = Group(title, sort_key=order)
        for position, (name, summary) in enumerate(commands.items()):
            if name != running and _is_command(running):
                continue  # Adding a command takes a millisecond.
            # Without a summary, the command's own docstring is loaded.
            brief: dict[str, Any] = {} if name == running else {"help": summary}
            app.command(f"{_module(name)}:run", name=name, group=group, sort_key=position, **brief)
    about = Group("About", sort_key=len(_COMMANDS))
    app["--help"].group = app["--version"].group = about
    return app


def _module(command: str) -> str:
    suffix = "_" if iskeyword(command) else ""
    return f"kbackup._cli.commands.{command}{suffix}"


def _examples(command: str) -> str:
    """Return the Examples section of a command's docstring, which cyclopts leaves out."""
    text = inspect.getdoc(import_module(_module(command)).run) or ""
    return "".join(text.partition("Examples:")[1:])


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    verbose = not {"-v", "--verbose"}.isdisjoint(arguments)  # Until the flags are parsed.
    try:
        command, bound, _ = build_app(*arguments[:1]).parse_args(
            _with_dry_run_side(arguments), exit_on_error=False, print_error=False
        )
        bound.apply_defaults()
        if flags := bound.arguments.get("flags"):  # --help and --version have none.
            from kbackup._cli.output import log_to_stderr

            log_to_stderr(flags)
            verbose = flags.verbose
        with as_command():
            status: int | None = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except CycloptsError as error:
        name = f"{arguments[0]} " if _is_command(arguments[0]) else ""
        # The parser quotes what it does not understand.
        said = _ABOUT_SECRETS if any(map(_SECRET.search, arguments)) else error
        _complain(f"{said} See `kbackup {name}--help`.")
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


def _is_command(word: str) -> bool:
    return any(word in commands for commands in _COMMANDS.values())


def _with_dry_run_side(arguments: list[str]) -> list[str]:
    """Give a bare `restore --dry-run` the value client, as kubectl does."""
    if arguments[:1] not in (["restore"], ["revert"], ["undo"]):
        return arguments
    following = [*arguments[1:], ""]
    return [
        "--dry-run=client" if word == "--dry-run" and after not in ("client", "server") else word
        for word, after in zip(arguments, following, strict=True)
    ]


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
