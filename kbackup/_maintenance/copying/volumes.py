"""Copying the files of a backup's volumes, into their own repositories or into new ones."""

import contextlib
import logging
import os
import secrets
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kbackup._archive.blobs import create_key
from kbackup._archive.records import VolumeData
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import DamagedError, SignatureError, StoreError
from kbackup._maintenance.volume_data import StoredVolumes, by_repository
from kbackup._model.progress import Meter
from kbackup._model.volumes import SavedVolume
from kbackup._volumes import locks, repositories
from kbackup._volumes.backends import backend_of
from kbackup._volumes.local import Repository, ResticError
from kbackup.stores import KeyExistsError, Store

log = logging.getLogger("kbackup")


class NewRepository(NamedTuple):
    """The repository that takes the copies, and its password."""

    name: str
    password: str


class VolumeCopier:
    """Copies volumes' files from one store to another, for any number of backups."""

    def __init__(self, volumes: StoredVolumes, to: Store) -> None:
        self._volumes, self._store, self._to = volumes, volumes.store, to
        self._random_targets: dict[str, NewRepository] = {}

    def copy(
        self, places: Sequence[VolumeData], writer: BackupWriter, meter: Meter
    ) -> tuple[VolumeData, ...]:
        """Copy files into repositories of the same names, and return where each volume is."""
        return self._copy(places, {}, writer, meter)

    def copy_saved(
        self,
        saved: Sequence[SavedVolume],
        cluster_id: str | None,
        writer: BackupWriter,
        meter: Meter,
    ) -> tuple[SavedVolume, ...]:
        """Copy files, and return the volumes as a new index describes them.

        With a `cluster_id`, they get new repositories, since the old keys open the old ones.
        """
        targets = {
            each.repository: self._new_target(cluster_id, each.namespace, writer)
            for each in saved
            if each.repository and cluster_id
        }
        before = [VolumeData.of(each) for each in saved]
        after, copies = self._copy(before, targets, writer, meter), []
        for volume, old, new in zip(saved, before, after, strict=True):
            changes = new.model_dump(exclude=set() if new.repository else {"snapshot"})
            if old.repository and writer.recipients.public_keys:
                target = targets.get(old.repository) or self._volumes.repository(old)
                changes["password"] = target.password
            copies.append(volume.model_copy(update=changes))
        return tuple(copies)

    def _new_target(self, cluster_id: str, namespace: str, writer: BackupWriter) -> NewRepository:
        """Name a repository whose password no earlier backup carries. A rerun finds the same."""
        first, keys = repositories.repository_of(cluster_id, namespace), writer.recipients
        # A passphrase's key is new in each run, so the store stands for it.
        where = self._to.url.partition("?")[0]
        lasting = (*keys.public_keys[:-1], where) if keys.wrapped_key else keys.public_keys
        name = repositories.repository_of(cluster_id, namespace, lasting)
        if self._to.url != self._store.url:  # The cluster's next backups need a new password too.
            with contextlib.suppress(KeyExistsError):
                create_key(self._to, f"{repositories.folder_of(first)}continues", name.encode())
        if os.environ.get(repositories.PASSWORD_VARIABLE):
            return NewRepository(name, repositories.derived_password(name))
        unrelated = NewRepository(secrets.token_hex(16), secrets.token_hex(32))
        return self._random_targets.setdefault(name, unrelated)

    def _copy(
        self,
        places: Sequence[VolumeData],
        targets: dict[str, NewRepository],
        writer: BackupWriter,
        meter: Meter,
    ) -> tuple[VolumeData, ...]:
        is_same_store, copies = self._to.url == self._store.url, {}
        for name, members in by_repository(each for each in places if each.repository).items():
            writer.announce_writes_to(targets[name].name if name in targets else name)
            stays = is_same_store and name not in targets
            if stays and (writer.signer is None or all(each.tree for each in members)):
                continue
            meter.advance(0, "copying volumes")
            source = self._volumes.repository(members[0])
            target = Repository(backend_of(self._to), *targets.get(name, (name, source.password)))
            own = [str(each.snapshot) for each in members]
            ids = {id: id for id in own} if stays else self._copy_and_read(source, target, own)
            trees = target.trees()
            for each in members:
                id = ids[str(each.snapshot)]
                if each.tree not in (None, trees.get(id)):
                    raise SignatureError(f"{each.key} has other files than those that were signed.")
                changes = {"repository": target.name, "snapshot": id}
                changes["password_digest"] = repositories.password_digest(target.password)
                copies[each] = each.model_copy(
                    update=changes | ({"tree": trees[id]} if writer.signer else {})
                )
        unowned = {} if is_same_store else {"content": None}
        return tuple(copies.get(each, each).model_copy(update=unowned) for each in places)

    def _copy_and_read(
        self, source: Repository, target: Repository, snapshots: list[str]
    ) -> dict[str, str]:
        """Copy snapshots, prove that the copies can be read, and return their ids."""
        to, name = self._to, target.name
        is_new, ids = not repositories.exists(to, name), {}
        try:
            ids = target.copy_from(source, snapshots, is_new)
            for snapshot in ids.values():
                target.read(snapshot)
        except ResticError as error:
            if not (ids or (not is_new and _has_damage(target))):
                raise
            # restic trusts the index, so no later copy would bring a lost pack back.
            self._close(name)
            raise DamagedError(
                f"{repositories.folder_of(name)} in {to.url} is damaged, so this backup "
                f"cannot be copied there. The next backup begins a new repository, and can be "
                f"copied. {error}"
            ) from error
        if locks.is_closed(to, name) or repositories.is_damaged(to, name):
            self._close(name)
        return ids

    def _close(self, name: str) -> None:
        """Close the repository in the original's store, so that the next backup begins a new one.

        A copy keeps its repository's name, so only that store can begin a new one for both.
        """
        try:
            if not locks.is_closed(self._store, name):
                locks.close(self._store, name)
        except StoreError as error:
            log.warning(
                "Copies should no longer go to %s in %s, but this store could not be told to "
                "begin a new repository. %s",
                repositories.folder_of(name),
                self._to.url,
                error,
            )


def lock_files(store: Store, places: Iterable[VolumeData]) -> list[str]:
    """Give a copy's files the store's lock, and return why some lack it."""
    found = by_repository(each for each in places if each.repository).items()
    problems = (locks.lock_repository(store, n, [str(e.snapshot) for e in own]) for n, own in found)
    return list(filter(None, problems))


def _has_damage(repository: Repository) -> bool:
    """Whether a repository can be opened, and yet fails its check."""
    is_open = False
    try:
        repository.snapshots()
        is_open = True
        repository.check(read_data=False)
    except ResticError:
        return is_open
    return False
