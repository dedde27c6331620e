"""Finding a backup by name, where the watchers of several clusters may have asked for that name.

Each cluster has a log of its own, and so has a cluster that was rebuilt.
"""

from collections.abc import Iterable
from datetime import datetime

from kbackup._archive.commits import read_record
from kbackup._archive.encryption import Identities
from kbackup._archive.hints import Brief
from kbackup._archive.log.coverage import covered_until
from kbackup._archive.log.reader import Timeline
from kbackup._archive.overview import SHORT_ID, Overview, Wanted
from kbackup._archive.reader import BackupReader
from kbackup._archive.records import Record, digest
from kbackup._base.errors import DamagedError, NotFoundError, UsageError
from kbackup._base.times import timestamp
from kbackup.stores import Store


def name_of_own_log(asked: str, cluster_name: str, source_id: str) -> str:
    """The name of a cluster's log, if the one that it asked for is another's."""
    return f"{asked[:119]}-{digest(f'{cluster_name}/{source_id}'.encode())[:8]}"


def find_named(
    store: Store, name: str, cluster_name: str, at: datetime | None, identities: Identities
) -> tuple[BackupReader, list[str]]:
    """Open a backup, or the log that a cluster's watcher of this name wrote at that time."""
    try:
        record = read_record(store, name)
    except NotFoundError:
        if not (logs := _logs(store, name, cluster_name)):
            raise
    else:
        is_first_log = record.contents is None and not record.watch
        logs = _logs(store, name, cluster_name or record.cluster_name or "") if is_first_log else []
        if not logs:
            refuse_other_cluster(record, cluster_name)
            return BackupReader(store, record, identities), []
    begun = (each for each in logs if at is None or each.created <= at)
    readers = [BackupReader(store, each, identities) for each in logs]
    reader = readers[logs.index(next(begun, logs[-1]))]
    return reader, [] if at else about_earlier_log(reader, readers)


def _logs(store: Store, name: str, cluster_name: str) -> list[Record]:
    """The logs of a cluster's watchers that asked for this name, newest first."""
    if not cluster_name:
        return []
    overview = Overview(store)

    def choose() -> Iterable[Brief]:
        own = overview.briefs(Wanted(cluster_name))
        return (each for each in own if each.continuous and name in (each.name, each.watch))

    return [each.record for each in overview.commits(choose)]


def refuse_other_cluster(record: Record, cluster_name: str) -> None:
    is_its_id = len(cluster_name) >= SHORT_ID and record.source.id.startswith(cluster_name)
    if cluster_name and record.cluster_name not in (None, cluster_name) and not is_its_id:
        raise UsageError(
            f"The backup {record.name!r} is of the cluster {record.cluster_name!r}, and not of "
            f"{cluster_name!r}. To use it, pass its --cluster-name, or an empty one."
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
        if present.tail.objects >= before.tail.objects:
            return []
    except DamagedError:
        return []
    return [
        f"This is the log of the rebuilt cluster, with {present.tail.objects:,} objects. The one "
        f"before it ends with {before.tail.objects:,}: read {last.record.name} with "
        f"--at {timestamp(covered_until(before), precise=True)}."
    ]
