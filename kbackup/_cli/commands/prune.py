from typing import Annotated, Literal

import kbackup
from kbackup._cli.options import (
    ClusterFlags,
    FilterFlags,
    Labels,
    Many,
    ReadingFlags,
    RetentionFlags,
    option,
    pairs,
)
from kbackup._cli.output import print_outcome
from kbackup._cli.settings_cluster import note_narrowing
from kbackup._cli.volume_options import ExclusionFlags


def run(
    *,
    dry_run: Annotated[bool, option(help="Say what would go, and delete nothing.")] = False,
    label: Labels = None,
    own_series: Annotated[
        bool, option(help="Only backups of this cluster with exactly these filters and labels.")
    ] = False,
    retire: Annotated[
        Many,
        option(help="Count this old cluster's backups as the rebuilt one's.", metavar="ID"),
    ] = None,
    volume_data: Annotated[
        Literal["files", "snapshots"] | None, option(help="Of the backups that --own-series means.")
    ] = None,
    dumps: Annotated[bool, option(help="The backups that --own-series means have dumps.")] = False,
    exclusions: ExclusionFlags = ExclusionFlags(),
    retention: RetentionFlags = RetentionFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Delete the backups that no rule keeps. A verified backup of each series always stays.

    With no rule, only backups past their ttl and abandoned attempts go.

    Examples:
      kbackup prune --keep-hourly 24 --keep-daily 14 --dry-run
      kbackup prune --keep-within 7d --label schedule=live
      kbackup prune --keep-last 3 --own-series --context prod -n shop
      kbackup prune --cluster-name prod --retire 3f2a9c1e
    """
    note_narrowing(flags)
    print_outcome(
        lambda: kbackup.prune(
            flags.store,
            labels=pairs(label, "=", "--label") or None,
            own_series=own_series,
            retire=retire,
            cluster=cluster.connect_if_named(),
            cluster_name=flags.cluster_name,
            volume_data=volume_data,
            dumps=dumps,
            dry_run=dry_run,
            **flags.checking,
            **exclusions.arguments(),
            **retention.arguments(),
            **filters.arguments(),
        ),
        flags,
        lambda _: "" if flags.quiet and not dry_run else None,
    )
