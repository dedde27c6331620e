"""Working out types with no cluster to ask."""

from kbackup._model.catalog import Catalog
from kbackup._model.identity import ResourceType, split_api_version
from kbackup._model.manifests import Manifest, dig, each

# By API version: each kind, with its short names. A star marks cluster scope, a plus `all`.
_BUILTIN = {
    "v1": "ConfigMap:cm Endpoints:ep Event:ev LimitRange:limits *Namespace:ns *Node:no "
    "*PersistentVolume:pv PersistentVolumeClaim:pvc +Pod:po PodTemplate +ReplicationController:rc "
    "ResourceQuota:quota Secret +Service:svc ServiceAccount:sa",
    "apps/v1": "ControllerRevision +DaemonSet:ds +Deployment:deploy +ReplicaSet:rs "
    "+StatefulSet:sts",
    "batch/v1": "+CronJob:cj +Job",
    "autoscaling/v2": "+HorizontalPodAutoscaler:hpa",
    "policy/v1": "PodDisruptionBudget:pdb *PodSecurityPolicy:psp",
    "networking.k8s.io/v1": "Ingress:ing *IngressClass *IPAddress:ip NetworkPolicy:netpol "
    "*ServiceCIDR",
    "rbac.authorization.k8s.io/v1": "*ClusterRole *ClusterRoleBinding Role RoleBinding",
    "storage.k8s.io/v1": "*CSIDriver *CSINode CSIStorageCapacity *StorageClass:sc "
    "*VolumeAttachment *VolumeAttributesClass:vac",
    "admissionregistration.k8s.io/v1": "*MutatingWebhookConfiguration "
    "*ValidatingWebhookConfiguration *ValidatingAdmissionPolicy *ValidatingAdmissionPolicyBinding "
    "*MutatingAdmissionPolicy *MutatingAdmissionPolicyBinding",
    "apiextensions.k8s.io/v1": "*CustomResourceDefinition:crd:crds",
    "apiregistration.k8s.io/v1": "*APIService",
    "certificates.k8s.io/v1": "*CertificateSigningRequest:csr",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "flowcontrol.apiserver.k8s.io/v1": "*FlowSchema *PriorityLevelConfiguration",
    "node.k8s.io/v1": "*RuntimeClass",
    "resource.k8s.io/v1": "*DeviceClass ResourceClaim ResourceClaimTemplate *ResourceSlice",
    "scheduling.k8s.io/v1": "*PriorityClass:pc",
}


def plural_of(kind: str) -> str:
    """As Kubernetes guesses it."""
    word = kind.lower()
    if word.endswith("endpoints"):
        return word
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{word}es"
    return f"{word[:-1]}ies" if word.endswith("y") and word[-2:-1] not in "aeou" else f"{word}s"


def builtin_catalog() -> Catalog:
    types = []
    for api_version, kinds in _BUILTIN.items():
        group, version = split_api_version(api_version)
        for text in kinds.split():
            kind, *aliases = text.lstrip("*+").split(":")
            categories = ("all",) if text[0] == "+" else ()
            types.append(
                ResourceType(
                    group,
                    version,
                    plural_of(kind),
                    kind,
                    text[0] != "*",
                    aliases=tuple(aliases),
                    categories=categories,
                )
            )
    return Catalog(types)


def defined_by(definition: Manifest) -> ResourceType | None:
    spec = definition.get("spec")
    group, kind, plural = (
        dig(spec, "group"),
        dig(spec, "names", "kind"),
        dig(spec, "names", "plural"),
    )
    version = next((v.get("name") for v in each(spec, "versions")), None) or dig(spec, "version")
    aliases, categories = (
        dig(spec, "names", field) or [] for field in ("shortNames", "categories")
    )
    if not all(
        isinstance(text, str) for text in (group, kind, plural, version, *aliases, *categories)
    ):
        return None
    namespaced = dig(spec, "scope") != "Cluster"
    return ResourceType(
        group,
        version,
        plural,
        kind,
        namespaced,
        aliases=tuple(aliases),
        categories=tuple(categories),
    )
