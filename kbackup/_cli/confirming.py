"""Showing a plan, and asking before it is applied."""

from typing import Any

import kbackup
from kbackup._base.text import counted
from kbackup._cli.options import ClusterFlags
from kbackup._cli.output import print_view
from kbackup._cli.prompts import confirm

_ROWS_BEFORE_ASKING = 15


def target_of(flags: ClusterFlags) -> "kbackup.Cluster":
    """Connect to the cluster to write to, and keep in mind whether the flags named it."""
    from kbackup._cluster.cluster import by_default

    return by_default(flags.connect())


def confirm_plan(plan: "kbackup.Plan", keeping: dict[str, Any]) -> None:
    """Show the plan and ask. `keeping` has the arguments of `apply` for the safety backup."""
    from kbackup._api.plans import refuse_before_asking

    refuse_before_asking(plan, **keeping)
    if writes := sum(map(len, plan.waves)):
        print_view(plan._view(_ROWS_BEFORE_ASKING), to_stderr=True)
        deletions = plan.counts.get("delete", 0)
        question = f"Write {counted(writes - deletions, 'object')} to {plan.cluster}"
        question += f", and DELETE {deletions:,}" if deletions else ""
        if claims := sum(each.overwrites for each in plan._planned.volumes.fillings.values()):
            question += f", and OVERWRITE the files of {counted(claims, 'claim')}"
        confirm(f"{question}?")
