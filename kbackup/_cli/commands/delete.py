from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import StoreFlags, option
from kbackup._cli.output import print_data
from kbackup._cli.prompts import confirm


def run(
    name: Annotated[str, Parameter(help="The backup's own name; never latest.")],
    /,
    *,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask first.")] = False,
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Delete a backup. Every backup stands alone, so no other is harmed.

    Examples:
      kbackup delete nightly --store s3://acme/prod
    """
    if not yes:
        confirm(f"Delete the backup {name} for good?")
    kbackup.delete(flags.store, name)
    if flags.output != "table":
        print_data({"name": name, "deleted": True}, flags.output)
    elif not flags.quiet:
        print(f"Deleted {name}.")
