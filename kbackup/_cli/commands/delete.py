from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import ClusterFlags, ReadingFlags, option
from kbackup._cli.output import print_data
from kbackup._cli.prompts import confirm


def run(
    name: Annotated[str, Parameter(help="A backup's own name, or a restore's; never latest.")],
    /,
    *,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask first.")] = False,
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Delete a backup with its volume data, or a restore's record. No other backup is harmed.

    Examples:
      kbackup delete nightly --store s3://acme/prod
    """
    if not yes:
        confirm(f"Delete {name} for good?")
    kbackup.delete(
        flags.store,
        name,
        cluster=cluster.connect_if_named(),
        cluster_name=flags.cluster_name,
        **flags.checking,
    )
    if flags.output != "table":
        print_data({"name": name, "deleted": True}, flags.output)
    elif not flags.quiet:
        print(f"Deleted {name}.")
