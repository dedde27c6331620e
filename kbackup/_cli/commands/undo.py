from typing import Annotated, Literal

from cyclopts import Parameter

import kbackup
from kbackup._cli.options import (
    BypassWebhook,
    ClusterFlags,
    EncryptionFlags,
    Many,
    ReadingFlags,
    option,
)
from kbackup._cli.output import print_outcome
from kbackup._cli.prompts import confirm_plan, in_terminal
from kbackup._cli.volume_options import AllowUnsaved


def run(
    restore: Annotated[
        str | None, Parameter(help="The restore's name. By default this cluster's last.")
    ] = None,
    /,
    *,
    dry_run: Annotated[
        Literal["client", "server"] | None,
        option(help="Show the plan and change nothing. With =server, ask admission too."),
    ] = None,
    delete_claims: Annotated[
        bool, option(help="Also delete the claims and volumes that it created.")
    ] = False,
    overwrite_volumes: Annotated[
        bool, option(help="Load a database's earlier data even while it has running clients.")
    ] = False,
    allow_unsaved: AllowUnsaved = False,
    restore_status: Annotated[
        Many, option(help="Bring back these kinds' status too.", metavar="KINDS")
    ] = None,
    bypass_webhook: BypassWebhook = None,
    timeout: Annotated[str | None, option(help="For webhooks and deletions (60s).")] = None,
    safety_store: Annotated[
        str | None, option(help="Where to save live objects before changing them.", metavar="URL")
    ] = None,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask first.")] = False,
    encryption: EncryptionFlags = EncryptionFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: ReadingFlags = ReadingFlags(),
) -> None:
    """Take a restore back. What someone has changed since is left alone.

    Examples:
      kbackup undo --dry-run
      kbackup undo restore-20260131-140500-3fa9 --yes
    """
    from kbackup._api.undo import undo_plan
    from kbackup._archive.keys.keyring import Keyring

    if not (yes or dry_run or in_terminal()):
        raise kbackup.UsageError("undo deletes objects, so without a terminal it needs --yes.")
    keeping = {"safety_store": safety_store, **encryption.arguments()}
    plan = undo_plan(
        flags.store,
        restore,
        cluster.connect_to_write(),
        delete_claims,
        {
            "timeout": timeout,
            "restore_status": restore_status,
            "bypass_webhooks": bypass_webhook,
            "overwrite_volumes": overwrite_volumes,
            "allow_unsaved": allow_unsaved,
        },
        Keyring(**flags.keys, cluster_name=flags.cluster_name),
        flags.progress,
    )
    if in_terminal() and not (yes or dry_run):
        confirm_plan(plan, keeping)
    print_outcome(
        lambda: plan.apply(dry_run=dry_run or False, progress=flags.progress, **keeping),
        flags,
    )
