"""What Kubernetes' controllers and Helm make, and what they clear away."""

from kbackup._kube.identity import Key, ResourceType, is_builtin_group
from kbackup._kube.manifests import Manifest, controller_of, dig, kind_of

REVISION = "ControllerRevision.apps"

SHORT_LIVED_KINDS = (
    "Pod",
    "ReplicaSet.apps",
    REVISION,
    "ReplicationController",
    "Job.batch",
    "EndpointSlice.discovery.k8s.io",
)
"""The kinds that come and go in the ordinary course of things."""

_REVISIONS, _SLICES = "controllerrevisions.apps", "endpointslices.discovery.k8s.io"
MAKES = {
    "deployments.apps": ("replicasets.apps",),
    "replicasets.apps": ("pods",),
    "replicationcontrollers": ("pods",),
    "statefulsets.apps": ("pods", _REVISIONS),
    "daemonsets.apps": ("pods", _REVISIONS),
    "cronjobs.batch": ("jobs.batch",),
    "jobs.batch": ("pods",),
    "services": (_SLICES,),
}
"""The dependents that each of Kubernetes' own controllers makes, and makes again."""
INERT = (_REVISIONS, _SLICES)
"""The dependents that do nothing without their owner. A namespace's admin may not delete them."""
MADE_BY_CONTROLLERS = (_REVISIONS, "replicasets.apps", "pods", "endpoints", _SLICES)
"""The types whose objects are nearly all made again, so that they are the least loss."""
OLD_REVISIONS = ("replicasets.apps", _REVISIONS)
"""The types in which a workload keeps its earlier templates. It copies its annotations to them."""
ADOPTED = ("replicasets.apps", "controllerrevisions.apps", "pods")
"""The types that a workload adopts, and lets go, by its selector."""


def is_default_account(key: Key) -> bool:
    """Return whether the key is the account that the cluster makes in each Namespace."""
    return (key.qualified_kind, key.name) == ("ServiceAccount", "default")


def keeps_data(manifest: Manifest) -> bool:
    """Return whether the object is a ControllerRevision in which a custom resource keeps data.

    A workload's own revision, also a custom workload's, is a patch that replaces its template.
    """
    controller = Key.of(kind_of(controller_of(manifest)), "")
    if kind_of(manifest) != REVISION or is_builtin_group(controller.group):
        return False
    return not dig(manifest, "data", "spec", "template", "$patch")


def keeps_data_in_status(type: ResourceType) -> bool:
    """Return whether a type is known to lack the status subresource, so that status is data.

    Only a type that a cluster was asked about has verbs.
    """
    return bool(type.verbs) and not (type.has_status or is_builtin_group(type.group))


def partition_of(workload: Manifest) -> int:
    """Return how many Pods a StatefulSet's partition keeps from being updated."""
    partition = dig(workload, "spec", "updateStrategy", "rollingUpdate", "partition")
    return partition if isinstance(partition, int) else 0


def held_revision(workload: Manifest) -> Key | None:
    """Return the older ControllerRevision from which a partition has Pods made, if there is one.

    Only a StatefulSet's status names it.
    """
    if kind_of(workload) != "StatefulSet.apps" or not partition_of(workload):
        return None
    metadata, status = workload["metadata"], workload.get("status") or {}
    current, generation = status.get("currentRevision"), metadata.get("generation") or 0
    # Until the controller has seen a new template, its status names no new revision.
    is_unseen = (status.get("observedGeneration") or generation) < generation
    if not current or (current == status.get("updateRevision") and not is_unseen):
        return None
    return Key.of(REVISION, current, metadata.get("namespace") or "")


def is_spent_hook(manifest: Manifest) -> bool:
    """Return whether the object is a Helm hook that is deleted once run, or serves an uninstall."""
    annotations = dig(manifest, "metadata", "annotations") or {}
    occasions = {each.strip() for each in annotations.get("helm.sh/hook", "").split(",")} - {""}
    policy = annotations.get("helm.sh/hook-delete-policy", "")
    is_for_uninstall = occasions <= {"pre-delete", "post-delete"}
    return bool(occasions) and (is_for_uninstall or "hook-succeeded" in policy)


def is_autoscaled(workload: Manifest) -> bool:
    """Return whether a HorizontalPodAutoscaler or KEDA was the last to scale a workload."""
    return any(
        entry.get("subresource") == "scale"
        and entry.get("manager") in ("kube-controller-manager", "keda", "keda-operator")
        for entry in workload["metadata"].get("managedFields") or ()
    )
