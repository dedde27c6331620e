"""How to start kbackup again, for the commands that results suggest."""

import os
import sys
from pathlib import Path

import platformdirs

from kbackup._base.arguments import expand_path
from kbackup._base.wording import is_command

SETTINGS_VARIABLE = "KBACKUP_CONFIG"


def command_words() -> list[str]:
    """Return the words that start this installation with these settings, in any shell."""
    words = [sys.executable or "python", "-m", "kbackup"]
    used = settings_path().absolute() if is_command() else Path(os.devnull)
    others = {settings_path().absolute(), _default_settings_path()} - {used}
    if any(path.is_file() for path in others) or (used.is_file() and others):
        return ["env", f"{SETTINGS_VARIABLE}={used}", *words]
    return words


def settings_path() -> Path:
    """Return where the command looks for its settings file."""
    named = os.environ.get(SETTINGS_VARIABLE)
    return expand_path(named) if named else _default_settings_path()


def _default_settings_path() -> Path:
    return platformdirs.user_config_path("kbackup") / "config.toml"
