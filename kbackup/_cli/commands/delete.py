import logging
from typing import Annotated

from cyclopts import Parameter

import kbackup
from kbackup._base.text import counted, some_of
from kbackup._cli.completing import own_names
from kbackup._cli.options import ClusterFlags, ReadingFlags, option
from kbackup._cli.output import print_data
from kbackup._cli.prompts import confirm, in_terminal

log = logging.getLogger("kbackup")


def run(
    names: Annotated[
        list[str],
        Parameter(help="Backups' own names, or restores'; never latest.", completer=own_names),
    ],
    /,
    *,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask first.")] = False,
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Delete backups with their volume data, or restores' records. No other backup is harmed.

    Of several names, one that cannot be deleted stops no other.

    Examples:
      kbackup delete nightly --store s3://acme/prod
      kbackup delete monday tuesday --yes
    """
    names = list(dict.fromkeys(names))
    if len(names) > 1 and names[0] in ("backup", "backups", "restore", "restores"):
        raise kbackup.UsageError(f"Give only the names, without {names[0]!r} before them.")
    if len(names) > 1 and not (yes or in_terminal()):  # As under xargs, where nobody is asked.
        raise kbackup.UsageError("Without a terminal, deleting several names needs --yes.")
    if not yes:
        confirm(f"Delete {some_of(names, 20)} for good?")
    connected, errors = cluster.connect_if_named(), dict[str, kbackup.Error]()
    for name in names:
        try:
            if len(names) > 1:
                _refuse_safety_backup(flags.store, name)
            kbackup.delete(
                flags.store,
                name,
                cluster=connected,
                cluster_name=flags.cluster_name,
                **flags.checking,
            )
        except kbackup.Error as error:
            if len(names) == 1:
                raise
            errors[name] = error
            log.error("%s", error)
        else:
            if flags.output == "table" and not flags.quiet:
                print(f"Deleted {name}.")
    if flags.output != "table":
        results = [{"name": name, "deleted": name not in errors} for name in names]
        print_data(results if len(names) > 1 else results[0], flags.output)
    if errors:
        failure = kbackup.Error if len(errors) == len(names) else kbackup.PartialError
        raise failure(f"{counted(len(errors), 'deletion')} failed: {some_of(errors, 20)}.")


def _refuse_safety_backup(store: str | None, name: str) -> None:
    """Keep a list of names from taking along the only copy of what a restore has changed."""
    from kbackup._archive.commits import read_record
    from kbackup.stores import open_store

    try:
        record = read_record(open_store(store), name)
    except kbackup.Error:  # Deleting deals with a record that is missing or damaged.
        return
    if record.safety and not record.rescued:
        raise kbackup.UsageError(
            f"{name!r} is not deleted, because it is a safety backup, which `undo` needs. "
            "To delete it, give its name alone."
        )
