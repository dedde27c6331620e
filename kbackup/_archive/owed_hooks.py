"""The post hooks that backups owe, stored before a Pod is frozen so that they outlast `kill -9`.

A record only points to a Pod, and never holds a command. While a backup has Pods frozen, it
stores an empty key every few seconds, which tells it from one that was killed.
"""

import contextlib
import logging
import re
from collections import defaultdict
from typing import NamedTuple

from pydantic import Field

from kbackup._archive import layout
from kbackup._archive.blobs import create_key, read_key
from kbackup._archive.clock import store_time
from kbackup._archive.envelope import NewerFormatError, Sealed, digest, seal, unseal
from kbackup._base.errors import DamagedError, StoreError
from kbackup._base.processes import has_exited
from kbackup._base.threads import map_each, poll
from kbackup._model.results import Source
from kbackup.stores import KeyArchivedError, KeyMissingError, Store, StoredKey

log = logging.getLogger("kbackup")

BEAT_SECONDS = 5.0
# So many beats in a row must be missing, so that a slow store does not make a backup look dead.
_SILENT_BEATS = 4
_MAX_BYTES = 1 << 20
_AT_ONCE = 8

_HOOKS = "hooks/"
# Where a record cannot be deleted, as under Object Lock, this suffix marks it as settled.
_DONE = ".done"
_KEY = re.compile(rf"{_HOOKS}{layout.ATTEMPT}/(?:[0-9a-f]{{64}}\.json(?:\.done)?|alive/\d+|ended)")


class Owed(Sealed):
    """The record of one Pod's post hook. Its key has the digest of the Pod's UID."""

    backup: str
    source: Source
    series: str
    named_series: str | None = None
    cluster_name: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    process: str = ""
    namespace: str | None = None
    pod: str | None = None
    """The Pod's name. An encrypted backup stores neither this nor the namespace."""


class Debt(NamedTuple):
    """A post hook that is owed. It has no record if that cannot be read."""

    stored: StoredKey
    record: Owed | None

    @property
    def mark(self) -> str:
        return mark_in(self.stored.key)

    @property
    def id(self) -> str:
        return self.mark[:12]


def mark_of(uid: str) -> str:
    """Return the digest of a Pod's UID. Unlike a digest of its name, it cannot be guessed."""
    return digest(uid.encode())


def mark_in(key: str) -> str:
    return key.rpartition("/")[2].removesuffix(".json")


def debt_prefix(attempt: str) -> str:
    return f"{_HOOKS}{attempt}/"


def key_for(attempt: str, uid: str) -> str:
    return f"{debt_prefix(attempt)}{mark_of(uid)}.json"


def put_owed(store: Store, key: str, owed: Owed) -> None:
    create_key(store, key, seal(owed))


def put_debt_beat(store: Store, attempt: str, number: int) -> None:
    create_key(store, f"{debt_prefix(attempt)}alive/{number}", b"")


def put_ended(store: Store, attempt: str) -> None:
    create_key(store, f"{debt_prefix(attempt)}ended", b"")


def settle(store: Store, key: str) -> None:
    """Note that a post hook is no longer owed."""
    try:
        store.delete(key)
    except StoreError:
        create_key(store, key + _DONE, b"")


def hook_keys(store: Store, prefix: str = _HOOKS) -> list[StoredKey]:
    return [each for each in store.list(prefix) if _KEY.fullmatch(each.key)]


def unsettled(keys: list[StoredKey]) -> list[StoredKey]:
    names = {each.key for each in keys}
    return [e for e in keys if e.key.endswith(".json") and e.key + _DONE not in names]


def left_behind(store: Store, keys: list[StoredKey] | None = None) -> list[Debt]:
    """Return the post hooks owed by backups that have ended or were killed, oldest first.

    It may wait some seconds to see whether one is still running.
    """

    def of_attempt(own: list[StoredKey]) -> list[Debt]:
        debts = [debt for each in unsettled(own) if (debt := _read(store, each))]
        return debts if debts and not _is_running(store, own, debts[0].record) else []

    attempts = _by_attempt(hook_keys(store) if keys is None else keys)
    found = map_each(of_attempt, [own for own in attempts if unsettled(own)], _AT_ONCE)
    return sorted((debt for debts in found for debt in debts), key=lambda d: d.stored.modified)


def sweep(store: Store, keys: list[StoredKey]) -> None:
    """Delete the keys of the attempts that owe nothing, oldest first, until one is refused."""
    with contextlib.suppress(StoreError):
        for own in _by_attempt(keys):
            # A record goes before its mark, or it would be owed again.
            for each in [] if unsettled(own) else sorted(own):
                store.delete(each.key)


def _by_attempt(keys: list[StoredKey]) -> list[list[StoredKey]]:
    found = defaultdict(list)
    for each in sorted(keys):
        found[_prefix_in(each.key)].append(each)
    return list(found.values())


def _prefix_in(key: str) -> str:
    return debt_prefix(key.split("/")[1])


def _read(store: Store, stored: StoredKey) -> Debt | None:
    try:
        return Debt(stored, unseal(read_key(store, stored.key, _MAX_BYTES), Owed, stored.key))
    except KeyMissingError:
        return None  # It was settled just now.
    except (DamagedError, NewerFormatError, KeyArchivedError):
        return Debt(stored, None)


def _is_running(store: Store, own: list[StoredKey], owed: Owed | None) -> bool:
    if any(each.key.endswith("/ended") for each in own) or (owed and has_exited(owed.process)):
        return False
    prefix, known = _prefix_in(own[0].key), {each.key for each in own}
    silent = store_time(store) - max(each.modified for each in own)
    left = BEAT_SECONDS * _SILENT_BEATS - max(0, silent.total_seconds())
    if left > 0:
        log.info("Waiting up to %.0f s to see whether another backup is still running.", left)
    return poll(lambda: {each.key for each in hook_keys(store, prefix)} != known, left)
