from typing import Annotated, Literal

from cyclopts import Parameter

import kbackup
from kbackup._cli.completing import backup_names
from kbackup._cli.options import (
    BackupName,
    BypassWebhook,
    ClusterFlags,
    EncryptionFlags,
    FilterFlags,
    Labels,
    Many,
    ReadingFlags,
    ShowSecrets,
    option,
)
from kbackup._cli.output import print_outcome
from kbackup._cli.prompts import confirm_plan, in_terminal
from kbackup._cli.settings_cluster import refuse_other_context
from kbackup._cli.span_options import SpanFlags
from kbackup._cli.volume_options import FillingFlags


def run(
    name: BackupName,
    after: Annotated[
        str | None,
        Parameter(help="For two ordinary backups, the later one.", completer=backup_names),
    ] = None,
    /,
    *,
    span: SpanFlags = SpanFlags(),
    dry_run: Annotated[
        Literal["client", "server"] | None,
        option(help="Show the plan and change nothing. With =server, ask admission too."),
    ] = None,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask first.")] = False,
    existing: Annotated[
        Literal["update", "replace"],
        option(help="With replace, re-create an object whose field is immutable."),
    ] = "update",
    with_dependencies: Annotated[
        bool, option(help="Also what the selected objects need, if the changes deleted it.")
    ] = False,
    rebind_volumes: Annotated[bool, option(help="Give a claim its Released volume back.")] = False,
    empty_volumes: Annotated[
        bool, option(help="Give a claim a new, empty volume if it cannot have its own.")
    ] = False,
    restore_status: Annotated[
        Many, option(help="Revert these kinds' status.", metavar="KINDS")
    ] = None,
    bypass_webhook: BypassWebhook = None,
    disable_plugin: Annotated[Many, option(help="Turn a rule pack off.", metavar="NAME")] = None,
    wait: Annotated[bool, option(help="Wait until workloads and claims are ready.")] = False,
    timeout: Annotated[
        str | None, option(help="For webhooks and deletions (60s), and for --wait (5m).")
    ] = None,
    safety_store: Annotated[
        str | None, option(help="Where to save live objects before changing them.", metavar="URL")
    ] = None,
    show_secrets: ShowSecrets = False,
    label: Labels = None,
    volumes: FillingFlags = FillingFlags(),
    filters: FilterFlags = FilterFlags(),
    encryption: EncryptionFlags = EncryptionFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Take back the changes of a span, field by field, and keep those that came later.

    Examples:
      kbackup revert live --since 14:02 --until 14:05 --manager cleanup-script --dry-run
      kbackup revert live --since 1h --audit-log audit.log --user alice
      kbackup revert before-deploy after-deploy
    """
    if not (yes or dry_run or in_terminal()):
        raise kbackup.UsageError("revert deletes objects, so without a terminal it needs --yes.")
    filling = volumes.arguments()
    if filling.pop("overwrite_volumes"):
        raise kbackup.UsageError("A revert overwrites no volume. Use restore --overwrite-volumes.")
    keeping = {"safety_store": safety_store, **encryption.arguments()}
    backup = flags.open(name, label)
    if "latest" in (name, after) or backup.continuous:  # Each cluster has its own.
        refuse_other_context(cluster, flags, "Nothing was written")
    plan = kbackup.plan_revert(
        backup,
        None if after is None else flags.open(after, label),
        cluster=cluster.connect_to_write(),
        existing=existing,
        with_dependencies=with_dependencies,
        rebind_volumes=rebind_volumes,
        empty_volumes=empty_volumes,
        restore_status=restore_status,
        bypass_webhooks=bypass_webhook,
        disable_plugins=disable_plugin,
        timeout=timeout,
        show_secrets=show_secrets,
        progress=flags.progress,
        **span.arguments(),
        **filling,
        **filters.arguments(),
    )
    if in_terminal() and not (yes or dry_run):
        confirm_plan(plan, keeping)
    print_outcome(
        lambda: plan.apply(dry_run=dry_run or False, wait=wait, progress=flags.progress, **keeping),
        flags,
    )
