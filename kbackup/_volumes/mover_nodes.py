"""Finding the node on which a mover sees a claim's files."""

import contextlib

from kbackup._base.errors import UsageError
from kbackup._base.text import some_of
from kbackup._cluster.client import Client
from kbackup._kube.manifests import Manifest, dig, each
from kbackup._kube.selectors import Selector
from kbackup._kube.types.constants import CLAIMS, NODES, PODS, VOLUMES
from kbackup._model.volumes import MOVER_LABEL
from kbackup._volumes.mover_pod import Task
from kbackup._volumes.objects import VolumeError, get_if_allowed, listed_if_allowed
from kbackup._volumes.users import claims_of, is_active

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_PROVISIONER = (
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
)


def node_for(client: Client, task: Task) -> str | None:
    """Return the node that a mover must run on, or "" if the scheduler may choose.

    None means that the claim has no volume yet, so that it is too early to tell.
    """
    if not task.mounts_claim:
        return ""
    claim = client.get(CLAIMS, task.namespace, task.claim)
    if claim is None:
        raise VolumeError("it has been deleted", began=False)
    if not claim["spec"].get("volumeName"):
        return None
    volume = get_if_allowed(client, VOLUMES, "", claim["spec"]["volumeName"])
    if volume is None:
        if task.node or _is_provisioned_disk(claim):
            return task.node
        what = "its PersistentVolume, which you may not read, could be a hostPath"
    elif "hostPath" not in volume["spec"]:
        return "" if task.is_shared else task.node
    elif dig(volume, "spec", "nodeAffinity", "required"):
        return task.node
    else:
        what = "its PersistentVolume is a hostPath with no nodeAffinity"
    # Every node has a folder of that name, and the scheduler takes any of them.
    nodes = _nodes_with_files(client, task)
    if len(nodes) == 1:
        return nodes.pop()
    why = f"Pods have used it on {some_of(sorted(nodes))}" if nodes else "its node is not known"
    remedy = "give it a nodeAffinity" if volume else "get the right to read PersistentVolumes"
    raise VolumeError(f"{what}, and {why}; {remedy}", began=False)


def _is_provisioned_disk(claim: Manifest) -> bool:
    """Return whether a provisioner has made a volume that the scheduler can place a Pod by."""
    annotations = dig(claim, "metadata", "annotations") or {}
    name = next(filter(None, map(annotations.get, _PROVISIONER)), "")
    # A provisioner that waits for a node ties its volume to that node.
    is_placed = _SELECTED_NODE in annotations or "hostpath" not in name.lower().replace("-", "")
    return bool(name) and is_placed


def _nodes_with_files(client: Client, task: Task) -> set[str]:
    users = [
        pod
        for pod in client.all(PODS, task.namespace)
        if task.claim in claims_of(pod["spec"])
        and pod["spec"].get("nodeName")
        and not dig(pod, "metadata", "labels", MOVER_LABEL)
    ]
    if active := {pod["spec"]["nodeName"] for pod in users if is_active(pod)} | {task.node} - {""}:
        return active
    if only := _only_node_for(client, task.workload.spec):
        return {only}
    # Finished Pods tell where files were written, but not where the next Pod will look for them.
    return {pod["spec"]["nodeName"] for pod in users} if task.verb == "save" else set()


def _only_node_for(client: Client, spec: Manifest) -> str:
    if name := spec.get("nodeName"):
        return str(name)
    nodes = [node for node in listed_if_allowed(client, NODES) or () if _suits(node, spec)]
    return str(nodes[0]["metadata"]["name"]) if len(nodes) == 1 else ""


def _suits(node: Manifest, spec: Manifest) -> bool:
    labels = node["metadata"].get("labels") or {}

    def meets(term: Manifest) -> bool:
        fields = Selector.from_manifest({"matchExpressions": term.get("matchFields")})
        return Selector.from_manifest(term).matches(labels) and fields.matches(
            {"metadata.name": node["metadata"]["name"]}
        )

    required = dig(
        spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"
    )
    with contextlib.suppress(UsageError):  # Gt and Lt rule out no node here.
        if required and not any(map(meets, each(required, "nodeSelectorTerms"))):
            return False
    return Selector.from_manifest({"matchLabels": spec.get("nodeSelector")}).matches(labels)
