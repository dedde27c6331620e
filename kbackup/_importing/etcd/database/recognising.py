"""Telling a cluster's database and its logs from other files."""

import re
from pathlib import Path

from kbackup._importing.etcd.database.bolt import HEAD_BYTES, is_bolt
from kbackup._importing.etcd.database.kine import is_sqlite
from kbackup._importing.packing import Member, is_tar
from kbackup._importing.streams import read_fully

LOG_NAME = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.wal")

# From etcd's data folder, its member folder, and k3s's server and db folders.
_PLACES = (
    *(f"{folder}snap/db" for folder in ("", "member/", "etcd/member/", "db/etcd/member/")),
    "state.db",
    "db/state.db",
)
_KNOWN_NAMES = re.compile(
    rf"(.*/)?(member/(snap|wal)/[^/]+|state\.db(-wal)?|{LOG_NAME.pattern})", re.DOTALL
)


def first_bytes(path: Path, size: int = HEAD_BYTES) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def databases_in(folder: Path) -> list[Path]:
    return [folder / place for place in _PLACES if (folder / place).is_file()]


def is_database(head: bytes) -> bool:
    return not is_tar(head) and (is_bolt(head) or is_sqlite(head))


def belongs_to_database(member: Member) -> bool:
    """Return whether a file shows that its archive is that of a cluster's database."""
    if _KNOWN_NAMES.fullmatch(member.name):
        return True
    head = read_fully(member.stream, HEAD_BYTES) if member.stream else b""
    # A support bundle may hold the SQLite file of any program.
    return is_database(head) and (b"kine" in head or not is_sqlite(head))
