"""Cilium: its records of Pods and nodes are left to its agents."""

from kbackup.rules import Manifest, RestoreContext, controller_of, rule


@rule(
    "CiliumEndpoint.cilium.io",  # One without its status has crashed every agent.
    "CiliumEndpointSlice.cilium.io",
    "CiliumIdentity.cilium.io",  # Its name is a number that may now stand for other labels.
    "CiliumNode.cilium.io",
    stage="select",
)
def skip_records(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it records Pods or a node, and Cilium makes it anew")


@rule("CiliumBGPNodeConfig.cilium.io", stage="select")
def skip_generated_peerings(config: Manifest, restore: RestoreContext) -> None:
    if controller_of(config):
        restore.skip("Cilium makes it for each node")
