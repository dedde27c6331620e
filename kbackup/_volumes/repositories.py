"""The restic repository of each namespace: its name, its password and its snapshots."""

import base64
import contextlib
import hashlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta

import msgspec

from kbackup._archive import layout
from kbackup._archive.blobs import create_key, has_key, read_key
from kbackup._archive.envelope import digest
from kbackup._archive.records import VolumeData
from kbackup._base.errors import DamagedError, EncryptionError, StoreError, UsageError
from kbackup._base.times import now
from kbackup._model.volumes import SavedVolume
from kbackup.stores import KeyExistsError, KeyMissingError, Store

PASSWORD_VARIABLE = "KBACKUP_VOLUME_PASSWORD"
TAG = "kbackup"
"""The tag on each restic snapshot that kbackup makes. kbackup never forgets any other snapshot."""

_LONGEST_BACKUP = timedelta(hours=25)
_SNAPSHOT_KEY = re.compile(rf"{layout.VOLUMES}({layout.REPOSITORY})/snapshots/([0-9a-f]{{64}})")


def repository_of(cluster_id: str, namespace: str, keys: Iterable[str] = ()) -> str:
    """Return the name of a namespace's repository.

    It is a digest, because an encrypted backup hides the names of namespaces. A backup carries
    its repository's password, so other `keys` give another name, and with that another password.
    """
    return digest("/".join([cluster_id, namespace, *sorted(keys)]).encode())[:32]


def folder_of(repository: str) -> str:
    return f"{layout.VOLUMES}{repository}/"


def exists(store: Store, repository: str) -> bool:
    return has_key(store, f"{folder_of(repository)}config")


def is_known(store: Store, repository: str) -> bool:
    """Return whether the repository was ever made, even if it is damaged by now."""
    return exists(store, repository) or is_damaged(store, repository)


def is_damaged(store: Store, repository: str) -> bool:
    return has_key(store, f"{folder_of(repository)}damaged")


def mark_damaged(store: Store, repository: str) -> bool:
    """Keep later backups out of a repository. Returns whether the store took the mark."""
    with contextlib.suppress(StoreError):
        create_key(store, f"{folder_of(repository)}damaged", b"")
        return True
    return False


def forget_in_damaged(store: Store, repository: str, snapshots: Collection[str]) -> int:
    """Remove snapshots where restic cannot prune, and all data with the last. Returns how many."""
    folder = folder_of(repository)
    keys = {each.key.removeprefix(folder): each for each in store.list(folder)}
    if now() - keys["damaged"].modified < _LONGEST_BACKUP:
        return 0  # A backup that began before the mark may still add a snapshot.
    going = [f"snapshots/{each}" for each in snapshots]
    if {name for name in keys if name.startswith("snapshots/")} <= set(going):
        # The snapshots go last, so that a stopped prune is taken up again.
        going[:0] = (name for name in keys if name.startswith(("data/", "index/")))
    for name in going:
        store.delete(folder + name)
    return len(snapshots)


def generations(first: str) -> Iterator[str]:
    """Yield a repository, and those that take its place one after another.

    A damaged one is left behind, since fixing takes deletions that movers and locks do not allow.
    """
    yield first
    yield from (digest(f"{first}/{number}".encode())[:32] for number in itertools.count(1))


def has_sound_key(store: Store, repository: str) -> bool:
    """Return whether the files that a password opens are as they were stored."""
    folder = folder_of(repository)
    try:
        keys = [each.key for each in store.list(f"{folder}keys/")]
        is_sound = bool(keys) and all(k.endswith(digest(read_key(store, k, 1 << 16))) for k in keys)
        if is_sound and has_key(store, f"{folder}init.json"):
            return _first_files(store, folder).config == read_key(store, f"{folder}config", 1 << 16)
    except (KeyMissingError, DamagedError):
        return False
    return is_sound


class _FirstFiles(msgspec.Struct):
    config: bytes
    key: bytes


def create(store: Store, repository: str, config: str, key: str) -> None:
    """Store the files of an empty repository, which are given in base64.

    restic's own `init` needs to list the whole bucket, and two at once spoil the repository. Here
    the first to store both files under one key wins, and any run can finish from that.
    """
    folder = folder_of(repository)
    own = _FirstFiles(base64.b64decode(config), base64.b64decode(key))
    with contextlib.suppress(KeyExistsError):
        create_key(store, f"{folder}init.json", msgspec.json.encode(own))
    first = _first_files(store, folder)
    create_key(store, f"{folder}keys/{digest(first.key)}", first.key)
    create_key(store, f"{folder}config", first.config)


def _first_files(store: Store, folder: str) -> _FirstFiles:
    try:
        return msgspec.json.decode(read_key(store, f"{folder}init.json", 1 << 16), type=_FirstFiles)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise DamagedError(f"{folder}init.json is malformed.") from None


def snapshots_in(store: Store, repository: str, beginning: str = "") -> list[str]:
    keys = store.list(f"{folder_of(repository)}snapshots/")
    ids = (found[2] for each in keys if (found := _SNAPSHOT_KEY.fullmatch(each.key)))
    return [each for each in ids if each.startswith(beginning)]


def all_snapshots(store: Store) -> dict[str, set[str]]:
    """Return the ids of the restic snapshots, by repository."""
    ids = defaultdict(set)
    for each in store.list(layout.VOLUMES):
        if found := _SNAPSHOT_KEY.fullmatch(each.key):
            ids[found[1]].add(found[2])
    return ids


def users_password() -> str:
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password
    raise UsageError(
        f"The files of volumes are encrypted, so they need {PASSWORD_VARIABLE} to be set. There is "
        "no built-in password: keep it outside the cluster."
    )


def derived_password(repository: str) -> str:
    """Derive a repository's password from the user's.

    A namespace learns its own password, and scrypt makes it slow to guess the user's from that.
    """
    secret = os.fsencode(users_password())
    return hashlib.scrypt(secret, salt=repository.encode(), n=1 << 14, r=8, p=4, dklen=32).hex()


def password_digest(password: str) -> str:
    return digest(password.encode())[:8]


class Passwords:
    """Finds each repository's password: in an encrypted backup, or else from the user's."""

    def __init__(self, carried: tuple[SavedVolume, ...] = ()) -> None:
        self._known: dict[str | None, str] = {}
        self.add(carried)

    def add(self, carried: tuple[SavedVolume, ...]) -> None:
        self._known |= {each.repository: each.password for each in carried if each.password}

    def of(self, data: SavedVolume | VolumeData) -> str:
        assert data.repository
        if data.repository not in self._known:
            password = derived_password(data.repository)
            if data.password_digest not in (None, password_digest(password)):
                raise EncryptionError(
                    f"{PASSWORD_VARIABLE} is not the password with which these volumes were saved."
                )
            self._known[data.repository] = password
        return self._known[data.repository]
