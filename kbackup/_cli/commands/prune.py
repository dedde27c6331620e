from typing import Annotated

import kbackup
from kbackup._cli.options import Labels, RetentionFlags, StoreFlags, option, pairs
from kbackup._cli.output import print_outcome


def run(
    *,
    dry_run: Annotated[bool, option(help="Say what would go, and delete nothing.")] = False,
    label: Labels = None,
    retention: RetentionFlags = RetentionFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Delete the backups that no rule keeps. A series' newest complete backup always stays.

    With no rule, only backups past their ttl and abandoned attempts go.

    Examples:
      kbackup prune --keep-hourly 24 --keep-daily 14 --dry-run
      kbackup prune --keep-within 7d --label schedule=live
    """
    labels = pairs(label, "=", "--label")
    print_outcome(
        lambda: kbackup.prune(flags.store, labels=labels, dry_run=dry_run, **retention.arguments()),
        flags,
        lambda _: "" if flags.quiet and not dry_run else None,
    )
