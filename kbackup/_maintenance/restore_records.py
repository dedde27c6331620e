"""Pruning the records of restores along with the safety backups."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime

from kbackup._archive import layout
from kbackup._archive.commits import Commit
from kbackup._archive.hints import Brief
from kbackup._archive.records import Record
from kbackup._archive.restores import Started, prefix_of, read_restores
from kbackup._maintenance.debris import ABANDONED_AFTER
from kbackup._maintenance.delete import delete_keys, refuse_locked
from kbackup._maintenance.retention import Candidate, Policy, judge
from kbackup._model.results import Pruned
from kbackup.stores import Store, StoredKey


def restores_to_prune(
    store: Store,
    keys: Mapping[str, list[StoredKey]],
    backups: Collection[str],
    is_chosen: Callable[[Brief], bool],
    policy: Policy,
    present: datetime,
) -> Iterator[tuple[Pruned, list[str]]]:
    """Each record to delete, with its keys. `backups` are the names of those that stay.

    `keys` must have been listed before the backups, which are stored first.
    A record goes when its safety backup has. Those that have none are a series of their own.
    """
    records, unreadable = read_restores(store, keys)
    reasons: dict[str, str] = {}
    series: dict[str, list[Started]] = defaultdict(list)
    for started in (each.started for each in records):
        # It is chosen whenever a safety backup of its cluster would be.
        as_backup = Record(
            name=started.name,
            attempt=layout.new_attempt(),
            created=started.started,
            source=started.cluster,
            series="",
        )
        if not is_chosen(Brief.of(Commit(as_backup, started.started), 0)):
            continue
        if started.safety_backup is None:
            series[started.cluster.id].append(started)
        elif started.safety_backup not in backups:
            reasons[started.name] = "the record of a restore whose safety backup is deleted"
    for members in series.values():
        rulings = judge([Candidate(each.started) for each in members], policy, present)
        for started, ruling in zip(members, rulings, strict=True):
            if not ruling.keep:
                reasons[started.name] = "the record of a restore; no rule keeps it"
    for name in keys.keys() - unreadable.keys() - {each.started.name for each in records}:
        if present - max(key.modified for key in keys[name]) > ABANDONED_AFTER:
            reasons[name] = "the record of a restore that never began"
    for name, reason in reasons.items():
        yield (
            Pruned(name=prefix_of(name), action="delete", reason=reason),
            [key.key for key in keys[name]],
        )


def delete_record(store: Store, keys: list[str]) -> None:
    refuse_locked(store, keys[0], keys)
    # First what makes it a record, so that a crash leaves none with holes.
    delete_keys(store, (key for key in keys if key.endswith("/started.json")))
    delete_keys(store, keys)
