from dataclasses import dataclass
from typing import Annotated, Literal

import kbackup
from kbackup._base.text import counted, some_of
from kbackup._cli.options import COMMON, Labels, Many, ReadingFlags, option, pairs
from kbackup._cli.output import print_result, problem_of
from kbackup._cli.settings_cluster import note_narrowing


@dataclass(frozen=True, kw_only=True)
class _StatusFlags(ReadingFlags):
    """The usual flags, with one more form of output."""

    output: Annotated[
        Literal["table", "json", "yaml", "prometheus"],
        option("--output", "-o", help="How to print results."),
        COMMON,
    ] = "table"  # type: ignore[assignment]


def run(
    *,
    max_age: Annotated[
        str | None, option(help="A series with no newer complete backup is stale.", metavar="2h")
    ] = None,
    max_drill_age: Annotated[
        str | None, option(help="Fail a series with no newer drill that passed.", metavar="7d")
    ] = None,
    exclude: Annotated[
        Many,
        option(
            "--exclude",
            "--exclude-cluster",
            help="Leave out a retired cluster or series, by name, id or glob.",
            metavar="NAME",
        ),
    ] = None,
    expect: Annotated[
        Many, option(help="Fail if this cluster has no backup.", metavar="NAME")
    ] = None,
    clear_hook: Annotated[
        Many, option(help="Forget an owed post hook, once its Pod is not frozen.", metavar="ID")
    ] = None,
    label: Labels = None,
    flags: _StatusFlags = _StatusFlags(),
) -> None:
    """Show each cluster's last complete backup, and fail if one is stale. It needs no key.

    Examples:
      kbackup status --max-age 2h --store s3://acme/fleet
      kbackup status --max-age 2h --max-drill-age 7d
      kbackup status --max-age 2h --exclude old-prod -o prometheus
    """
    note_narrowing(flags)
    status = kbackup.status(
        flags.store,
        max_age=max_age,
        max_drill_age=max_drill_age,
        cluster_name=flags.cluster_name,
        labels=pairs(label, "=", "--label"),
        exclude=exclude,
        expect=expect,
        clear_hooks=clear_hook,
        **flags.checking,
    )
    if flags.output == "prometheus":
        from kbackup._cli.monitoring.metrics import as_text, samples_of_status

        print(as_text(samples_of_status(status)), end="")
    else:
        print_result(status, flags, "" if flags.quiet else None)
    fail_unless_ok(status)


def fail_unless_ok(status: "kbackup.Status") -> None:
    if not status.ok:
        failing = [f"{problem_of(item)}." for item in status.items if item.state != "ok"]
        if owed := [
            f"{hook.pod or 'a Pod'} of {hook.cluster} ({hook.id})" for hook in status.owed_hooks
        ]:
            failing.append(
                f"{counted(len(owed), 'Pod')} may be frozen: {some_of(owed)}. The cluster's next "
                "backup runs the post hooks. If you have run one, pass its id to "
                "`kbackup status --clear-hook`."
            )
        raise kbackup.Error(" ".join([*failing, *status.problems, *map(str, status.hidden[:1])]))
