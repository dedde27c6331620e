from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import ReadingFlags
from kbackup._cli.output import print_result


def run(
    name: Annotated[str | None, Parameter(help="Show this restore, with its objects.")] = None,
    /,
    *,
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """List the restores that wrote anything, with who, when, where and the outcome.

    Examples:
      kbackup restores --store s3://acme/prod
      kbackup restores restore-20260131-140500-3fa9
    """
    keys = {name: key for name, key in flags.keys.items() if name != "allow_unsigned"}
    found = kbackup.restores(flags.store, name, cluster_name=flags.cluster_name, **keys)
    print_result(found if name is None else found[0], flags)
