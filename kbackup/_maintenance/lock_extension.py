"""Extending the locks of what prune keeps."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from kbackup._archive.blobs import PARALLEL_TRANSFERS
from kbackup._archive.commits import PARALLEL_RECORD_READS
from kbackup._archive.records import VolumeData
from kbackup._base.errors import StoreError
from kbackup._base.threads import map_each, run_each
from kbackup._base.times import now
from kbackup._volumes.locks import lock_repository
from kbackup.stores import KeyMissingError, Store
from kbackup.stores._protocol import RetainingStore, Retention

# A lock is extended once less than this share of the period is left.
_DUE_BELOW = 0.9


class ToKeepLocked(NamedTuple):
    """A backup, or the record of a restore or a drill, that retention keeps."""

    name: str
    record_key: str
    files: Callable[[], list[str] | None]
    """Finds its other keys, once its lock is due. None means that it is not worth keeping."""
    volumes: Sequence[VolumeData] = ()


Outcome = datetime | StoreError
"""The new end of a lock, or why it was not extended."""


def extend_locks(store: Store, kept: Callable[[], Iterable[ToKeepLocked]]) -> dict[str, Outcome]:
    """Lock what is kept for the store's whole period again, and return what was done, by name.

    A record is locked after all of its files, so its lock alone tells whether anything is due.
    """
    if isinstance(store, RetainingStore) and (retention := store.retention()):
        return dict(_Extension(store, retention).run(list(kept())))
    return {}


class _Extension:
    def __init__(self, store: RetainingStore, retention: Retention) -> None:
        self._store, self._mode = store, retention.mode
        # Fixed before any listing, so that what a watcher adds meanwhile is locked for longer.
        self._until = now() + retention.period
        self._due_before = now() + retention.period * _DUE_BELOW

    def run(self, kept: list[ToKeepLocked]) -> Iterator[tuple[str, Outcome]]:
        answers = map_each(self._is_due, kept, PARALLEL_RECORD_READS)
        due = []
        for each, answer in zip(kept, answers, strict=True):
            if isinstance(answer, StoreError):
                yield each.name, answer
            elif answer:
                due.append(each)
        problems = self._lock_repositories(due)
        for each in due:
            try:
                if until := self._extend(each, problems):
                    yield each.name, until
            except StoreError as error:
                yield each.name, error

    def _is_due(self, kept: ToKeepLocked) -> bool | StoreError:
        try:
            until = self._store.retained_until(kept.record_key)
        except KeyMissingError:
            return False  # It was deleted meanwhile.
        except StoreError as error:
            return error
        return until is None or until < self._due_before

    def _lock_repositories(self, due: list[ToKeepLocked]) -> dict[str | None, str]:
        """Lock each repository once, and return why that failed, or ""."""
        snapshots = defaultdict(set)
        for data in (data for each in due for data in each.volumes):
            if data.repository:
                snapshots[data.repository].add(str(data.snapshot))
        return {name: lock_repository(self._store, name, own) for name, own in snapshots.items()}

    def _extend(self, kept: ToKeepLocked, problems: dict[str | None, str]) -> datetime | None:
        if (files := kept.files()) is None:
            return None
        with contextlib.suppress(KeyMissingError):  # Another prune has deleted or cut it.
            run_each(self._retain, files, PARALLEL_TRANSFERS)
            for problem in filter(None, (problems.get(each.repository) for each in kept.volumes)):
                raise StoreError(f"{problem}.")
            return self._retain(kept.record_key)
        return None

    def _retain(self, key: str) -> datetime:
        return self._store.retain(key, self._until, self._mode)
