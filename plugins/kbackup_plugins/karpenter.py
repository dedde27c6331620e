"""Karpenter: no machine is launched for the record of an old one."""

from kbackup.rules import Manifest, RestoreContext, rule


@rule("NodeClaim.karpenter.sh", "Machine.karpenter.sh", stage="select")
def skip_machines(_: Manifest, restore: RestoreContext) -> None:
    """Skip a NodeClaim, or a Machine as older versions call it. Only its status says it ran."""
    restore.skip("it records one machine, and would launch another")
