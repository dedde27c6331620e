"""Writing what `restic dump` prints to local files.

`restic restore` would take the path for a pattern, and bring back devices, owners and setuid bits.
restic checks each piece of a file against its digest before it prints that.
"""

import contextlib
import os
import tarfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kbackup._base.errors import DamagedError
from kbackup._base.text import size_text
from kbackup._files.listing import ClaimSnapshot, PathListing
from kbackup._files.placing import new_file
from kbackup._model.progress import Meter
from kbackup._results.files import FileType

_PIECE = 1 << 20
_NOT_AS_LISTED = "What arrived is not what the backup lists, so nothing was fetched"


def fetch(snapshot: ClaimSnapshot, listing: PathListing, to: Path, meter: Meter) -> None:
    """Make the listed file or folder at a path that does not exist yet."""
    top, place = listing.top, snapshot.place_of(listing.top.path)
    writer = _LocalWriter(listing, meter)
    with snapshot.repository.streamed("dump", "--no-lock", snapshot.id, place) as output:
        if top.type == "file":
            writer.write_file(output, to, top.mode)
        else:
            # An archive ends early when restic fails, and restic's own error says why.
            with contextlib.suppress(tarfile.ReadError):
                writer.unpack(output, snapshot, to)
    # restic passes over a folder that it cannot read, and still exits with 0.
    expected = Counter({kind: n for kind, n in listing.counts.items() if kind != "special"})
    if (writer.counts, writer.size) != (expected, top.size):
        raise DamagedError(f"{_NOT_AS_LISTED}. Run `kbackup verify` on the backup.")
    if top.modified:
        _set_time(to, top.modified.timestamp())


class _LocalWriter:
    """Makes files, folders and links that only their owner can read, and counts them."""

    def __init__(self, listing: PathListing, meter: Meter) -> None:
        self._listing, self._meter = listing, meter
        self.counts: Counter[FileType] = Counter()
        self.size = 0

    def write_file(self, source: IO[bytes], path: Path, mode: int) -> None:
        with new_file(path, 0o600 | mode) as file:
            while piece := source.read(_PIECE):
                if piece.count(0) == len(piece):  # A sparse file stays sparse.
                    file.seek(len(piece), os.SEEK_CUR)
                else:
                    file.write(piece)
                self.size += len(piece)
                self._meter.advance(
                    0, f"{size_text(self.size)} of {size_text(self._listing.top.size)}"
                )
            file.truncate()
        self.counts["file"] += 1
        self._meter.advance()

    def unpack(self, archive: IO[bytes], snapshot: ClaimSnapshot, to: Path) -> None:
        """Unpack a folder. An entry goes only into a folder made here, so never through a link."""
        to.mkdir(0o700)
        self.counts["folder"] += 1
        folders = [(snapshot.place_of(self._listing.top.path), to, 0.0)]
        for member, content in _members(archive):
            place = f"/{member.name}"
            if place[len(snapshot.root) + 1 :] in self._listing.special:
                continue
            parent, _, name = place.rpartition("/")
            while len(folders) > 1 and folders[-1][0] != parent:
                _set_time(*folders.pop()[1:])
            if folders[-1][0] != parent or name in ("", ".", ".."):
                raise DamagedError(f"{_NOT_AS_LISTED}: {place!r} lies outside its folder.")
            path = folders[-1][1] / name
            self._make(member, content, path)
            if member.isdir():
                folders.append((place, path, member.mtime))
        for _, path, time in folders[1:]:
            _set_time(path, time)

    def _make(self, member: tarfile.TarInfo, content: IO[bytes] | None, path: Path) -> None:
        if member.isdir():
            path.mkdir(0o700)
            self.counts["folder"] += 1
        elif member.issym():
            path.symlink_to(member.linkname)
            self.counts["link"] += 1
        elif content:
            self.write_file(content, path, member.mode)
            _set_time(path, member.mtime)


def _members(archive: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yield each entry of a tar stream, with its content if it is a regular file."""
    with tarfile.open(fileobj=archive, mode="r|", encoding="utf-8") as tar:
        while member := tar.next():
            yield member, tar.extractfile(member) if member.isreg() else None
            tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.


def _set_time(path: Path, seconds: float) -> None:
    with contextlib.suppress(OSError, OverflowError):  # Not every file system takes every time.
        os.utime(path, (seconds, seconds))
