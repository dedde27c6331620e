from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

import kbackup
from kbackup._cli.options import (
    BackupName,
    ClusterFlags,
    FilterFlags,
    Labels,
    Many,
    StoreFlags,
    confirm,
    in_terminal,
    option,
    pairs,
)
from kbackup._cli.output import print_result, print_view
from kbackup._model.wording import counted

_ROWS_BEFORE_ASKING = 15


@Parameter(name="*", group=Group("Changes on the way", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class MappingFlags:
    map_namespace: Annotated[
        Many, option("--map-namespace", "--namespace-mappings", help="Restore A into B.", metavar="A:B")
    ] = None
    map_storage_class: Annotated[Many, option(help="Use class B for A.", metavar="A:B")] = None
    map_image: Annotated[Many, option(help="Replace an image prefix.", metavar="OLD=NEW")] = None
    rename: Annotated[Many, option(help="Restore under another name.", metavar="KIND/OLD:NEW")] = None
    transform: Annotated[Many, option(help="Apply Velero-style resource modifiers.", metavar="FILE")] = None
    restore_status: Annotated[Many, option(help="Restore these kinds' status.", metavar="KINDS")] = None
    rebind_volumes: Annotated[bool, option(help="Give a claim its Released volume back.")] = False
    empty_volumes: Annotated[
        bool, option(help="Give a claim a new, empty volume if it cannot have its own.")
    ] = False
    disable_plugin: Annotated[Many, option(help="Turn a rule pack off.", metavar="NAME")] = None

    def arguments(self) -> dict[str, Any]:
        # An image may hold colons of its own, so then the separator has to be "=".
        images = self.map_image or []
        separator = ":" if all("=" not in each and each.count(":") == 1 for each in images) else "="
        return {
            "namespace_map": pairs(self.map_namespace, ":", "--map-namespace"),
            "storage_class_map": pairs(self.map_storage_class, ":", "--map-storage-class"),
            "image_map": pairs(images, separator, "--map-image"),
            "rename": pairs(self.rename, ":", "--rename"),
            "transforms": self.transform,
            "restore_status": self.restore_status,
            "rebind_volumes": self.rebind_volumes,
            "empty_volumes": self.empty_volumes,
            "disable_plugins": self.disable_plugin,
        }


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
        option("--existing", "--existing-resource-policy", help="For objects that exist. By default skip."),
    ] = "skip",
    with_dependencies: Annotated[
        bool, option(help="Also the ConfigMaps, Secrets, accounts and claims that they need.")
    ] = False,
    wait: Annotated[bool, option(help="Wait until workloads and claims are ready.")] = False,
    timeout: Annotated[
        str | None, option(help="For webhooks and deletions (60s), and for --wait (5m).")
    ] = None,
    salvage: Annotated[bool, option(help="Restore what a damaged backup still holds.")] = False,
    safety_store: Annotated[
        str | None, option(help="Where to save live objects before changing them.", metavar="URL")
    ] = None,
    yes: Annotated[bool, option("--yes", "-y", help="Do not ask first.")] = False,
    label: Labels = None,
    mappings: MappingFlags = MappingFlags(),
    filters: FilterFlags = FilterFlags(),
    cluster: ClusterFlags = ClusterFlags(),
    flags: StoreFlags = StoreFlags(),
) -> None:
    """Put a backup's objects into a cluster. What exists is left alone unless you say otherwise.

    Examples:
      kbackup restore nightly --dry-run
      kbackup restore latest -n shop -k deploy --name web --with-dependencies
      kbackup restore nightly -n shop --map-namespace shop:shop-copy
      kbackup restore before-upgrade -n shop --existing replace
    """
    if existing == "replace" and not (yes or dry_run or in_terminal()):
        raise kbackup.UsageError("--existing replace deletes objects, so without a terminal it needs --yes.")
    plan = kbackup.plan(
        flags.open(name, label),
        cluster=cluster.connect(),
        existing="skip" if existing == "none" else existing,
        with_dependencies=with_dependencies,
        timeout=timeout,
        salvage=salvage,
        progress=flags.progress,
        **mappings.arguments(),
        **filters.arguments(),
    )
    if in_terminal() and not (yes or dry_run):
        _confirm(plan)
    try:
        report = plan.apply(
            dry_run=dry_run or False, wait=wait, safety_store=safety_store, progress=flags.progress
        )
    except (kbackup.PartialError, kbackup.Interrupted) as stop:
        print_result(stop.result, flags)
        raise
    print_result(report, flags, "" if flags.quiet and not (dry_run or report.undo_command) else None)
    if report.not_ready:
        late = report.not_ready
        raise kbackup.Error(f"Restored, but {len(late):,} not ready. {late[0].key}: {late[0].reason}.")


def _confirm(plan: "kbackup.Plan") -> None:
    from kbackup._api.restoring import refuse_conflicts

    refuse_conflicts(plan)
    if writes := sum(map(len, plan.waves)):
        print_view(plan._view(_ROWS_BEFORE_ASKING), to_stderr=True)
        confirm(f"Write {counted(writes, 'object')} to {plan.cluster}?")
