"""Reading and creating the small files that hold keys."""

import os
import re
from pathlib import Path

from kbackup._base.arguments import expand_path
from kbackup._base.errors import EncryptionError, ExistsError, UsageError
from kbackup._base.limited_reading import TooLargeError, read_limited

KeySource = str | os.PathLike[str]
"""The path of a file, or its text."""

_MAX_BYTES = 1 << 20
# No path holds one of these. Text that is taken for a path would be quoted in the error.
_ONLY_IN_TEXT = ("AGE-SECRET-KEY-", "SIGNING_KEY", "SSH-ED25519 ", "\n")
_ENCODED = re.compile(r"(?=.*[A-Z])[A-Za-z0-9+/_-]{43,}={0,2}")


def is_text(source: KeySource) -> bool:
    return isinstance(source, str) and any(mark in source.upper() for mark in _ONLY_IN_TEXT)


def read_source(source: KeySource, what: str) -> tuple[bytes, str]:
    """Return the bytes, and what to call them in a message."""
    if is_text(source):
        return str(source).encode(errors="surrogatepass"), f"the text given as the {what}"
    if not os.fspath(source):
        raise UsageError(f"The {what} is empty. Name a file, or leave it out.")
    try:
        with expand_path(source).open("rb") as file:
            return read_limited(file, _MAX_BYTES), str(source)
    except TooLargeError as error:
        raise EncryptionError(f"The {what} {source} {error}, so it is no key file.") from None
    except OSError as error:
        path = os.fspath(source)
        if is_text(path) or _ENCODED.fullmatch(path):
            path = "(not shown, since it may be a key; give a file, or the file's own text)"
        raise EncryptionError(f"Cannot read the {what} {path}: {error.strerror}.") from None


def create_private_file(path: Path, text: str) -> None:
    """Write a new file that only its owner can read."""
    descriptor = None
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
    except FileExistsError:
        raise ExistsError(f"{path} exists already, and backups may depend on it.") from None
    except BaseException as error:
        if descriptor is not None:  # Nobody uses this key yet, and the file would block a retry.
            path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise EncryptionError(f"Cannot write {path}: {error.strerror}.") from None
        raise
