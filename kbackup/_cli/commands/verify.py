import contextlib
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.completing import backup_names
from kbackup._cli.monitoring.runs import MonitoredRun, labels_for, reporting_verification
from kbackup._cli.options import AlertFlags, ClusterFlags, Labels, ReadingFlags, option, pairs
from kbackup._cli.output import print_outcome
from kbackup._cli.settings_cluster import note_narrowing


def run(
    name: Annotated[
        str | None, Parameter(help="The backup's name, or latest.", completer=backup_names)
    ] = None,
    /,
    *,
    every: Annotated[bool, option("--all", help="Every backup in the store.")] = False,
    label: Labels = None,
    alerts: AlertFlags = AlertFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Check every stored byte against its digest. With a key at hand, decode every object too.

    Examples:
      kbackup verify nightly
      kbackup verify --all --store s3://acme/prod
    """
    if every == (name is not None):
        raise kbackup.UsageError("Give either a backup's name or --all.")
    if every:
        note_narrowing(flags)
    labels = pairs(label, "=", "--label")

    def check() -> kbackup.Verification:
        return kbackup.verify(
            flags.store,
            name,
            cluster=cluster.connect_if_named(),
            cluster_name=flags.cluster_name,
            labels=labels,
            **flags.checking,
            progress=flags.progress,
        )

    own = ""
    with contextlib.suppress(kbackup.Error):  # The run itself fails on that, and is reported.
        own = flags.named_cluster() if alerts != AlertFlags() else ""
    run = MonitoredRun(labels_for(own or "all", labels, name or "all"))
    with reporting_verification(run, alerts):
        print_outcome(
            lambda: run.call(check), flags, lambda result: "" if flags.quiet and result.ok else None
        )
