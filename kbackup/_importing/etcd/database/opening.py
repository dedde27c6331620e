"""Reading the keys of whichever database a source holds."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kbackup._base.errors import DamagedError, Error, UsageError
from kbackup._importing.etcd.database.keys import Keys
from kbackup._importing.etcd.database.kine import copy_database, is_sqlite, read_kine
from kbackup._importing.etcd.database.member import read_etcd
from kbackup._importing.etcd.database.protobuf import MalformedError
from kbackup._importing.etcd.database.recognising import first_bytes
from kbackup._importing.etcd.database.unpacking import DatabaseFiles, find_files
from kbackup._model.progress import Meter


@dataclass(frozen=True)
class Database:
    """The keys of a database, and the warnings from reading them."""

    keys: Keys
    where: str
    warnings: list[str]


@contextmanager
def open_database(
    source: Path | IO[bytes], folder: Path, where: str, meter: Meter
) -> Iterator[Database]:
    """Read a database without changing it. `folder` takes what must be written meanwhile."""
    try:
        with ExitStack() as stack:
            files = find_files(source, folder, where, meter)
            keys = stack.enter_context(closing(Keys(folder)))
            if is_sqlite(first_bytes(files.database)):
                meter.advance(0, "copying the database")
                with _unchanged(files, where):
                    copy = copy_database(files.database, files.logs, folder)
                warnings = read_kine(copy, bool(files.logs), keys, where, meter)
            else:
                stack.enter_context(_unchanged(files, where))
                file = stack.enter_context(files.database.open("rb"))
                warnings = read_etcd(file.fileno(), files.logs, keys, where, meter)
            yield Database(keys, where, warnings)
    except MalformedError as error:
        raise DamagedError(f"{where} is damaged: {error}.") from None
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Error(
            f"Cannot import {where}: {cause}. It must be readable, and {folder.parent} needs room "
            "for four times its unpacked size; TMPDIR names another place."
        ) from error


@contextmanager
def _unchanged(files: DatabaseFiles, where: str) -> Iterator[None]:
    """Refuse files that are written meanwhile, which is also the likely cause of any damage."""

    def state() -> list[tuple[int, int]]:
        found = map(os.stat, (files.database, *files.logs))
        return [(each.st_size, each.st_mtime_ns) for each in found]

    before = state()
    try:
        yield
    except MalformedError:
        if state() == before:
            raise
    if state() != before:
        raise UsageError(
            f"{where} changed while it was read. Try again, stop the server that writes it, or "
            "import a snapshot."
        )
