from typing import Annotated

import kbackup
from kbackup._cli.metrics import measured
from kbackup._cli.options import (
    ClusterFlags,
    EncryptionFlags,
    FilterFlags,
    MoverFlags,
    NewLabels,
    NewName,
    SkipForbidden,
    StoreFlags,
    VolumeMethod,
    option,
    pairs,
)
from kbackup._cli.output import print_outcome, summary_of


def run(
    name: NewName = None,
    /,
    *,
    label: NewLabels = None,
    ttl: Annotated[
        str | None, option(help="Let prune remove it after this long.", metavar="30d")
    ] = None,
    skip_forbidden: SkipForbidden = False,
    metrics_file: Annotated[
        str | None, option(help="Write Prometheus metrics.", metavar="FILE")
    ] = None,
    volume_data: VolumeMethod = None,
    movers: MoverFlags = MoverFlags(),
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Save a cluster's objects to a store. The data in volumes is saved only on request.

    Examples:
      kbackup backup
      kbackup backup before-upgrade -n shop --store s3://acme/prod
      kbackup backup -n 'team-*' -l app=web --exclude-kind secrets
      kbackup backup monday -n shop --volume-data files --store s3://acme/prod
    """

    def take() -> kbackup.Backup:
        return kbackup.backup(
            flags.store,
            name,
            cluster=cluster.connect(),
            labels=pairs(label, "=", "--label"),
            ttl=ttl,
            skip_forbidden=skip_forbidden,
            progress=flags.progress,
            volume_data=volume_data,
            **movers.arguments(),
            **encryption.arguments(),
            **filters.arguments(),
        )

    print_outcome(lambda: measured(take, metrics_file), flags, summary_of)
