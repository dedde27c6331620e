from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.completing import backup_names
from kbackup._cli.options import (
    At,
    BackupName,
    ClusterFlags,
    FilterFlags,
    Labels,
    ReadingFlags,
    ShowSecrets,
    option,
)
from kbackup._cli.output import print_outcome


def run(
    name: BackupName,
    other: Annotated[
        str | None,
        Parameter(help="Another backup. By default, the cluster.", completer=backup_names),
    ] = None,
    /,
    *,
    exit_code: Annotated[bool, option(help="Exit with 1 if anything differs.")] = False,
    show_secrets: ShowSecrets = False,
    at: At = None,
    label: Labels = None,
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> int:
    """Show what was added, removed and changed since a backup, field by field.

    Examples:
      kbackup diff latest -n shop
      kbackup diff monday tuesday -k deploy
      kbackup diff nightly --exit-code -q
    """
    first = flags.open(name, label, at)
    second = cluster.connect() if other is None else flags.open(other, label)
    diff = print_outcome(
        lambda: kbackup.diff(
            first, second, show_secrets=show_secrets, progress=flags.progress, **filters.arguments()
        ),
        flags,
        lambda _: "" if flags.quiet and exit_code else None,
    )
    return int(exit_code and bool(diff))
