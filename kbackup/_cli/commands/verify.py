from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import ClusterFlags, StoreFlags, option
from kbackup._cli.output import print_outcome


def run(
    name: Annotated[str | None, Parameter(help="The backup's name, or latest.")] = None,
    /,
    *,
    every: Annotated[bool, option("--all", help="Every backup in the store.")] = False,
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Check every stored byte against its digest. With a key at hand, decode every object too.

    Examples:
      kbackup verify nightly
      kbackup verify --all --store s3://acme/prod
    """
    if every == (name is not None):
        raise kbackup.UsageError("Give either a backup's name or --all.")
    print_outcome(
        lambda: kbackup.verify(
            flags.store,
            name,
            cluster=cluster.connect_if_named(),
            identity=flags.identity,
            progress=flags.progress,
        ),
        flags,
        lambda result: "" if flags.quiet and result.ok else None,
    )
