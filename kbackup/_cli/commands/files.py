from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import At, BackupName, Labels, ReadingFlags, option
from kbackup._cli.output import print_outcome


def run(
    name: BackupName,
    claim: Annotated[
        str | None, Parameter(help="[NAMESPACE/]NAME, or dump/NAME. Without it, list those.")
    ] = None,
    path: Annotated[
        str | None, Parameter(help="A file or folder, from the claim's root. It is no pattern.")
    ] = None,
    /,
    *,
    to: Annotated[
        str | None, option(help="Fetch into this folder. Nothing is overwritten.", metavar="DIR")
    ] = None,
    recursive: Annotated[bool, option(help="List the folders below PATH too.")] = False,
    at: At = None,
    label: Labels = None,
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """List a claim's saved files, or fetch them or a dump. It needs no cluster.

    Examples:
      kbackup files monday
      kbackup files monday shop/uploads invoices
      kbackup files monday shop/uploads invoices/1042.pdf --to recovered
      kbackup files monday dump/db-0 --to .
    """
    backup = flags.open(name, label, at)
    print_outcome(
        lambda: kbackup.files(
            backup, claim, path, to=to, recursive=recursive, progress=flags.progress
        ),
        flags,
    )
