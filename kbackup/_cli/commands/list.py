from typing import Annotated

import kbackup
from kbackup._base.times import now, parse_duration, rough_duration
from kbackup._cli.options import Labels, StoreFlags, option, pairs
from kbackup._cli.output import print_result, print_view


def run(
    *,
    max_age: Annotated[
        str | None, option(help="Fail if the newest complete backup is older.", metavar="2h")
    ] = None,
    label: Labels = None,
    flags: StoreFlags = StoreFlags(),
) -> None:
    """List the backups in a store, newest first. It needs no key.

    Examples:
      kbackup list --store s3://acme/prod
      kbackup list --label schedule=hourly --max-age 2h
    """
    limit = None if max_age is None else parse_duration(max_age)
    backups = kbackup.backups(flags.store, labels=pairs(label, "=", "--label"))
    if flags.output != "table":
        print_result(backups, flags)
    elif not (flags.quiet and max_age):
        print_view(backups._view(None), to_stderr=not backups)
    if limit is None:
        return
    complete = [b for b in backups if b.complete and not (b.safety or b.rescued)]
    newest = next((backup for backup in complete if not backup.misdated), None)
    if newest is None:
        which = " whose date can be true" if complete else ""
        raise kbackup.Error(f"There is no complete backup{which}.")
    if (age := now() - newest.created) > limit:
        raise kbackup.Error(
            f"The newest complete backup, {newest.name}, is {rough_duration(age)} old, "
            f"which is over {max_age}."
        )
