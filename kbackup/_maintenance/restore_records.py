"""Keeping what an undo needs, and pruning the records of restores afterwards."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime, timedelta

from kbackup._archive import layout
from kbackup._archive.commits import Commit
from kbackup._archive.hints import Brief
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.records import Record
from kbackup._archive.restores import Started, prefix_of, read_restores
from kbackup._base.times import timestamp
from kbackup._maintenance.debris import ABANDONED_AFTER
from kbackup._maintenance.retention import Contender, judge
from kbackup._model.results import is_same_cluster
from kbackup._model.retention_policy import Policy
from kbackup._results.pruning import Pruned
from kbackup.stores import Store, StoredKey

KEEP_FOR_UNDO = timedelta(days=30)


class RestoreRecords:
    """A store's records of restores, as prune sees them.

    `keys` must have been listed before the backups, which are stored first.
    """

    def __init__(
        self,
        store: Store,
        keys: Mapping[str, list[StoredKey]],
        present: datetime,
        checking: Keyring | None,
    ) -> None:
        self._keys, self._present = keys, present
        records, self._unreadable = read_restores(store, keys)
        # A record that is not trusted stays and displaces none. It may still keep a backup.
        self._untrusted = {
            e.started.name for e in records if checking and e.verdict(checking).problem
        }
        self._started = [e.started for e in records if e.started.name not in self._untrusted]
        self._needed: dict[str, str] = {}
        for _, started, ended in reversed(records):
            if not self._is_recent(started):
                continue
            until = timestamp(self._kept_until(started.name))
            reason = f"the undo of {started.name} needs it, so it stays until {until}"
            if started.safety_backup:
                self._needed[started.safety_backup] = reason
            # Where a write's outcome is unknown, undo compares the object with the restored one.
            is_here = started.backup_store in ("", store.url)
            if is_here and not (ended and ended.outcome == "complete"):
                self._needed[started.backup] = reason

    def why_needed(self, backup: Record) -> str:
        """Return why an undo may need this backup, or "" if none does."""
        if reason := self._needed.get(backup.name):
            return reason
        # Its record may be unreadable, in another store, or not written yet.
        until = backup.created + KEEP_FOR_UNDO
        if backup.safety and not backup.rescued and self._present <= until:
            return f"it is a safety backup, so it stays until {timestamp(until)}"
        return ""

    def to_prune(
        self, backups: Collection[str], is_chosen: Callable[[Brief], bool], policy: Policy
    ) -> Iterator[tuple[Pruned, list[str]]]:
        """Yield each record to delete, with its keys. `backups` are the names of those that stay.

        A record goes when its safety backup has. Those that have none are a series of their own.
        """
        reasons: dict[str, str] = {}
        series: dict[str, list[Started]] = defaultdict(list)
        for started in (each for each in self._started if is_chosen(_as_brief(each))):
            if started.safety_backup is None:
                series[started.cluster.id].append(started)
            elif started.safety_backup not in backups:
                reasons[started.name] = "the record of a restore whose safety backup is deleted"
        for members in series.values():
            rulings = judge([Contender(each.started) for each in members], policy, self._present)
            for started, ruling in zip(members, rulings, strict=True):
                if not (ruling.keep or self._is_recent(started)):
                    reasons[started.name] = "the record of a restore; no rule keeps it"
        self._spare_those_after_a_kept_one(reasons)
        begun = {*self._unreadable, *self._untrusted, *(each.name for each in self._started)}
        for name in self._keys.keys() - begun:
            if self._present - self._last_written(name) > ABANDONED_AFTER:
                reasons[name] = "the record of a restore that never began"
        for name, reason in reasons.items():
            yield (
                Pruned(name=prefix_of(name), action="delete", reason=reason),
                [key.key for key in self._keys[name]],
            )

    def _spare_those_after_a_kept_one(self, going: dict[str, str]) -> None:
        """Keep a recent record if an older one of its cluster is kept.

        Otherwise a plain `undo` would take back the older restore.
        """
        kept = [each for each in self._started if each.name not in going]
        for started in filter(self._is_recent, self._started):
            if started.name in going and any(
                each.started < started.started and is_same_cluster(each.cluster, started.cluster)
                for each in kept
            ):
                del going[started.name]

    def _last_written(self, name: str) -> datetime:
        return max(key.modified for key in self._keys[name])

    def _kept_until(self, name: str) -> datetime:
        # By the store's clock, because nothing checks that of the machine which restored.
        return self._last_written(name) + KEEP_FOR_UNDO

    def _is_recent(self, started: Started) -> bool:
        return self._present <= self._kept_until(started.name)


def _as_brief(started: Started) -> Brief:
    """Describe a restore's record as a backup, so that prune chooses it like its safety backup."""
    as_backup = Record(
        name=started.name,
        attempt=layout.new_attempt(),
        created=started.started,
        source=started.cluster,
        series="",
    )
    return Brief.of(Commit(as_backup, started.started), 0)
