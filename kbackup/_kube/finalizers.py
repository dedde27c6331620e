"""Who removes an object's finalizers."""

import re

from kbackup._kube.manifests import Manifest

_KUBERNETES = re.compile(
    r"orphan|foregroundDeletion|customresourcecleanup\.apiextensions\.k8s\.io"
    r"|(?:(?:batch|resource|networking|storage)\.)?(?:kubernetes|k8s)\.io/.*"
)
_OF_A_CLOUD_RESOURCE = re.compile(
    r"service\.kubernetes\.io/load-balancer-cleanup"
    r"|(?:service|ingress|group\.ingress)\.(?:k8s\.aws|eks\.amazonaws\.com)/.*"
    r"|(?:gke\.networking\.io|networking\.gke\.io)/.*"
    r"|external-attacher/.*|external-provisioner\.volume\.kubernetes\.io/finalizer"
)


def is_of_cloud_resource(finalizer: str) -> bool:
    """Return whether a finalizer stands for a load balancer or a disk.

    The cloud's controller adds it by itself, before it takes charge of one.
    """
    return bool(_OF_A_CLOUD_RESOURCE.fullmatch(finalizer))


def foreign_finalizers(manifest: Manifest | None) -> list[str]:
    """Return the finalizers that Kubernetes' own controllers do not remove."""
    finalizers = (manifest or {}).get("metadata", {}).get("finalizers") or ()
    return [name for name in finalizers if not _KUBERNETES.fullmatch(name)]
