"""The commands, grouped by what their user wants to do. A command's module loads only when run."""

import inspect
from importlib import import_module
from keyword import iskeyword
from typing import Any

from cyclopts import App, Group, Parameter

from kbackup._version import __version__

_GROUPS = {
    "Back up": {
        "backup": "Save a cluster's objects to a store.",
        "schedule": "Print a CronJob that takes backups.",
        "watch": "Back up continuously, to restore to any second.",
    },
    "Recover": {
        "restore": "Put a backup's objects into a cluster.",
        "rescue": "Save what was deleted minutes ago, with no earlier backup.",
        "revert": "Take back one incident, and keep the changes since.",
        "files": "List a claim's saved files, or fetch them or a dump.",
        "undo": "Take a restore back.",
    },
    "See what is saved, and what has changed": {
        "list": "List the backups in a store.",
        "show": "Describe a backup.",
        "get": "Print objects from a backup.",
        "diff": "Compare a backup with the cluster, or with another.",
        "log": "Show what changed in a continuous backup, and who did it.",
        "history": "Follow one object through the backups.",
        "restores": "List the restores that were made, or show one.",
    },
    "Check that you can recover": {
        "status": "Tell whether every cluster has a recent backup.",
        "verify": "Check every stored byte.",
        "drill": "Rehearse a restore, in a sandbox or in a real cluster.",
    },
    "Remove or move backups": {
        "prune": "Remove old backups by a retention policy.",
        "delete": "Delete backups by name.",
        "copy": "Copy backups to another store, or to new keys.",
        "import": "Make a backup from Velero's, or from manifests.",
        "export": "Write a backup out as a folder of YAML.",
    },
    "Set up": {
        "keygen": "Make the keys that encrypt and sign backups.",
        "demo": "Back up, restore and rescue on a throwaway control plane.",
        "completion": "Print a script that completes commands and backups' names.",
        "version": "Print kbackup's version.",
        "help": "Describe a command and its options.",
    },
}
COMMANDS = tuple(name for group in _GROUPS.values() for name in group)
PRINT_NAMES = ("backup", "list", "restores", "get", "diff", "files")
"""The commands that take `-o name`."""

_SUMMARY = "Back up Kubernetes objects through the API, and restore them."
_EPILOGUE = """Examples:
  kbackup backup nightly -n shop --store s3://acme/prod --passphrase
  kbackup restore nightly --dry-run --store s3://acme/prod
  kbackup help restore

The store and the keys may come from ~/.config/kbackup/config.toml, or $KBACKUP_CONFIG.
Exit status: 0 complete, 1 failed, 2 wrong usage, 3 partial."""


def build_app(running: str = "") -> App:
    """Build the parser, with only the command that is `running`, if one is."""
    app = App(
        name="kbackup",
        help=_SUMMARY,
        help_epilogue=_examples(running) if running in COMMANDS else _EPILOGUE,
        help_format="plaintext",
        version=__version__,
        group_arguments=Group("Arguments", sort_key=-20),
        group_parameters=Group("Options", sort_key=-5),
        suppress_keyboard_interrupt=False,
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
    )
    for order, (title, commands) in enumerate(_GROUPS.items()):
        group = Group(title, sort_key=order)
        for position, (name, summary) in enumerate(commands.items()):
            if name != running and running in COMMANDS:
                continue  # Adding a command takes a millisecond.
            # Without a summary, the command's own docstring is loaded.
            brief: dict[str, Any] = {} if name == running else {"help": summary}
            app.command(f"{_module(name)}:run", name=name, group=group, sort_key=position, **brief)
    app["--help"].show = app["--version"].show = False  # The commands of those names say the same.
    return app


def _module(command: str) -> str:
    suffix = "_" if iskeyword(command) else ""
    return f"kbackup._cli.commands.{command}{suffix}"


def _examples(command: str) -> str:
    """Return the Examples section of a command's docstring, which cyclopts leaves out."""
    text = inspect.getdoc(import_module(_module(command)).run) or ""
    return "".join(text.partition("Examples:")[1:])
