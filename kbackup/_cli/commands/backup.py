from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import ClusterFlags, FilterFlags, Many, StoreFlags, option, pairs
from kbackup._cli.output import print_result
from kbackup._cli.writing import EncryptionFlags, summary_of


def run(
    name: Annotated[str | None, Parameter(help="By default, made from the time.")] = None,
    /,
    *,
    label: Annotated[Many, option(help="Label the backup.", metavar="K=V")] = None,
    ttl: Annotated[str | None, option(help="Let prune remove it after this long: 30d.")] = None,
    skip_forbidden: Annotated[
        bool, option(help="Record what you may not list, but call the backup complete.")
    ] = False,
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Save a cluster's objects to a store. The data in volumes is not saved.

    Examples:
      kbackup backup
      kbackup backup before-upgrade -n shop --store s3://acme/prod
      kbackup backup -n 'team-*' -l app=web --exclude-kind secrets
    """
    try:
        backup = kbackup.backup(
            flags.store,
            name,
            cluster=cluster.connect(),
            labels=pairs(label, "=", "--label"),
            ttl=ttl,
            skip_forbidden=skip_forbidden,
            progress=flags.progress,
            **encryption.arguments(),
            **filters.arguments(),
        )
    except kbackup.PartialError as error:
        print_result(error.result, flags, summary_of(error.result))
        raise
    print_result(backup, flags, summary_of(backup))
