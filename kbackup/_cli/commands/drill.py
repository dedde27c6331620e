import contextlib
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.monitoring.runs import MonitoredRun, labels_for, reporting_drills
from kbackup._cli.options import (
    AlertFlags,
    At,
    FilterFlags,
    Labels,
    MappingFlags,
    ReadingFlags,
    option,
    pairs,
)
from kbackup._cli.output import print_outcome


def run(
    name: Annotated[str | None, Parameter(help="The backup's name, or latest.")] = None,
    /,
    *,
    every: Annotated[bool, option("--all", help="The latest backup of each series.")] = False,
    report: Annotated[
        str | None, option(help="Write one HTML page for an auditor.", metavar="FILE")
    ] = None,
    at: At = None,
    label: Labels = None,
    alerts: AlertFlags = AlertFlags(),
    mappings: MappingFlags = MappingFlags(),
    filters: FilterFlags = FilterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Restore a backup into a throwaway control plane, and report what would not come back.

    It needs no cluster, and never calls the webhooks or addresses that the backup names. It leaves
    a record in the store, which `show` and `status` display.

    Examples:
      kbackup drill latest --store s3://acme/prod
      kbackup drill --all --report drills.html --store s3://acme/fleet
    """
    from kbackup._api.drill import open_to_drill
    from kbackup._results.drill_report import check_report_path

    if every == (name is not None):
        raise kbackup.UsageError("Give either a backup's name or --all.")
    if every and at is not None:
        raise kbackup.UsageError("--all drills the latest backups, so it takes no --at.")
    if report is not None:
        check_report_path(report)
    labels = pairs(label, "=", "--label")
    chosen = {"cluster_name": flags.cluster_name, "labels": labels, **flags.keys}

    def drill() -> kbackup.Drill | kbackup.Drills:
        arguments = {"progress": flags.progress, **mappings.arguments(), **filters.arguments()}
        if name is None:
            return kbackup.drill_all(flags.store, **chosen, **arguments)
        return kbackup.drill(open_to_drill(flags.store, name, at, **chosen), **arguments)

    own = ""
    with contextlib.suppress(kbackup.Error):  # The run itself fails on that, and is reported.
        own = flags.named_cluster() if alerts != AlertFlags() else ""
    run = MonitoredRun(labels_for(own or "all", labels, name or "all"))
    with reporting_drills(run, alerts, report):
        print_outcome(lambda: run.call(drill), flags)
