"""Finding what killed writers left behind."""

import contextlib
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from kbackup._archive import layout
from kbackup._archive.attempt import GIVE_UP_SECONDS
from kbackup._model.errors import StoreError
from kbackup._model.times import now
from kbackup.stores import Store, StoredKey

ABANDONED_AFTER = timedelta(seconds=2 * GIVE_UP_SECONDS)


def attempts_in(store: Store) -> dict[str, list[StoredKey]]:
    """kbackup's own keys, by the prefix of their attempt. Drafts of records count as one more."""
    attempts = defaultdict(list)
    for stored in store.list(layout.DATA):
        if found := layout.DATA_KEY.fullmatch(stored.key):
            attempts[layout.attempt_prefix(found[1], found[2])].append(stored)
    for stored in store.list(layout.COMMITS):
        if layout.COMMIT_DRAFT_KEY.fullmatch(stored.key):
            attempts[stored.key].append(stored)
    return attempts


def abandoned(
    store: Store, attempts: dict[str, list[StoredKey]], in_use: Collection[str], may_write: bool
) -> dict[str, list[str]]:
    """`attempts` must have been listed before the records that `in_use` comes from.

    `in_use` holds the prefixes of attempts, or of all the attempts of one name.
    """
    ages = {
        prefix: max(stored.modified for stored in keys)
        for prefix, keys in attempts.items()
        if prefix not in in_use and prefix.rpartition("/")[0].rpartition("/")[0] + "/" not in in_use
    }
    # This machine's clock only saves asking the store, and may be wrong either way.
    if not any(now() - modified > ABANDONED_AFTER / 2 for modified in ages.values()):
        return {}
    present = _store_time(store) if may_write else now()
    old = (prefix for prefix, modified in ages.items() if present - modified > ABANDONED_AFTER)
    return {prefix: [stored.key for stored in attempts[prefix]] for prefix in old}


def _store_time(store: Store) -> datetime:
    prefix = layout.attempt_prefix("clock", layout.new_attempt())
    store.put(f"{prefix}started", b"")
    (probe,) = store.list(prefix)
    with contextlib.suppress(StoreError):  # If it is locked, it is the next prune's debris.
        store.delete(probe.key)
    return probe.modified
