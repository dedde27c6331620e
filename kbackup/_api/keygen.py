"""Making keys."""

import os

from kbackup._archive.encryption import write_key_file
from kbackup._base.arguments import checked, expand_path


@checked
def keygen(file: str | os.PathLike[str]) -> str:
    """Write a new age key to a file that only its owner can read. Returns the public key."""
    return write_key_file(expand_path(file))
