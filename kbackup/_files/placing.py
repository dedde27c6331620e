"""Putting one new file or folder into a local folder: whole or not at all, and over nothing."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kbackup._base.errors import Error, ExistsError, UsageError


def refuse_if_taken(target: Path) -> None:
    """Raise unless something new can have this path. A link takes it, even one to nowhere."""
    if os.path.lexists(target):
        raise _taken(target)
    if os.path.lexists(target.parent) and not os.path.isdir(target.parent):
        raise UsageError(f"{target.parent} is not a folder.")


@contextlib.contextmanager
def placed_at(target: Path) -> Iterator[Path]:
    """Give a private path at which to make a file or folder, and then move that to `target`.

    If the block fails, what it wrote is removed.
    """
    refuse_if_taken(target)
    try:
        target.parent.mkdir(0o700, parents=True, exist_ok=True)
        private = tempfile.mkdtemp(prefix="kbackup-unfinished-", dir=target.parent)
        try:
            made = Path(private, "unfinished")
            yield made
            _move(made, target)
        finally:
            shutil.rmtree(private, ignore_errors=True)
    except OSError as error:
        cause = error.strerror or error
        raise Error(f"Cannot write {target}: {cause}. Nothing was fetched.") from error


def new_file(path: Path, mode: int = 0o600) -> IO[bytes]:
    """Create a file that only its owner can read. It follows no link, and replaces nothing."""
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode & 0o700))


def _move(made: Path, target: Path) -> None:
    """Rename without replacing what may have appeared at `target` during the fetch."""
    try:
        if made.is_dir():
            target.mkdir(0o700)
        elif _linked(made, target):
            return
        else:
            new_file(target).close()
    except FileExistsError:
        raise _taken(target) from None
    made.rename(target)  # It replaces only the empty stand-in that was just made.


def _linked(made: Path, target: Path) -> bool:
    """Give a file a second name. Returns False on a file system without hard links."""
    try:
        os.link(made, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        return False
    return True


def _taken(target: Path) -> ExistsError:
    return ExistsError(f"{target} exists, and is never overwritten. Fetch into another folder.")
