"""Saying what is wrong with a command line, in kbackup's words and not in the parser's."""

import re

from cyclopts import (
    CoercionError,
    CycloptsError,
    MissingArgumentError,
    RepeatArgumentError,
    UnknownCommandError,
    UnusedCliTokensError,
)

from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import some_of
from kbackup._cli.command_table import COMMANDS

_SECRET = re.compile(r"(?i)AGE-SECRET-KEY-|^signing_key\b|^--passphrase=")
_ABOUT_SECRETS = (
    "The arguments are wrong, and are not shown, since they hold a secret. Give a key as a file, "
    "and a passphrase in KBACKUP_PASSPHRASE."
)
_OF_KUBECTL = "`kubectl {} cronjob -n kbackup kbackup-NAME`"
_FOR_VELERO_VERBS = {
    "backup": {
        "create": "`kbackup backup NAME`",
        "get": "`kbackup list`",
        "list": "`kbackup list`",
        "ls": "`kbackup list`",
        "describe": "`kbackup show NAME`",
        "logs": "`kbackup show NAME`, which has its warnings and gaps",
        "download": "`kbackup export NAME FOLDER`",
        "delete": "`kbackup delete NAME`",
    },
    "restore": {
        "create": "`kbackup restore BACKUP`",
        "get": "`kbackup restores`",
        "list": "`kbackup restores`",
        "describe": "`kbackup restores NAME`",
        "logs": "`kbackup restores NAME`",
        "delete": "`kbackup delete NAME` for its record, or `kbackup undo NAME` to take it back",
    },
    "schedule": {
        "create": "`kbackup schedule NAME --cron EXPR --image IMAGE | kubectl apply -f -`",
        "get": "`kubectl get cronjobs -n kbackup`, and `kbackup status`",
        "list": "`kubectl get cronjobs -n kbackup`, and `kbackup status`",
        "describe": _OF_KUBECTL.format("describe"),
        "delete": _OF_KUBECTL.format("delete"),
        "pause": _OF_KUBECTL.format("edit") + ", and set spec.suspend",
        "unpause": _OF_KUBECTL.format("edit") + ", and clear spec.suspend",
    },
}
_KINDS = {"int": "a whole number", "float": "a number"}


def refuse_velero_verb(arguments: list[str], name: str | None = None) -> None:
    """Refuse `backup get` and the like, which would otherwise take a backup named "get".

    `name` is the parsed name, or None if the arguments could not be parsed.
    """
    command = arguments[0] if arguments else ""
    if name == "help" and "--" not in arguments:
        raise UsageError(
            f"For help, use `kbackup help {command}`. If 'help' is really the name, put `--` "
            "before it."
        )
    verbs, words = _FOR_VELERO_VERBS.get(command, {}), arguments[1:]
    verb = next((word for word in words if word in verbs), "") if name is None else name
    # After `--` it is meant as a name, as is the value of a flag.
    if verb in verbs and "--" not in words[: words.index(verb)]:
        if name is None and (at := words.index(verb)) and words[at - 1].startswith("--"):
            return
        raise UsageError(
            f"`{command} {verb}` is Velero's command. With kbackup, use {verbs[verb]}. "
            f"If {verb!r} is really the name, put `--` before it."
        )


def hint_for_get(name: str) -> str:
    """Return the command for `get backups` and the like, with a leading space, or ""."""
    command = {"backup": "list", "restore": "restores", "schedule": "status"}.get(name.rstrip("s"))
    return f" To list the {name.rstrip('s')}s, use `kbackup {command}`." if command else ""


def explained(error: CycloptsError, arguments: list[str]) -> str:
    """Return the message for what the parser has refused."""
    command = arguments[0] if arguments[0] in COMMANDS else ""
    # A message would quote what the parser does not understand.
    said = _ABOUT_SECRETS if any(map(_SECRET.search, arguments)) else _reworded(error, command)
    return f"{said} See `kbackup {command + ' ' if command else ''}--help`."


def _reworded(error: CycloptsError, command: str) -> str:
    argument, unused = error.argument, error.unused_tokens or []
    if isinstance(error, UnknownCommandError):
        return _about_command(unused)
    if "--from-backup" in str(error):
        return "Give the backup without a flag, as in `kbackup restore BACKUP`."
    unknown = re.match(r"Unknown option: (-[\w-]+)", str(error))
    if unknown and (hint := _hint_for(unknown[1], command)):
        return f"`kbackup {command}` has no option {unknown[1]}. {hint}"
    if isinstance(error, UnusedCliTokensError):
        words = some_of(map(repr, unused))
        return f"`kbackup {command}` does not take {words}. Is a flag or a quote missing before it?"
    if isinstance(error, MissingArgumentError) and argument:
        if error.keyword:
            return f"{error.keyword} needs a value."
        return f"`kbackup {command}` needs {argument.name}."
    if isinstance(error, RepeatArgumentError):
        return f"{error.token.keyword} can be given only once."
    if isinstance(error, CoercionError) and error.token and error.token.keyword:
        if kind := _KINDS.get(getattr(error.target_type, "__name__", "")):
            return f"{error.token.keyword} takes {kind}, and not {error.token.value!r}."
        if argument and argument.is_flag():
            return f"{error.token.keyword} takes no value."
    return str(error)


def _hint_for(flag: str, command: str) -> str:
    """Return what to use in place of a flag of Velero or kubectl that the command lacks."""
    if flag == "--confirm":
        return "To skip a question, pass --yes."
    if (command, flag) == ("delete", "--all"):
        return "Give the names, or use `kbackup prune`."
    if flag in ("--context", "--kubeconfig", "-n", "--namespace", "-A", "--all-namespaces"):
        is_about_store = command in ("list", "status", "show", "verify", "restores")
        return "It reads only the store. Choose a cluster with --cluster-name." * is_about_store
    return ""


def _about_command(words: list[str]) -> str:
    if words[0].startswith("-"):
        others = (word for word in words if not word.startswith("-"))
        hint = next(filter(None, (suggestion(word, COMMANDS) for word in others)), "")
        return f"No command is given.{hint}"
    instead = {"describe": "show", "create": "backup", "ls": "list", "rm": "delete", "logs": "log"}
    known = instead.get(words[0])
    hint = f" Did you mean {known!r}?" if known else suggestion(words[0], COMMANDS)
    return f"There is no command {words[0]!r}.{hint}"
