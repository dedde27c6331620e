"""Calico: its records of addresses are skipped, and what it serves twice is restored once."""

from kbackup.rules import Manifest, RestoreContext, rule
from kbackup_plugins._shared import label

_VIEW, _STORED = "projectcalico.org", "crd.projectcalico.org"
_CRD = "CustomResourceDefinition.apiextensions.k8s.io"


def _in_both_groups(*kinds: str) -> list[str]:
    return [f"{kind}.{group}" for kind in kinds for group in (_VIEW, _STORED)]


@rule(*_in_both_groups("IPAMBlock", "IPAMHandle", "BlockAffinity"), stage="select")
def skip_allocations(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it records which addresses the old nodes and Pods had")


@rule(*_in_both_groups("ClusterInformation"), stage="select")
def skip_cluster_information(_: Manifest, restore: RestoreContext) -> None:
    restore.skip("it records the cluster's identity and version, and Calico makes it")


@rule(*_in_both_groups("HostEndpoint"), stage="select")
def skip_automatic_host_endpoints(endpoint: Manifest, restore: RestoreContext) -> None:
    if label(endpoint, "projectcalico.org/created-by") == "calico-kube-controllers":
        restore.skip("Calico makes it for each node")


@rule(f"Profile.{_VIEW}", stage="select")
def skip_derived_profiles(_: Manifest, restore: RestoreContext) -> None:
    name = restore.source.name
    if name.startswith(("kns.", "ksa.")) or name == "projectcalico-default-allow":
        restore.skip("Calico shows it without storing it")


@rule(f"*.{_VIEW}", stage="select")
def skip_second_view(_: Manifest, restore: RestoreContext) -> None:
    """Skip what Calico's API server shows of an object that is restored as it is stored.

    The stored form can be written before that server runs.
    """
    source = restore.source
    if source.group != _VIEW:
        return
    # Newer versions can store this group itself, and then it is no view.
    if restore.saved(_CRD, f"ippools.{_VIEW}") or restore.live(_CRD, f"ippools.{_VIEW}"):
        return
    kind = "IPAMConfig" if source.kind == "IPAMConfiguration" else source.kind
    for name in _stored_names(source.kind, source.name):
        if restore.selected(f"{kind}.{_STORED}", name, for_itself=True):
            restore.skip(f"it is a view of the {kind}.{_STORED} {name}, which stands for it")


def _stored_names(kind: str, name: str) -> list[str]:
    """Return the names that it may be stored under. Older versions add a policy's default tier."""
    is_tiered = kind.endswith("NetworkPolicy") and kind != "StagedKubernetesNetworkPolicy"
    return [name, f"default.{name}"] if is_tiered and "." not in name else [name]
