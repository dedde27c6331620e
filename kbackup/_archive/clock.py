"""The store's clock, against which the dates in records are checked."""

import contextlib
from datetime import datetime, timedelta

from kbackup._archive import layout
from kbackup._base.errors import StoreError
from kbackup._base.times import now
from kbackup.stores import Store

# What S3 allows between a client's clock and its own.
TOLERANCE = timedelta(minutes=15)


def store_time(store: Store) -> datetime:
    """Read the store's clock by writing an empty key. If that is refused, use this machine's."""
    prefix = layout.attempt_prefix("clock", layout.new_attempt())
    try:
        store.put(f"{prefix}started", b"")
        probes = list(store.list(prefix))
    except StoreError:
        return now()
    with contextlib.suppress(StoreError):  # If it is locked, a later prune clears it.
        store.delete(f"{prefix}started")
    return probes[0].modified if probes else now()


def is_ahead(claimed: datetime, limit: datetime) -> bool:
    return claimed - limit > TOLERANCE
