"""Showing a plan, and asking before it is applied."""

import kbackup
from kbackup._base.text import counted
from kbackup._cli.output import print_view
from kbackup._cli.prompts import confirm

_ROWS_BEFORE_ASKING = 15


def confirm_plan(plan: "kbackup.Plan") -> None:
    from kbackup._api.restore import refuse_conflicts

    refuse_conflicts(plan)
    if writes := sum(map(len, plan.waves)):
        print_view(plan._view(_ROWS_BEFORE_ASKING), to_stderr=True)
        deletions = plan.counts.get("delete", 0)
        question = f"Write {counted(writes - deletions, 'object')} to {plan.cluster}"
        question += f", and DELETE {deletions:,}" if deletions else ""
        if claims := sum(each.overwrites for each in plan._planned.volumes.fillings.values()):
            question += f", and OVERWRITE the files of {counted(claims, 'claim')}"
        confirm(f"{question}?")
