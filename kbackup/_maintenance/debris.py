"""Finding what killed writers left behind."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from kbackup._archive import layout
from kbackup._archive.writer import GIVE_UP_SECONDS
from kbackup._volumes.staging import STAGED, STAGED_KEY
from kbackup.stores import Store, StoredKey

ABANDONED_AFTER = timedelta(seconds=2 * GIVE_UP_SECONDS)


def attempts_in(store: Store) -> dict[str, list[StoredKey]]:
    """List kbackup's own keys by the prefix of their attempt. A half-written record is one more."""
    attempts = defaultdict(list)
    for stored in store.list(layout.DATA):
        if found := layout.DATA_KEY.fullmatch(stored.key):
            attempts[layout.attempt_prefix(found[1], found[2])].append(stored)
    for stored in store.list(layout.COMMITS):
        if layout.TEMPORARY_COMMIT_KEY.fullmatch(stored.key):
            attempts[stored.key].append(stored)
    for stored in store.list(STAGED):
        if found := STAGED_KEY.fullmatch(stored.key):
            attempts[found[1]].append(stored)
    return attempts


def why_abandoned(prefix: str) -> str:
    if prefix.startswith(STAGED):
        return "a copy of older versions that a restore has left behind"
    return "an attempt that was never committed"


def abandoned(
    attempts: dict[str, list[StoredKey]], in_use: Collection[str], present: datetime
) -> dict[str, list[str]]:
    """Return the keys of each attempt that is old, and that no record names.

    `in_use` holds the prefixes of attempts, or of all the attempts of one name. It must come from
    records that were read after `attempts` was listed.
    """
    found = {}
    for prefix, keys in attempts.items():
        of_name = "/".join(prefix.split("/")[:2]) + "/"
        is_old = present - max(stored.modified for stored in keys) > ABANDONED_AFTER
        if is_old and prefix not in in_use and of_name not in in_use:
            found[prefix] = [stored.key for stored in keys]
    return found
