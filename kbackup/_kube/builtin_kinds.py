"""The kinds that Kubernetes itself serves."""

# By API version: each kind, with its short names. A star marks cluster scope, a plus `all`.
BUILTIN_TYPES = {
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

BUILTIN_KINDS = frozenset(
    text.lstrip("*+").partition(":")[0]
    for kinds in BUILTIN_TYPES.values()
    for text in kinds.split()
)
