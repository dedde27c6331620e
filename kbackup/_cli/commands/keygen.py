import logging
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import OutputFlags
from kbackup._cli.output import print_data


def run(
    file: Annotated[str, Parameter(help="Where to write the private key.")],
    /,
    *,
    flags: OutputFlags = OutputFlags(),
) -> None:
    """Make an age key, and print its public half. Only the public half is needed to back up.

    Examples:
      kbackup backup --encrypt-to "$(kbackup keygen key.txt)"
      kbackup restore latest --identity key.txt
    """
    public = kbackup.keygen(file)
    logging.getLogger("kbackup").info(
        "Keep %s safe, and outside the cluster: nothing else opens the backups.", file
    )
    if flags.output == "table":
        print(public)
    else:
        print_data({"file": file, "public_key": public}, flags.output)
