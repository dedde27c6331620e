"""Asking the person at the terminal."""

import getpass
import os
import sys

from kbackup._base.errors import Error, UsageError


def in_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def confirm(question: str) -> None:
    """Ask, if there is someone to ask."""
    from kbackup._display.view import printable

    if in_terminal():
        print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Error("Cancelled. Nothing was changed.")


def ask_passphrase() -> str:
    return getpass.getpass("Passphrase: ")


def new_passphrase() -> str:
    if passphrase := os.environ.get("KBACKUP_PASSPHRASE"):
        return passphrase
    if not in_terminal():
        raise UsageError("Without a terminal, --passphrase needs KBACKUP_PASSPHRASE to be set.")
    passphrase = ask_passphrase()
    if passphrase != getpass.getpass("Once more: "):
        raise UsageError("The two passphrases differ.")
    return passphrase
