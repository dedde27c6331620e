"""Cluster API: a Cluster comes back paused, and a running one keeps its own machines."""

from kbackup.rules import Manifest, RestoreContext, controller_of, dig, rule
from kbackup_plugins._shared import is_updated, keep_live, kind_of, label, put

_GROUP = "cluster.x-k8s.io"
_CLUSTER = f"Cluster.{_GROUP}"
_MACHINES = (f"Machine.{_GROUP}", f"MachineSet.{_GROUP}")
_ANY = f"*.{_GROUP}"  # The providers' groups end in it too.


def _cluster_name(manifest: Manifest) -> str:
    if kind_of(manifest) == _CLUSTER:
        return str(manifest["metadata"]["name"])
    return label(manifest, f"{_GROUP}/cluster-name") or dig(manifest, "spec", "clusterName") or ""


def _is_running(name: str, restore: RestoreContext) -> bool:
    """Return whether the target has this Cluster, and its controllers act on it."""
    cluster = restore.live(_CLUSTER, name) if name else None
    if cluster is None or cluster["metadata"].get("deletionTimestamp"):
        return False
    return not dig(cluster, "spec", "paused")


@rule(_ANY, "Secret", stage="select")
def leave_machines_to_a_running_cluster(manifest: Manifest, restore: RestoreContext) -> None:
    """Skip the saved machines of a running Cluster, which may have replaced them since."""
    name = _cluster_name(manifest)
    if _is_running(name, restore) and _is_part_of_a_machine(manifest, restore):
        restore.skip(f"its Cluster {name} is running, and keeps its own machines")


def _is_part_of_a_machine(manifest: Manifest, restore: RestoreContext) -> bool:
    """Return whether it is a generated Machine or MachineSet, or belongs to one."""
    current: Manifest | None = manifest
    for _ in range(3):  # The longest chain is a Secret, its bootstrap config and their Machine.
        owner = controller_of(current) if current else None
        if owner is None:
            return False
        if kind_of(current) in _MACHINES:
            return True
        place = kind_of(owner), owner["name"]
        current = restore.saved(*place) or restore.live(*place)
        if current is None:
            return place[0] in _MACHINES
    return False


@rule("Secret", stage="rewrite")
def keep_live_credentials(secret: Manifest, restore: RestoreContext) -> None:
    """Leave a running Cluster's generated certificates alone, since it renews some of them."""
    is_generated = secret.get("type") == f"{_GROUP}/secret" and controller_of(secret)
    if is_generated and is_updated(restore) and _is_running(_cluster_name(secret), restore):
        restore.skip("its Cluster is running, and keeps its own credentials")


@rule(_ANY)
def hold_back_copies(manifest: Manifest, restore: RestoreContext) -> None:
    if not _cluster_name(manifest):
        return
    restore.never_replace("deleting it could destroy machines")
    if restore.is_copy and (not restore.comparing or is_updated(restore)):
        restore.fail(
            "a copy would manage the original's machines, and deleting it would destroy them. "
            "Restore it under its own name and namespace, or leave it out"
        )


@rule(_CLUSTER)
def come_back_paused(cluster: Manifest, restore: RestoreContext) -> None:
    """Pause a new Cluster, and leave a live one paused or running as it is."""
    if restore.comparing:
        keep_live(cluster, restore, "spec", "paused")
        keep_live(cluster, restore, "spec", "controlPlaneEndpoint")
        return
    topology = dig(cluster, "spec", "topology") or {}
    if name := dig(topology, "classRef", "name") or topology.get("class"):
        namespace = dig(topology, "classRef", "namespace") or topology.get("classNamespace")
        restore.needs(f"ClusterClass.{_GROUP}", name, namespace)
    if dig(cluster, "spec", "paused"):
        restore.note("it was saved paused")
    put(cluster, "spec", "paused", value=True)
    metadata = cluster["metadata"]
    restore.warn(
        "it is paused. Once its Machines match the real ones and no other management cluster runs "
        f"it, resume it with `kubectl patch clusters.{_GROUP} {metadata['name']} "
        f"""-n {metadata.get("namespace")} --type merge -p '{{"spec":{{"paused":false}}}}'`"""
    )


_SHAPE = (
    ("replicas",),
    ("version",),
    ("topology",),
    ("template", "spec"),
    ("machineTemplate",),
    ("kubeadmConfigSpec",),
)


@rule(_ANY)
def hold_back_rollouts(manifest: Manifest, restore: RestoreContext) -> None:
    """Fail an update that would at once scale, downgrade or replace a running Cluster's nodes."""
    if not is_updated(restore) or restore.source.kind.endswith("Template"):
        return
    name = _cluster_name(manifest)
    for path in _SHAPE:
        differs = dig(manifest, "spec", *path) != dig(restore.existing, "spec", *path)
        if differs and _is_running(name, restore):
            restore.fail(
                f"changing spec.{'.'.join(path)} could replace or remove running machines. Set "
                f"spec.paused on the Cluster {name}, restore again, and check it before you resume"
            )
