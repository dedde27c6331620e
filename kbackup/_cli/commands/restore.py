from typing import Annotated, Literal

import kbackup
from kbackup._cli.options import (
    At,
    BackupName,
    BypassWebhook,
    ClusterFlags,
    EncryptionFlags,
    FilterFlags,
    Labels,
    MappingFlags,
    ReadingFlags,
    option,
)
from kbackup._cli.output import print_outcome
from kbackup._cli.prompts import confirm_plan, in_terminal
from kbackup._cli.settings_cluster import refuse_other_context
from kbackup._cli.volume_options import OverwritingFlags


def run(
    name: BackupName,
    /,
    *,
    dry_run: Annotated[
        Literal["client", "server"] | None,
        option(help="Show the plan and change nothing. With =server, ask admission too."),
    ] = None,
    existing: Annotated[
        Literal["skip", "update", "replace", "fail", "none"],
        option(
            "--existing",
            "--existing-resource-policy",
            help="For objects that exist. By default skip.",
        ),
    ] = "skip",
    prune: Annotated[
        bool, option(help="Also delete what is selected and not in the backup.")
    ] = False,
    with_dependencies: Annotated[
        bool, option(help="Also the ConfigMaps, Secrets, accounts and claims that they need.")
    ] = False,
    with_infrastructure: Annotated[
        bool, option(help="In another cluster, also the old one's network, DNS and other add-ons.")
    ] = False,
    bypass_webhook: BypassWebhook = None,
    wait: Annotated[bool, option(help="Wait until workloads and claims are ready.")] = False,
    timeout: Annotated[
        str | None,
        option(help="For dead webhooks and deletions (60s), and for Pods to be ready (5m)."),
    ] = None,
    salvage: Annotated[bool, option(help="Restore what a damaged backup still holds.")] = False,
    safety_store: Annotated[
        str | None, option(help="Where to save live objects before changing them.", metavar="URL")
    ] = None,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask first.")] = False,
    at: At = None,
    deleted_since: Annotated[
        str | None,
        option(help="Of a continuous backup: only what was deleted since.", metavar="TIME"),
    ] = None,
    label: Labels = None,
    mappings: MappingFlags = MappingFlags(),
    volumes: OverwritingFlags = OverwritingFlags(),
    filters: FilterFlags = FilterFlags(),
    encryption: EncryptionFlags = EncryptionFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Put a backup's objects into a cluster. What exists is left alone unless you say otherwise.

    Examples:
      kbackup restore nightly --dry-run
      kbackup restore latest -n shop -k deploy --name web --with-dependencies
      kbackup restore nightly -n shop --map-namespace shop:shop-copy
      kbackup restore live --deleted-since 15m
      kbackup restore before-upgrade -n shop --existing replace --prune
    """
    deleting = {
        "--prune deletes objects": prune,
        "--existing replace deletes objects": existing == "replace",
        "--overwrite-volumes deletes data": volumes.overwrite_volumes,
    }
    for danger in (text for text, is_given in deleting.items() if is_given):
        if not (yes or dry_run or in_terminal()):
            raise kbackup.UsageError(f"{danger}, so without a terminal it needs --yes.")
    keeping = {"safety_store": safety_store, **encryption.arguments()}
    # What is wrong with today's latest backup does not matter to an earlier one.
    chosen_at = at if name == "latest" and deleted_since is None and not salvage else None

    def carry_out() -> kbackup.Report:
        """Plan and apply. The plan ends with this call, which leaves its memory to the report."""
        backup = flags.open(name, label, chosen_at)
        if name == "latest" or backup.continuous:  # Each cluster has its own.
            refuse_other_context(cluster, flags, "Nothing was written")
        plan = kbackup.plan(
            backup,
            cluster=cluster.connect_to_write(),
            at=None if chosen_at else at,
            deleted_since=deleted_since,
            existing="skip" if existing == "none" else existing,
            prune=prune,
            with_dependencies=with_dependencies,
            with_infrastructure=with_infrastructure,
            bypass_webhooks=bypass_webhook,
            timeout=timeout,
            salvage=salvage,
            progress=flags.progress,
            **mappings.arguments(),
            **volumes.arguments(),
            **filters.arguments(),
        )
        if in_terminal() and not (yes or dry_run):
            confirm_plan(plan, keeping)
        return plan.apply(dry_run=dry_run or False, wait=wait, progress=flags.progress, **keeping)

    print_outcome(
        carry_out,
        flags,
        lambda report: (
            ""
            if flags.quiet and report.complete and not (dry_run or report.safety_backup)
            else None
        ),
    )
