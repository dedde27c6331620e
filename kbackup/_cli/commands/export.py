from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import At, BackupName, FilterFlags, Labels, ReadingFlags, ShowSecrets
from kbackup._cli.output import print_outcome


def run(
    name: BackupName,
    folder: Annotated[str, Parameter(help="Where to write.")],
    /,
    *,
    show_secrets: ShowSecrets = False,
    at: At = None,
    label: Labels = None,
    filters: FilterFlags = FilterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Write a backup out as clean YAML, one file for each object. Secrets only if asked for.

    Examples:
      kbackup export latest manifests/ -n shop
      kubectl apply --server-side -R -f manifests/
    """
    backup = flags.open(name, label, at)
    print_outcome(
        lambda: kbackup.export(
            backup,
            folder,
            show_secrets=show_secrets,
            progress=flags.progress,
            **filters.arguments(),
        ),
        flags,
    )
