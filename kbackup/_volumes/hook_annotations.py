"""Reading the commands that Pods ask for in Velero's annotations."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from kbackup._base.errors import UsageError
from kbackup._base.times import parse_duration

PRE, LEGACY_PRE, POST = (f"{each}hook.backup.velero.io/" for each in ("pre.", "", "post."))
AFTER_RESTORE, INIT = (f"{each}.hook.restore.velero.io/" for each in ("post", "init"))

_DEFAULT_TIMEOUT = "30s"


@dataclass(frozen=True)
class Hook:
    """One command, and how to run it."""

    name: str
    command: tuple[str, ...]
    container: str
    must_succeed: bool
    seconds: float
    problem: str = ""
    """Why the annotations cannot be followed."""
    wait_seconds: float = 0
    needs_ready: bool = False


def hook_in(annotations: Mapping[str, str] | None, prefix: str) -> Hook | None:
    given = {
        k.removeprefix(prefix): v for k, v in (annotations or {}).items() if k.startswith(prefix)
    }
    if not given.get("command"):
        return None
    is_restore = prefix == AFTER_RESTORE
    name = "restore hook" if is_restore else f"{'post' if prefix == POST else 'pre'} hook"
    on_error = given.get("on-error") or ("Continue" if is_restore else "Fail")
    problem, seconds, wait = "", 0.0, 0.0
    if on_error.lower() not in ("fail", "continue"):
        problem = f"its on-error is {on_error!r}, and not Fail or Continue"
    try:
        timeout = given.get("exec-timeout" if is_restore else "timeout") or _DEFAULT_TIMEOUT
        seconds = (parse_duration(timeout) or parse_duration(_DEFAULT_TIMEOUT)).total_seconds()
        wait = parse_duration(given.get("wait-timeout") or "0s").total_seconds()
    except UsageError as error:
        problem = str(error).rstrip(".")
    command, must_succeed = _command(given["command"]), on_error.lower() != "continue"
    container, needs_ready = given.get("container", ""), given.get("wait-for-ready", "").lower()
    return Hook(
        name, command, container, must_succeed, seconds, problem, wait, needs_ready == "true"
    )


def _command(text: str) -> tuple[str, ...]:
    """Parse a JSON array of arguments. As for Velero, any other text names one program."""
    try:
        return msgspec.json.decode(text, type=tuple[str, ...]) or (text,)
    except msgspec.DecodeError:
        return (text,)
