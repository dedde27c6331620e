import contextlib
import logging
from typing import Annotated, Any

import kbackup
from kbackup._base.times import now, parse_duration, rough_duration
from kbackup._cli.options import Labels, StoreFlags, option, pairs
from kbackup._cli.output import print_result, print_view, problem_of

log = logging.getLogger("kbackup")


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
    labels = pairs(label, "=", "--label")
    wanted: dict[str, Any] = {"cluster_name": flags.cluster_name, "labels": labels}
    backups = kbackup.backups(flags.store, **wanted)
    if flags.output != "table":
        print_result(backups, flags)
    elif not (flags.quiet and max_age):
        print_view(backups._view(None), to_stderr=not backups)
    if limit is None:
        return
    with contextlib.suppress(kbackup.NotFoundError, kbackup.UsageError):
        for item in kbackup.status(flags.store, max_age=limit, **wanted).items:
            if item.state != "ok":
                log.warning("%s. `kbackup status` fails on that.", problem_of(item))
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
