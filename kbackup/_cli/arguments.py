"""Bringing a command line, as people type it, into the form that the parser takes."""

from kbackup._cli.command_table import COMMANDS, build_app


def normalised(arguments: list[str]) -> list[str]:
    return _with_dry_run_side(_with_command_first(arguments))


def _with_command_first(arguments: list[str]) -> list[str]:
    """Move the flags that precede the command behind it, as kubectl allows."""
    for at, word in enumerate(arguments):
        before = arguments[at - 1] if at else ""
        if word in COMMANDS and not _takes_value(word, before):
            return [word, *arguments[:at], *arguments[at + 1 :]]
        if word == "--" or not (word.startswith("-") or before.startswith("-")):
            break
    return arguments


def _takes_value(command: str, flag: str) -> bool:
    """Return whether a flag takes the next word, even if that is a command's name."""
    if not flag.startswith("-") or "=" in flag or flag in ("--dry-run", "--help", "-h"):
        return False
    known = build_app(command)[command].assemble_argument_collection()
    found = next((each for each in known if flag in each.names), None)
    return found is None or not found.is_flag()


def _with_dry_run_side(arguments: list[str]) -> list[str]:
    """Give a bare `restore --dry-run` the value client, as kubectl does."""
    if arguments[:1] not in (["restore"], ["revert"], ["undo"]):
        return arguments
    following = [*arguments[1:], ""]
    return [
        "--dry-run=client" if word == "--dry-run" and after not in ("client", "server") else word
        for word, after in zip(arguments, following, strict=True)
    ]
