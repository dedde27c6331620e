from dataclasses import replace
from functools import cache
from typing import Annotated

import kbackup
from kbackup._cli.contexts import contexts_of, name_in, run_all
from kbackup._cli.monitoring.runs import MonitoredRun, labels_for, reporting_backups
from kbackup._cli.options import (
    AlertFlags,
    ClusterFlags,
    EncryptionFlags,
    FilterFlags,
    NewName,
    StoreFlags,
    option,
)
from kbackup._cli.output import print_outcome, summary_of
from kbackup._cli.settings_cluster import refuse_other_context
from kbackup._cli.volume_options import BackupFlags


def run(
    name: NewName = None,
    /,
    *,
    all_contexts: Annotated[
        bool, option(help="Each context under its name, as with --context a,b,c.")
    ] = False,
    metrics_file: Annotated[
        str | None, option(help="Write Prometheus metrics.", metavar="FILE")
    ] = None,
    alerts: AlertFlags = AlertFlags(),
    options: BackupFlags = BackupFlags(),
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Save a cluster's objects to a store. The data in volumes is saved only on request.

    Examples:
      kbackup backup
      kbackup backup before-upgrade -n shop --store s3://acme/prod --writer-key prod.key
      kbackup backup -n 'team-*' -l app=web --exclude-kind secrets
      kbackup backup monday -n shop --volume-data files --store s3://acme/prod --passphrase
      kbackup backup --context prod,staging --store s3://acme/fleet --no-encryption
    """
    given, keys = options.arguments(), cache(encryption.arguments)
    labels, selected = given["labels"], str(filters)

    def take(
        name: str | None, cluster: ClusterFlags, cluster_name: str | None, progress: bool
    ) -> kbackup.Backup:
        return kbackup.backup(
            flags.store,
            name,
            cluster=cluster.connect(),
            cluster_name=cluster_name,
            progress=progress,
            **given,
            **keys(),
            **flags.signing,
            **filters.arguments(),
        )

    def take_only() -> kbackup.Backup:
        refuse_other_context(cluster, flags, "Nothing was saved")
        return take(name, cluster, flags.cluster_name, flags.progress)

    contexts = contexts_of(cluster, all_contexts, flags.cluster_name)
    if not contexts:
        is_reported = metrics_file or alerts != AlertFlags()
        own = cluster.name_for_metrics(flags) if is_reported else ""
        run = MonitoredRun(labels_for(own, labels, selected))
        with reporting_backups([run], alerts, metrics_file):
            print_outcome(lambda: run.call(take_only), flags, summary_of)
        return

    def take_one(context: str) -> kbackup.Backup:
        return take(
            name_in(context, contexts, name), replace(cluster, context=context), context, False
        )

    runs = {context: MonitoredRun(labels_for(context, labels, selected)) for context in contexts}
    with reporting_backups(list(runs.values()), alerts, metrics_file):
        runs_in_pods = bool(options.volume_data or options.hooks or options.dumps)
        keys()  # A passphrase is asked for once.
        run_all(runs, take_one, flags, one_by_one=runs_in_pods)
