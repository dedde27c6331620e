"""Finding a backup by name, where the watchers of several clusters may have asked for that name.

Each cluster has a log of its own, and so has a cluster that was rebuilt.
"""

import shlex
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from kbackup._archive.envelope import digest
from kbackup._archive.hints import SHORT_ID, Brief, is_start_of_id
from kbackup._archive.keys.keyring import Keyring
from kbackup._archive.log.coverage import covered_until
from kbackup._archive.log.reader import Timeline
from kbackup._archive.overview import Overview, Wanted, why_ambiguous
from kbackup._archive.owners import cluster_id
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record
from kbackup._archive.signatures import read_backup
from kbackup._backups.shrinkage.thresholds import ANY, has_shrunk
from kbackup._base.errors import DamagedError, NotFoundError, UsageError
from kbackup._base.times import timestamp
from kbackup.stores import Store


def name_of_own_log(asked: str, cluster_name: str, source_id: str) -> str:
    """Return the name for a cluster's log when another cluster has the name it asked for."""
    return f"{asked[:119]}-{digest(f'{cluster_name}/{source_id}'.encode())[:8]}"


class Named(NamedTuple):
    """The backup that a name stands for."""

    reader: BackupReader
    warnings: tuple[str, ...] = ()
    ambiguity: str = ""
    """Why restoring it needs an explicit choice, if the logs of several clusters have the name."""


def find_named(
    store: Store, name: str, cluster_name: str, at: datetime | None, keyring: Keyring
) -> Named:
    """Open a backup, or the log that a cluster's watcher of this name wrote at that time."""
    try:
        record = read_backup(store, keyring, name)
    except NotFoundError:
        if found := _find_log(store, name, cluster_name, at, keyring):
            return found
        raise
    if record.contents is None and not record.watch:
        found = _find_log(store, name, cluster_name or record.cluster_name or "", at, keyring)
        if found:
            return found
    refuse_other_cluster(record, cluster_name)
    return Named(BackupReader(store, record, keyring))


def _find_log(
    store: Store, name: str, cluster_name: str, at: datetime | None, keyring: Keyring
) -> Named | None:
    """Return the newest log that a cluster's watchers of this name had begun at that time."""
    if not cluster_name:
        return None
    overview = Overview(store, keyring=keyring.for_checking)

    def choose() -> list[Brief]:
        own = overview.briefs(Wanted(cluster_name))
        return [each for each in own if each.continuous and name in (each.name, each.watch)]

    readers = {
        each.record.name: BackupReader(store, each.record, keyring)
        for each in overview.commits(choose)
    }
    if not (logs := choose()):
        return None
    begun = [each for each in logs if at is None or each.created <= at] or logs[-1:]
    reader, own_name = readers[begun[0].name], begun[0].cluster_name
    shared = overview.about_shared_name(own_name, begun)
    warnings = [] if at else about_earlier_log(reader, readers.values())
    warnings += [f"Taking {begun[0].name}. {shared}"] if shared else []
    return Named(reader, tuple(warnings), why_ambiguous(name, own_name, shared))


def is_of_cluster(record: Record, cluster_name: str) -> bool:
    """Return whether a backup may be of the cluster with this name or id."""
    is_its_id = is_start_of_id(cluster_name, record.source.id, cluster_id(record.source))
    return not cluster_name or record.cluster_name in (None, cluster_name) or is_its_id


def refuse_other_cluster(record: Record, cluster_name: str) -> None:
    if not is_of_cluster(record, cluster_name):
        own = shlex.quote(record.cluster_name or "")
        raise UsageError(
            f"The backup {record.name!r} is of the cluster {record.cluster_name!r}, and not of "
            f"{cluster_name!r}. To use it, pass --cluster-name {own}."
        )


def about_earlier_log(reader: BackupReader, others: Iterable[BackupReader]) -> list[str]:
    """Warn if a rebuilt cluster's log has fewer objects than its predecessor's had at the end."""
    own = reader.record
    earlier = [
        each
        for each in others
        if own.watch in (each.record.name, each.record.watch or "")
        and each.record.cluster_name in (None, own.cluster_name)
        and each.record.created < own.created
    ]
    if not earlier:
        return []
    last = max(earlier, key=lambda each: each.record.created)
    try:
        before, present = Timeline(last), Timeline(reader)
        if not has_shrunk(before.tail.objects, present.tail.objects, ANY):
            return []
    except DamagedError:
        return []
    return [
        f"This is the log of a later cluster, with {present.tail.objects:,} objects. The one "
        f"before it ends with {before.tail.objects:,}: read {last.record.name} with "
        f"--cluster-name {cluster_id(last.record.source)[:SHORT_ID]} "
        f"--at {timestamp(covered_until(before), precise=True)}."
    ]
