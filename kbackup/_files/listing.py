"""Reading the names in a claim's restic snapshot."""

import contextlib
import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import msgspec

from kbackup._base.errors import DamagedError, SignatureError, UsageError
from kbackup._model.progress import Meter
from kbackup._model.volumes import SavedVolume
from kbackup._results.files import FileType, SavedFile
from kbackup._volumes import repositories
from kbackup._volumes.backends import backend_of
from kbackup._volumes.local import Repository
from kbackup._volumes.mover_pod import DATA
from kbackup.stores import Store

_TYPES: dict[str, FileType] = {"file": "file", "dir": "folder", "symlink": "link"}
_REPLACED = "\ufffd"
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_REPORT_EVERY = 1000


class _Node(msgspec.Struct):
    """A line of `restic ls --json`. The first line is about the snapshot, and has no path."""

    path: str = ""
    type: str = ""
    size: int = 0
    mode: int = 0
    mtime: str = ""


@dataclass(frozen=True)
class ClaimSnapshot:
    """The restic snapshot that holds one claim's files."""

    repository: Repository
    id: str
    root: str
    """Where the mover had mounted the claim."""

    def place_of(self, path: str) -> str:
        return f"{self.root}/{path}" if path else self.root


@dataclass
class PathListing:
    """What a snapshot has at one path."""

    entries: list[SavedFile] = field(default_factory=list)
    """The path itself, and then what was kept of the entries below it."""
    counts: Counter[FileType] = field(default_factory=Counter)
    """How many entries of each type there are, kept or not."""
    special: set[str] = field(default_factory=set)
    """The paths of the devices, pipes and sockets."""

    @property
    def top(self) -> SavedFile:
        return self.entries[0]


@dataclass
class _OpenFolder:
    """A folder whose entries are still being read, by its position in the listing."""

    at: int
    files: int = 0
    size: int = 0


def clean_path(path: str | None) -> str:
    """Return a caller's path from the claim's root, with no slash at either end."""
    parts = [part for part in (path or "").split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in (path or ""):
        raise UsageError(f"A path in a claim cannot hold '..' or a NUL character: {path!r}.")
    return "/".join(parts)


def open_snapshot(store: Store, volume: SavedVolume) -> ClaimSnapshot:
    """Open a claim's snapshot, and refuse one that has other files than the signed ones."""
    name = str(volume.repository)
    password = repositories.Passwords((volume,)).of(volume)
    if volume.snapshot not in repositories.snapshots_in(store, name):
        raise DamagedError(
            f"The files of {volume.claim} are gone from {repositories.folder_of(name)}."
        )
    repository = Repository(backend_of(store), name, password)
    snapshot = repository.snapshot(volume.snapshot)
    if volume.tree and snapshot.get("tree") != volume.tree:
        raise SignatureError(f"The saved files of {volume.claim} are not those that were signed.")
    root = str((snapshot.get("paths") or [""])[0])
    # No signature covers this path, so it must not make a folder of the claim pass for its root.
    if posixpath.normpath(root) != root or not root.endswith(DATA) or root.startswith(f"{DATA}/"):
        raise DamagedError(f"The snapshot of {volume.claim} is of {root!r}, and not of a claim.")
    return ClaimSnapshot(repository, volume.snapshot, root)


def list_path(
    snapshot: ClaimSnapshot, path: str, depth: int | None, meter: Meter
) -> PathListing | None:
    """List what lies at a path, or return None if nothing does.

    Only the entries down to `depth` are kept. The deeper ones count towards their folders' totals.
    """
    listing = PathListing()
    folders: list[_OpenFolder] = []
    with contextlib.closing(_entries(snapshot, path)) as entries:
        for number, entry in enumerate(entries, 1):
            level = _depth_of(entry.path) - _depth_of(path)
            _close_folders(folders, level, listing.entries)
            listing.counts[entry.type] += 1
            if entry.type == "special":
                listing.special.add(entry.path)
            for folder in folders:
                folder.files += entry.files
                folder.size += entry.size
            if depth is None or level <= depth:
                if entry.type == "folder":
                    folders.append(_OpenFolder(len(listing.entries)))
                listing.entries.append(entry)
            if number % _REPORT_EVERY == 0:
                meter.advance(_REPORT_EVERY)
    _close_folders(folders, 0, listing.entries)
    return listing if listing.entries else None


def _depth_of(path: str) -> int:
    return path.count("/") + 1 if path else 0


def _close_folders(folders: list[_OpenFolder], level: int, entries: list[SavedFile]) -> None:
    """Give the folders at this level and below it their totals."""
    while len(folders) > level:
        folder = folders.pop()
        entries[folder.at] = replace(entries[folder.at], files=folder.files, size=folder.size)


def _entries(snapshot: ClaimSnapshot, path: str) -> Generator[SavedFile, None, None]:
    """Yield the entry at a path and all below it, each folder before what it holds."""
    arguments = ("ls", "--no-lock", "--quiet", "--recursive", snapshot.id, snapshot.place_of(path))
    decode = msgspec.json.Decoder(_Node).decode
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(snapshot.repository.streamed(*arguments, "--json"))
        plain: Iterator[bytes] | None = None
        passed = 0
        for node in map(decode, output):
            if not node.path:
                continue
            place, lines = node.path, node.path.count("\n") + 1
            # JSON loses the bytes that are not UTF-8. The plain list has them, in the same order.
            if _REPLACED in place:
                plain = plain or stack.enter_context(snapshot.repository.streamed(*arguments))
                exact = b"".join(itertools.islice(plain, passed, passed + lines))[:-1]
                place, passed = _with_stray_bytes(place, exact), 0
            else:
                passed += lines
            kind = _TYPES.get(node.type, "special")
            yield SavedFile(
                path=place[len(snapshot.root) + 1 :],
                type=kind,
                size=node.size if kind == "file" else 0,
                files=int(kind == "file"),
                mode=node.mode & 0o777,
                modified=_time_of(node.mtime),
            )


def _with_stray_bytes(lossy: str, exact: bytes) -> str:
    text = exact.decode(errors="surrogateescape")
    return text if _STRAY_BYTE.sub(_REPLACED, text) == lossy else lossy


def _time_of(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):  # A file's time can lie outside Python's years.
        return None
