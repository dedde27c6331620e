import contextlib
import logging
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import (
    ClusterFlags,
    EncryptionFlags,
    FilterFlags,
    NewLabels,
    SkipForbidden,
    StoreFlags,
    option,
    pairs,
)

log = logging.getLogger("kbackup")


def run(
    name: Annotated[str, Parameter(help="The backup to begin, or to resume.")],
    /,
    *,
    max_delay: Annotated[str, option(help="How soon a change is durable.", metavar="5s")] = "5s",
    base_every: Annotated[str, option(help="How often to take a new base.", metavar="1h")] = "1h",
    label: NewLabels = None,
    skip_forbidden: SkipForbidden = False,
    encryption: EncryptionFlags = EncryptionFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Take a base backup, then record every change until stopped. Run it again to resume.

    Examples:
      kbackup watch live -n shop --store s3://acme/prod
      kbackup restore live --at 15m --store s3://acme/prod
    """
    watch = kbackup.watch(
        flags.store,
        name,
        cluster=cluster.connect(),
        labels=pairs(label, "=", "--label"),
        skip_forbidden=skip_forbidden,
        max_delay=max_delay,
        base_every=base_every,
        progress=flags.progress,
        **encryption.arguments(),
        **filters.arguments(),
    )
    with watch, contextlib.suppress(KeyboardInterrupt):
        log.info("Watching. Changes go into %s within %s; Ctrl-C stops.", name, max_delay)
        watch.wait()
    log.info("Stopped. Every change that was received is stored.")
