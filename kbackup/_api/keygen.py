"""Making keys."""

import os
from pathlib import Path

from kbackup._archive.encryption import write_key_file


def keygen(file: str | os.PathLike[str]) -> str:
    """Write a new age key to a file that only its owner can read. Returns the public key."""
    return write_key_file(Path(file).expanduser())
