"""k3s and RKE2: a node that was built again can still join."""

from kbackup.rules import Manifest, RestoreContext, rule

_SUFFIXES = (".node-password.k3s", ".node-password.rke2")


@rule("Secret", stage="select")
def skip_node_passwords(_: Manifest, restore: RestoreContext) -> None:
    """Skip the hash of a node's password. The server stores it again when the node joins."""
    if restore.source.namespace == "kube-system" and restore.source.name.endswith(_SUFFIXES):
        restore.skip("it holds an old node's password, and would lock out a new node of that name")
