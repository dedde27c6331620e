import contextlib
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.completing import backup_names
from kbackup._cli.monitoring.runs import MonitoredRun, labels_for, reporting_drills
from kbackup._cli.options import (
    AlertFlags,
    At,
    ClusterFlags,
    FilterFlags,
    Labels,
    MappingFlags,
    ReadingFlags,
    option,
    pairs,
)
from kbackup._cli.output import print_outcome
from kbackup._cli.prompts import confirm, in_terminal
from kbackup._cli.volume_options import DataFlags


def run(
    name: Annotated[
        str | None, Parameter(help="The backup's name, or latest.", completer=backup_names)
    ] = None,
    /,
    *,
    every: Annotated[bool, option("--all", help="The latest backup of each series.")] = False,
    report: Annotated[
        str | None, option(help="Write one HTML page for an auditor.", metavar="FILE")
    ] = None,
    live: Annotated[
        bool, option(help="Run the application in temporary namespaces of a real cluster.")
    ] = False,
    check: Annotated[
        str | None,
        option(
            help="With --live, run this here with a KUBECONFIG for the copy.", metavar="COMMAND"
        ),
    ] = None,
    allow_network: Annotated[
        bool, option(help="With --live, go on without proof that the copy is off the network.")
    ] = False,
    timeout: Annotated[
        str | None, option(help="With --live, for Pods to be ready, and for the check (5m).")
    ] = None,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask first.")] = False,
    at: At = None,
    label: Labels = None,
    alerts: AlertFlags = AlertFlags(),
    mappings: MappingFlags = MappingFlags(),
    data: DataFlags = DataFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Restore a backup into a throwaway control plane, and report what would not come back.

    That needs no cluster, and never calls the webhooks or addresses that the backup names. With
    --live, it runs a confined copy in a real cluster instead, with its data, and then removes it.
    Each drill leaves a record in the store, which `show` and `status` display.

    Examples:
      kbackup drill latest --store s3://acme/prod
      kbackup drill latest --live --context staging --check ./smoke-test
      kbackup drill --all --report drills.html --store s3://acme/fleet
    """
    from kbackup._api.drill import open_to_drill
    from kbackup._results.drill_report import check_report_path

    if every == (name is not None):
        raise kbackup.UsageError("Give either a backup's name or --all.")
    if every and at is not None:
        raise kbackup.UsageError("--all drills the latest backups, so it takes no --at.")
    if not live and (data != DataFlags() or cluster != ClusterFlags()):
        raise kbackup.UsageError("The options for a cluster and for volume data need --live.")
    if live and not (yes or in_terminal()):
        raise kbackup.UsageError(
            "--live writes to a cluster, so without a terminal it needs --yes."
        )
    if report is not None:
        check_report_path(report)
    labels = pairs(label, "=", "--label")
    chosen = {"cluster_name": flags.cluster_name, "labels": labels, **flags.keys}

    def drill() -> kbackup.Drill | kbackup.Drills:
        arguments = {"progress": flags.progress, **mappings.arguments(), **filters.arguments()}
        arguments |= {"live": live, "check": check, "allow_network": allow_network}
        arguments |= {"timeout": timeout} if timeout else {}
        if live:
            arguments |= {"cluster": cluster.connect_to_write(), **data.arguments()}
        backup = None if name is None else open_to_drill(flags.store, name, at, live=live, **chosen)
        if live and not yes:
            _ask(backup, arguments["cluster"])
        if backup is None:
            return kbackup.drill_all(flags.store, **chosen, **arguments)
        return kbackup.drill(backup, **arguments)

    own = ""
    with contextlib.suppress(kbackup.Error):  # The run itself fails on that, and is reported.
        own = flags.named_cluster() if alerts != AlertFlags() else ""
    run = MonitoredRun(labels_for(own or "all", labels, name or "all"))
    with reporting_drills(run, alerts, report):
        print_outcome(lambda: run.call(drill), flags)


def _ask(backup: "kbackup.Backup | None", cluster: "kbackup.Cluster") -> None:
    what = "each series' latest backup" if backup is None else backup.name
    confirm(
        f"Run {what}, with its Secrets, in temporary namespaces of {cluster.name} "
        f"({cluster.server})?"
    )
