"""How to start kbackup again, for the commands that results suggest."""

import sys


def command_words() -> list[str]:
    """Return the words that start this installation, whichever environment is active."""
    return [sys.executable or "python", "-m", "kbackup"]
