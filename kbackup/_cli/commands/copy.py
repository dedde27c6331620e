from typing import Annotated

import kbackup
from kbackup._cli.options import BackupName, Labels, StoreFlags, option
from kbackup._cli.output import print_result, summary_of


def run(
    name: BackupName,
    /,
    *,
    to: Annotated[str, option(help="The other store.", metavar="URL")],
    new_name: Annotated[str | None, option("--as", help="Its name there.", metavar="NAME")] = None,
    label: Labels = None,
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Copy a backup to another store, checked on both sides. Objects need no key.

    Examples:
      kbackup copy latest --store s3://acme/prod --to gs://acme-offsite/prod
    """
    copied = kbackup.copy(flags.open(name, label), to, new_name, progress=flags.progress)
    print_result(copied, flags, summary_of(copied))
