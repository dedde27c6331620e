from typing import Annotated

import kbackup
from kbackup._cli.options import BackupName, FilterFlags, Labels, ReadingFlags, ShowSecrets, option
from kbackup._cli.output import print_outcome


def run(
    name: BackupName,
    /,
    *,
    since: Annotated[
        str | None,
        option(help="RFC 3339, or 1h for that long ago. By default the start.", metavar="TIME"),
    ] = None,
    until: Annotated[str | None, option(help="By default now.", metavar="TIME")] = None,
    show_secrets: ShowSecrets = False,
    label: Labels = None,
    filters: FilterFlags = FilterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Show what changed in a continuous backup, when, and by which field manager.

    Examples:
      kbackup log live --since 1h
      kbackup log live --since 2h --until 90m -n shop -k deploy,cm
    """
    backup = flags.open(name, label)
    print_outcome(
        lambda: kbackup.log(
            backup,
            since=since,
            until=until,
            show_secrets=show_secrets,
            progress=flags.progress,
            **filters.arguments(),
        ),
        flags,
    )
