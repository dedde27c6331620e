import contextlib
import logging
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import (
    AlertFlags,
    ClusterFlags,
    EncryptionFlags,
    FilterFlags,
    NewLabels,
    SkipForbidden,
    StoreFlags,
    option,
    pairs,
)
from kbackup._cli.settings_cluster import refuse_other_context

log = logging.getLogger("kbackup")


def run(
    name: Annotated[str, Parameter(help="The backup to begin, or to resume.")],
    /,
    *,
    max_delay: Annotated[str, option(help="How soon a change is durable.", metavar="5s")] = "5s",
    base_every: Annotated[str, option(help="How often to take a new base.", metavar="1h")] = "1h",
    listen: Annotated[
        str | None, option(help="Serve /metrics and /healthz.", metavar="[HOST]:PORT")
    ] = None,
    label: NewLabels = None,
    skip_forbidden: SkipForbidden = False,
    alerts: AlertFlags = AlertFlags(),
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Take a base backup, then record every change until stopped. Run it again to resume.

    Examples:
      kbackup watch live -n shop --store s3://acme/prod --writer-key prod.key
      kbackup restore live --at 15m --store s3://acme/prod --identity key.txt
    """
    from kbackup._cli.monitoring.runs import labels_for
    from kbackup._cli.monitoring.watcher import WatchMonitor

    labels = pairs(label, "=", "--label")
    own = labels_for(
        cluster.name_for_metrics(flags) if listen or alerts != AlertFlags() else "", labels, name
    )
    monitor = WatchMonitor(own, alerts)
    with monitor.running(listen):
        refuse_other_context(cluster, flags, "Nothing was saved")
        watch = kbackup.watch(
            flags.store,
            name,
            cluster=cluster.connect(),
            cluster_name=flags.cluster_name,
            labels=labels,
            skip_forbidden=skip_forbidden,
            max_delay=max_delay,
            base_every=base_every,
            progress=flags.progress,
            **encryption.arguments(),
            **flags.signing,
            **filters.arguments(),
        )
        with watch, contextlib.suppress(KeyboardInterrupt):
            monitor.follow(watch)
            log.info("Watching. Changes go into %s within %s; Ctrl-C stops.", watch.name, max_delay)
            watch.wait()
    log.info("Stopped. Every change that was received is stored.")
