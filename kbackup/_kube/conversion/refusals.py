"""What a removed API version allowed, and its successor has no way to say."""

from kbackup._kube.conversion import webhooks
from kbackup._kube.conversion.schemas import why_not_structural
from kbackup._kube.manifests import Manifest, each


def why_inexpressible(manifest: Manifest) -> str:
    """Return why no server would create this manifest in its API version, or "".

    A server goes on showing such an object in the new version, so any backup may have one.
    """
    api_version, kind = manifest["apiVersion"], manifest["kind"]
    if api_version == "admissionregistration.k8s.io/v1" and kind in webhooks.KINDS:
        return webhooks.why_refused(manifest)
    if (api_version, kind) == ("apiextensions.k8s.io/v1", "CustomResourceDefinition"):
        for version in each(manifest, "spec", "versions"):
            for root in each(version, "schema", "openAPIV3Schema"):
                if why := why_not_structural(root):
                    return (
                        f"the schema of {version.get('name')} {why}, which only a CRD of v1beta1 "
                        "could. Install a newer CRD first, or change the schema with a --transform"
                    )
    return ""
