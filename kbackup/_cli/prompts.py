"""Asking the person at the terminal."""

import getpass
import os
import sys
from typing import Any

import kbackup
from kbackup._base.errors import Error, UsageError
from kbackup._base.text import counted
from kbackup._cli.output import print_view

_ROWS_BEFORE_ASKING = 15


def in_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def confirm(question: str) -> None:
    """Ask for confirmation, if someone is at the terminal."""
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


def confirm_plan(plan: "kbackup.Plan", keeping: dict[str, Any]) -> None:
    """Show the plan and ask. `keeping` has the arguments of `apply` for the safety backup."""
    from kbackup._api.plans import refuse_before_asking
    from kbackup._display.displayed import view_of

    refuse_before_asking(plan, **keeping)
    if writes := sum(map(len, plan.waves)):
        print_view(view_of(plan, _ROWS_BEFORE_ASKING), to_stderr=True)
        deletions = plan.counts.get("delete", 0)
        question = f"Write {counted(writes - deletions, 'object')} to {plan.cluster}"
        question += f", and DELETE {deletions:,}" if deletions else ""
        if claims := len(plan.overwritten_claims):
            question += f", and OVERWRITE the files of {counted(claims, 'claim')}"
        if databases := len(plan.overwritten_databases):
            question += f", and OVERWRITE {counted(databases, 'live database')}"
        confirm(f"{question}?")
