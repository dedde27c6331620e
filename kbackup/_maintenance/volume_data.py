"""Checking and removing the volume data of a store's backups."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from kbackup._archive import layout
from kbackup._archive.blobs import has_key
from kbackup._archive.log.replay import objects_at
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record, VolumeData
from kbackup._base.errors import (
    ClusterError,
    DamagedError,
    EncryptionError,
    Error,
    StoreError,
    UsageError,
)
from kbackup._cluster.client import Client
from kbackup._kube.manifests import dig
from kbackup._kube.types.constants import SNAPSHOT_CONTENTS
from kbackup._model.progress import Meter
from kbackup._model.results import is_same_cluster
from kbackup._volumes import locks, repositories, snapshots
from kbackup._volumes.backends import backend_of
from kbackup._volumes.local import Repository, ResticError
from kbackup.stores import KeyLockedError, Store

log = logging.getLogger("kbackup")


class UncheckedError(Error):
    """Volume data cannot be reached from here, which says nothing about its state."""


class StoredVolumes:
    """The volume data of one store. `connect` is called only for snapshots."""

    def __init__(self, store: Store, connect: Callable[[], Client]) -> None:
        self.store, self._connect = store, connect
        self._passwords = repositories.Passwords()
        self._trees: dict[str, dict[str, str]] = {}
        self._checked: dict[tuple[str, bool], str] = {}

    def in_store(self, store: Store) -> "StoredVolumes":
        return StoredVolumes(store, self._connect)

    def learn_passwords(self, reader: BackupReader) -> None:
        """Take the passwords that an encrypted backup carries, if it can be unlocked."""
        if reader.record.recipients and _files_of(reader.record) and reader.is_readable:
            with contextlib.suppress(EncryptionError, DamagedError):
                self._passwords.add(objects_at(reader).volumes)

    def missing(self, record: Record) -> list[str]:
        """Return the restic snapshots of a backup that are gone. This needs no password."""
        keys = (each.key for each in _files_of(record))
        return [f"{key} is missing." for key in keys if not has_key(self.store, key)]

    def problems(self, record: Record, meter: Meter, *, of_all: bool) -> list[str]:
        """Read all of a backup's data. `of_all` says that the other backups will be read too."""
        if missing := self.missing(record):
            return missing
        found = [self._snapshot_problem(record, each) for each in _snapshots_of(record)]
        for data in _files_of(record):
            meter.advance(0, f"{record.name}: reading its volumes")
            found.append(self._why_not_signed(data))
            # Backups share their data, so one pass over the repository serves them all.
            if not of_all or self._check(data, read_data=True):
                try:
                    self.repository(data).read(str(data.snapshot))
                except ResticError as error:
                    found.append(f"{error} {self._leave(str(data.repository))}")
        return list(filter(None, found))

    def _why_not_signed(self, data: VolumeData) -> str:
        """Say that a snapshot has other files than the signature covers, or return ""."""
        name = str(data.repository)
        if data.tree and name not in self._trees:
            with contextlib.suppress(ResticError):  # Reading the snapshot reports that.
                self._trees[name] = self.repository(data).trees()
        tree = self._trees.get(name, {}).get(str(data.snapshot), data.tree)
        is_other = data.tree and tree != data.tree
        return f"{data.key} has other files than those that were signed." if is_other else ""

    def _leave(self, repository: str) -> str:
        """Keep the next backup from building on a damaged repository, and return a notice."""
        if repositories.mark_damaged(self.store, repository):
            return "The next backup saves these files anew."
        return "Run verify with the right to write, so that the next backup saves these files anew."

    def why_unreliable(self, record: Record) -> str:
        """Return why this backup cannot justify deleting others, or "". It reads no file's data."""
        try:
            found = [self._check(each, read_data=False) for each in _files_of(record)]
            found += [self._snapshot_problem(record, each) for each in _snapshots_of(record)]
        except UncheckedError as error:
            return f"its volume data cannot be verified: {error}"
        return next((f"its volume data is damaged: {each}" for each in found if each), "")

    def check_reach(self, record: Record) -> None:
        """Raise UncheckedError unless this backup's data could be removed from here."""
        for data in _files_of(record):
            self.repository(data)
        if any(each.content for each in _snapshots_of(record)):
            self._cluster_of(record)

    def remove(self, gone: Collection[Record], staying: Collection[Record]) -> Iterator[str]:
        """Remove the data that only deleted backups had, and yield what remains of it."""
        needed = {_identity(each) for record in staying for each in record.volumes or ()}
        own = {
            _identity(each): (record, each)
            for record in gone
            for each in record.volumes or ()
            if _identity(each) not in needed
        }
        for name, members in by_repository(d for _, d in own.values() if d.repository).items():
            try:
                there = repositories.snapshots_in(self.store, name)
                if ids := [str(each.snapshot) for each in members if each.snapshot in there]:
                    locks.refuse_pruning(self.store, name, ids)
                    if repositories.is_damaged(self.store, name):
                        repositories.forget_in_damaged(self.store, name, ids)
                    else:
                        self.repository(members[0]).forget(ids)
                    locks.clear_notes(self.store, name)
            # Not a failure: the remaining snapshots make a later prune try again.
            except KeyLockedError as error:
                folder = repositories.folder_of(name)
                log.warning("Files remain in %s until a later prune: %s", folder, error)
            except (UncheckedError, StoreError) as error:
                yield f"Files remain in {repositories.folder_of(name)} until a later prune. {error}"
        for record, data in own.values():
            if data.content and (why := self._delete_snapshot(record, data.content)):
                yield f"The snapshot of the VolumeSnapshotContent {data.content} may remain: {why}"

    def sweep(self, name: str, ids: Collection[str]) -> int:
        """Remove those of these restic snapshots that kbackup made, and return their number.

        If the repository is locked, it raises KeyLockedError, and their data stays.
        """
        if repositories.is_damaged(self.store, name):
            locks.refuse_pruning(self.store, name, list(ids))
            return repositories.forget_in_damaged(self.store, name, ids)
        repository = self.repository(VolumeData(method="files", repository=name))
        if own := [each["id"] for each in repository.snapshots() if each["id"] in ids]:
            try:
                locks.refuse_pruning(self.store, name, own)
            except KeyLockedError:
                self._sweep_locked(repository, own)
                raise
            repository.forget(own)
            locks.clear_notes(self.store, name)
        return len(own)

    def _sweep_locked(self, repository: Repository, unused: list[str]) -> None:
        """Forget the snapshots whose own locks have ended, and see that the data's locks end."""
        store, name = self.store, repository.name
        if not locks.is_closed(store, name):
            used = sorted(set(repositories.snapshots_in(store, name)).difference(unused))
            if locks.is_worth_closing(store, name, repository.bytes_used_by(used)):
                locks.close(store, name)
        # Keep the last snapshot, so that a later prune comes back for the data.
        if free := locks.unlocked_snapshots(store, name, unused[:-1]):
            repository.forget(free, with_data=False)

    def _check(self, data: VolumeData, read_data: bool) -> str:
        key = str(data.repository), read_data
        if key not in self._checked:
            try:
                self.repository(data).check(read_data=read_data)
            except ResticError as error:
                self._checked[key] = str(error)
        return self._checked.setdefault(key, "")

    def repository(self, data: VolumeData) -> Repository:
        try:
            password = self._passwords.of(data)
            return Repository(backend_of(self.store), str(data.repository), password)
        except (UsageError, EncryptionError) as error:
            raise UncheckedError(str(error)) from error

    def _snapshot_problem(self, record: Record, data: VolumeData) -> str:
        if data.content is None:
            raise UncheckedError("It is a copy, and its snapshots belong to the original.")
        try:
            content = self._cluster_of(record).get(SNAPSHOT_CONTENTS, "", data.content)
        except ClusterError as error:
            raise UncheckedError(str(error)) from error
        if content is None or content["metadata"].get("deletionTimestamp"):
            return f"The VolumeSnapshotContent {data.content} is gone, and maybe its snapshot too."
        is_ready = dig(content, "status", "readyToUse")
        return "" if is_ready else f"The VolumeSnapshotContent {data.content} is not ready to use."

    def _delete_snapshot(self, record: Record, content: str) -> str:
        try:
            return snapshots.delete_snapshot(self._cluster_of(record), content)
        except (UncheckedError, ClusterError) as error:
            return str(error)

    def _cluster_of(self, record: Record) -> Client:
        advice = f"Its snapshots are known to the cluster {record.source.name}; see --context."
        try:
            client = self._client
            is_right = is_same_cluster(client.source(), record.source)
        except Error as error:
            raise UncheckedError(f"{advice} {error}") from error
        if not is_right:
            raise UncheckedError(advice)
        return client

    @cached_property
    def _client(self) -> Client:
        return self._connect()


def _files_of(record: Record) -> list[VolumeData]:
    return [each for each in record.volumes or () if each.method == "files"]


def _snapshots_of(record: Record) -> list[VolumeData]:
    return [each for each in record.volumes or () if each.method == "snapshots"]


def _identity(data: VolumeData) -> str | None:
    return data.snapshot or data.content


def by_repository(files: Iterable[VolumeData]) -> dict[str, list[VolumeData]]:
    found = defaultdict(list)
    for each in files:
        found[str(each.repository)].append(each)
    return found


def being_written(keys: Iterable[str]) -> set[str]:
    """Return the repositories that these keys of uncommitted attempts announce."""
    return {key.rpartition("/")[2] for key in keys if f"/{layout.WRITES_TO}" in key}
