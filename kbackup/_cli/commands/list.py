import logging
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import kbackup
from kbackup._base.times import parse_duration
from kbackup._cli.commands.status import fail_unless_ok
from kbackup._cli.options import Labels, ReadingFlags, option, pairs
from kbackup._cli.output import print_names, print_result, print_view
from kbackup._cli.settings_cluster import note_narrowing

log = logging.getLogger("kbackup")


def run(
    *,
    max_age: Annotated[
        str | None, option(help="Fail if `status --max-age` would.", metavar="2h")
    ] = None,
    since: Annotated[
        str | None, option(help="Only backups from this time on, or 7d ago.", metavar="TIME")
    ] = None,
    until: Annotated[
        str | None, option(help="Only backups up to this time.", metavar="TIME")
    ] = None,
    no_safety: Annotated[bool, option(help="Leave out the safety backups of restores.")] = False,
    label: Labels = None,
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """List the backups in a store, newest first. It needs no key.

    Examples:
      kbackup list --store s3://acme/prod
      kbackup list --since 7d --no-safety
      kbackup list --label schedule=hourly --max-age 2h
    """
    from kbackup._display.displayed import view_of

    limit = None if max_age is None else parse_duration(max_age)
    labels = pairs(label, "=", "--label")
    wanted: dict[str, Any] = {"cluster_name": flags.cluster_name, "labels": labels}
    backups = kbackup.backups(
        flags.store,
        since=since,
        until=until,
        safety=not no_safety,
        **wanted,
        **flags.signing,
        trust=flags.trust,
    )
    note_narrowing(flags)
    if flags.output == "name":
        print_names(_names_among(backups))
    elif flags.output != "table":
        print_result(backups, flags)
    elif not (flags.quiet and max_age):
        print_view(view_of(backups, None), to_stderr=not backups)
    if limit is not None:
        fail_unless_ok(kbackup.status(flags.store, max_age=limit, **wanted, **flags.checking))


def _names_among(backups: Iterable["kbackup.Backup"]) -> Iterator[str]:
    """Yield the names for another command. No filter can tell whose an unreadable backup is."""
    for each in backups:
        if each.damage:
            log.warning("%s is left out. %s", each.name, each.damage)
        else:
            yield each.name
