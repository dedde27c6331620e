"""Telling by its content which sort of source is to be imported."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal, NamedTuple

from kbackup._base.arguments import expand_path
from kbackup._base.errors import DamagedError, UsageError
from kbackup._importing import velero
from kbackup._importing.etcd.database.recognising import (
    belongs_to_database,
    databases_in,
    is_database,
)
from kbackup._importing.packing import Expansion, Packed
from kbackup._importing.streams import ImportSource, Rereadable, name_of

Sort = Literal["database", "velero", "bucket", "files"]

# What is read beyond this from a pipe waits in a file that has no name.
_KEPT_IN_MEMORY = 32 << 20


class Recognised(NamedTuple):
    """A source that can still be read from its start, and its sort."""

    source: ImportSource
    sort: Sort

    @property
    def is_database(self) -> bool:
        return self.sort == "database"


@contextmanager
def recognised(source: ImportSource, where: str = "") -> Iterator[Recognised]:
    """Look at a source. A pipe is kept open until the block ends."""
    where = where or name_of(source)
    with ExitStack() as stack:
        try:
            found = _look_at(source, where, stack)
        except OSError as error:
            path = error.filename or where
            raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
        yield found


def _look_at(source: ImportSource, where: str, stack: ExitStack) -> Recognised:
    if not isinstance(source, str | os.PathLike):
        return _rewound(source, where, stack)
    if source == "-":
        return _rewound(sys.stdin.buffer, "standard input", stack)
    if "://" in os.fspath(source):
        return Recognised(source, "bucket")
    path = expand_path(source)
    if path.is_dir() and databases_in(path):
        return Recognised(source, "database")
    if path.is_dir():
        return Recognised(source, "bucket" if velero.holds_backups(path) else "files")
    if path.is_file():
        with path.open("rb") as file:
            return Recognised(source, _sort_of(file))
    return _rewound(stack.enter_context(path.open("rb")), str(path), stack)


def _rewound(stream: Any, where: str, stack: ExitStack) -> Recognised:
    kept = stack.enter_context(tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY))  # noqa: SIM115
    rewound: Any = Rereadable(stream, where, kept)
    sort = _sort_of(rewound)
    rewound.rewind()
    return Recognised(rewound, sort)


def _sort_of(stream: Any) -> Sort:
    """Read as far as the first file that tells. Damage is reported by whoever reads it next."""
    with suppress(DamagedError, UsageError):
        packed = Packed(stream, "", Expansion())
        if not packed.is_archive:
            return "database" if is_database(packed.head) else "files"
        for member in packed.members():
            if velero.belongs_to_archive(member.name):
                return "velero"
            if belongs_to_database(member):
                return "database"
    return "files"
