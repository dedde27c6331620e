"""What Kubernetes' controllers and Helm make, and what they clear away."""

from kbackup._kube.identity import Key
from kbackup._kube.manifests import Manifest, dig

SHORT_LIVED_KINDS = (
    "Pod",
    "ReplicaSet.apps",
    "ControllerRevision.apps",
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


def is_spent_hook(manifest: Manifest) -> bool:
    """Return whether the object is a Helm hook that is deleted once run, or serves an uninstall."""
    annotations = dig(manifest, "metadata", "annotations") or {}
    occasions = {each.strip() for each in annotations.get("helm.sh/hook", "").split(",")} - {""}
    policy = annotations.get("helm.sh/hook-delete-policy", "")
    is_for_uninstall = occasions <= {"pre-delete", "post-delete"}
    return bool(occasions) and (is_for_uninstall or "hook-succeeded" in policy)
