"""What controllers and Helm make and clear away in the ordinary course of things."""

from kbackup._kube.manifests import Manifest, dig

SHORT_LIVED_KINDS = (
    "Pod",
    "ReplicaSet.apps",
    "ControllerRevision.apps",
    "ReplicationController",
    "Job.batch",
    "EndpointSlice.discovery.k8s.io",
)


def is_spent_hook(manifest: Manifest) -> bool:
    """Whether it is a hook that Helm deletes once it has run, or one that serves an uninstall."""
    annotations = dig(manifest, "metadata", "annotations") or {}
    occasions = {each.strip() for each in annotations.get("helm.sh/hook", "").split(",")} - {""}
    policy = annotations.get("helm.sh/hook-delete-policy", "")
    is_for_uninstall = occasions <= {"pre-delete", "post-delete"}
    return bool(occasions) and (is_for_uninstall or "hook-succeeded" in policy)
