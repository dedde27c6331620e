from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import Labels, ReadingFlags, ShowSecrets, option, pairs
from kbackup._cli.output import print_result


def run(
    reference: Annotated[str, Parameter(name="KIND/NAME", help="Such as deploy/web.")],
    /,
    *,
    namespace: Annotated[
        str | None, option("--namespace", "-n", help="The object's namespace.")
    ] = None,
    backup: Annotated[str | None, option(help="Look only in this backup.", metavar="NAME")] = None,
    since: Annotated[
        str | None, option(help="Begin at this time, or 7d for that long ago.", metavar="TIME")
    ] = None,
    show_secrets: ShowSecrets = False,
    label: Labels = None,
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Show one object's versions across backups: what changed, by whom, and when it vanished.

    Examples:
      kbackup history deploy/web -n shop
      kbackup history secret/db -n shop --backup live
    """
    labels = pairs(label, "=", "--label")
    options = {"backup": backup, "labels": labels, "show_secrets": show_secrets, **flags.keys}
    options |= {"since": since, "cluster_name": flags.cluster_name}
    print_result(kbackup.history(flags.store, reference, namespace, **options), flags)
