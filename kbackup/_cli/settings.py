"""The settings file, which stands in for the variables that name the store and the keys."""

import contextlib
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
from cyclopts import CycloptsError
from cyclopts.config import Toml

from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError, suggestion
from kbackup._base.text import decode_text

# They become variables and not flags: the flag --identity would make every backup sign its store.
_VARIABLES = {
    "store": "KBACKUP_STORE",
    "cluster-name": "KBACKUP_CLUSTER_NAME",
    "identity": "KBACKUP_IDENTITY",
    "writer-key": "KBACKUP_WRITER_KEY",
    "trust": "KBACKUP_TRUST",
}


class _SettingsFile(Toml):
    def _load_config(self, path: Path) -> dict[str, Any]:
        return tomllib.loads(decode_text(path.read_bytes(), path))


@contextlib.contextmanager
def settings_applied() -> Iterator[None]:
    """Give each variable that is not set the value that the settings file has for it."""
    added = {name: value for name, value in _read().items() if not os.environ.get(name)}
    earlier = {name: os.environ[name] for name in added if name in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
        os.environ.update(earlier)


def _read() -> dict[str, str]:
    named = os.environ.get("KBACKUP_CONFIG")
    path = expand_path(named) if named else platformdirs.user_config_path("kbackup") / "config.toml"
    try:
        settings = _SettingsFile(path, must_exist=bool(named)).config
    except FileNotFoundError:
        raise UsageError(f"KBACKUP_CONFIG names {path}, which does not exist.") from None
    except (CycloptsError, OSError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise UsageError(f"The settings file {path} cannot be read: {cause}.") from None
    return dict(_variable(name, value, path) for name, value in settings.items())


def _variable(name: str, value: object, path: Path) -> tuple[str, str]:
    name = name.replace("_", "-")
    if name not in _VARIABLES:
        hint = suggestion(name, _VARIABLES) or f" The settings are {', '.join(_VARIABLES)}."
        raise UsageError(f"{path} has the unknown setting {name!r}.{hint}")
    if not (isinstance(value, str) and value and value.isprintable()):
        # In double quotes, a Windows path such as "C:\backups" holds control characters.
        raise UsageError(
            f"In {path}, {name} must be one line of text. Use single quotes for a path."
        )
    is_path = (
        name != "cluster-name" and ":/" not in value and "AGE-SECRET-KEY-" not in value.upper()
    )
    # A path counts from the file, so that the store does not move with the current folder.
    return _VARIABLES[name], str(path.absolute().parent / expand_path(value)) if is_path else value
