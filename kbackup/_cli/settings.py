"""The settings file, which stands in for the variables that name the store and the keys."""

import contextlib
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclopts import CycloptsError
from cyclopts.config import Toml

from kbackup._base.arguments import expand_path
from kbackup._base.errors import Error, UsageError, suggestion
from kbackup._base.own_command import SETTINGS_VARIABLE, settings_path
from kbackup._base.text import decode_text

# They become variables and not flags: the flag --identity would make every backup sign its store.
_VARIABLES = {
    "store": "KBACKUP_STORE",
    "cluster-name": "KBACKUP_CLUSTER_NAME",
    "identity": "KBACKUP_IDENTITY",
    "writer-key": "KBACKUP_WRITER_KEY",
    "trust": "KBACKUP_TRUST",
}
_IGNORING = f"{SETTINGS_VARIABLE}={os.devnull} ignores the file."

_applied: dict[str, str] = {}
"""The variables that the file has set, while a command runs."""


class _SettingsFile(Toml):
    def _load_config(self, path: Path) -> dict[str, Any]:
        return tomllib.loads(decode_text(path.read_bytes(), path))


@contextlib.contextmanager
def settings_applied(flags: object = None) -> Iterator[None]:
    """Set the variable of each setting in the file that no variable or flag overrides."""
    _applied.update(
        (_VARIABLES[name], value)
        for name, value in _read().items()
        if not os.environ.get(_VARIABLES[name])
        and getattr(flags, name.replace("-", "_"), None) is None
    )
    earlier = {name: os.environ[name] for name in _applied if name in os.environ}
    os.environ.update(_applied)
    try:
        yield
    except Error as error:
        error.args = (f"{error}{_about_origin(str(error))}", *error.args[1:])
        raise
    finally:
        for name in _applied:
            os.environ.pop(name, None)
        os.environ.update(earlier)
        _applied.clear()


def is_from_settings(name: str) -> bool:
    """Return whether the running command has this setting from the file."""
    return _VARIABLES[name] in _applied


def _about_origin(message: str) -> str:
    """Return a sentence, with a leading space, for an error about a key or a name."""
    for name, variable in _VARIABLES.items():
        value = _applied.get(variable)
        quoted = repr(value) if name == "cluster-name" else value
        is_meant = str(quoted) in message or f"The {name.replace('-', ' ')} " in message
        if value and name != "store" and is_meant and SETTINGS_VARIABLE not in message:
            return f" That {name} is set in {settings_path()}. {_IGNORING}"
    return ""


def _read() -> dict[str, str]:
    path = settings_path()
    try:
        settings = _SettingsFile(path, must_exist=bool(os.environ.get(SETTINGS_VARIABLE))).config
    except FileNotFoundError:
        raise UsageError(f"{SETTINGS_VARIABLE} names {path}, which does not exist.") from None
    except (CycloptsError, OSError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        hint = " Text needs quotes." * ("Invalid value" in cause)
        problem = f"The settings file {path} cannot be read: {cause}.{hint}"
        raise UsageError(f"{problem} {_IGNORING}") from None
    try:
        return dict(_setting(name, value, path) for name, value in settings.items())
    except UsageError as error:
        raise UsageError(f"{error} {_IGNORING}") from None


def _setting(name: str, value: object, path: Path) -> tuple[str, str]:
    name = name.replace("_", "-")
    if name not in _VARIABLES:
        hint = suggestion(name, _VARIABLES) or f" The settings are {', '.join(_VARIABLES)}."
        raise UsageError(f"{path} has the unknown setting {name!r}.{hint}")
    if value == "":
        raise UsageError(f"In {path}, {name} is empty. Remove that line.")
    if not (isinstance(value, str) and value.isprintable()):
        # In double quotes, a Windows path such as "C:\backups" holds control characters.
        raise UsageError(
            f"In {path}, {name} must be one line of text. Use single quotes for a path."
        )
    if value != value.strip():
        raise UsageError(f"In {path}, {name} has a space before or after its value.")
    if value.startswith("$"):
        raise UsageError(f"In {path}, {name} starts with a variable. Only ~ is expanded.")
    is_path = (
        name != "cluster-name" and ":/" not in value and "AGE-SECRET-KEY-" not in value.upper()
    )
    # A path counts from the file, so that the store does not move with the current folder.
    return name, str(path.absolute().parent / expand_path(value)) if is_path else value
