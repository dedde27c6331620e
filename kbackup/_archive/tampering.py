"""Telling from a store's versions which files of a backup were hidden or overwritten."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from kbackup._archive import layout
from kbackup._archive.records import Record
from kbackup._base.errors import DamagedError
from kbackup._base.times import timestamp
from kbackup.stores import KeyArchivedError, KeyMissingError
from kbackup.stores._protocol import KeyVersion, VersionedStore
from kbackup.stores._view import version_at

History = list[KeyVersion]
"""The versions of one key, newest first."""

RESTIC_FILE = r"(?:config|(?:keys|index|snapshots|data/[0-9a-f]{2})/[0-9a-f]{64})"
"""The names within a repository that restic reads, apart from its locks."""

_RESTIC_KEY = re.compile(rf"{layout.VOLUMES}({layout.REPOSITORY})/{RESTIC_FILE}")
_NUMBERED = re.compile(r"(log|changes|bases|pruned)/([0-9]{12})")
# The finest time that S3 lists.
_TICK = timedelta(milliseconds=1)


class Tampering(NamedTuple):
    """A write or deletion that took a file from a backup."""

    original: KeyVersion
    by: KeyVersion
    is_forged_mark: bool = False

    def __str__(self) -> str:
        verb = "deleted" if self.by.is_deletion else "overwritten"
        what = "written to cut off locked changes" if self.is_forged_mark else verb
        return f"{self.by.key} was {what} at {timestamp(self.by.modified)}"


class BucketHistory:
    """The versions in a store. It remembers each answer, since backups share their files."""

    def __init__(self, store: VersionedStore) -> None:
        self.store = store
        self.lock_on = cache(store.lock_on_version)
        self._is_same = cache(self._compare)
        self._attempts: dict[str, list[History]] = {}
        self._repositories: dict[str, list[History]] = {}
        self._has_all = False

    def list_all(self) -> tuple[dict[str, list[History]], dict[str, list[History]]]:
        """List every attempt's files, and the changed files of every repository, in one pass."""
        attempts = defaultdict(list)
        for own in self.store.versions(layout.DATA):
            if found := layout.DATA_KEY.fullmatch(own[0].key):
                attempts[layout.attempt_prefix(found[1], found[2])].append(own)
        self._attempts, self._repositories = dict(attempts), self._list_restic(layout.VOLUMES)
        self._has_all = True
        return self._attempts, self._repositories

    def files_of(self, record: Record) -> list[History]:
        if not (self._has_all or record.prefix in self._attempts):
            listed = self.store.versions(record.prefix)
            own = [each for each in listed if layout.DATA_KEY.fullmatch(each[0].key)]
            self._attempts[record.prefix] = own
        return self._attempts.get(record.prefix, [])

    def changed_in(self, repository: str) -> list[History]:
        """Return restic's files that have several versions, the last one to change first."""
        if not (self._has_all or repository in self._repositories):
            listed = self._list_restic(f"{layout.VOLUMES}{repository}/")
            self._repositories[repository] = listed.get(repository, [])
        return self._repositories.get(repository, [])

    def _list_restic(self, prefix: str) -> dict[str, list[History]]:
        found = defaultdict(list)
        changed = (own for own in self.store.versions(prefix) if len(own) > 1)
        for own in sorted(changed, key=lambda own: own[0].modified, reverse=True):
            if file := _RESTIC_KEY.fullmatch(own[0].key):
                found[file[1]].append(own)
        return dict(found)

    def change(
        self, own: History, original: KeyVersion | None, moment: datetime
    ) -> Tampering | None:
        """Return the write since which a key lacks the original's bytes, at that moment."""
        if original is None or original.modified > moment:
            return None
        so_far = (each for each in own if each.modified <= moment)
        later = list(itertools.takewhile(lambda each: not self._is_same(original, each), so_far))
        return Tampering(original, later[-1]) if later else None

    def read(self, version: KeyVersion, most_bytes: int) -> bytes:
        if version.size > most_bytes:
            raise DamagedError(f"{version.key} is longer than the {most_bytes:,} bytes expected.")
        return b"".join(self._parts(version))

    def _parts(self, version: KeyVersion) -> Iterator[bytes]:
        """Yield a version's bytes in parts of one size."""
        with closing(self.store.open_version(version)) as stream:
            part = b""
            while more := stream.read((1 << 17) - len(part)):
                part += more
                if len(part) == 1 << 17:
                    yield part
                    part = b""
            yield part

    def _compare(self, original: KeyVersion, other: KeyVersion) -> bool:
        if other.is_deletion or other.size != original.size:
            return False
        if other.id == original.id or (other.etag and other.etag == original.etag):
            return True
        try:
            pairs = itertools.zip_longest(self._parts(original), self._parts(other))
            return all(first == second for first, second in pairs)
        except (KeyMissingError, KeyArchivedError):
            return False


class StoredBackup:
    """One record that a name has had, with the versions of the files that it needs."""

    def __init__(
        self, past: BucketHistory, record: Record, history: History, same: list[KeyVersion]
    ) -> None:
        self._past, self.record, self._history = past, record, history
        self.versions = same
        """The versions that hold this record, oldest first."""
        self.stored = same[0].modified
        """When the record was first stored. Putting it back later does not bring its data back."""

    def record_change(self, moment: datetime) -> Tampering | None:
        return self._past.change(self._history, self.versions[0], moment)

    def file_changes(self, moment: datetime) -> Iterator[Tampering]:
        """Yield what has happened to the files below the record's prefix."""
        record, files = self.record, self._past.files_of(self.record)
        needed = {record.prefix + blob.name for blob in record.blobs}
        yield from self._changes((own for own in files if own[0].key in needed), moment)
        if record.contents is None:
            yield from self._log_changes(files, moment)

    def volume_changes(self, repository: str, moment: datetime) -> Iterator[Tampering]:
        """Yield what has happened to the files that a repository had at the commit."""
        snapshots = {each.key for each in self.record.volumes or ()}
        for own in self._past.changed_in(repository):
            is_needed = "/snapshots/" not in own[0].key or own[0].key in snapshots
            original = version_at(own, self.stored) if is_needed else None
            if change := self._past.change(own, original, moment):
                yield change

    @property
    def repositories(self) -> list[str]:
        return sorted({each.repository for each in self.record.volumes or () if each.repository})

    def changes(self, moment: datetime) -> Iterator[Tampering]:
        if change := self.record_change(moment):
            yield change
        yield from self.file_changes(moment)
        for repository in self.repositories:
            yield from self.volume_changes(repository, moment)

    def last_whole(self, until: datetime) -> datetime:
        """Return the moment at which to read it: its commit, or the last with a whole log."""
        if self.record.contents is not None:
            return self.stored
        files = [self._history, *self._past.files_of(self.record)]
        moment = min(until, max(own[0].modified for own in files))
        while times := [each.by.modified for each in self.changes(moment)]:
            moment = min(times) - _TICK
        return max(moment, self.stored)

    def newest_segment(self) -> KeyVersion | None:
        segments = (own for own in self._past.files_of(self.record) if self._place(own)[0] == "log")
        return _newest(map(self._original, segments))

    def _original(self, own: History) -> KeyVersion | None:
        """Return a file as it was at the commit, or as a watcher wrote it afterwards."""
        later = (each for each in reversed(own) if each.modified > self.stored)
        return version_at(own, self.stored) or next((e for e in later if not e.is_deletion), None)

    def _changes(self, files: Iterable[History], moment: datetime) -> Iterator[Tampering]:
        changed = (own for own in files if len(own) > 1)
        return filter(None, (self._past.change(o, self._original(o), moment) for o in changed))

    def _place(self, own: History) -> tuple[str, int]:
        found = _NUMBERED.match(own[0].key, len(self.record.prefix))
        return (found[1], int(found[2])) if found else ("", 0)

    def _log_changes(self, files: list[History], moment: datetime) -> Iterator[Tampering]:
        """Yield the changes to a log, apart from what prune has cut from it."""
        placed = [(*self._place(own), own) for own in files]
        parts = [(number, own) for folder, number, own in placed if folder not in ("", "pruned")]
        marks = [(number, own) for folder, number, own in placed if folder == "pruned"]
        first = 0
        for number, own in sorted(marks, reverse=True):
            mark = self._original(own)
            if mark is None or mark.modified > moment:
                continue
            # Prune cuts nothing that is locked.
            last_cut = _newest(self._original(each) for at, each in parts if at < number)
            if not (last_cut and self._past.lock_on(last_cut)):
                yield from self._changes([own], moment)
                first = number
                break
            if version_at(own, moment):
                yield Tampering(last_cut, mark, is_forged_mark=True)
        yield from self._changes((own for number, own in parts if number >= first), moment)


def _newest(versions: Iterable[KeyVersion | None]) -> KeyVersion | None:
    return max(filter(None, versions), key=lambda each: each.modified, default=None)
